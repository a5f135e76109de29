"""Finds a world's processes from outside, since the service may be in no state to list them."""

import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple

from protocol.system import linux

_MODULES = {
    b"actors.supervisor.supervisord": "supervisord",
    b"actors.supervisor": "supervisor",
    b"actors.supervisor.forkserver": "forkserver",
}
_CHILDREN = {"toolhost": "launcher", "link": "ssh", "ssh": "ssh"}


class Process(NamedTuple):
    pid: int
    born: int
    """With the pid, this names one process for good."""
    role: str

    @property
    def alive(self):
        with contextlib.suppress(OSError):
            fields = _stat(self.pid)
            return fields[0] != "Z" and int(fields[19]) == self.born
        return False

    def send(self, number=signal.SIGKILL):
        """Whether it was still there."""
        with contextlib.suppress(ProcessLookupError), open(linux.pidfd_open(self.pid)) as process:
            if self.alive:
                linux.pidfd_send_signal(process.fileno(), number)
                return True
        return False


def census(world):
    """The service's processes and their descendants. The world's own commands are left out."""
    parents, born = {}, {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            fields = _stat(pid)
            parents[pid], born[pid] = int(fields[1]), int(fields[19])
    roles = {pid: role for pid in world.processes() if pid in born and (role := _role(pid))}
    elders = list(roles)
    for elder in elders:
        for pid in (pid for pid, parent in parents.items() if parent == elder and pid not in roles):
            roles[pid] = _CHILDREN.get(roles[elder], "tool")
            elders.append(pid)
    return [Process(pid, born[pid], role) for pid, role in sorted(roles.items())]


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _role(pid):
    with contextlib.suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        role = next((_MODULES[word] for word in words if word in _MODULES), None)
        name = Path(f"/proc/{pid}/comm").read_text().strip()
        return name.removeprefix("ollie-") if role == "forkserver" and name.startswith("ollie-") else role
    return None
