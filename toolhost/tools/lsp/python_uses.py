"""Finds the uses that a server has left out of a rename in Python, where no compiler would notice them.

No server follows an import that it cannot resolve. Those built on jedi also search only 30 files, and no other file at
all for a parameter or a name of two letters. So each use that the edits leave is asked for its definition.
"""

import ast
import os
import re
import warnings
from typing import Any, NamedTuple

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import format_location
from toolhost.tools.lsp.navigation import group_locations
from toolhost.tools.lsp.query import ItemsByFile, LspQuery
from toolhost.tools.lsp.source import LspSource

_MAX_CHECKED_USES = 500
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_USES_OF_GLOBAL = (ast.alias, ast.Attribute, ast.Name)


class Place(NamedTuple):
    """Where a word starts. `line` and `column` count characters from 1."""

    path: str
    line: int
    column: int


async def complete_edits(query: LspQuery, declarations: list[Place], edits: ItemsByFile) -> ItemsByFile:
    """Return a rename's edits with the uses that they miss. Raise ToolError if one may be a use, and cannot be told."""
    renamed = {place for path in edits for place in _find_renamed(query, LspSource.read(path), edits[path])}
    if not declarations:
        _check_not_imported(query, renamed)
    kinds = tuple(kind for place in declarations if place in renamed for kind in _kinds_of_use(query.word, place))
    if not kinds:
        return edits

    modules = {_module_name(path) for path in edits} if ast.alias in kinds else set()
    leftovers = _find_leftovers(query, kinds, modules, renamed)
    if len(leftovers) > _MAX_CHECKED_USES:
        raise ToolError(
            f"nothing was renamed: `{query.word}` stands in {len(leftovers):,} more places, too many to check for uses "
            "that the server missed; use code_rewrite"
        )

    missed = set()
    for place, is_from_module in leftovers.items():
        definitions = await _find_definitions(query, place)
        if definitions & renamed:
            missed.add(place)
        elif is_from_module and not definitions - {place}:
            raise _unresolved_error(query, place)

    paths = {place.path for place in missed}
    return edits | {path: _build_edits(query, path, renamed | missed) for path in paths}


def _find_renamed(query: LspQuery, source: LspSource, edits: list[Any]) -> list[Place]:
    """Return the places at which edits replace the word. A server may send the whole file as one edit."""
    either = re.compile(rf"\b(?:{re.escape(query.word)}|{re.escape(query.request.new_name)})\b")
    before = [
        (match[0], Place(source.path, number, match.start() + 1))
        for number, line in enumerate(source.lines, 1)
        for match in either.finditer(line)
    ]
    after = either.findall(source.text_after(source.to_splices(edits, query.server.metric)))
    if len(before) != len(after):
        raise ToolError("nothing was renamed: the server would change more than the name; use code_rewrite")
    return [place for (old, place), new in zip(before, after, strict=True) if old != new]


def _check_not_imported(query: LspQuery, renamed: set[Place]) -> None:
    """Refuse to rename a name without a known definition in an import, which would then import nothing."""
    for place, node in _find_nodes(query.word, query.source, _parse(query.source)).items():
        if isinstance(node, ast.alias) and place in renamed and query.server.supports("definition"):
            raise _unresolved_error(query, place)


def _kinds_of_use(word: str, declaration: Place) -> tuple[type[ast.AST], ...]:
    """Return the kinds of node in which a declared name can stand outside its own scope."""
    source = LspSource.read(declaration.path)
    tree = _parse(source)
    node = _find_nodes(word, source, tree).get(declaration)
    if isinstance(node, ast.arg):
        return (ast.keyword,)

    scope: ast.AST = tree
    for outer in ast.walk(tree):  # The innermost comes last.
        if isinstance(outer, _SCOPES) and outer.lineno < declaration.line <= (outer.end_lineno or 0):
            scope = outer
    if isinstance(node, ast.Attribute) or isinstance(scope, ast.ClassDef):
        return (ast.Attribute, ast.keyword)
    return _USES_OF_GLOBAL if scope is tree else ()


