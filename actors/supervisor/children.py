"""The supervised actors: starts each on demand, routes its messages, and restarts it when it dies."""

import asyncio
import functools
import logging
import os
import socket
from collections.abc import Callable

from actors.supervisor import lifeline, shortage
from actors.supervisor.budget import RestartBudget
from actors.supervisor.forkserver_client import ForkServerClient
from actors.supervisor.mailbox import Mailbox
from actors.supervisor.roles import ROLES, role_name, role_of
from actors.supervisor.router import Router
from protocol import errors, wire
from protocol.config.limits import Limits
from protocol.errors import NotFound, OllieError
from protocol.system import freeze
from protocol.system.freeze import FreezeDetector
from protocol.wire import Envelope, EnvelopeKind

log = logging.getLogger(__name__)

SUSPEND_SECONDS = 30
"""How long an actor that has used up its restart budget is suspended."""
PERMANENT_SUSPEND_SECONDS = 2
"""The same, for an actor of a permanent role."""
PROGRESS_SECONDS = 5.0
"""A process that has run this long counts as having made progress, even if it sent nothing."""
SHORTAGE_SECONDS = 15
"""How long a client's request waits for an actor that the machine has no room for."""
_FORK_RETRY_SECONDS = 0.02
_SHORTAGE_RETRY_SECONDS = 0.5


class ActorProcess:
    """One process of an actor, from the request to fork it until its death."""

    def __init__(self, lifeline_socket: socket.socket, secret: bytes, started_at: float, freeze_seconds: float) -> None:
        self.lifeline = lifeline_socket
        self.secret = secret
        self.started_at = started_at
        self.pid: int | None = None
        """None until the process has reported it."""
        self.exit_report: lifeline.ExitReport | None = None
        """Why it is about to exit. A process that is killed sends no report."""
        self.made_progress = False
        """Whether it has sent more than start-up needs: an answer or a TELL, say, and not only READY and questions."""
        self.is_ready = False
        self.is_busy = True
        """Whether it has work of its own, as far as its last PONG tells."""
        self.owes_pong = False
        self.delivered_at_ping = 0
        """How many envelopes it had been sent before the last PING."""
        self.detector = FreezeDetector(freeze_seconds)
        self.freeze_cause = ""
        """How it was frozen, if the watchdog has killed it."""

    def describe_death(self) -> str:
        """Return why the process has ended, for the log."""
        if self.exit_report:
            return self.exit_report.text
        if self.freeze_cause:
            return f"it was frozen ({self.freeze_cause}), and so was killed"
        if not self.pid:
            return "the fork server ended before it could fork it"
        return "it was killed, or ran out of memory"


