"""The limits that any process can put on itself. A fork of the launcher applies them before it runs a tool."""

import contextlib
import os
import resource

OOM_SCORE_ADJ = 1000
"""The highest value: when memory runs out, the kernel kills the largest tool before anything else."""
_MAX_RESERVED_PROCESSES = 256


def raise_oom_score() -> None:
    """Make this process and its descendants the first to be killed when the machine runs out of memory."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"%d" % OOM_SCORE_ADJ)


def without_reserve(processes: int) -> int:
    """Return how many of this many processes all tools together may have. The rest is left for Ollie."""
    return processes - min(processes // 4, _MAX_RESERVED_PROCESSES)


def reserve_processes() -> None:
    """Lower RLIMIT_NPROC, so that a tool's fork fails while Ollie's own still work.

    A user namespace inherits the limit of the process that creates it, as a limit on all the user's processes.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    if soft != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NPROC, (without_reserve(soft), hard))


def limit_namespace_processes(call_limit: int) -> None:
    """Have the kernel stop a fork bomb in this user namespace, where RLIMIT_NPROC counts only the processes inside.

    All calls of a sandbox share that count, so there is room for two where the user's own limit is large enough. There
    is always room for one more than `call_limit`, so that the watchdog sees a call go over it. Root is exempt.
    """
    if os.uname().release.startswith("5.13."):  # It has Landlock, but counts all the user's processes.
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    available = soft if soft != resource.RLIM_INFINITY else 1 << 62
    limit = 2 * call_limit + 1 if 2 * call_limit < available else call_limit + 1
    if limit < available:
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, hard))
