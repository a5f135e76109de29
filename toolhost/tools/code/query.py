"""code_query: the nodes that a tree-sitter query captures."""

import contextlib

from toolhost.tools.code import source, workers
from toolhost.tools.code.patterns import Search
from toolhost.tools.code.scope import IGNORED
from toolhost.tools.code.source import tree_sitter
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import page, place, printable

_MOST = 200
_MORE = "[The first {shown} captures; there are more. Narrow the query or path.]"
_WIDTH = 200
_CHILDREN = 12


def run(arguments: Arguments) -> str:
    search = Search(arguments)
    # By tree-sitter's custom, a capture such as @_name is there for a predicate alone.
    shown = [name for name in search.captures if not name.startswith("_")] or search.captures

    def look(path: str) -> tuple[list[str], str]:
        text = source.read(path)
        found = {
            (node.start_byte, -node.end_byte, name): node
            for captures in search.matches(text)[1]
            for name in captures.keys() & shown
            for node in captures[name]
        }
        rows = []
        for start, reach, name in sorted(found)[: _MOST + 1]:
            line, column = text.place(found[start, reach, name])
            rows.append(f"{place(path, line, column)} @{name} {text.snippet(start, -reach, _WIDTH)}")
        return rows, _shape(found[min(found)]) if found else ""

    rows: list[str] = []
    shape = ""
    with contextlib.closing(workers.each(look, search.paths)) as results:
        for _, (more, first) in search.scope.usable(results):
            rows, shape = rows + more, shape or first
            if len(rows) > _MOST:
                break
    if not rows:
        return "\n".join([f"No matches in {search.covered()}. {IGNORED}", *search.notes()])
    return "\n".join([*page(rows, _MOST, _MORE, 25_000), *([shape] if shape else []), *search.notes()])


def _shape(node: tree_sitter.Node) -> str:
    """The names for a closer query, which the model has no other way to see."""
    parts = []
    for number in range(min(node.named_child_count, _CHILDREN)):
        field = node.field_name_for_named_child(number)
        parts.append(f"{field}: " * bool(field) + f"({node.named_child(number).type})")
    more = " …" * (node.named_child_count > _CHILDREN)
    return printable(f"[The first is ({node.type} {' '.join(parts)}{more}).]") if parts else ""
