"""Uses files' timestamps to find the changes that a turn did not make, which undo must leave alone."""

import contextlib
import os
import stat
import time
from collections.abc import Iterable

from protocol.system.linux import birth_time_ns, coarse_time_ns

IdlePeriod = tuple[int, int]
"""The start and the end, in nanoseconds, of a time during which none of a turn's tools could write."""


def changed_during(idle_periods: list[IdlePeriod], paths: Iterable[str]) -> list[str]:
    """Return the files that were last changed in an idle period, and so by somebody else.

    Deleted files and folders never count: the first have no times, and a folder's times change with its files.
    """

    def is_idle(time_ns: int) -> bool:
        return any(start < time_ns < end for start, end in idle_periods)

    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            # Neither time is enough alone: a tool can set the mtime, and a backup program can move the ctime.
            if not stat.S_ISDIR(info.st_mode) and is_idle(info.st_mtime_ns) and is_idle(info.st_ctime_ns):
                found.append(path)
    return found if found and _timestamps_match_clock() else []


def created_before(time_ns: int, paths: Iterable[str]) -> list[str]:
    """Return the regular files that have no other name, and were created and last written before a time.

    The birth time tells a moved file from a copy, which can have an old mtime too.
    """
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode) and info.st_nlink == 1 and info.st_mtime_ns < time_ns:
                birth_ns = birth_time_ns(path)
                if birth_ns and birth_ns < time_ns:
                    found.append(path)
    return found if found and _timestamps_match_clock() else []


def _timestamps_match_clock() -> bool:
    """Return whether a new file here gets this machine's time.

    A file server uses its own clock, and some file systems keep only whole seconds.
    """
    before = coarse_time_ns()
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as probe:
            return before <= os.fstat(probe.fileno()).st_ctime_ns <= time.time_ns()
    except OSError:
        return False
