"""What a file defines and imports, read off the captures of its language's query in `data/code/`.

A pattern captures a definition under its kind, and `@name` in it. Where two take the same name, the first
counts. `@body` ends the signature, `@owner` qualifies the name, and `@level` is a heading's marker.
Variables are left out inside a function or a `@local`. An `@import` can have a `@member`; with
`(#set! within REGEX)`, the imports are the regex's first group, wherever that is found in the capture.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from toolhost.tools.code import source as grammars
from toolhost.tools.code import source as syntax
from toolhost.tools.code.source import Source, shortened, tree_sitter

# The name of a definition, and the one line that stands for it.


_NAME_WIDTH = 200
_WIDTHS = {"variable": 80, "key": 80}
_WIDTH = 200
_KEYWORDS = re.compile(rb"(?:^|[\n;{}])[ \t]*((?:[a-z]+ )+)\Z")
_COMMENT = re.compile(rb"#|//|/\*")
_LOOSE = re.compile(r"(?<=[(\[]) |,? (?=[)\]])")
# The field that leads from a node to the name inside it.
_INNER = {
    "qualified_identifier": "name",
    "template_type": "name",
    "template_function": "name",
    "template_method": "name",
    "generic_type": "type",
    "reference_type": "type",
    "scoped_type_identifier": "name",
    "operator_cast": "",
}


def declared(node: tree_sitter.Node) -> tuple[tree_sitter.Node, list[tree_sitter.Node], bool]:
    """The name in the likes of `*A<T>::f(int)`, its qualifiers, and whether it is that of a function."""
    owners, callable_ = [], False
    while node.child_count:
        if node.type.endswith("_declarator"):
            inner = node.child_by_field_name("declarator") or next(reversed(node.named_children), None)
            if node.type in ("function_declarator", "pointer_declarator"):
                callable_ = node.type == "function_declarator"
        else:
            inner = node.child_by_field_name(_INNER.get(node.type, ""))
            if scope := node.child_by_field_name("scope"):
                owners.append(scope.child_by_field_name("name") or scope)
        if not inner:
            break
        node = inner
    return node, owners, callable_


def word_of(source: Source, node: tree_sitter.Node) -> str:
    return source.snippet(node.start_byte, node.end_byte, _NAME_WIDTH).strip("\"'")


def signature_of(
    source: Source, node: tree_sitter.Node, name: tree_sitter.Node, body: tree_sitter.Node | None, kind: str
) -> str:
    """All that comes before the body or, where there is none, the first line."""
    data, start, width = source.data, node.start_byte, _WIDTHS.get(kind, _WIDTH)
    if data.startswith((b"@", b"#["), start) and kind != "heading":  # decorators and attributes
        start = max(start, data.rfind(b"\n", start, name.start_byte) + 1)
    elif kind != "key" and (keywords := _KEYWORDS.search(data[max(0, start - 40) : start])):
        start -= len(keywords[1])  # `export const` and Go's `type` lie outside the node
    limit = min(node.end_byte, start + 8 * width)
    is_prototype = kind == "function" and not data.startswith((b"#", b"macro_rules"), start)
    if body and body.type != "ordered_field_declaration_list":  # Rust's `struct Id(u32)`
        end = body.start_byte
    elif is_prototype or (end := data.find(b"\n", start, limit)) < 0:
        end = limit
    text = data[start : min(end, limit)]
    if b"\n" in text:
        text = _without_comments(node, text, start)
        text = _LOOSE.sub("", " ".join(text.decode(errors="ignore").split())).encode()
    shown = shortened(text, width).rstrip("" if kind == "heading" else " {[(:;")
    # `typedef struct {` has its name at the end.
    return f"{shown} … {word_of(source, name)}" if name.start_byte >= end else shown


def _without_comments(node: tree_sitter.Node, text: bytes, start: int) -> bytes:
    kept, at = [], 0
    while mark := _COMMENT.search(text, at):
        found = node.descendant_for_byte_range(start + mark.start(), start + mark.end())
        if found and found.parent and "comment" in found.parent.type:
            found = found.parent
        if found and "comment" in found.type:
            kept.append(text[at : mark.start()])
            at = found.end_byte - start
        else:
            kept.append(text[at : mark.end()])
            at = mark.end()
    return b"".join([*kept, text[at:]])


_KINDS = frozenset({"type", "module", "function", "variable", "key", "heading", "local"})
_DEEPEST = 200  # levels of the syntax tree; matching slows down with the square of the depth
_OWNER_NOISE = re.compile(r"[*&()]|\[.*|\.prototype$")
_LONGEST_IMPORT = 4000

Captures = dict[str, list[tree_sitter.Node]]


class Symbol(msgspec.Struct, array_like=True, gc=False):
    name: str
    kind: str
    line: int
    column: int
    last_line: int
    parent: int
    """The index of the symbol around it, or -1."""
    depth: int
    owner: str
    """What the name is qualified with on the spot: a Go receiver, or the `A` of `A::f`."""
    signature: str


class Import(msgspec.Struct, array_like=True, gc=False):
    module: str
    member: str
    line: int
    column: int


class Facts(msgspec.Struct, array_like=True):
    symbols: list[Symbol]
    imports: list[Import]
    fault: tuple[int, int] | None
    """The place of the first syntax error."""

    def holders(self, symbol: Symbol) -> list[str]:
        """The names that qualify a symbol's, from the outside in."""
        names = [symbol.owner]
        while symbol.parent >= 0:
            symbol = self.symbols[symbol.parent]
            names += symbol.name, symbol.owner
        return [name for name in reversed(names) if name]


