"""Selects the files that a call of a code tool covers."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from protocol.text import pluralize
from toolhost.tools.code import languages
from toolhost.tools.code.source import UnparsableError
from toolhost.tools.common import search
from toolhost.tools.common.call import wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.search.tree import SearchTree

T = TypeVar("T")

IGNORED_NOTE = "(Ignored files are skipped unless path names them.)"
_MAX_LISTED_ERRORS = 3


class FileScope:
    """The file that a call names, or the files in the folder that it names which are not ignored.

    Paths are relative to the working directory if they are inside it, and otherwise absolute.
    """

    def __init__(self, path: str) -> None:
        try:
            os.stat(path)
        except OSError as error:
            raise wrap_os_error(f"read {quote_path(path)}", error) from None
        self.is_folder = os.path.isdir(path)
        self.files = _list_folder(path) if self.is_folder else [_normalize(path)]
        self.skipped: list[UnparsableError] = []

    def source_files(self) -> list[str]:
        """Return the files to parse: those with a known suffix, or the named file whatever its suffix."""
        return [path for path in self.files if not self.is_folder or languages.by_path(path)]

    def skip_errors(self, results: Iterable[tuple[str, T | UnparsableError]]) -> Iterator[tuple[str, T]]:
        """Yield the results that are not errors. In a folder an error is noted, and for a named file it is raised."""
        for path, result in results:
            if not isinstance(result, UnparsableError):
                yield path, result
            elif self.is_folder:
                self.skipped.append(result)
            else:
                raise result

    def notes(self) -> list[str]:
        """Return the lines that tell the model which files were skipped, and why."""
        if not self.skipped:
            return []
        # Leave out the remedy, which follows the last semicolon.
        causes = [str(error).rpartition("; ")[0][:200] for error in self.skipped[:_MAX_LISTED_ERRORS]]
        if len(self.skipped) > _MAX_LISTED_ERRORS:
            causes.append("…")
        return [f"[Skipped {pluralize(len(self.skipped), 'file')}: {'; '.join(causes)}.]"]


def _list_folder(folder: str) -> list[str]:
    with contextlib.chdir("."):  # Creating the tree changes the working directory, and this restores it.
        tree = SearchTree(folder, glob=None)
        paths = search.list_files(tree)
        if not any(map(languages.by_path, paths)) and search.unignore_if_hidden(tree):
            paths = search.list_files(tree)
    return [tree.prefix + path for path in paths]


def _normalize(path: str) -> str:
    """Return a file's path in the form that `_list_folder` would give it."""
    folder, name = os.path.split(path)
    cwd = os.path.join(os.getcwd(), "")
    return os.path.join(os.path.realpath(folder), name).removeprefix(cwd)
