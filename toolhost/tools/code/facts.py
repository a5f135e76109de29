"""Extracts what a file defines and imports, using its language's query in `data/code/`.

A pattern in such a query captures a definition under the name of its kind, such as `@function`. If two patterns capture
the same name, the first one counts. The other captures are:

    @name     The definition's name.
    @body     Where its signature ends.
    @owner    What qualifies its name, such as a Go receiver.
    @level    A heading's marker.
    @local    A scope whose variables are left out, as those of a function are.
    @import   An imported module. With `(#set! within REGEX)`, each match of the regex's first group in it is one.
    @member   The name that is imported from that module.
"""

import re
from collections.abc import Iterator

import msgspec

from toolhost.tools.code import grammars
from toolhost.tools.code.grammars import Captures, tree_sitter
from toolhost.tools.code.signatures import read_name, read_signature, unwrap_declarator
from toolhost.tools.code.source import CodeFile

NO_PARENT = -1

_KINDS = frozenset({"type", "module", "function", "variable", "key", "heading", "local"})
_MAX_TREE_DEPTH = 200  # Matching slows down with the square of the syntax tree's depth.
_MAX_IMPORT_LENGTH = 4000
_OWNER_PUNCTUATION = re.compile(r"[*&()]|\[.*|\.prototype$")


class Symbol(msgspec.Struct, array_like=True, gc=False):
    """One definition. `line` and `column` locate its name."""

    name: str
    kind: str
    line: int
    column: int
    last_line: int
    owner: str
    """What qualifies the name where it is defined: a Go receiver, or the `A` of `A::f`."""
    signature: str
    parent: int = NO_PARENT
    """The index of the enclosing symbol in the file's list."""
    depth: int = 0


class Import(msgspec.Struct, array_like=True, gc=False):
    """One import, as it is written. In `from a import b`, the module is `a` and the member is `b`."""

    module: str
    member: str
    line: int
    column: int


class FileFacts(msgspec.Struct, array_like=True):
    """A file's definitions and imports, each in the order of the text."""

    symbols: list[Symbol]
    imports: list[Import]
    syntax_error: tuple[int, int] | None
    """The line and column of the first syntax error."""

    def qualifiers(self, symbol: Symbol) -> list[str]:
        """Return the names that qualify a symbol's own, from the outside in."""
        names = [symbol.owner]
        while symbol.parent != NO_PARENT:
            symbol = self.symbols[symbol.parent]
            names += symbol.name, symbol.owner
        return [name for name in reversed(names) if name]


class _DefinitionMatch(msgspec.Struct):
    """A match of the query that captured a definition or a `@local`. The offsets count bytes."""

    start: int
    end: int
    name_start: int
    pattern_index: int
    kind: str
    captures: Captures


class _OpenScope(msgspec.Struct, gc=False):
    """A range of bytes that encloses the definition being read."""

    start: int
    end: int
    symbol_index: int
    """The parent of the definitions in it."""
    is_local: bool


def extract_facts(source: CodeFile) -> FileFacts:
    """Parse a file and return its facts."""
    language = source.detect_language()
    root = grammars.parse(language, source.data)
    query = grammars.load_facts_query(language)
    cursor = tree_sitter.QueryCursor(query)
    cursor.set_max_start_depth(_MAX_TREE_DEPTH)

    by_name_node: dict[int, _DefinitionMatch] = {}
    imports: list[Import] = []
    for pattern_index, captures in cursor.matches(root):
        if "import" in captures:
            imports += _read_imports(source, captures, query.pattern_settings(pattern_index).get("within"))
            continue
        (kind,) = _KINDS.intersection(captures)
        node = captures[kind][0]
        name = captures["name"][0] if "name" in captures else node
        if name.id not in by_name_node or pattern_index < by_name_node[name.id].pattern_index:
            by_name_node[name.id] = _DefinitionMatch(
                start=node.start_byte,
                end=node.end_byte,
                name_start=name.start_byte,
                pattern_index=pattern_index,
                kind=kind,
                captures=captures,
            )

    # In the order of the text, with a definition before those that it encloses.
    matches = sorted(by_name_node.values(), key=lambda m: (m.start, -m.end, m.name_start, m.pattern_index))
    symbols = _nest_headings(source, matches) if language.name == "markdown" else _nest_definitions(source, matches)
    imports.sort(key=lambda item: (item.line, item.column))
    errors = source.find_syntax_errors(root)
    return FileFacts(symbols, imports, syntax_error=(errors[0].line, errors[0].column) if errors else None)