class _Span(NamedTuple):
    start: int
    reach: int
    """The end, negated, so that what encloses comes first."""
    name_start: int
    pattern: int
    kind: str
    captures: Captures


def extract(source: Source) -> Facts:
    language = source.language()
    root, query = grammars.parse(language, source.data), grammars.survey(language)
    cursor = tree_sitter.QueryCursor(query)
    cursor.set_max_start_depth(_DEEPEST)
    spans: dict[int, _Span] = {}
    imports: list[Import] = []
    for pattern, captures in cursor.matches(root):
        if "import" in captures:
            imports += _imports(source, captures, query.pattern_settings(pattern).get("within"))
            continue
        (kind,) = _KINDS.intersection(captures)
        node = captures[kind][0]
        name = captures["name"][0] if "name" in captures else node
        if name.id not in spans or pattern < spans[name.id].pattern:
            spans[name.id] = _Span(node.start_byte, -node.end_byte, name.start_byte, pattern, kind, captures)
    ordered = sorted(spans.values(), key=lambda span: span[:4])
    symbols = _headings(source, ordered) if language.name == "markdown" else _nested(source, ordered)
    imports.sort(key=lambda each: (each.line, each.column))
    faults = syntax.faults(source, root)
    return Facts(symbols, imports, (faults[0].line, faults[0].column) if faults else None)


def _nested(source: Source, spans: list[_Span]) -> list[Symbol]:
    symbols: list[Symbol] = []
    # The start and end of each open span, the symbol that holds what is in it, and if that is local.
    around = [(-1, len(source.data) + 1, -1, False)]
    for start, reach, _, _, kind, captures in spans:
        # Names that share one statement stand side by side.
        while around[-1][1] <= start or (around[-1][:2] == (start, -reach) and len(around) > 1):
            around.pop()
        _, _, parent, local = around[-1]
        if kind == "local":
            around.append((start, -reach, parent, True))
        elif not (local and kind == "variable") and (symbol := _symbol(source, kind, captures)):
            if parent >= 0 and _repeats(symbols[parent], symbol):
                continue
            _adopt(symbols, symbol, parent)
            if kind != "variable" or symbol.last_line > symbol.line:
                around.append((start, -reach, len(symbols) - 1, kind == "function"))
    return symbols


def _repeats(outer: Symbol, inner: Symbol) -> bool:
    """As in `typedef struct point {…} point`, or `const f = function f() {…}`."""
    same = outer.name == inner.name and outer.last_line == inner.last_line
    return same and outer.kind == inner.kind and inner.kind in ("type", "function")


def _headings(source: Source, spans: list[_Span]) -> list[Symbol]:
    """A section lasts until the next heading of its level or a higher one."""
    symbols: list[Symbol] = []
    around: list[tuple[str, int]] = []
    lines = source.data.rstrip().count(b"\n") + 1
    for span in spans:
        if symbol := _symbol(source, span.kind, span.captures):
            level = re.sub(r"\D", "", span.captures["level"][0].type)
            while around and around[-1][0] >= level:
                symbols[around.pop()[1]].last_line = symbol.line - 1
            symbol.name, symbol.last_line = re.sub(r" #+$", "", symbol.name), lines
            _adopt(symbols, symbol, around[-1][1] if around else -1)
            around.append((level, len(symbols) - 1))
    return symbols


def _adopt(symbols: list[Symbol], symbol: Symbol, parent: int) -> None:
    if parent >= 0:
        symbol.parent, symbol.depth = parent, symbols[parent].depth + 1
    symbols.append(symbol)


def _symbol(source: Source, kind: str, captures: Captures) -> Symbol | None:
    node = captures[kind][0]
    name, owners, callable_ = declared(captures["name"][0])
    if (word := word_of(source, name)) in ("", "_"):
        return None
    owners += captures.get("owner", ())
    owner = ".".join([_OWNER_NOISE.sub("", word_of(source, each)) for each in owners])
    body = captures["body"][0] if "body" in captures else node.child_by_field_name("body")
    line, column = source.place(name)
    row, offset = node.end_point
    kind = "function" if callable_ and kind == "variable" else kind
    signature = signature_of(source, node, name, body, kind)
    return Symbol(word, kind, line, column, max(line, row + (offset > 0)), -1, 0, owner, signature)


def _imports(source: Source, captures: Captures, within: str | None) -> Iterator[Import]:
    node = captures["import"][0]
    line, column = source.place(node)
    if within is None:
        module = source.snippet(node.start_byte, node.end_byte, _LONGEST_IMPORT).strip("\"'")
        member = word_of(source, captures["member"][0]) if "member" in captures else ""
        yield Import(module, member, line, column)
        return
    text, at = source.data[node.start_byte : node.end_byte].decode(), 0
    for match in re.finditer(within, text):
        if match[1]:
            passed = text[at : match.start(1)].split("\n")
            line, column = line + len(passed) - 1, (1 if passed[1:] else column) + len(passed[-1])
            at = match.start(1)
            yield Import(match[1][:_LONGEST_IMPORT], "", line, column)
