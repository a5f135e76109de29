"""code_symbols: where a name is defined."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator

from toolhost.tools.code import outline
from toolhost.tools.code.facts import Facts, Symbol
from toolhost.tools.code.index import Index
from toolhost.tools.code.languages import Language
from toolhost.tools.code.scope import IGNORED, Scope
from toolhost.tools.code.source import Source
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import excerpt, page, printable

_MOST = 100
_MOST_SIMILAR = 30
_MORE = "[The first {shown}; there are more. Narrow the path, or write Class.name.]"
_LONGEST = 1000
_QUALIFIER = re.compile(r"\.|::|->|\\")


def run(arguments: Arguments) -> str:
    name = " ".join(arguments.word("name").split()).removesuffix("()")
    if not name.strip("*") or len(name) > _LONGEST:
        raise ToolError("name must be that of a definition, such as parse or Parser.parse")
    scope = Scope(arguments.path("."))
    with Index() as index:
        for wanted, most, heading in _attempts(name):
            if rows := _search(scope, index, wanted, most):
                return "\n".join([*heading, *page(rows, most, _MORE, 25_000), *scope.notes()])
    return "\n".join([f"No definition of {printable(name)}. {IGNORED}", *scope.notes()])


def _attempts(name: str) -> Iterator[tuple["_Wanted", int, list[str]]]:
    yield _Wanted(name, whole=True), _MOST, []
    miss, last = f"Nothing is named {printable(name)}.", _QUALIFIER.split(name)[-1]
    if last and last != name:  # It may be inherited, or be qualified by its file.
        yield _Wanted(last, whole=True), _MOST_SIMILAR, [f"{miss} These are named {printable(last)}:"]
    yield _Wanted(name.strip("*"), whole=False), _MOST_SIMILAR, [f"{miss} These names contain it:"]


class _Wanted:
    """A name in any letter case. A dot in it can qualify it, or be part of it, as in a key or a heading."""

    def __init__(self, name: str, whole: bool) -> None:
        self.name, self.whole = name, whole
        self._folded = name.lower()
        self._parts = [part.lstrip("$") for part in _QUALIFIER.split(self._folded) if part] or [self._folded]
        # Lowering bytes leaves other letters than ASCII's as they are, and a name's spaces may differ.
        self._needles = [word.encode() for word in re.findall(r"\w+", self._folded, re.ASCII)]
        edge = "\n" * whole
        self._listed = [f"{edge}{each}{edge}".encode() for each in (self._parts[-1], self._folded)]

    def may_be_in(self, source: Source) -> bool:
        text = source.data.lower()
        if not all(needle in text for needle in self._needles):
            return False
        if not self.whole or not self._needles or self._needles[-1].decode() != self._parts[-1]:
            return True
        return any(search(text) for search in _definitions(source.language(), self._parts[-1]))

    def is_among(self, names: bytes) -> bool:
        return any(each in names for each in self._listed)

    def matches(self, facts: Facts, symbol: Symbol) -> bool:
        name = symbol.name.lower()
        if name == self._folded if self.whole else self._folded in name:
            return True
        if not (name == self._parts[-1] if self.whole else self._parts[-1] in name):
            return False
        holders = iter(_QUALIFIER.split(".".join(facts.holders(symbol)).lower()))
        return all(part in holders for part in self._parts[:-1])


@functools.cache
def _definitions(language: Language, name: str) -> list[Callable[[bytes], object]]:
    """Each starts with literal text, which `re` finds many times faster than anything else."""
    word = rf"{name}(?<!\w{name})\b"
    return [re.compile(form.replace("NAME", word).encode()).search for form in language.definitions]


def _search(scope: Scope, index: Index, wanted: _Wanted, most: int) -> list[str]:
    """It stops with more than `most` rows, so a name that is defined everywhere is quick as well."""
    scope.skipped.clear()
    exact: list[str] = []
    others: list[str] = []
    with contextlib.closing(index.entries(scope.sources(), wanted.may_be_in)) as entries:
        for path, entry in scope.usable(entries):
            if not wanted.is_among(entry.names):
                continue
            facts = entry.facts()
            for symbol in facts.symbols:
                if wanted.matches(facts, symbol):
                    rows = exact if not wanted.whole or wanted.name.endswith(symbol.name) else others
                    holders = ".".join(facts.holders(symbol)) if len(rows) <= most else ""
                    rows.append(outline.row(path, symbol) + f" in {excerpt(holders, 100)}" * bool(holders))
            if len(exact) > most:
                break
    return exact + others
