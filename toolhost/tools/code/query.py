"""The tool `code_query`: lists the nodes that a tree-sitter query captures."""

import contextlib
import functools

from toolhost.tools.code import workers
from toolhost.tools.code.grammars import tree_sitter
from toolhost.tools.code.patterns import QuerySearch
from toolhost.tools.code.scope import IGNORED_NOTE
from toolhost.tools.code.source import read_source
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import format_location, paginate, printable

_MAX_ROWS = 200
_MAX_SNIPPET_WIDTH = 200
_MAX_CHILDREN = 12
_BUDGET = 25_000  # Bytes.
_MORE_NOTE = "[The first {shown} captures; there are more. Narrow the query or path.]"


def run(arguments: Arguments) -> str:
    """Return a row for each captured node, and a note on the structure of the first."""
    search = QuerySearch(arguments)
    # By tree-sitter's convention, a capture such as @_name is only there for a predicate.
    names = [name for name in search.capture_names if not name.startswith("_")] or search.capture_names
    search_file = functools.partial(_search_file, search, names)

    rows: list[str] = []
    structure = ""
    with contextlib.closing(workers.map_files(search_file, search.paths)) as results:
        for _, (file_rows, file_structure) in search.scope.skip_errors(results):
            rows += file_rows
            structure = structure or file_structure
            if len(rows) > _MAX_ROWS:
                break
    if not rows:
        return "\n".join([f"No matches in {search.describe_files()}. {IGNORED_NOTE}", *search.notes()])

    rows = paginate(rows, _MAX_ROWS, _MORE_NOTE, _BUDGET)
    if structure:
        rows.append(structure)
    return "\n".join([*rows, *search.notes()])


def _search_file(search: QuerySearch, capture_names: list[str], path: str) -> tuple[list[str], str]:
    """Return the rows for one file, and the structure of its first captured node."""
    source = read_source(path)
    _, matches = search.run(source)
    # The key drops duplicates, and sorts a node before those that it encloses.
    nodes = {
        (node.start_byte, -node.end_byte, name): node
        for captures in matches
        for name in captures.keys() & capture_names
        for node in captures[name]
    }
    if not nodes:
        return [], ""

    keys = sorted(nodes)
    rows = []
    for key in keys[: _MAX_ROWS + 1]:
        *_, name = key
        line, column = source.locate(nodes[key])
        rows.append(f"{format_location(path, line, column)} @{name} {source.snippet(nodes[key], _MAX_SNIPPET_WIDTH)}")
    return rows, _describe_structure(nodes[keys[0]])


def _describe_structure(node: tree_sitter.Node) -> str:
    """Name a node's children and fields. The model needs them for a narrower query, and cannot otherwise see them."""
    children = []
    for index in range(min(node.named_child_count, _MAX_CHILDREN)):
        field = node.field_name_for_named_child(index)
        child = f"({node.named_child(index).type})"
        children.append(f"{field}: {child}" if field else child)
    if not children:
        return ""
    if node.named_child_count > _MAX_CHILDREN:
        children.append("…")
    return printable(f"[The first is ({node.type} {' '.join(children)}).]")