def _nest_definitions(source: CodeFile, matches: list[_DefinitionMatch]) -> list[Symbol]:
    """Return the symbols of a file in which a definition's node encloses those of its members."""
    symbols: list[Symbol] = []
    scopes = [_OpenScope(start=-1, end=len(source.data) + 1, symbol_index=NO_PARENT, is_local=False)]
    for match in matches:
        # Leave the scopes that have ended, and one with this very range: names that share a statement are siblings.
        while scopes[-1].end <= match.start or (scopes[-1].start == match.start and scopes[-1].end == match.end):
            scopes.pop()
        parent = scopes[-1].symbol_index

        if match.kind == "local":
            scopes.append(_OpenScope(start=match.start, end=match.end, symbol_index=parent, is_local=True))
            continue
        if match.kind == "variable" and scopes[-1].is_local:
            continue
        symbol = _read_symbol(source, match)
        if not symbol or (parent != NO_PARENT and _is_same_definition(symbols[parent], symbol)):
            continue

        index = _add_symbol(symbols, symbol, parent)
        if match.kind != "variable" or symbol.last_line > symbol.line:
            is_local = match.kind == "function"
            scopes.append(_OpenScope(start=match.start, end=match.end, symbol_index=index, is_local=is_local))
    return symbols


def _is_same_definition(outer: Symbol, inner: Symbol) -> bool:
    """Return whether one thing is named twice, as in `typedef struct p {…} p` or `const f = function f() {…}`."""
    return (
        outer.name == inner.name
        and outer.last_line == inner.last_line
        and outer.kind == inner.kind
        and inner.kind in ("type", "function")
    )


def _nest_headings(source: CodeFile, matches: list[_DefinitionMatch]) -> list[Symbol]:
    """Return the symbols of a Markdown file. A section lasts until the next heading of its level or a higher one."""
    symbols: list[Symbol] = []
    open_sections: list[tuple[str, int]] = []  # The level of each, as a digit, and the index of its symbol.
    line_count = source.data.rstrip().count(b"\n") + 1
    for match in matches:
        symbol = _read_symbol(source, match)
        if not symbol:
            continue
        level = re.sub(r"\D", "", match.captures["level"][0].type)  # From a type such as `atx_h2_marker`.
        while open_sections and open_sections[-1][0] >= level:
            _, ended = open_sections.pop()
            symbols[ended].last_line = symbol.line - 1

        symbol.name = re.sub(r" #+$", "", symbol.name)
        symbol.last_line = line_count
        parent = open_sections[-1][1] if open_sections else NO_PARENT
        open_sections.append((level, _add_symbol(symbols, symbol, parent)))
    return symbols


def _add_symbol(symbols: list[Symbol], symbol: Symbol, parent: int) -> int:
    """Append a symbol as a child of the one at index `parent`, and return its own index."""
    if parent != NO_PARENT:
        symbol.parent = parent
        symbol.depth = symbols[parent].depth + 1
    symbols.append(symbol)
    return len(symbols) - 1


def _read_symbol(source: CodeFile, match: _DefinitionMatch) -> Symbol | None:
    """Return the symbol for a match, or None if the definition is anonymous."""
    captures = match.captures
    name_node, qualifiers, is_function = unwrap_declarator(captures["name"][0])
    name = read_name(source, name_node)
    if name in ("", "_"):
        return None
    qualifiers += captures.get("owner", ())
    owner = ".".join([_OWNER_PUNCTUATION.sub("", read_name(source, qualifier)) for qualifier in qualifiers])

    node = captures[match.kind][0]
    body = captures["body"][0] if "body" in captures else node.child_by_field_name("body")
    kind = "function" if is_function and match.kind == "variable" else match.kind
    line, column = source.locate(name_node)
    end_row, end_column = node.end_point
    last_line = end_row + 1 if end_column else end_row  # A node that includes its newline ends on the next row.
    return Symbol(
        name=name,
        kind=kind,
        line=line,
        column=column,
        last_line=max(line, last_line),
        owner=owner,
        signature=read_signature(source, node, name_node, body, kind),
    )


def _read_imports(source: CodeFile, captures: Captures, within: str | None) -> Iterator[Import]:
    """Yield the import that a match captured or, given the regex `within`, the imports that it finds in the capture."""
    node = captures["import"][0]
    line, column = source.locate(node)
    if within is None:
        module = source.snippet(node, _MAX_IMPORT_LENGTH).strip("\"'")
        member = read_name(source, captures["member"][0]) if "member" in captures else ""
        yield Import(module=module, member=member, line=line, column=column)
        return

    text = source.data[node.start_byte : node.end_byte].decode()
    position = 0
    for match in re.finditer(within, text):
        if not match[1]:
            continue
        *passed_lines, passed_on_line = text[position : match.start(1)].split("\n")
        if passed_lines:
            line += len(passed_lines)
            column = 1
        column += len(passed_on_line)
        position = match.start(1)
        yield Import(module=match[1][:_MAX_IMPORT_LENGTH], member="", line=line, column=column)
