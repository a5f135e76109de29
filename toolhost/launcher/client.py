"""The tool host's client for the launcher: it starts that process, submits executions to it and tracks them."""

import asyncio
import collections
import contextlib
import errno
import itertools
import logging
import os
import select
import signal
import socket
from collections.abc import Sequence
from typing import Any

from protocol.errors import ActorDied, OllieError
from protocol.system import freeze, tool_marker
from protocol.system.freeze import FreezeDetector
from toolhost import installation
from toolhost.launcher import messages
from toolhost.launcher.messages import Confinement, LauncherMessage, MountLayout, Program
from toolhost.launcher.syscalls import OwnedFd
from toolhost.limits import delegation
from toolhost.limits.watchdog import WatchRequest

log = logging.getLogger(__name__)

_INHERITED_VARIABLES = ("LD_LIBRARY_PATH",)
"""The launcher's whole environment. Every tool is a fork of it, so it must hold no secret."""
_UNWATCHED_SECONDS = 0.05
"""How long an execution runs before the watchdog hears of it. Most have ended by then."""


class NotStartedError(OllieError):
    """An execution could not be started, and nothing ran."""


class ExecutionSetupError(NotStartedError):
    """The execution's process was forked, but the kernel refused a step of its set-up."""


class ForkError(NotStartedError):
    """The kernel refused a new process, which it may well allow a little later."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"no new process can be started ({cause}): the machine is out of memory, or this user is at the limit on "
            "processes (`ulimit -u`); end some processes, or try again later"
        )


class Execution:
    """One fork of the launcher, with all its descendants."""

    def __init__(self, launcher: "Launcher", marker: int) -> None:
        self.marker = marker
        self.namespaces: list[OwnedFd] = []
        """The result of an execution that `Launcher.build_namespaces` started."""
        self.devpts: OwnedFd | None = None
        """The /dev/pts of those namespaces."""
        self.limit_met = ""
        """The name of the limit for which it was killed, or which it met before it failed."""
        self.had_leftovers = False
        """Whether its first process left others running, which were killed."""
        self._launcher = launcher
        self._ended = asyncio.Event()
        self._error: OllieError | None = None
        self._status = 0
        self._run_socket: OwnedFd | None = None
        """The socket on which the process waits to be told what to run."""
        self._start_socket: OwnedFd | None = None
        """The same socket once the process has been told. It closes its end as the program starts."""
        self._has_started = False
        self._watch_request: WatchRequest | None = None
        self._watch_timer: asyncio.TimerHandle | None = None
        """Set until the request has been sent."""

    @property
    def has_ended(self) -> bool:
        """Whether `wait` would return at once."""
        return self._ended.is_set()

    def run(self, program: Program, streams: Sequence[OwnedFd]) -> None:
        """Tell the waiting process what to run. `streams` are its input, its output, and descriptors to inherit."""
        run_socket = self._run_socket
        self._run_socket = None
        if run_socket:
            self._start_socket = run_socket
            self._launcher._has_work.set()
            # If the process is gone, `wait` reports why.
            with socket.socket(fileno=os.dup(run_socket.fd)) as connection, contextlib.suppress(ConnectionError):
                messages.send(connection, messages.RUN, self.marker, fds=[messages.pack(program), *streams])

    def watch(self, request: WatchRequest) -> None:
        """Have the launcher hold the execution to its limits, if it is still running a moment from now."""
        self._watch_request = request
        self._watch_timer = self._launcher._loop.call_later(_UNWATCHED_SECONDS, self._send_watch_request)
        for other in list(self._launcher._executions.values()):
            if (
                other is not self
                and other._watch_request
                and other._watch_request.tmp_directory == request.tmp_directory
            ):
                other._note_shared_tmp()
                self._note_shared_tmp()

    def discard(self) -> None:
        """Make the waiting process exit without running anything, by closing its socket."""
        self._run_socket = None

    async def wait(self) -> int:
        """Return the exit code, or minus the signal, once no process is left. Raise NotStartedError or ActorDied."""
        await self._ended.wait()
        if self._error:
            raise self._error
        return self._status

    def stop(self) -> None:
        """Have the launcher send SIGTERM, and SIGKILL after a grace period."""
        self._send(messages.STOP)

    def signal(self, number: int) -> None:
        """Have the launcher signal the execution's process group."""
        self._send(messages.SIGNAL, int(number))  # An enum cannot be marshalled.

    def _continue_unless_started(self) -> None:
        """Send SIGCONT if the program has not started by now. The process may have been stopped while it waited."""
        if self._start_socket:
            hang_up = select.poll()
            hang_up.register(self._start_socket.fd, select.POLLHUP)
            if hang_up.poll(0):
                self._start_socket = None
                self._has_started = True
        if not self._has_started:
            self.signal(signal.SIGCONT)

    def _note_shared_tmp(self) -> None:
        if self._watch_request and not self._watch_request.shares_tmp:
            self._watch_request = self._watch_request._replace(shares_tmp=True)
            if not self._watch_timer:
                self._send_watch_request()

    def _send_watch_request(self) -> None:
        self._watch_timer = None
        if self._watch_request:
            self._send(messages.WATCH, tuple(self._watch_request))

    def _send(self, kind: str, value: object = 0) -> None:
        if not self.has_ended:
            self._launcher._send(kind, self.marker, value)

    def _end(self, status: int = 0, error: OllieError | None = None) -> None:
        if not self.has_ended:
            self._status = status
            self._error = error
            self._ended.set()
        self._start_socket = None
        if self._watch_timer:
            self._watch_timer.cancel()


