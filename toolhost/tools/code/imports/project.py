"""What the resolvers share: the project's files, and lenient readers for manifests such as package.json.

A manifest that is unreadable or malformed resolves nothing, and is never an error.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from toolhost.tools.code.source import UnparsableError, read_source

# tsconfig.json may have comments and trailing commas. Strings are matched too, so that they are left alone.
_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


class Dependency(NamedTuple):
    """An imported name, and the files that it leads to."""

    name: str
    files: tuple[str, ...]
    """Empty for something outside the project. A Go package has several."""


class ProjectFiles:
    """The paths that an import can lead to, indexed by file name and by folder."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = set(paths)
        self.by_name: dict[str, list[str]] = defaultdict(list)
        self.by_folder: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self.paths):
            folder, name = os.path.split(path)
            self.by_name[name].append(path)
            self.by_folder[folder].append(path)

    def find_first(self, candidates: Iterable[str]) -> tuple[str, ...]:
        """Return the first candidate that is in the project, as the `files` of a dependency: one path, or none."""
        for path in map(os.path.normpath, candidates):
            if path in self.paths:
                return (path,)
        return ()

    def find_ending_in(self, tail: str, near: str) -> list[str]:
        """Return the paths whose last components are `tail`. The ones closest to `near` come first."""
        paths = [path for path in self.by_name[os.path.basename(tail)] if f"/{path}".endswith(f"/{tail}")]
        near_folders = set(parent_folders(near))
        return sorted(paths, key=lambda path: (-len(near_folders.intersection(parent_folders(path))), len(path)))


def parent_folders(path: str) -> Iterator[str]:
    """Yield the folders that contain a path, from the inside out. For a relative path, the last one is empty."""
    while (folder := os.path.dirname(path)) != path:
        yield folder
        path = folder


def read_text(path: str) -> str:
    """Return a file's text, which is empty if the file cannot be read."""
    try:
        return read_source(path).data.decode()
    except UnparsableError:
        return ""


def read_json(path: str) -> Any:
    """Return the value in a JSON file, or None if it is malformed."""
    text = _STRING_OR_COMMENT.sub(r"\1", read_text(path))
    text = _STRING_OR_TRAILING_COMMA.sub(r"\1", text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def get_object(value: Any, *keys: str) -> dict[str, Any]:
    """Follow keys into a JSON value and return the object there, or an empty one if there is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def get_strings(value: Any) -> list[str]:
    """Return the strings in a JSON value that should be a string or a list of strings."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]
