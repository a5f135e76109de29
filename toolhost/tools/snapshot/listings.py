"""A folder's listing as the last scan saw it, and the quick check that it has not changed since.

The check compares ctimes, which no program can set back. It costs one `lstat` for each file, shared among the cores.
"""

import marshal
import os
from typing import NamedTuple

RECHECK = 0
"""Stands in for a ctime that cannot be trusted. It matches no file's, so the next scan reads that file again."""
_MIN_FILES_PER_PROCESS = 3000
_MAX_PROCESSES = 8


def pack_ctimes(ctimes: dict[str, int]) -> bytes:
    """Encode the ctime of each name in a folder, for `FolderListing.packed_ctimes`."""
    return marshal.dumps((list(ctimes), list(ctimes.values())))


class FolderListing(NamedTuple):
    """What a scan saw in one folder. It is stored as a tuple, so the order of the fields must never change."""

    ctime: int = RECHECK
    """The folder's own."""
    inherited_rules: int = 0
    """The version of the ignore rules from the folders above."""
    rules: int = 0
    """The version of those rules together with the folder's own."""
    file_count: int = 0
    packed_ctimes: bytes = pack_ctimes({})
    """Left encoded, because for most folders only the process that checks them needs it."""
    subfolders: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """The names that are ignored."""

    def unpack_ctimes(self) -> dict[str, int]:
        """Return the ctime of each name that is not ignored."""
        names, ctimes = marshal.loads(self.packed_ctimes)
        return dict(zip(names, ctimes, strict=True))


def find_unchanged(listings: dict[str, FolderListing]) -> set[str]:
    """Return the folders that still match their listings. A large project is split among forked processes."""
    file_count = sum(listing.file_count for listing in listings.values())
    items = list(listings.items())
    process_count = max(min(file_count // _MIN_FILES_PER_PROCESS, len(os.sched_getaffinity(0)), _MAX_PROCESSES), 1)

    pipe_by_pid = {}
    for index in range(1, process_count):
        read_end, write_end = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                with open(write_end, "wb") as pipe:
                    marshal.dump(_check_folders(items[index::process_count]), pipe)
            finally:
                os._exit(0)
        os.close(write_end)
        pipe_by_pid[pid] = read_end

    unchanged = _check_folders(items[::process_count])
    for pid, read_end in pipe_by_pid.items():
        with open(read_end, "rb") as result:
            unchanged += marshal.loads(result.read())
        os.waitpid(pid, 0)
    return set(unchanged)


def _check_folders(items: list[tuple[str, FolderListing]]) -> list[str]:
    """Return those of the folders that are unchanged."""
    lstat = os.lstat  # A local name, since the inner loop runs once for every file in the project.
    unchanged = []
    for folder, listing in items:
        try:
            fd = os.open(folder or ".", os.O_PATH | os.O_DIRECTORY)
            try:
                names, old_ctimes = marshal.loads(listing.packed_ctimes)
                ctimes = [lstat(name, dir_fd=fd).st_ctime_ns for name in names]
                if ctimes == old_ctimes and os.fstat(fd).st_ctime_ns == listing.ctime:
                    unchanged.append(folder)
            finally:
                os.close(fd)
        except OSError:
            continue
    return unchanged