class Launcher:
    """The connection to the launcher process, which is started for the first execution, and again if it has died."""

    def __init__(self) -> None:
        self.pid = 0
        self._loop = asyncio.get_running_loop()
        self._marker_range = tool_marker.service_range()
        self._execution_counter = itertools.count()
        self._executions: dict[int, Execution] = {}
        """By marker."""
        self._outbox: collections.deque[LauncherMessage] = collections.deque()
        self._connection: socket.socket | None = None
        self._is_ready = False
        self._cgroup_directory = ""
        self._has_work = asyncio.Event()
        self._owes_answer = False

    def fork(self, confinement: Confinement, sandbox_fds: Sequence[OwnedFd]) -> Execution:
        """Fork a process that confines itself, and then waits for `Execution.run` or `Execution.discard`."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        execution = self._submit(messages.ENTER, confinement, [OwnedFd(theirs.detach()), *sandbox_fds])
        execution._run_socket = OwnedFd(ours.detach())
        return execution

    def build_namespaces(self, layout: MountLayout, ruleset: OwnedFd) -> Execution:
        """Start an execution that builds a sandbox's namespaces. They are in its `namespaces` when it has ended."""
        self._has_work.set()
        return self._submit(messages.BUILD, layout, [ruleset])

    async def replace_when_frozen(self, freeze_seconds: float) -> None:
        """Probe the launcher for as long as it has executions, and kill it if it freezes."""
        detector = FreezeDetector(freeze_seconds)
        while True:
            await self._has_work.wait()
            await asyncio.sleep(freeze_seconds / freeze.TICKS)
            # A process that was forked ahead of a call is no work.
            executions = [execution for execution in self._executions.values() if not execution._run_socket]
            if not executions:
                detector.reset()
                self._has_work.clear()
            elif not self._owes_answer:
                detector.reset()
                self._owes_answer = True
                self._send(messages.PING, marker=0, value=None)
                for execution in executions:
                    execution._continue_unless_started()
            elif cause := detector.record_miss(self.pid):
                log.warning("the launcher (pid %d) is frozen (%s); replacing it", self.pid, cause)
                freeze.send_signal(self.pid, signal.SIGKILL)

    def receive_pending(self) -> None:
        """Handle every report that has arrived.

        The event loop calls this. So does the code that starts an execution, so that a launcher which has just died is
        replaced first, and does not take the new execution with it.
        """
        while self._connection:
            try:
                report = messages.receive(self._connection)
            except BlockingIOError:
                return
            except EOFError:
                self.close()
                return
            self._handle_report(report)

    def close(self) -> None:
        """End the launcher and every execution, and return when they are gone."""
        connection = self._connection
        if not connection:
            return
        self._connection = None
        self._loop.remove_reader(connection.fileno())
        self._loop.remove_writer(connection.fileno())
        connection.close()

        _, wait_status = os.waitpid(self.pid, 0)
        status = os.waitstatus_to_exitcode(wait_status)
        if status:
            log.warning("the launcher ended with status %d", status)
            tool_marker.kill_marked()

        error: OllieError = ActorDied("the launcher died")
        if status > 0 and not self._is_ready:
            error = NotStartedError("its launcher does not start; `ollie logs` may say why, or reinstall Ollie")
        self._outbox.clear()
        while self._executions:
            _, execution = self._executions.popitem()
            execution._end(error=error)

    def _submit(self, kind: str, description: Confinement | MountLayout, fds: Sequence[OwnedFd]) -> Execution:
        memfd = messages.pack(description)
        self.receive_pending()
        if not self._connection:
            self._spawn()
        execution = Execution(self, self._next_marker())
        self._executions[execution.marker] = execution
        self._send(kind, execution.marker, self._cgroup_directory if kind == messages.ENTER else "", [memfd, *fds])
        return execution

    def _next_marker(self) -> int:
        """Return an unused marker. Markers rise, and a process can only lower its own, so none can take a later one."""
        while True:
            marker = self._marker_range[next(self._execution_counter) % len(self._marker_range)]
            if marker not in self._executions:
                return marker

    def _spawn(self) -> None:
        self._cgroup_directory = delegation.prepare()
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        argv = installation.python_command("toolhost.launcher.server")
        try:
            self.pid = os.posix_spawn(
                argv[0],
                argv,
                {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=(),
                setsigdef=signal.valid_signals(),
            )
        except OSError as error:
            ours.close()
            if error.errno in (errno.EAGAIN, errno.ENOMEM):
                raise ForkError(os.strerror(error.errno)) from None
            raise
        finally:
            theirs.close()
        ours.setblocking(False)
        self._connection = ours
        self._is_ready = False
        self._loop.add_reader(ours.fileno(), self.receive_pending)

    def _send(self, kind: str, marker: int, value: Any, fds: Sequence[OwnedFd] = ()) -> None:
        self._outbox.append(LauncherMessage(kind=kind, marker=marker, value=value, fds=list(fds)))
        if len(self._outbox) == 1:  # Otherwise a flush is already waiting for the socket to drain.
            self._flush()

    def _flush(self) -> None:
        while self._connection and self._outbox:
            message = self._outbox[0]
            try:
                messages.send(self._connection, message.kind, message.marker, message.value, message.fds)
            except BlockingIOError:
                self._loop.add_writer(self._connection.fileno(), self._flush)
                return
            except ConnectionError:
                self.close()
                return
            except OSError as error:
                if execution := self._executions.pop(message.marker, None):
                    execution._end(error=NotStartedError(str(error)))
            self._outbox.popleft()
        if self._connection:
            self._loop.remove_writer(self._connection.fileno())

    def _handle_report(self, report: LauncherMessage) -> None:
        if report.kind == messages.READY:
            self._is_ready = True
            self._owes_answer = False
            return
        execution = self._executions.get(report.marker)
        if not execution:
            return
        # After BUILT or FAILED the process has yet to exit, so its marker stays in use until ENDED.
        if report.kind == messages.BUILT:
            execution.devpts = report.fds[0] if report.fds else None
            execution.namespaces = report.fds[1:]
            execution._end()
        elif report.kind == messages.FAILED:
            execution._end(error=ExecutionSetupError(report.value))
        elif report.kind == messages.LIMIT_MET:
            execution.limit_met = report.value
        elif report.kind == messages.LEFTOVERS:
            execution.had_leftovers = True
        elif report.kind == messages.FORK_FAILED:
            del self._executions[report.marker]
            execution._end(error=ForkError(report.value))
        else:
            del self._executions[report.marker]
            execution._end(status=report.value)
