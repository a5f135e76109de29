"""An entry is what undo knows about one path: its kind and mode, its size and its content.

Entries are plain tuples, because they are stored with `marshal`. None stands for a path at which there is nothing.
"""

import os
import stat
from typing import Final

Entry = tuple[int, int, bytes]
MODE: Final = 0
"""The index of `st_mode`."""
SIZE: Final = 1
DIGEST: Final = 2
"""The index of the key under which the store has a file's content or a link's target. A folder's is empty."""

Change = tuple[Entry | None, Entry | None]
"""A path's entries before and after."""

UNSAVED_PREFIX = b"unsaved "
"""Starts the digest of a file whose content is not in the store: it is too large, unreadable or not a regular file."""


def unsaved_entry(info: os.stat_result) -> Entry:
    """Return the entry of a file whose content is not saved. With the mtime in its digest, a change is noticed."""
    return info.st_mode, 0, UNSAVED_PREFIX + b"%d" % info.st_mtime_ns


def file_type(entry: Entry) -> int:
    """Return the entry's kind, as one of the `stat.S_IF*` constants."""
    return stat.S_IFMT(entry[MODE])


def is_folder(entry: Entry | None) -> bool:
    """Return whether there is an entry, and it is a folder's."""
    return entry is not None and stat.S_ISDIR(entry[MODE])


def is_saved(entry: Entry | None) -> bool:
    """Return whether the store has all that is needed to put a path back in this state."""
    return entry is None or not entry[DIGEST].startswith(UNSAVED_PREFIX)


def list_parents(path: str) -> list[str]:
    """Return the folders above a path in the project, outermost first."""
    return [path[:index] for index, char in enumerate(path) if char == "/" and index > 0]
