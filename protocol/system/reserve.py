"""The reserve: a file that holds space on the data directory's disk, for Ollie to use when that disk is full.

A write that finds no room cuts a piece off the file, and tries again. Releasing it whole would only feed whatever is
filling the disk. The tool host grows it back.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable
from typing import TypeVar

from protocol.system import paths

T = TypeVar("T")

_MAX_BYTES = 8 << 20
_MAX_SHARE_OF_DISK = 16
_MIN_PIECE_BYTES = 16 << 10
"""Added to each piece, for the file system's own records."""
_URGENT_BYTES = 64 << 10
"""The last of the reserve, which only urgent writes get."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_STAT_BLOCK_BYTES = 512


def path() -> str:
    """Return the path of the reserve."""
    return paths.data("reserve")


def full_size(disk: os.statvfs_result) -> int:
    """Return how many bytes a whole reserve has on a disk."""
    return min(_MAX_BYTES, disk.f_blocks * disk.f_frsize // _MAX_SHARE_OF_DISK)


def size() -> int:
    """Return how many bytes the reserve has now."""
    try:
        return os.stat(path()).st_size
    except OSError:
        return 0


def is_allocated() -> bool:
    """Return whether the reserve takes up the space that it should. ZFS, for one, stores no blocks for it."""
    info = os.stat(path())
    return info.st_blocks * _STAT_BLOCK_BYTES >= info.st_size


def has_room(disk: os.statvfs_result, needed: int = 0) -> bool:
    """Return whether a disk can take `needed` bytes and still not count as full."""
    has_inodes = disk.f_favail > 0 or not disk.f_files
    return has_inodes and disk.f_bavail * disk.f_frsize >= needed + full_size(disk) // 4


def refill() -> bool:
    """Make the reserve whole if its disk has room for that. Return False if it is worth trying again later."""
    try:
        disk = os.statvfs(paths.data())
        missing = full_size(disk) - size()
        if missing <= 0:
            return True
        if not has_room(disk, missing):
            return False
        with open(os.open(path(), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            os.posix_fallocate(file.fileno(), 0, full_size(disk))
    except OSError as error:
        return error.errno not in _NO_ROOM
    return True


def retry_when_full(operation: Callable[[], T], target: str, needed: int = 0, urgent: bool = False) -> T:
    """Run an operation that writes `needed` bytes at the path `target`, with space from the reserve if it finds none.

    An operation that is not `urgent` leaves the last of the reserve alone.
    """
    while True:
        try:
            return operation()
        except OSError as error:
            if error.errno not in _NO_ROOM or not _release(target, needed, urgent):
                raise


def _release(target: str, needed: int, urgent: bool) -> bool:
    """Free a piece of the reserve. Return False if it is too small, or is not on the same disk as `target`."""
    with contextlib.suppress(OSError), open(path(), "r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        info = os.fstat(file.fileno())
        remaining = info.st_size - needed - _MIN_PIECE_BYTES
        is_same_disk = info.st_dev == os.stat(os.path.dirname(target)).st_dev
        if is_same_disk and remaining >= (0 if urgent else _URGENT_BYTES):
            file.truncate(remaining)
            os.fsync(file.fileno())  # A journalling file system reuses the blocks only once this is committed.
            return True
    return False
