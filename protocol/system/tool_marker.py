"""The mark that every tool and all its descendants carry for good: a lowered hard RLIMIT_LOCKS.

Linux has ignored that limit since 2.4.25, children inherit it, and no unprivileged process can raise
it. The service's tools use a band of values picked by its runtime directory, so that it can tell its
own strays from another service's; within the band, each call has a value of its own.
"""

import functools
import os
import zlib

from protocol.system import linux, paths

RLIMIT_LOCKS = 10
RANGE_SIZE = 1 << 24
_UNLIMITED = 1 << 62


def read(pid: int | str) -> int:
    """A process's hard limit. Raises OSError if it is gone."""
    with open(f"/proc/{pid}/limits", "rb", buffering=0) as file:
        words = file.readall().partition(b"Max file locks")[2].split(None, 2)
    if len(words) < 2:
        raise ProcessLookupError(pid)
    return _UNLIMITED if words[1] == b"unlimited" else min(int(words[1]), _UNLIMITED)


@functools.cache
def own_limit() -> int:
    """This process's own limit: whatever has a lower one is a tool."""
    return read("self")


def service_range() -> range:
    """The values for this service's calls. They lie below its own, so a service can run inside a tool."""
    top = own_limit() - zlib.crc32(os.fsencode(os.path.realpath(paths.runtime()))) * RANGE_SIZE
    return range(top - RANGE_SIZE, top)


def kill_marked() -> None:
    """Kill every process that still carries this service's mark. For when no tool host is left to do it."""
    import contextlib
    import select
    import signal

    ours, found = service_range(), True
    while found:
        found = False
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if read(pid) not in ours:
                    continue
                with open(linux.pidfd_open(int(pid)), "rb", buffering=0) as process:
                    # Look again now that the pid cannot change hands. A zombie's pidfd is readable.
                    ended = select.poll()
                    ended.register(process, select.POLLIN)
                    if read(pid) in ours and not ended.poll(0):
                        linux.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                        found |= bool(ended.poll(1000))