def _find_leftovers(
    query: LspQuery, kinds: tuple[type[ast.AST], ...], modules: set[str], renamed: set[Place]
) -> dict[Place, bool]:
    """Return the places to ask about, each with whether it seems to take the name from one of the changed modules."""
    leftovers = {}
    for path in query.find_mentions():
        if os.path.realpath(path) != path:  # A link's target is listed too, or is outside the project.
            continue
        source = LspSource.read(path)
        tree = _parse(source)
        from_modules = _find_taken_from(modules, path, tree)
        for place, node in sorted(_find_nodes(query.word, source, tree).items()):
            is_from_module = node in from_modules
            is_suspect = is_from_module or (query.workspace.config.misses_uses and isinstance(node, kinds))
            if is_suspect and place not in renamed:
                leftovers[place] = is_from_module
    return leftovers


def _find_taken_from(modules: set[str], path: str, tree: ast.Module) -> set[ast.AST]:
    """Return the nodes that take a name from a module with one of these names, by an import or after a dot."""
    nodes = list(ast.walk(tree))
    imports = [node for node in nodes if isinstance(node, ast.alias) and node.name.rpartition(".")[2] in modules]
    local_names = {node.asname or node.name.rpartition(".")[2] for node in imports}

    package = os.path.basename(os.path.dirname(path))
    found: set[ast.AST] = set()
    has_star_import = False
    for node in nodes:
        match node:
            case ast.ImportFrom(module=module) if (module or package).rpartition(".")[2] in modules:
                found.update(node.names)
                has_star_import |= node.names[0].name == "*"
            case ast.Attribute(value=ast.Name(id=name) | ast.Attribute(attr=name)) if name in local_names:
                found.add(node)
    if has_star_import:
        found.update(node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return found


def _find_nodes(word: str, source: LspSource, tree: ast.Module) -> dict[Place, ast.AST]:
    """Return the variables, attributes, imports, parameters and keyword arguments that have the word as their name."""
    nodes: dict[Place, ast.AST] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name, end_lineno=int(line), end_col_offset=int(end)) if name == word:
                offset = end - len(word.encode())
            case ast.Name(id=name) | ast.alias(name=name) | ast.arg(arg=name) | ast.keyword(arg=name) if name == word:
                line = node.lineno
                offset = node.col_offset
            case _:
                continue
        column = len(source.lines[line - 1].encode()[:offset].decode(errors="ignore")) + 1
        if source.lines[line - 1].startswith(word, column - 1):  # Python 3.11 can misplace what is in an f-string.
            nodes[Place(source.path, line, column)] = node
    return nodes


def _parse(source: LspSource) -> ast.Module:
    """Return a file's syntax tree, which is empty if this Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module(body=[], type_ignores=[])


def _module_name(path: str) -> str:
    """Return the last part of the name by which a file is imported."""
    stem = os.path.splitext(path)[0].removesuffix("/__init__")
    return os.path.basename(stem)


async def _find_definitions(query: LspQuery, place: Place) -> set[Place]:
    metric = query.server.metric
    source = LspSource.read(place.path)
    await query.workspace.send_text(place.path, source.text)
    position = source.to_position(place.line, place.column, metric)
    result = await query.server.request("definition", place.path, position=position)

    definitions = set()
    for path, positions in group_locations(result).items():
        for position in positions:
            try:
                line, character = LspSource.read(path).from_position(position, metric)
                definitions.add(Place(path, line + 1, character + 1))
            except ToolError:  # A built-in has no source.
                definitions.add(Place(path, 0, 0))
    return definitions


def _build_edits(query: LspQuery, path: str, places: set[Place]) -> list[Any]:
    """Return the protocol's edits that replace the word at each of the places that lie in a file."""
    source = LspSource.read(path)
    edits = []
    for place in places:
        if place.path == path:
            start = source.to_position(place.line, place.column, query.server.metric)
            end = source.to_position(place.line, place.column + len(query.word), query.server.metric)
            edits.append({"range": {"start": start, "end": end}, "newText": query.request.new_name})
    return edits


def _unresolved_error(query: LspQuery, place: Place) -> ToolError:
    location = format_location(query.relative_path(place.path), place.line, place.column)
    return ToolError(
        f"nothing was renamed: the server cannot follow the import of `{query.word}` at {location}, so only some uses "
        "would change; use code_rewrite, or file_grep and file_edit"
    )
