"""The launcher's loop. The tool host's socket is its standard input, and it ends when that closes."""

import contextlib
import errno
import fcntl
import gc
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable

from protocol.system import tool_marker
from toolhost.launcher import child, messages, syscalls
from toolhost.launcher.syscalls import Handle

# Follows each job until all its processes are gone.
#
# The launcher is a subreaper, so whatever a job leaves behind becomes its child, however it daemonised.
# Such a child may live only while it carries the mark of a job that is still running.


GRACE_SECONDS = 0.5
"""From SIGTERM to SIGKILL: enough for git to remove its lock files."""
_PATIENCE_SECONDS = 5
"""After that a process that SIGKILL does not end, as on a hung network mount, no longer holds up its job."""


class Job:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.status: int | None = None
        self.doom = float("inf")
        """When its processes are to be killed."""


class Jobs:
    def __init__(self, report: Callable[[int, int], None]) -> None:
        self._report = report
        self._jobs: dict[int, Job] = {}

    def add(self, mark: int, pid: int) -> None:
        self._jobs[mark] = Job(pid)

    def signal(self, mark: int, number: int) -> None:
        if (job := self._jobs.get(mark)) and job.status is None:
            _signal_group(job.pid, number)

    def stop(self, mark: int) -> None:
        if job := self._jobs.get(mark):
            job.doom = min(job.doom, time.monotonic() + GRACE_SECONDS)
            self.signal(mark, signal.SIGTERM)

    @property
    def ending(self) -> bool:
        return any(job.doom != float("inf") for job in self._jobs.values())

    def end_all(self) -> None:
        self._report = lambda mark, status: None
        for job in self._jobs.values():
            job.doom = time.monotonic()
        while self._jobs:
            self.settle()
            time.sleep(0.002)

    def settle(self) -> None:
        """Reap what has exited, kill what should have, and report the jobs of which nothing is left."""
        any_child = self._reap()
        now = time.monotonic()
        tops = {job.pid for job in self._jobs.values() if job.status is None}
        adopted = _marks(_children() - tops) if any_child else {}
        spared = {mark for mark, job in self._jobs.items() if job.doom > now}
        dying = [pid for pid, mark in adopted.items() if mark not in spared and _kill(pid)]
        for number, job in list(self._jobs.items()):
            if job.status is None and job.doom <= now:
                _signal_group(job.pid, signal.SIGKILL)
            # A stray may have lowered its mark, so any that is dying could be this job's.
            gone = job.status is not None and not dying and not (number in spared and number in adopted.values())
            if gone or now > job.doom + _PATIENCE_SECONDS:
                del self._jobs[number]
                self._report(number, -signal.SIGKILL if job.status is None else job.status)

    def _reap(self) -> bool:
        """Returns whether any child is left."""
        tops = {job.pid: job for job in self._jobs.values() if job.status is None}
        try:
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                job = tops.get(exited.si_pid)
                if job and job.doom == float("inf"):
                    job.doom = time.monotonic()
                    _signal_group(job.pid, signal.SIGKILL)  # While the zombie still holds the number.
                status = os.waitpid(exited.si_pid, 0)[1]
                if job:
                    job.status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        try:
            os.killpg(leader, number)
        except ProcessLookupError:  # It has not yet made its group.
            os.kill(leader, number)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:  # An unconfined call can leave a process of root's.
        return False
    return True


def _marks(pids: set[int]) -> dict[int, int]:
    found = dict.fromkeys(pids, 0)
    for pid in pids:
        with contextlib.suppress(OSError):
            found[pid] = tool_marker.read(pid)
    return found


def _children() -> set[int]:
    me = os.getpid()
    try:
        with open(f"/proc/self/task/{me}/children", "rb", buffering=0) as file:
            return set(map(int, file.readall().split()))
    except FileNotFoundError:  # A kernel without CONFIG_PROC_CHILDREN.
        return {pid for pid, (parent, _) in family().items() if parent == me}