class Child:
    """One supervised actor. This outlasts the actor's processes, of which there is at most one at a time."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.mailbox = Mailbox(address)
        self.budget = RestartBudget()
        self.process: ActorProcess | None = None
        self.timer: asyncio.TimerHandle | None = None
        """The pending restart, or the end of a suspension."""
        self.suspension: OllieError | None = None
        """The error that every request gets while the actor is suspended."""
        self.restarts = 0
        self.was_ever_ready = False
        self.shortage_since: float | None = None
        """Since when the machine has had no room for its process."""

    @property
    def is_active(self) -> bool:
        """Whether the actor is running, or is about to be restarted."""
        return self.process is not None or (self.timer is not None and self.suspension is None)

    @property
    def may_have_work(self) -> bool:
        """Whether it has a process that has not shown itself idle since its last message."""
        process = self.process
        if not process:
            return False
        has_new_messages = self.mailbox.delivered != process.delivered_at_ping
        return process.is_busy or process.owes_pong or has_new_messages or self.mailbox.needs_actor

    def ping(self) -> None:
        """Ask its process for a PONG."""
        if self.process:
            self.process.owes_pong = True
            self.process.delivered_at_ping = self.mailbox.delivered
            self.mailbox.ping()


class Children:
    """All supervised actors, by address."""

    def __init__(
        self,
        router: Router,
        fork_server: ForkServerClient,
        limits: Limits,
        on_restart: Callable[[str], None],
        on_start_failure: Callable[[OllieError], None],
    ) -> None:
        """`on_start_failure` is called when a permanent actor is given up before it has ever run."""
        self._router = router
        self._fork_server = fork_server
        self._limits = limits
        self._on_restart = on_restart
        self._on_start_failure = on_start_failure
        self._loop = asyncio.get_running_loop()
        self._process_count = 0
        self._is_closed = False
        self.by_address: dict[str, Child] = {}
        self.activity = asyncio.Event()
        """Set by every message and every start, to wake the watchdog."""

    def active(self) -> list[Child]:
        """Return the actors that are running, or are about to be restarted."""
        return [child for child in self.by_address.values() if child.is_active]

    def wake(self, address: str) -> Child:
        """Return the actor at an address. Start it, unless it is running or waits for its timer."""
        if address not in self.by_address:
            self.by_address[address] = Child(address)
        child = self.by_address[address]
        is_forked = role_name(address) in ROLES  # The supervisor itself has a mailbox too, but no role.
        if is_forked and not child.process and not child.timer:
            self._start(child)
        return child

    def remove(self, address: str) -> None:
        """End an actor for good, and fail the requests that it had not answered."""
        if child := self.by_address.pop(address, None):
            self._stop(child)
            child.mailbox.fail_all(NotFound(f"file not found: the {role_name(address)} has been removed"))

    def close(self) -> None:
        """Kill every actor, because the service is stopping. None is restarted, and none is told of another's end."""
        self._is_closed = True
        for child in self.by_address.values():
            self._end_process(child)

    def dispatch(self, sender: Child, envelope: Envelope) -> None:
        """Act on one envelope that an actor has sent."""
        if envelope.kind is EnvelopeKind.PONG:
            if process := sender.process:
                process.owes_pong = False
                process.is_busy = bool(envelope.ref)
                process.detector.reset()
            return

        self.activity.set()
        match envelope.kind:
            case EnvelopeKind.ANSWER | EnvelopeKind.ERROR:
                sender.mailbox.forward_answer(envelope)
            case EnvelopeKind.CANCEL:
                sender.mailbox.cancel(envelope.ref)
            case EnvelopeKind.IDLE:
                # Its offer to exit is stale if it had not yet received all that was sent to it.
                if envelope.ref == sender.mailbox.delivered and not sender.mailbox.needs_actor:
                    self._stop(sender)
                    self._forget(sender)
            case EnvelopeKind.TELL:
                self._route(sender, envelope)
            # The last two cases are no sign of progress, since an actor sends them while it starts.
            case EnvelopeKind.READY:
                sender.was_ever_ready = True
                sender.shortage_since = None
                if sender.process:
                    sender.process.is_ready = True
                sender.mailbox.open()
                return
            case _:
                self._route(sender, envelope)
                return
        if sender.process:
            sender.process.made_progress = True

    def _route(self, sender: Child, request: Envelope) -> None:
        """Put a request in its receiver's mailbox, and start the receiver if need be."""
        if request.peer not in self.by_address and role_name(request.peer) not in ROLES:
            self._reject_unknown_role(sender, request)
            return
        receiver = self.wake(request.peer)
        receiver.mailbox.post(sender.mailbox, request)
        if receiver.suspension:
            receiver.mailbox.fail_all(receiver.suspension)

    def _reject_unknown_role(self, sender: Child, request: Envelope) -> None:
        error = OllieError(
            f"a fault in Ollie (no actor has the address {request.peer!r}); `ollie logs` has the details"
        )
        log.error("%s sent %s to %r, which is of no known role", sender.address, request.name, request.peer)
        if request.kind is not EnvelopeKind.TELL:
            sender.mailbox.reject(request, error)

    def _start(self, child: Child) -> None:
        child.timer = None
        child.suspension = None
        if self._is_closed:
            return
        self.activity.set()
        if not shortage.has_descriptors_for(self._process_count + 1):
            self._on_shortage(child, shortage.DESCRIPTORS)
            return

        secret = os.urandom(16).hex().encode()
        request = lifeline.ForkRequest(
            address=child.address, limits=self._limits, endpoint=self._router.endpoint, secret=secret
        )
        try:
            lifeline_socket = self._fork_server.fork(wire.encode(request))
        except (BlockingIOError, ConnectionError):  # The fork server is behind, or has just died.
            child.timer = self._loop.call_later(_FORK_RETRY_SECONDS, self._start, child)
            return
        except OSError as error:
            self._on_shortage(child, shortage.describe(error))
            return

        self._process_count += 1
        child.process = ActorProcess(
            lifeline_socket, secret, started_at=self._loop.time(), freeze_seconds=self._limits.freeze_seconds
        )
        self._router.admit(secret, functools.partial(self.dispatch, child))
        child.mailbox.attach(functools.partial(self._router.send, secret))
        self._loop.add_reader(lifeline_socket.fileno(), self._read_lifeline, child, child.process)

    def _stop(self, child: Child) -> None:
        """End the actor's process, and settle the requests that it had made or received."""
        self._end_process(child)
        child.mailbox.detach()

    def _end_process(self, child: Child) -> None:
        """Cancel the actor's timer, and close its lifeline, which kills its process."""
        if child.timer:
            child.timer.cancel()
        if process := child.process:
            self._loop.remove_reader(process.lifeline.fileno())
            process.lifeline.close()
            self._router.revoke(process.secret)
            self._process_count -= 1
        child.process = None
        child.timer = None

    def _forget(self, child: Child) -> None:
        """Drop a stopped actor's entry, unless its mailbox holds watches for the next process."""
        child.timer = None
        child.suspension = None
        if child.mailbox.is_empty:
            del self.by_address[child.address]

    def _read_lifeline(self, child: Child, process: ActorProcess) -> None:
        try:
            data = process.lifeline.recv(lifeline.MAX_PACKET_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._stop(child)
            self._on_exit(child, process)
            return

        report = lifeline.decode_report(data)
        if isinstance(report, lifeline.ActorStarted):
            process.pid = report.pid
        else:
            process.exit_report = report

    def _on_exit(self, child: Child, process: ActorProcess) -> None:
        """Restart an actor whose process has died, or give up on it."""
        report = process.exit_report
        if isinstance(report, lifeline.ActorFailed):
            # Log it too, since there may be no asker to get the error: a TELL can start an actor.
            log.warning("%s cannot run: %s", child.address, report.text)
            error_class = getattr(errors, report.error_class, OllieError)
            self._give_up(child, error_class(report.text), suspend=False)
            return

        if isinstance(report, lifeline.ForkFailed):
            self._on_shortage(child, f"{report.text}; {shortage.PROCESS_REMEDY}")
            return
        if not report and not process.is_ready and not shortage.has_room_for_threads():
            self._on_shortage(child, shortage.THREADS)
            return

        cause = process.describe_death()
        if process.freeze_cause in (freeze.BLOCKED, freeze.SPINNING):
            child.mailbox.record_hang(
                OllieError(
                    f"the {role_name(child.address)} froze twice over this request; "
                    "check that the files which it needs are ordinary ones, on a disk that answers"
                )
            )
        log.warning("%s (pid %s) died: %s", child.address, process.pid, cause)
        now = self._loop.time()
        made_progress = process.made_progress or now - process.started_at > PROGRESS_SECONDS
        delay = child.budget.record_death(now, crashed=report is not None, made_progress=made_progress)
        if delay is None:
            error = OllieError(
                f"the {role_name(child.address)} keeps dying ({cause}), "
                f"and is set aside for {SUSPEND_SECONDS} seconds; `ollie logs` has the details"
            )
            log.error("%s: %s", child.address, error)
            self._give_up(child, error, suspend=True)
            return

        child.restarts += 1
        self._on_restart(child.address)
        child.timer = self._loop.call_later(delay, self._start, child)

    def _on_shortage(self, child: Child, cause: str) -> None:
        """Try again later to start an actor that the machine has no room for. Clients do not wait long for it."""
        error = OllieError(f"cannot start the {role_name(child.address)}: {cause}")
        now = self._loop.time()
        if child.shortage_since is None:
            child.shortage_since = now
            log.warning("%s has to wait: %s", child.address, cause)

        if now - child.shortage_since > SHORTAGE_SECONDS:
            is_permanent = role_of(child.address).permanent
            if is_permanent and not child.was_ever_ready:
                self._on_start_failure(error)
                return
            child.mailbox.fail_from(_fails_in_shortage, error)
            has_died = child.restarts > 0  # Its work goes on only if it is restarted.
            if child.mailbox.is_empty and not is_permanent and not has_died:
                self._forget(child)
                return
        child.timer = self._loop.call_later(_SHORTAGE_RETRY_SECONDS, self._start, child)

    def _give_up(self, child: Child, error: OllieError, suspend: bool) -> None:
        """Fail the actor's requests. With `suspend`, fail new ones for a while too, without starting it."""
        child.mailbox.fail_all(error)
        child.budget = RestartBudget()
        if role_of(child.address).permanent:
            if child.was_ever_ready:
                # Always try again: nothing works without this actor, and no message might come to wake it.
                child.suspension = error
                child.timer = self._loop.call_later(PERMANENT_SUSPEND_SECONDS, self._start, child)
            else:
                self._on_start_failure(error)
        elif suspend:
            child.suspension = error
            child.timer = self._loop.call_later(SUSPEND_SECONDS, self._forget, child)
        else:
            self._forget(child)


def _fails_in_shortage(asker: str) -> bool:
    role = ROLES.get(role_name(asker))
    return not (role and role.outlasts_shortages)
