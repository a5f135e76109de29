"""Finds a world's processes through /proc, since the service may be in no state to list them."""

import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple

from protocol.system import linux

_ROLE_BY_MODULE = {
    b"actors.supervisor.supervisord": "supervisord",
    b"actors.supervisor": "supervisor",
    b"actors.supervisor.forkserver": "forkserver",
}
_CHILD_ROLES = {"toolhost": "launcher", "link": "ssh", "ssh": "ssh"}
"""The role of a process, by its parent's role. Any other descendant is a tool."""

# Indexes into the fields of /proc/PID/stat that follow the command's name.
_STATE = 0
_PARENT_PID = 1
_START_TIME = 19


class Process(NamedTuple):
    """One process of the service."""

    pid: int
    start_time: int
    """With the pid, this identifies the process even after the pid is reused."""
    role: str

    @property
    def alive(self):
        with contextlib.suppress(OSError):
            fields = _read_stat(self.pid)
            return fields[_STATE] != "Z" and int(fields[_START_TIME]) == self.start_time
        return False

    @property
    def stopped(self):
        with contextlib.suppress(OSError):
            return self.alive and _read_stat(self.pid)[_STATE] == "T"
        return False

    def send(self, number=signal.SIGKILL):
        """Send a signal, and return whether the process was still there to get it."""
        with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(self.pid)) as pidfd:
            if self.alive:
                linux.pidfd_send_signal(pidfd.fileno(), number)
                return True
        return False


def census(world):
    """Return the service's processes and their descendants, without the commands that the test has run."""
    parents = {}
    start_times = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            fields = _read_stat(pid)
            parents[pid] = int(fields[_PARENT_PID])
            start_times[pid] = int(fields[_START_TIME])

    roles = {}
    for pid in world.processes():
        if pid in start_times and (role := _read_role(pid)):
            roles[pid] = role

    queue = list(roles)
    for ancestor in queue:  # The queue grows as descendants are found.
        for pid, parent in parents.items():
            if parent == ancestor and pid not in roles:
                roles[pid] = _CHILD_ROLES.get(roles[ancestor], "tool")
                queue.append(pid)
    return [Process(pid, start_times[pid], role) for pid, role in sorted(roles.items())]


def _read_stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _read_role(pid):
    """Return a process's role, or None. An actor has the fork server's command line, and its role in its name."""
    with contextlib.suppress(OSError):
        arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        role = next((_ROLE_BY_MODULE[argument] for argument in arguments if argument in _ROLE_BY_MODULE), None)
        name = Path(f"/proc/{pid}/comm").read_text().strip()
        return name.removeprefix("ollie-") if role == "forkserver" and name.startswith("ollie-") else role
    return None
