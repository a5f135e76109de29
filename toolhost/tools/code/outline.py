"""The tool `code_outline`: lists the signatures of one file's definitions, indented by their nesting."""

import os
from collections import Counter
from itertools import groupby

from protocol.text import pluralize
from toolhost.tools.code.facts import Symbol
from toolhost.tools.code.index import FactsIndex
from toolhost.tools.code.scope import FileScope
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import OUTPUT_BUDGET, fit_rows, format_location, quote_path

_MAX_DEPTH = 12
_BUDGET = OUTPUT_BUDGET - 2000  # Leaves room for one row that runs over.


def run(arguments: Arguments) -> str:
    """Return the outline, with notes if it is cut or the file has a syntax error."""
    path = arguments.path()
    if os.path.isdir(path):
        raise ToolError(f"{quote_path(path)} is a directory; name a file in it, or use codebase_overview")
    scope = FileScope(path)
    with FactsIndex() as index:
        ((path, entry),) = scope.skip_errors(index.entries(scope.files))
    facts = entry.decode_facts()

    # Names that share a declaration, as in `int a, b`, get one row.
    symbols = [next(group) for _, group in groupby(facts.symbols, lambda symbol: (symbol.line, symbol.signature))]
    rows = _format_within_budget(path, symbols) or [f"{quote_path(path)} defines nothing."]
    if len(rows) < len(symbols):
        total = pluralize(len(symbols), "definition")
        rows.append(f"[The outer {len(rows):,} of {total}. Find the others with code_symbols.]")
    if facts.syntax_error:
        location = format_location(path, *facts.syntax_error)
        rows.append(f"[A syntax error, or a form that the grammar lacks, at {location}; the outline may be off there.]")
    return "\n".join(rows)


def format_symbol(path: str, symbol: Symbol, indent: int = 0) -> str:
    """Return a symbol's row: its location, its signature, and where it ends."""
    extent = f" (to line {symbol.last_line})" if symbol.last_line > symbol.line else ""
    return f"{format_location(path, symbol.line, symbol.column)} {'  ' * indent}{symbol.signature}{extent}"


def _format_within_budget(path: str, symbols: list[Symbol]) -> list[str]:
    """Return the rows of every tier that fits whole, and as many of the next tier as there is room for."""
    tier_bytes = Counter[int]()
    for symbol in symbols:
        tier = _tier(symbol)
        if symbol.depth <= _MAX_DEPTH and tier_bytes[tier] <= _BUDGET:
            tier_bytes[tier] += len(format_symbol(path, symbol, symbol.depth).encode()) + 1

    budget = _BUDGET
    partial_tier = 0
    while partial_tier <= max(tier_bytes, default=0) and tier_bytes[partial_tier] <= budget:
        budget -= tier_bytes[partial_tier]
        partial_tier += 1

    rows = []
    for symbol in symbols:
        tier = _tier(symbol)
        if tier < partial_tier:
            rows.append(format_symbol(path, symbol, symbol.depth))
        elif tier == partial_tier and symbol.depth <= _MAX_DEPTH and budget > 0:
            rows.append(format_symbol(path, symbol, symbol.depth))
            budget -= len(rows[-1].encode()) + 1
    return fit_rows(rows)


def _tier(symbol: Symbol) -> int:
    """Return how soon a symbol is left out: the deepest go first, and at each depth the variables."""
    return 2 * symbol.depth + (1 if symbol.kind == "variable" else 0)
