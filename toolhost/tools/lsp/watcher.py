"""Finds the files that have changed in the project, whoever changed them, by polling before each request.

Unlike inotify, polling needs no quota, works on any file system and cannot lag behind an edit.
"""

import os

from toolhost.tools.common.search import walk
from toolhost.tools.common.search.tree import SearchTree

# The protocol's `FileChangeType`.
CREATED = 1
CHANGED = 2
DELETED = 3

_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")

FileStamp = tuple[int, int, int] | None
"""A file's inode, size and change time, or None if it does not exist."""


class ProjectWatcher:
    """Watches the files under the working directory that have one of the given suffixes and are not ignored."""

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._root = os.getcwd()
        self._structure: dict[str, FileStamp] = {}
        """The directories and ignore files. While these are unchanged, so is the list of files."""
        self.files = {path: _stamp(path) for path in self._list_files()}

    def add(self, path: str) -> None:
        """Watch a file for as long as it exists, even if it is ignored or lies outside the project."""
        if path not in self.files:
            self.files[path] = _stamp(path)

    def poll(self) -> dict[str, int]:
        """Return how each file has changed since the last poll."""
        old_stamps = self.files
        structure_changed = any(_stamp(path) != stamp for path, stamp in self._structure.items())
        paths = {*old_stamps, *self._list_files()} if structure_changed else old_stamps
        stamps = {path: _stamp(path) for path in paths}
        self.files = {path: stamp for path, stamp in stamps.items() if stamp}

        changes = {}
        for path, stamp in stamps.items():
            if stamp == old_stamps.get(path):
                continue
            if not stamp:
                changes[path] = DELETED
            elif path in old_stamps:
                changes[path] = CHANGED
            else:
                changes[path] = CREATED
        return changes

    def _list_files(self) -> list[str]:
        """Walk the project, record its structure, and return the files to watch."""
        # Known directories are stamped before the walk, so that a file created during it is found by the next poll.
        stamps_before = {path: _stamp(path) for path in (self._root, *self._structure)}
        paths = [os.path.normpath(f"{self._root}/{name}") for name in walk.list_entries(SearchTree(".", None))]
        parents = {os.path.dirname(path) for path in paths}
        self._structure = {
            path: stamps_before.get(path) or _stamp(path)
            for path in paths
            if path in parents or path.endswith(_IGNORE_FILES) or os.path.isdir(path)
        }
        return [path for path in paths if path.endswith(self._suffixes) and path not in parents]


def _stamp(path: str) -> FileStamp:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_ctime_ns
