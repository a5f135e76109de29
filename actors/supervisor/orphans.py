"""Adopts and kills orphaned processes, so that nothing outlives the service."""

import contextlib
import ctypes
import os
import signal
import time

from protocol.system import tool_marker

PR_SET_CHILD_SUBREAPER = 36
_KILL_TIMEOUT = 5


def become_subreaper() -> None:
    """Have the kernel make this process the parent of every descendant whose own parent dies."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_orphaned_tools() -> None:
    """Kill the tools among this process's children.

    A tool becomes our child only when its launcher is gone. Once it is dead, its own children become ours in turn.
    """
    _reap()
    for pid in _child_pids():
        with contextlib.suppress(OSError):
            if tool_marker.read(pid) < tool_marker.own_limit():
                os.kill(pid, signal.SIGKILL)


def kill_descendants(spare: int | None) -> None:
    """Kill all children but the one with the pid `spare`, and repeat as their orphans become children."""
    deadline = time.monotonic() + _KILL_TIMEOUT
    while True:
        remaining = set(_child_pids()) - {spare}
        if not remaining or time.monotonic() >= deadline:
            return
        for pid in remaining:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
        _reap()


def _child_pids() -> list[int]:
    own_pid = os.getpid()
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            # The state and the parent's pid follow the command's name, which may itself hold a parenthesis.
            fields = file.read().rpartition(b")")[2].split()
            if int(fields[1]) == own_pid:
                children.append(int(pid))
    return children


def _reap() -> None:
    """Collect the children that have exited."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
