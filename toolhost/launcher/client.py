"""The tool host's client for the launcher: it starts that process, submits executions to it and tracks them."""

import asyncio
import collections
import contextlib
import itertools
import logging
import os
import signal
import socket
from collections.abc import Sequence
from typing import Any

from protocol.errors import ActorDied, OllieError
from protocol.system import tool_marker
from toolhost import installation
from toolhost.launcher import messages
from toolhost.launcher.messages import Confinement, LauncherMessage, MountLayout, Program
from toolhost.launcher.syscalls import OwnedFd

log = logging.getLogger(__name__)

_INHERITED_VARIABLES = ("LD_LIBRARY_PATH",)
"""The launcher's whole environment. Every tool is a fork of it, so it must hold no secret."""


class NotStartedError(OllieError):
    """An execution could not be started, and nothing ran."""


class ExecutionSetupError(NotStartedError):
    """The execution's process was forked, but the kernel refused a step of its set-up."""


class Execution:
    """One fork of the launcher, with all its descendants."""

    def __init__(self, launcher: "Launcher", marker: int) -> None:
        self.marker = marker
        self.namespaces: list[OwnedFd] = []
        """The result of an execution that `Launcher.build_namespaces` started."""
        self._launcher = launcher
        self._ended = asyncio.Event()
        self._error: OllieError | None = None
        self._status = 0
        self._run_socket: OwnedFd | None = None
        """The socket on which the process waits to be told what to run."""

    @property
    def has_ended(self) -> bool:
        """Whether `wait` would return at once."""
        return self._ended.is_set()

    def run(self, program: Program, streams: Sequence[OwnedFd]) -> None:
        """Tell the waiting process what to run. `streams` are its input, its output, and descriptors to inherit."""
        run_socket = self._run_socket
        self._run_socket = None
        if run_socket:
            # If the process is gone, `wait` reports why.
            with socket.socket(fileno=os.dup(run_socket.fd)) as connection, contextlib.suppress(ConnectionError):
                messages.send(connection, messages.RUN, self.marker, fds=[messages.pack(program), *streams])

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

    def _send(self, kind: str, value: int = 0) -> None:
        if not self.has_ended:
            self._launcher._send(kind, self.marker, value)

    def _end(self, status: int = 0, error: OllieError | None = None) -> None:
        if not self.has_ended:
            self._status = status
            self._error = error
            self._ended.set()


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

    def fork(self, confinement: Confinement, sandbox_fds: Sequence[OwnedFd]) -> Execution:
        """Fork a process that confines itself, and then waits for `Execution.run` or `Execution.discard`."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        execution = self._submit(messages.ENTER, confinement, [OwnedFd(theirs.detach()), *sandbox_fds])
        execution._run_socket = OwnedFd(ours.detach())
        return execution

    def build_namespaces(self, layout: MountLayout, ruleset: OwnedFd) -> Execution:
        """Start an execution that builds a sandbox's namespaces. They are in its `namespaces` when it has ended."""
        return self._submit(messages.BUILD, layout, [ruleset])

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
        self._send(kind, execution.marker, None, [memfd, *fds])
        return execution

    def _next_marker(self) -> int:
        """Return an unused marker. Markers rise, and a process can only lower its own, so none can take a later one."""
        while True:
            marker = self._marker_range[next(self._execution_counter) % len(self._marker_range)]
            if marker not in self._executions:
                return marker

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        argv = installation.python_command("toolhost.launcher.server")
        with theirs:
            self.pid = os.posix_spawn(
                argv[0],
                argv,
                {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=(),
                setsigdef=signal.valid_signals(),
            )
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
            return
        execution = self._executions.get(report.marker)
        if not execution:
            return
        # After BUILT or FAILED the process has yet to exit, so its marker stays in use until ENDED.
        if report.kind == messages.BUILT:
            execution.namespaces = report.fds
            execution._end()
        elif report.kind == messages.FAILED:
            execution._end(error=ExecutionSetupError(report.value))
        elif report.kind == messages.FORK_FAILED:
            del self._executions[report.marker]
            execution._end(error=NotStartedError(report.value))
        else:
            del self._executions[report.marker]
            execution._end(status=report.value)
