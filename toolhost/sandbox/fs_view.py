"""A view of the file system that remembers every answer that it has given.

A sandbox's plan is made through one view. The plan stays valid for as long as all those answers are the same, and
checking them is far quicker than making the plan again.
"""

import os
import stat
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from protocol.config import files
from protocol.errors import ConfigError

T = TypeVar("T")

FileIdentity = tuple[int, int, int]
"""A file's type, device and inode. It is a plain tuple, because each call builds a few hundred to check its view."""
MISSING = 0
"""The file type of a path that does not exist."""
_MAX_LINKS = 40
"""The kernel's limit on the links in one path."""


class ResolvedPath(NamedTuple):
    """Where a path leads, and what it passes through."""

    real: str
    exists: bool
    steps: tuple[str, ...]
    """Every existing directory, link and file on the way."""
    links: tuple[str, ...]
    """The steps that are symbolic links."""


class FsView:
    """Reads the file system. Each query is made once, and its answer is kept for `is_unchanged`."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Callable[[str], Any], str], Any] = {}
        """By query function and path."""
        self.unreadable: set[str] = set()
        """The directories that could not be searched or listed."""

    def is_unchanged(self) -> bool:
        """Repeat every query, and return whether all the answers are the same."""
        try:
            return all(query(path) == answer for (query, path), answer in self._answers.items())
        except OSError:
            return False

    def identity(self, path: str) -> FileIdentity | None:
        """Return the identity of a path, without following a final link, or None if it does not exist."""
        if (_lexists, path) in self._answers:
            return None
        try:
            return self._query(_read_identity, path)
        except (OSError, ValueError) as error:
            if isinstance(error, PermissionError):
                self.unreadable.add(os.path.dirname(path))
            # Most paths are absent, and asking again with access(2) is quicker than an lstat that raises.
            self._answers[_lexists, path] = False
            return None

    def file_type(self, path: str) -> int:
        """Return a path's `stat.S_IF*` type, without following a final link, or MISSING."""
        identity = self.identity(path)
        return identity[0] if identity else MISSING

    def exists(self, path: str) -> bool:
        """Return whether there is anything at a path, even a dangling link."""
        return self.identity(path) is not None

    def is_directory(self, path: str) -> bool:
        """Return whether a path is a directory itself, and not a link to one."""
        return self.file_type(path) == stat.S_IFDIR

    def list_directory(self, path: str) -> list[str]:
        """Return the sorted names in a directory, or none if it cannot be listed."""
        try:
            if not self.is_directory(self.resolve(path).real):
                return []
            return sorted(self._query(os.listdir, path))
        except OSError:
            self.unreadable.add(path)
            return []

    def read_text(self, path: str) -> str:
        """Return a file's content, decoded as file names are, or "" if it cannot be read."""
        return self._query(_read_text, path) if self.resolve(path).exists else ""

    def resolve(self, path: str) -> ResolvedPath:
        """Resolve an absolute path one name at a time, as the kernel does. A missing tail is kept as it is written."""
        real = ""
        exists = True
        steps: list[str] = []
        links: list[str] = []
        remaining = path.split("/")[::-1]  # A stack, with the next name on top.
        while remaining:
            name = remaining.pop()
            if name in ("", "."):
                continue
            if name == "..":
                real = real.rpartition("/")[0]
                continue

            step = f"{real}/{name}"
            file_type = self.file_type(step) if exists and len(links) < _MAX_LINKS else MISSING
            exists = file_type != MISSING
            if exists:
                steps.append(step)
            if file_type == stat.S_IFLNK:
                links.append(step)
                target = self._query(_read_link, step)
                if target.startswith("/"):
                    real = ""
                remaining += target.split("/")[::-1]
            else:
                real = step
        return ResolvedPath(real=real or "/", exists=exists, steps=tuple(steps), links=tuple(links))

    def glob(self, root: str, pattern: str) -> list[str]:
        """Return `root + pattern` with each `*` of the pattern expanded. No other character is special."""
        if "*" not in pattern:
            return [root + pattern]
        matches = [root]
        for part in pattern.split("/")[1:]:
            escaped = part.replace("[", "[[]").replace("?", "[?]")
            parents = matches
            matches = []
            for parent in parents:
                names = self.list_directory(parent or "/") if "*" in part else [part]
                matches += [f"{parent}/{name}" for name in names if fnmatchcase(name, escaped)]
        return matches

    def _query(self, query: Callable[[str], T], path: str) -> T:
        if (query, path) not in self._answers:
            self._answers[query, path] = query(path)
        answer: T = self._answers[query, path]
        return answer


def _lexists(path: str) -> bool:
    return "\0" not in path and os.access(path, os.F_OK, follow_symlinks=False)


def _read_identity(path: str) -> FileIdentity:
    info = os.lstat(path)
    return stat.S_IFMT(info.st_mode), info.st_dev, info.st_ino


def _read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return "\0"  # No file has this name, so the link leads nowhere.


def _read_text(path: str) -> str:
    try:
        return os.fsdecode(files.read_bytes(path))
    except ConfigError:
        return ""
