"""The launcher's main loop. Its standard input is the tool host's socket, and it exits when that closes."""

import contextlib
import functools
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable

from toolhost.launcher import child, messages, signals, syscalls
from toolhost.launcher.executions import ExecutionTable
from toolhost.launcher.syscalls import OwnedFd
from toolhost.limits.cgroup import ExecutionCgroup
from toolhost.limits.watchdog import WatchRequest


class LauncherServer:
    """A single-threaded poll loop over the tool host's socket, SIGCHLD and the executions' seccomp listeners."""

    def __init__(self, host_socket: socket.socket) -> None:
        self._host_socket = host_socket
        self._listener_inbox, listener_outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._fork_context = child.ForkContext(
            launcher_pid=os.getpid(),
            host_socket=host_socket,
            listener_socket=listener_outbox,
            run_shipped_tool=_preload_tools(),
        )
        self._executions = ExecutionTable(report=functools.partial(messages.send, host_socket))
        self._listeners: dict[int, tuple[OwnedFd, int]] = {}
        """Each seccomp listener and its execution's marker, by descriptor."""

        self._sigchld_pipe, wakeup_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # Only a signal with a handler writes to the pipe.

        self._poll = select.poll()
        for fd in (host_socket.fileno(), self._listener_inbox.fileno(), self._sigchld_pipe):
            self._poll.register(fd, select.POLLIN)

    def serve(self) -> None:
        """Serve until the tool host hangs up, which raises EOFError or ConnectionError. Then kill every execution."""
        try:
            messages.send(self._host_socket, messages.READY, marker=0)
            while True:
                self._poll_once()
        finally:
            self._executions.kill_all()

    def _poll_once(self) -> None:
        must_reap = self._executions.must_reap
        timeout = self._executions.seconds_until_due()
        for fd, events in self._poll.poll(None if timeout is None else timeout * 1000):
            if fd == self._host_socket.fileno():
                self._handle_request()
            elif fd == self._sigchld_pipe:
                os.read(fd, 4096)
                must_reap = True
            elif fd == self._listener_inbox.fileno():
                self._accept_listener()
            elif events & select.POLLIN:
                _, marker = self._listeners[fd]
                signals.answer_notification(fd, marker)
            else:  # Every process that used this listener has gone.
                self._poll.unregister(fd)
                del self._listeners[fd]
        self._executions.enforce_limits()
        if must_reap:
            self._executions.reap()

    def _handle_request(self) -> None:
        request = messages.receive(self._host_socket)
        if request.kind == messages.STOP:
            self._executions.stop(request.marker)
        elif request.kind == messages.SIGNAL:
            self._executions.signal(request.marker, request.value)
        elif request.kind == messages.WATCH:
            self._executions.watch(request.marker, WatchRequest._make(request.value))
        elif request.kind == messages.PING:
            messages.send(self._host_socket, messages.READY, marker=0)
        else:
            self._fork(request)

    def _fork(self, request: messages.LauncherMessage) -> None:
        cgroup = ExecutionCgroup(request.value, request.marker) if request.value else None
        try:
            pid = os.fork()
        except OSError as error:
            messages.send(self._host_socket, messages.FORK_FAILED, request.marker, error.strerror)
            return
        if pid == 0:
            child.run_execution(self._fork_context, request, cgroup)
        self._executions.add(request.marker, pid, cgroup)

    def _accept_listener(self) -> None:
        message = messages.receive(self._listener_inbox)
        for listener in message.fds:
            self._listeners[listener.fd] = listener, message.marker
            self._poll.register(listener.fd, select.POLLIN)


def _preload_tools() -> Callable[[str], int] | None:
    """Import the everyday shipped tools, and return the function that runs one by name. Return None if that fails."""
    try:
        from toolhost import tools

        tools.preload()
    except ImportError as error:  # Executed as programs, broken tools report what they lack, and the others work.
        print(f"ollie-launcher: cannot preload the shipped tools: {error}", file=sys.stderr)
        return None
    return tools.run


def main() -> None:
    """Run the launcher process."""
    os.setsid()  # Not every build of Python can ask posix_spawn to do this.
    syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGCONT)  # Even if it is stopped then, it must end the tools.
    os.chdir("/")
    with open("/proc/self/comm", "wb", buffering=0) as process_name:
        process_name.write(b"ollie-launcher")
    server = LauncherServer(socket.socket(fileno=0))
    gc.freeze()  # A collection in a fork would otherwise write to, and so copy, the pages that it shares.
    with contextlib.suppress(EOFError, ConnectionError):
        server.serve()
