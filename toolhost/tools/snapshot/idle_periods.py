"""Tells by a file's times that a turn did not write it: they lie where none of its tools ran."""

import contextlib
import os
import stat
import time
from collections.abc import Iterable

from protocol.system.linux import birth_time_ns, coarse_time_ns

Lull = tuple[int, int]


def changed_in(lulls: list[Lull], paths: Iterable[str]) -> list[str]:
    """A file that is gone has no times, and a folder's move with its files, so neither is ever among them."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            times = (info.st_mtime_ns, info.st_ctime_ns)  # A tool can set the first, and a backup moves the second.
            if not stat.S_ISDIR(info.st_mode) and all(any(a < t < b for a, b in lulls) for t in times):
                found.append(path)
    return found if found and _keeps_our_time() else []


def older_than(start: int, paths: Iterable[str]) -> list[str]:
    """Files that have only this name, and were made and last written before. A copy can be old in the second alone."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            is_old = stat.S_ISREG(info.st_mode) and info.st_nlink == 1 and info.st_mtime_ns < start
            if is_old and (birth_time_ns(path) or start) < start:
                found.append(path)
    return found if found and _keeps_our_time() else []


def _keeps_our_time() -> bool:
    """A file server stamps by its own clock, and some file systems in whole seconds."""
    start = coarse_time_ns()
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as probe:
            return start <= os.fstat(probe.fileno()).st_ctime_ns <= time.time_ns()
    except OSError:
        return False
