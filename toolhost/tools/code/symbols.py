"""The tool `code_symbols`: finds where a name is defined."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from toolhost.tools.code.facts import FileFacts, Symbol
from toolhost.tools.code.index import FactsIndex
from toolhost.tools.code.languages import Language
from toolhost.tools.code.outline import format_symbol
from toolhost.tools.code.scope import IGNORED_NOTE, FileScope
from toolhost.tools.code.source import CodeFile
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import excerpt, paginate, printable

_MAX_ROWS = 100
_MAX_SIMILAR_ROWS = 30
_MAX_NAME_LENGTH = 1000
_MAX_QUALIFIER_WIDTH = 100
_BUDGET = 25_000  # Bytes.
_MORE_NOTE = "[The first {shown}; there are more. Narrow the path, or write Class.name.]"
_SEPARATOR = re.compile(r"\.|::|->|\\")


class _NameMatcher:
    """Matches a name in any letter case, either whole or as a substring.

    A dot in the name can follow a qualifier, or be part of the name itself, as in a key or a heading.
    """

    def __init__(self, name: str, whole: bool) -> None:
        self._name = name
        self._whole = whole
        self._lower = name.lower()
        parts = [part.lstrip("$") for part in _SEPARATOR.split(self._lower) if part]
        *self._qualifiers, self._last_part = parts or [self._lower]
        # Only the ASCII words: `bytes.lower` leaves other letters alone, and a name's white space may differ.
        self._words = [word.encode() for word in re.findall(r"\w+", self._lower, re.ASCII)]
        edge = "\n" if whole else ""
        self._index_keys = [f"{edge}{key}{edge}".encode() for key in (self._last_part, self._lower)]

    def may_match_source(self, source: CodeFile) -> bool:
        """Return whether a file could define the name, judging by its text alone."""
        text = source.data.lower()
        if not all(word in text for word in self._words):
            return False
        is_identifier = bool(self._words) and self._words[-1].decode() == self._last_part
        if not self._whole or not is_identifier:
            return True
        return any(regex.search(text) for regex in _definition_regexes(source.detect_language(), self._last_part))

    def may_match_names(self, names: bytes) -> bool:
        """Return whether a file could define the name, judging by the `names` of its index entry."""
        return any(key in names for key in self._index_keys)

    def matches(self, facts: FileFacts, symbol: Symbol) -> bool:
        """Return whether a symbol has the name, or has its last part and, in order, its qualifiers."""
        name = symbol.name.lower()
        if self._whole:
            has_name = name == self._lower
            has_last_part = name == self._last_part
        else:
            has_name = self._lower in name
            has_last_part = self._last_part in name
        if has_name or not has_last_part:
            return has_name
        # `in` consumes the iterator, so each qualifier must come after the one before.
        qualifiers = iter(_SEPARATOR.split(".".join(facts.qualifiers(symbol)).lower()))
        return all(qualifier in qualifiers for qualifier in self._qualifiers)

    def is_preferred(self, symbol: Symbol) -> bool:
        """Return whether a match is listed first. For a whole name, those are the ones in the same letter case."""
        return not self._whole or self._name.endswith(symbol.name)


class _SymbolSearch(NamedTuple):
    """One way to look for a name, and the lines that introduce its results."""

    matcher: _NameMatcher
    limit: int
    heading: list[str]


def run(arguments: Arguments) -> str:
    """Return the definitions of a name or, if there are none, those of similar names."""
    name = " ".join(arguments.nonempty_text("name").split()).removesuffix("()")
    if not name.strip("*") or len(name) > _MAX_NAME_LENGTH:
        raise ToolError("name must be that of a definition, such as parse or Parser.parse")
    scope = FileScope(arguments.path("."))
    with FactsIndex() as index:
        for matcher, limit, heading in _searches(name):
            if rows := _find_definitions(scope, index, matcher, limit):
                return "\n".join([*heading, *paginate(rows, limit, _MORE_NOTE, _BUDGET), *scope.notes()])
    return "\n".join([f"No definition of {printable(name)}. {IGNORED_NOTE}", *scope.notes()])


def _searches(name: str) -> Iterator[_SymbolSearch]:
    """Yield the searches to try, from the strictest to the loosest."""
    yield _SymbolSearch(_NameMatcher(name, whole=True), _MAX_ROWS, heading=[])

    not_found = f"Nothing is named {printable(name)}."
    last_part = _SEPARATOR.split(name)[-1]
    if last_part and last_part != name:  # It may be inherited, or be qualified by its file.
        heading = f"{not_found} These are named {printable(last_part)}:"
        yield _SymbolSearch(_NameMatcher(last_part, whole=True), _MAX_SIMILAR_ROWS, [heading])

    heading = f"{not_found} These names contain it:"
    yield _SymbolSearch(_NameMatcher(name.strip("*"), whole=False), _MAX_SIMILAR_ROWS, [heading])


def _find_definitions(scope: FileScope, index: FactsIndex, matcher: _NameMatcher, limit: int) -> list[str]:
    """Return a row for each match. It stops once it has over `limit`, so a name that is everywhere is quick too."""
    scope.skipped.clear()
    preferred: list[str] = []
    others: list[str] = []
    with contextlib.closing(index.entries(scope.source_files(), matcher.may_match_source)) as entries:
        for path, entry in scope.skip_errors(entries):
            if not matcher.may_match_names(entry.names):
                continue
            facts = entry.decode_facts()
            for symbol in facts.symbols:
                if not matcher.matches(facts, symbol):
                    continue
                rows = preferred if matcher.is_preferred(symbol) else others
                row = format_symbol(path, symbol)
                # A row past the limit is not shown, so it needs no qualifiers.
                qualifiers = facts.qualifiers(symbol) if len(rows) <= limit else []
                if qualifiers:
                    row += f" in {excerpt('.'.join(qualifiers), _MAX_QUALIFIER_WIDTH)}"
                rows.append(row)
            if len(preferred) > limit:
                break
    return preferred + others


@functools.cache
def _definition_regexes(language: Language, name: str) -> list[re.Pattern[bytes]]:
    """Compile a language's `definition_patterns` for a name."""
    # Not `\bNAME\b`: `re` searches many times faster for a pattern that starts with literal text.
    word = rf"{name}(?<!\w{name})\b"
    return [re.compile(pattern.replace("NAME", word).encode()) for pattern in language.definition_patterns]
