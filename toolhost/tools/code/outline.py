"""code_outline: what one file defines, nested, with signatures."""

import os
from collections import Counter
from itertools import groupby

from protocol.text import pluralize
from toolhost.tools.code.facts import Symbol
from toolhost.tools.code.index import Index
from toolhost.tools.code.scope import Scope
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import BUDGET, fitting, place, quoted

_DEEPEST = 12
_ROOM = BUDGET - 2000


def run(arguments: Arguments) -> str:
    if os.path.isdir(path := arguments.path()):
        raise ToolError(f"{quoted(path)} is a directory; name a file in it, or use codebase_overview")
    scope = Scope(path)
    with Index() as index:
        ((path, entry),) = scope.usable(index.entries(scope.files))
    facts = entry.facts()
    # `int a, b` is one row.
    symbols = [next(same) for _, same in groupby(facts.symbols, lambda each: (each.line, each.signature))]
    rows = _rows(path, symbols) or [f"{quoted(path)} defines nothing."]
    if len(rows) < len(symbols):
        total = pluralize(len(symbols), "definition")
        rows.append(f"[The outer {len(rows):,} of {total}. Find the others with code_symbols.]")
    if facts.fault:
        where = place(path, *facts.fault)
        rows.append(f"[A syntax error, or a form that the grammar lacks, at {where}; the outline may be off there.]")
    return "\n".join(rows)


def row(path: str, symbol: Symbol, indent: int = 0) -> str:
    extent = f" (to line {symbol.last_line})" if symbol.last_line > symbol.line else ""
    return f"{place(path, symbol.line, symbol.column)} {'  ' * indent}{symbol.signature}{extent}"


def _rows(path: str, symbols: list[Symbol]) -> list[str]:
    """What does not fit gives way from the inside out, and at each depth the variables first."""
    sizes = Counter[int]()
    for symbol in symbols:
        if symbol.depth <= _DEEPEST and sizes[_tier(symbol)] <= _ROOM:
            sizes[_tier(symbol)] += len(row(path, symbol, symbol.depth).encode()) + 1
    room, whole = _ROOM, 0
    while whole <= max(sizes, default=0) and sizes[whole] <= room:
        room, whole = room - sizes[whole], whole + 1
    rows = []
    for symbol in symbols:
        if _tier(symbol) < whole:
            rows.append(row(path, symbol, symbol.depth))
        elif _tier(symbol) == whole and symbol.depth <= _DEEPEST and room > 0:
            rows.append(row(path, symbol, symbol.depth))
            room -= len(rows[-1].encode()) + 1
    return fitting(rows)


def _tier(symbol: Symbol) -> int:
    return 2 * symbol.depth + (symbol.kind == "variable")
