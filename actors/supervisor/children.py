"""Starts actors when they are wanted, passes their mail, and restarts those that die."""

import asyncio
import functools
import logging
import os
import socket
from collections import deque
from collections.abc import Callable

from actors.supervisor import lifeline
from actors.supervisor.mailbox import Mailbox
from actors.supervisor.roles import ROLES, role_of
from actors.supervisor.router import Router
from actors.supervisor.spawner import ForkServer
from protocol import errors, wire
from protocol.config.limits import Limits
from protocol.errors import NotFound, OllieError
from protocol.wire import Envelope, EnvelopeKind

# When to restart an actor that died, and when to give up on it.


BARREN_LIVES = 10
CRASHES = 5
WINDOW = 60.0
FRUITFUL_SECONDS = 5.0


class Budget:
    """Deaths are not all alike. An actor that is killed from outside and works in between is not at fault."""

    def __init__(self) -> None:
        self._deaths: deque[float] = deque(maxlen=16)
        self._crashes: deque[float] = deque(maxlen=CRASHES)
        self._barren = 0

    def spend(self, now: float, crashed: bool, fruitful: bool) -> float | None:
        """Count a death. Return how long to wait before the restart, or None to give up."""
        self._deaths.append(now)
        self._barren = 0 if fruitful else self._barren + 1
        if crashed:
            self._crashes.append(now)
        if self._barren >= BARREN_LIVES or sum(now - time < WINDOW for time in self._crashes) >= CRASHES:
            return None
        recent = sum(now - time < 10 for time in self._deaths)
        return 0 if recent <= 2 else min(0.0125 * (1 << recent - 2), 1)


log = logging.getLogger(__name__)
ASIDE_SECONDS = 30


class Life:
    """One process of an actor."""

    def __init__(self, line: socket.socket, secret: bytes, born: float) -> None:
        self.line, self.secret, self.born = line, secret, born
        self.pid: int | None = None
        self.last_word: lifeline.Refused | lifeline.Crashed | None = None
        self.fruitful = False


class Child:
    def __init__(self, address: str) -> None:
        self.address = address
        self.mailbox = Mailbox(address)
        self.budget = Budget()
        self.life: Life | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.aside: OllieError | None = None
        self.restarts = 0
        self.ever_ready = False


class Children:
    def __init__(
        self,
        router: Router,
        forks: ForkServer,
        limits: Limits,
        restarted: Callable[[str], None],
        cannot_start: Callable[[OllieError], None],
    ) -> None:
        self._router, self._forks, self._limits = router, forks, limits
        self._restarted, self._cannot_start = restarted, cannot_start
        self._loop = asyncio.get_running_loop()
        self.by_address: dict[str, Child] = {}

    def wake(self, address: str) -> Child:
        if address not in self.by_address:
            self.by_address[address] = Child(address)
        child = self.by_address[address]
        if not child.life and not child.timer and role_of(address) in ROLES:
            self._start(child)
        return child

    def retire(self, address: str) -> None:
        if child := self.by_address.pop(address, None):
            self._end(child)
            child.mailbox.refuse_all(NotFound(f"file not found: the {role_of(address)} has been removed"))

    def dispatch(self, sender: Child, envelope: Envelope) -> None:
        match envelope.kind:
            case EnvelopeKind.ANSWER | EnvelopeKind.ERROR:
                sender.mailbox.answer(envelope)
            case EnvelopeKind.CANCEL:
                sender.mailbox.cancel(envelope.ref)
            case EnvelopeKind.READY:
                sender.ever_ready = True
                sender.mailbox.open()
                return
            case EnvelopeKind.IDLE:
                if envelope.ref == sender.mailbox.sent and not sender.mailbox.wanted:
                    self._end(sender)
                    self._forget(sender)
            case _:
                receiver = self.wake(envelope.peer)
                receiver.mailbox.post(sender.mailbox, envelope)
                if receiver.aside:
                    receiver.mailbox.refuse_all(receiver.aside)
                if envelope.kind is not EnvelopeKind.TELL:
                    return
        if sender.life:
            sender.life.fruitful = True

    def _forget(self, child: Child) -> None:
        child.timer = child.aside = None
        if child.mailbox.empty:
            del self.by_address[child.address]

    def _start(self, child: Child) -> None:
        child.timer = child.aside = None
        secret = os.urandom(16).hex().encode()
        order = lifeline.Order(child.address, self._limits, self._router.endpoint, secret)
        try:
            line = self._forks.fork(wire.encode(order))
        except OSError:
            child.timer = self._loop.call_later(0.02, self._start, child)
            return
        child.life = Life(line, secret, self._loop.time())
        self._router.admitted[secret] = functools.partial(self.dispatch, child)
        child.mailbox.attach(functools.partial(self._router.send, secret))
        self._loop.add_reader(line.fileno(), self._listen, child, child.life)

    def _listen(self, child: Child, life: Life) -> None:
        try:
            data = life.line.recv(1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._end(child)
            self._mourn(child, life)
        elif isinstance(word := lifeline.hear(data), lifeline.Born):
            life.pid = word.pid
        else:
            life.last_word = word

    def _end(self, child: Child) -> None:
        if child.timer:
            child.timer.cancel()
        if life := child.life:
            self._loop.remove_reader(life.line.fileno())
            life.line.close()
            del self._router.admitted[life.secret]
        child.life = child.timer = None
        child.mailbox.detach()

    def _mourn(self, child: Child, life: Life) -> None:
        word, now, role = life.last_word, self._loop.time(), role_of(child.address)
        if isinstance(word, lifeline.Refused):
            return self._give_up(child, getattr(errors, word.kind, OllieError)(word.text), 0)
        cause = word.text if word else "it was killed, or ran out of memory"
        log.warning("%s (pid %s) died: %s", child.address, life.pid, cause)
        delay = child.budget.spend(now, bool(word), life.fruitful or now - life.born > FRUITFUL_SECONDS)
        if delay is None:
            error = OllieError(
                f"the {role} keeps dying ({cause}), and is set aside for {ASIDE_SECONDS} seconds; "
                "`ollie logs` has the details"
            )
            log.error("%s: %s", child.address, error)
            return self._give_up(child, error, ASIDE_SECONDS)
        child.restarts += 1
        self._restarted(child.address)
        child.timer = self._loop.call_later(delay, self._start, child)
        return None

    def _give_up(self, child: Child, error: OllieError, seconds: float) -> None:
        child.mailbox.refuse_all(error)
        child.budget = Budget()
        if not ROLES[role_of(child.address)].permanent:
            if seconds:
                child.aside, child.timer = error, self._loop.call_later(seconds, self._forget, child)
            else:
                self._forget(child)
        elif child.ever_ready:
            # Nothing works without it, and nothing would ask for it again.
            child.aside, child.timer = error, self._loop.call_later(2, self._start, child)
        else:
            self._cannot_start(error)
