"""The marker that identifies a tool's processes: a lowered hard RLIMIT_LOCKS.

Linux has ignored that limit since 2.4.25, children inherit it, and no unprivileged process can raise it, so a tool and
all its descendants carry the marker for good. A service uses a range of values that follows from its runtime
directory, and can thus tell its own tools from another service's. Within the range, each call has a value of its own.
"""

import functools
import os
import zlib

from protocol.system import linux, paths

RLIMIT_LOCKS = 10
RANGE_SIZE = 1 << 24
_UNLIMITED = 1 << 62
_EXIT_WAIT_MILLISECONDS = 1000


def read(pid: int | str) -> int:
    """Return a process's marker, that is, its hard limit. Raises OSError if the process is gone."""
    with open(f"/proc/{pid}/limits", "rb", buffering=0) as file:
        row = file.readall().partition(b"Max file locks")[2]
    columns = row.split(None, 2)
    if len(columns) < 2:
        raise ProcessLookupError(pid)
    hard_limit = columns[1]
    if hard_limit == b"unlimited":
        return _UNLIMITED
    return min(int(hard_limit), _UNLIMITED)


@functools.cache
def own_limit() -> int:
    """Return this process's own hard limit. Any process with a lower one is a tool."""
    return read("self")


def service_range() -> range:
    """Return the markers for this service's calls. They lie below its own limit, so a service can run inside a tool."""
    index = zlib.crc32(os.fsencode(os.path.realpath(paths.runtime())))
    top = own_limit() - index * RANGE_SIZE
    return range(top - RANGE_SIZE, top)


def kill_marked() -> None:
    """Kill every process that still carries one of this service's markers. This is for when no tool host is left."""
    markers = service_range()
    killed_any = True
    while killed_any:  # A process may fork between the listing and its death.
        killed_any = False
        for pid in filter(str.isdigit, os.listdir("/proc")):
            killed_any |= _kill_if_marked(int(pid), markers)


def _kill_if_marked(pid: int, markers: range) -> bool:
    """Kill a live process if it has one of these markers, and return whether it then ended."""
    import select
    import signal

    try:
        if read(pid) not in markers:
            return False
        with open(linux.pidfd_open(pid), "rb", buffering=0) as pidfd:
            exit_poll = select.poll()
            exit_poll.register(pidfd, select.POLLIN)
            # Check again, now that the pidfd pins the process. The pidfd of a zombie is readable at once.
            if read(pid) not in markers or exit_poll.poll(0):
                return False
            linux.pidfd_send_signal(pidfd.fileno(), signal.SIGKILL)
            return bool(exit_poll.poll(_EXIT_WAIT_MILLISECONDS))
    except OSError:
        return False
