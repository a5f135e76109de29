"""The files that a call covers: the one that it names, or those in a folder that are not ignored."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from protocol.text import pluralize
from toolhost.tools.code import languages
from toolhost.tools.code.source import Unfit
from toolhost.tools.common import search
from toolhost.tools.common.call import explain
from toolhost.tools.common.display import quoted
from toolhost.tools.common.search.tree import Tree

T = TypeVar("T")
IGNORED = "(Ignored files are skipped unless path names them.)"
_LISTED = 3


class Scope:
    def __init__(self, path: str) -> None:
        try:
            os.stat(path)
        except OSError as error:
            raise explain(f"read {quoted(path)}", error) from None
        self.is_folder = os.path.isdir(path)
        self.files = _listing(path) if self.is_folder else [_from_here(path)]
        self.skipped: list[Unfit] = []

    def sources(self) -> list[str]:
        """A file that was named is tried whatever it is called."""
        return [path for path in self.files if not self.is_folder or languages.by_name(path)]

    def usable(self, results: Iterable[tuple[str, T | Unfit]]) -> Iterator[tuple[str, T]]:
        for path, result in results:
            if not isinstance(result, Unfit):
                yield path, result
            elif self.is_folder:
                self.skipped.append(result)
            else:
                raise result

    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        causes = "; ".join(str(each).rpartition("; ")[0][:200] for each in self.skipped[:_LISTED])
        more = "; …" * (len(self.skipped) > _LISTED)
        return [f"[Skipped {pluralize(len(self.skipped), 'file')}: {causes}{more}.]"]


def _listing(folder: str) -> list[str]:
    with contextlib.chdir("."):
        tree = Tree(folder, None)
        found = search.files(tree)
        if not any(map(languages.by_name, found)) and search.lift_ignores(tree):
            found = search.files(tree)
    return [tree.prefix + name for name in found]


def _from_here(path: str) -> str:
    """As a listing would spell it."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name).removeprefix(os.path.join(os.getcwd(), ""))
