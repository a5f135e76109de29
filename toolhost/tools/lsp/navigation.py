"""Hover, definition, references, completion and symbols: each asks the server, and formats its answer as text."""

import os
import re
from collections.abc import Iterator
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, format_location, printable
from toolhost.tools.lsp.query import MAX_LINE_WIDTH, MAX_MENTIONS, ItemsByFile, LspQuery, format_rows, to_one_line
from toolhost.tools.lsp.source import LspSource, Position, to_path

_MAX_LOCATIONS = 200
_MAX_COMPLETIONS = 50
_MAX_SYMBOLS = 500
_MAX_HOVER_CHARACTERS = 6000

_SYMBOL_KINDS = (  # noqa: SIM905
    "file module namespace package class method property field constructor enum interface function variable "
    "constant string number boolean array object key null member struct event operator type-parameter"
).split()
"""The protocol's `SymbolKind`, which counts from 1."""


async def hover(query: LspQuery) -> str:
    """Describe the name at the query's position."""
    result = await query.ask("hover") or {}
    contents = result.get("contents") or []
    parts = contents if isinstance(contents, list) else [contents]
    text = "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip()
    return printable(excerpt(text, _MAX_HOVER_CHARACTERS)) or query.describe_no_result("Nothing is known")


async def definition(query: LspQuery) -> str:
    """List where the name is defined."""
    locations = await query.ask_across_files("definition", group_locations)
    return _format_locations(query, locations) or query.describe_no_result("No definition is known")


async def references(query: LspQuery) -> str:
    """List where the name is used or declared."""
    is_complete = await query.load_mentions()
    locations = await query.ask_across_files("references", group_locations, context={"includeDeclaration": True})
    text = _format_locations(query, locations) or query.describe_no_result("No reference is known")
    if not is_complete:
        text += f"\n[Over {MAX_MENTIONS} files have this word, so some may be missing.]"
    return text


async def completion(query: LspQuery) -> str:
    """List what could be typed at the position."""
    result = await query.ask("completion") or []
    items = result["items"] if isinstance(result, dict) else result

    # Servers leave it to the editor to narrow the list to what has been typed.
    before_position = query.source.lines[query.request.line - 1][: query.request.column - 1]
    typed = re.split(r"\W", before_position)[-1].lower()
    named_items = [((item.get("filterText") or item["label"]).lower(), item) for item in items]
    matches = [item for name, item in named_items if name.startswith(typed)]
    if not matches:
        matches = [item for name, item in named_items if typed in name]
    matches.sort(key=lambda item: item.get("sortText") or item["label"])

    unique_rows = list(dict.fromkeys(map(_format_completion, matches)))
    return format_rows(unique_rows, _MAX_COMPLETIONS) or query.describe_no_result("There is no completion")


async def symbols(query: LspQuery) -> str:
    """List what the file declares, with nested symbols indented."""
    items = await query.server.request("documentSymbol", query.source.path) or []
    rows = list(_format_symbols(query, items, depth=0))
    return format_rows(rows, _MAX_SYMBOLS) or "The file has no symbols."


def group_locations(result: Any) -> ItemsByFile:
    """Return the start positions, by file, in a result that is a location, a list of locations or links, or null."""
    if not isinstance(result, list):
        result = [result] if result else []
    positions: ItemsByFile = {}
    for item in result:
        path = to_path(item.get("targetUri") or item["uri"])
        positions.setdefault(path, []).append(_start_of(item))
    return positions


def _format_completion(item: dict[str, Any]) -> str:
    detail = f": {item['detail']}" if item.get("detail") else ""
    return to_one_line(item["label"] + detail)


def _format_symbols(query: LspQuery, items: list[Any], depth: int) -> Iterator[str]:
    for item in sorted(items, key=lambda item: _sort_key(_start_of(item))):
        location = query.format_position(query.source, _start_of(item))
        kind = _SYMBOL_KINDS[item["kind"] - 1] if 0 < item["kind"] <= len(_SYMBOL_KINDS) else "symbol"
        name = ".".join(part for part in (item.get("containerName"), item["name"]) if part)
        description = to_one_line(f"{kind} {name} {item.get('detail') or ''}")
        yield f"{location}: {'  ' * depth}{description}"
        yield from _format_symbols(query, item.get("children") or [], depth + 1)


def _format_locations(query: LspQuery, locations: ItemsByFile) -> str:
    """List locations in order and without repeats. Files past the limit are counted, but not read."""
    rows: list[str] = []
    omitted = 0
    for path, positions in sorted(locations.items()):
        unique = {_sort_key(position): position for position in positions}
        ordered = [unique[key] for key in sorted(unique)]
        room = max(_MAX_LOCATIONS - len(rows), 0)
        omitted += len(ordered[room:])
        if room:
            rows += _quote_lines(query, path, ordered[:room])
    return format_rows(rows, _MAX_LOCATIONS, total=len(rows) + omitted)


def _quote_lines(query: LspQuery, path: str, positions: list[Position]) -> list[str]:
    """Format each position with the text of its line, or without it if the file cannot be read."""
    try:
        source = LspSource.read(path)
    except ToolError:
        if "://" not in path and not os.path.exists(path):  # A server's index may still hold a deleted file.
            return []
        relative = query.relative_path(path)
        return [format_location(relative, position["line"] + 1, position["character"] + 1) for position in positions]

    rows = []
    for position in positions:
        line, character = source.from_position(position, query.server.metric)
        text = printable(excerpt(source.lines[line], MAX_LINE_WIDTH, character).strip())
        rows.append(f"{query.format_position(source, position)}: {text}")
    return rows


def _start_of(item: dict[str, Any]) -> Position:
    """Return where the name starts in a location, a location link or either form of symbol."""
    span = item.get("targetSelectionRange") or item.get("selectionRange") or item.get("location", item)["range"]
    start: Position = span["start"]
    return start


def _sort_key(position: Position) -> tuple[int, int]:
    return position["line"], position["character"]
