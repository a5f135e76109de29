"""Measures what a call has put in its TMPDIR, a few milliseconds at a time."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator

_SLICE_SECONDS = 0.005
"""How long one step of a scan may keep the launcher from its other work."""
_RESCAN_SECONDS = 5
_BLOCK_BYTES = 512


class TmpMeter:
    """Adds up the files in a directory that have changed since a call started, and those that it holds deleted."""

    def __init__(self, directory: str, since_ns: int, limit: int) -> None:
        self._directory = directory
        self._since_ns = since_ns
        self._limit = limit
        self._scan: Iterator[os.stat_result] | None = None
        self._sizes: dict[int, int] = {}
        """What the latest scan has found so far, by inode, so that hard links count once."""
        self._scan_started = -float("inf")
        self._free_at_scan = 0

    def measure(self, pids: list[int]) -> int:
        """Go on scanning, and return the bytes that the latest scan has found. `pids` are the call's processes."""
        now = time.monotonic()
        if not self._scan:
            # A scan is slow in a large directory, so repeat it early only if the disk's free space has changed.
            free = self._free_bytes()
            if abs(free - self._free_at_scan) > self._limit // 16 or now > self._scan_started + _RESCAN_SECONDS:
                self._scan = _list_files(self._directory, pids)
                self._sizes = {}
                self._scan_started = now
                self._free_at_scan = free

        for info in self._scan or ():
            if info.st_ctime_ns >= self._since_ns:
                self._sizes[info.st_ino] = info.st_blocks * _BLOCK_BYTES
            if time.monotonic() > now + _SLICE_SECONDS:
                break
        else:
            self._scan = None
        return sum(self._sizes.values())

    def _free_bytes(self) -> int:
        try:
            info = os.statvfs(self._directory)
        except OSError:
            return 0
        return info.f_bfree * info.f_frsize


def _list_files(directory: str, pids: list[int]) -> Iterator[os.stat_result]:
    """Yield the files in a directory tree, and then those in it that these processes hold open.

    This is no method, so that it is in no reference cycle: the garbage collector of a fork would close its descriptor,
    whose number a tool may have reused.
    """
    pending = [directory]
    while pending:
        for entry in _list_directory(pending.pop()):
            with contextlib.suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(info.st_mode):
                    pending.append(entry.path)
                yield info

    # `tmpfile` and its like delete a file as they open it.
    prefix = os.path.realpath(directory) + "/"
    for pid in pids:
        for entry in _list_directory(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(entry.path).startswith(prefix):
                    yield entry.stat()


def _list_directory(path: str) -> Iterator[os.DirEntry[str]]:
    """Yield a directory's entries, or none if it is gone or closed."""
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        yield from entries