def family() -> dict[int, tuple[int, int]]:
    """Every process's parent and group."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            _, parent, group, _ = file.readall().rpartition(b")")[2].split(None, 3)
            found[int(pid)] = int(parent), int(group)
    return found


# Keeps a tool's signals within its call, where Landlock is too old to (before ABI 6).
#
# Seccomp holds each such system call until the launcher has looked at the target's mark. The target is
# passed by value, so the tool cannot change it after the check.


_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_FCNTL = syscalls.numbers(syscalls.MACHINE)["fcntl"]


def vet(listener: int, own_mark: int) -> None:
    notice = bytearray(_NOTICE.size)
    with contextlib.suppress(OSError):  # The sender may have died meanwhile.
        fcntl.ioctl(listener, _RECEIVE, notice)
        ticket, _, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        word = arguments[2 if number == _FCNTL else 0]
        refusal = _refusal((word + (1 << 31)) % (1 << 32) - (1 << 31), own_mark)
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, -refusal, 0 if refusal else _CONTINUE))


def _refusal(target: int, own_mark: int) -> int:
    if target == 0:
        return 0  # The sender's own group, which cannot reach beyond the call's sessions.
    if target == -1:
        return errno.EPERM
    members = [target] if target > 0 else [pid for pid, (_, group) in family().items() if group == -target]
    for pid in members:
        with contextlib.suppress(OSError):
            return 0 if tool_marker.read(pid) == own_mark else errno.EPERM
    return errno.ESRCH


_TICK_MS = 20


class Server:
    def __init__(self, host: socket.socket) -> None:
        self._host = host
        self._desk, desk = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._as_parent = child.Parent(os.getpid(), host, desk, _warm_tools())
        self._jobs = Jobs(lambda mark, status: messages.send(host, messages.ENDED, mark, status))
        self._listeners: dict[int, tuple[Handle, int]] = {}
        self._alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poll = select.poll()
        for fd in (host.fileno(), self._desk.fileno(), self._alarm):
            self._poll.register(fd, select.POLLIN)

    def serve(self) -> None:
        try:
            messages.send(self._host, messages.READY, 0)
            while True:
                self._step()
        finally:
            self._jobs.end_all()

    def _step(self) -> None:
        ending = self._jobs.ending
        for fd, events in self._poll.poll(_TICK_MS if ending else None):
            if fd == self._host.fileno():
                self._obey(*messages.receive(self._host))
            elif fd == self._alarm:
                os.read(fd, 4096)
                ending = True
            elif fd == self._desk.fileno():
                _, mark, _, files = messages.receive(self._desk)
                for listener in files:
                    self._listeners[listener.fd] = listener, mark
                    self._poll.register(listener.fd, select.POLLIN)
            elif events & select.POLLIN:
                vet(fd, self._listeners[fd][1])
            else:
                self._poll.unregister(fd)
                del self._listeners[fd]
        if ending:
            self._jobs.settle()

    def _obey(self, word: str, mark: int, value: int, files: list[Handle]) -> None:
        if word == messages.STOP:
            self._jobs.stop(mark)
        elif word == messages.SIGNAL:
            self._jobs.signal(mark, value)
        else:
            try:
                self._jobs.add(mark, os.fork() or child.become(self._as_parent, word, mark, files))
            except OSError as error:
                messages.send(self._host, messages.UNBORN, mark, f"fork: {error.strerror}")


def _warm_tools() -> Callable[[str], int] | None:
    try:
        from toolhost import tools

        tools.preload()
    except ImportError as error:  # Run cold, each tool says what it lacks, and the others still work.
        print(f"ollie-launcher: cannot preload the shipped tools: {error}", file=sys.stderr)
        return None
    return tools.run


def main() -> None:
    os.setsid()  # Here, since not every build of Python can ask posix_spawn for it.
    syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)
    os.chdir("/")
    with open("/proc/self/comm", "wb", buffering=0) as name:
        name.write(b"ollie-launcher")
    server = Server(socket.socket(fileno=0))
    gc.freeze()
    with contextlib.suppress(EOFError, ConnectionError):
        server.serve()
