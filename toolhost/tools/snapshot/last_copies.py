"""Finds what a turn destroyed beyond a snapshot's help, and the new files that may be all that is left of it."""

import os
import stat

from protocol.system.linux import birth_time_ns
from toolhost.tools.snapshot.entries import DIGEST, MODE, Change, is_folder, is_saved


def find_lost_files(changes: dict[str, Change]) -> list[str]:
    """Return the regular files that were not saved, and have been deleted or cut short. A renamed one is not lost."""
    new_entries = {new for _, new in changes.values()}
    return [
        path
        for path, (old, new) in changes.items()
        if old and stat.S_ISREG(old[MODE]) and not is_saved(old) and is_saved(new) and old not in new_entries
    ]


def find_last_copies(
    changes: dict[str, Change], started_ns: int, lost_files: list[str], lost_folders: list[str], named: set[str]
) -> set[str]:
    """Return the new files that undo must not delete, because it cannot put back what they were made from.

    Nothing tells which file `gzip` or `split` made from a lost one, so each counts, unless a file tool wrote it.
    """
    restored_digests = {old[DIGEST] for old, _ in changes.values() if old}
    archive_prefixes = tuple(f"{os.path.basename(folder)}." for folder in lost_folders)
    found = set()
    for path, (old, new) in changes.items():
        if old or not new or is_folder(new) or not is_saved(new) or new[DIGEST] in restored_digests or path in named:
            continue
        if lost_files or os.path.basename(path).startswith(archive_prefixes) or _was_moved_in(path, started_ns):
            found.add(path)
    return found


def _was_moved_in(path: str, started_ns: int) -> bool:
    """Return whether a regular file has no other name, and was created and last written before the turn.

    The birth time tells a moved file from a copy, which can have an old mtime too.
    """
    try:
        info = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISREG(info.st_mode) or info.st_nlink > 1 or info.st_mtime_ns >= started_ns:
        return False
    return 0 < (birth_time_ns(path) or 0) < started_ns
