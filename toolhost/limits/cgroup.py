"""One execution's cgroup (version 2), in which the kernel enforces the limits on memory and processes."""

import contextlib
import os

_MAX_PIDS = 1 << 22
"""The kernel's PID_MAX_LIMIT, above which `pids.max` takes no number."""


class ExecutionCgroup:
    """A cgroup that the execution's own process creates and joins, and that the launcher reads and removes."""

    def __init__(self, parent: str, marker: int) -> None:
        self._path = f"{parent}/{marker}"

    def join(self, memory: int, processes: int) -> None:
        """Create the cgroup and move this process into it, which takes the kernel some milliseconds. Raise OSError."""
        os.mkdir(self._path)
        self._write("memory.max", memory)
        self._write("memory.oom.group", 1)
        self._write("pids.max", min(processes, _MAX_PIDS))
        # With swap, a call at its limit would thrash instead of ending. One that may have more than all the memory
        # keeps its swap.
        if memory < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            with contextlib.suppress(FileNotFoundError):  # The kernel does not account for swap.
                self._write("memory.swap.max", 0)
        self._write("cgroup.procs", 0)

    def ran_out_of_memory(self) -> bool:
        """Return whether the kernel has killed a process for this cgroup's limit, and not for the machine's."""
        events = self._read_events("memory.events")
        return bool(events.get(b"oom") and events.get(b"oom_kill"))

    def refused_fork(self) -> bool:
        """Return whether the kernel has refused a new process or thread for this cgroup's limit."""
        if not self._read_events("pids.events").get(b"max"):
            return False
        # Some kernels also count a refusal for the limit of a cgroup above, which other calls may have used up.
        try:
            return self._read("pids.peak") >= self._read("pids.max")
        except (OSError, ValueError):  # An old kernel records no peak.
            return True

    def remove(self) -> None:
        """Remove the cgroup, if it exists and is empty. One that is left goes when the next launcher starts."""
        with contextlib.suppress(OSError):
            os.rmdir(self._path)

    def _write(self, name: str, value: int) -> None:
        with open(f"{self._path}/{name}", "r+b", buffering=0) as file:
            file.write(b"%d" % value)

    def _read(self, name: str) -> int:
        with open(f"{self._path}/{name}", "rb") as file:
            return int(file.read())

    def _read_events(self, name: str) -> dict[bytes, int]:
        try:
            with open(f"{self._path}/{name}", "rb") as file:
                return {event: int(count) for event, count in map(bytes.split, file)}
        except OSError:  # The process has not made the cgroup.
            return {}
