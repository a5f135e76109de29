"""Looks at the file system for a plan, and remembers what it saw.

A plan holds for as long as everything that went into it looks the same, which is far quicker to check
than the plan is to make.
"""

import os
import stat
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from protocol.config import files
from protocol.errors import ConfigError

T = TypeVar("T")
_MAX_LINKS = 40


class Route(NamedTuple):
    """Where a path leads, and by what way."""

    real: str
    exists: bool
    steps: tuple[str, ...]
    """Every directory, link and file on the way that exists."""
    links: tuple[str, ...]


class Survey:
    def __init__(self) -> None:
        self._seen: dict[tuple[Callable[[str], Any], str], Any] = {}
        self.blind: set[str] = set()
        """Directories that could not be looked into."""

    def still_true(self) -> bool:
        try:
            return all(look(path) == seen for (look, path), seen in self._seen.items())
        except OSError:
            return False

    def identity(self, path: str) -> tuple[int, int, int] | None:
        """The kind, device and inode of a path itself, be it a link."""
        if (_exists, path) in self._seen:
            return None
        try:
            return self._note(_identity, path)
        except (OSError, ValueError) as error:
            if isinstance(error, PermissionError):
                self.blind.add(os.path.dirname(path))
            self._seen[_exists, path] = False  # Most paths are absent, and this is the quick way to ask again.
            return None

    def kind(self, path: str) -> int:
        return (self.identity(path) or (0,))[0]

    def is_directory(self, path: str) -> bool:
        return self.kind(path) == stat.S_IFDIR

    def names(self, directory: str) -> list[str]:
        try:
            return sorted(self._note(os.listdir, directory)) if self.is_directory(self.route(directory).real) else []
        except OSError:
            self.blind.add(directory)
            return []

    def text(self, path: str) -> str:
        return self._note(_text, path) if self.route(path).exists else ""

    def route(self, path: str) -> Route:
        real, exists = "", True
        steps: list[str] = []
        links: list[str] = []
        ahead = path.split("/")[::-1]
        while ahead:
            name = ahead.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{real}/{name}"
                kind = self.kind(step) if exists and len(links) < _MAX_LINKS else 0
                exists = bool(kind)
                if exists:
                    steps.append(step)
                if kind == stat.S_IFLNK:
                    links.append(step)
                    target = self._note(_target, step)
                    real = "" if target.startswith("/") else real
                    ahead += target.split("/")[::-1]
                else:
                    real = step
        return Route(real or "/", exists, tuple(steps), tuple(links))

    def matches(self, root: str, pattern: str) -> list[str]:
        """`root + pattern` with each `*` filled in. Nothing in `root` is special."""
        if "*" not in pattern:
            return [root + pattern]
        found = [root]
        for part in pattern.split("/")[1:]:
            glob = part.replace("[", "[[]").replace("?", "[?]")
            found = [
                f"{path}/{name}"
                for path in found
                for name in (self.names(path or "/") if "*" in part else [part])
                if fnmatchcase(name, glob)
            ]
        return found

    def _note(self, look: Callable[[str], T], path: str) -> T:
        if (look, path) not in self._seen:
            self._seen[look, path] = look(path)
        seen: T = self._seen[look, path]
        return seen


def _exists(path: str) -> bool:
    return "\0" not in path and os.access(path, os.F_OK, follow_symlinks=False)


def _identity(path: str) -> tuple[int, int, int]:
    info = os.lstat(path)
    return stat.S_IFMT(info.st_mode), info.st_dev, info.st_ino


def _target(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return "\0"


def _text(path: str) -> str:
    try:
        return os.fsdecode(files.read_bytes(path))
    except ConfigError:
        return ""
