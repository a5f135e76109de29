"""Chooses the ignored files that are saved before each turn all the same, such as `.env`, which exists nowhere else."""

import contextlib
import os
import stat

from toolhost.tools.snapshot import ignore

MAX_FILE_BYTES = 1 << 20
MAX_FOLDER_ENTRIES = 100
"""A fuller folder is taken for the output of a build."""
_MAX_CANDIDATES = 500
_MAX_TOTAL_BYTES = 16 << 20


def choose(skipped: list[str]) -> dict[str, bool]:
    """Return ignored paths, each with whether it is small enough. Dotfiles go first, then shallow paths."""
    chosen: dict[str, bool] = {}
    room = _MAX_TOTAL_BYTES
    for candidate in sorted(skipped, key=_priority)[:_MAX_CANDIDATES]:
        if len(chosen) >= _MAX_CANDIDATES:
            break
        with contextlib.suppress(OSError):
            for path, info in _list_if_small(candidate).items():
                size = info.st_size if stat.S_ISREG(info.st_mode) else 0
                chosen[path] = size <= min(MAX_FILE_BYTES, room)
                if chosen[path]:
                    room -= size
    return chosen


def _priority(path: str) -> tuple[bool, int, str]:
    return not os.path.basename(path).startswith("."), path.count("/"), path


def _list_if_small(top: str) -> dict[str, os.stat_result]:
    """Return a path and all beneath it, or nothing if that is too much, or includes a cache or a repository."""
    found = {}
    queue = [top]
    for path in queue:  # The loop extends this queue.
        found[path] = os.lstat(path)
        if stat.S_ISDIR(found[path].st_mode):
            if ignore.is_never_saved(path):
                return {}
            with os.scandir(path) as entries:
                for entry in entries:
                    queue.append(entry.path)
                    if len(queue) > MAX_FOLDER_ENTRIES:
                        return {}
    return found
