"""Reads a definition's name from its syntax tree, and its signature: the one line that stands for it in an outline."""

import re

from toolhost.tools.code.grammars import tree_sitter
from toolhost.tools.code.source import BYTES_PER_COLUMN, CodeFile, to_one_line

_MAX_NAME_WIDTH = 200
_MAX_WIDTH = 200
_MAX_WIDTH_BY_KIND = {"variable": 80, "key": 80}
_KEYWORD_LOOKBEHIND = 40  # Bytes.
_LEADING_KEYWORDS = re.compile(rb"(?:^|[\n;{}])[ \t]*((?:[a-z]+ )+)\Z")
_COMMENT_START = re.compile(rb"#|//|/\*")
_PADDING_IN_BRACKETS = re.compile(r"(?<=[(\[]) |,? (?=[)\]])")
# The field that leads from a node to the name inside it.
_NAME_FIELDS = {
    "qualified_identifier": "name",
    "template_type": "name",
    "template_function": "name",
    "template_method": "name",
    "generic_type": "type",
    "reference_type": "type",
    "scoped_type_identifier": "name",
    "operator_cast": "",
}


def unwrap_declarator(node: tree_sitter.Node) -> tuple[tree_sitter.Node, list[tree_sitter.Node], bool]:
    """Take apart a declarator such as `*A<T>::f(int)`.

    Return its name (`f`), its qualifiers (`A`), and whether it declares a function rather than, say, a pointer to one.
    """
    qualifiers = []
    is_function = False
    while node.child_count:
        if node.type.endswith("_declarator"):
            inner = node.child_by_field_name("declarator") or next(reversed(node.named_children), None)
            if node.type in ("function_declarator", "pointer_declarator"):
                is_function = node.type == "function_declarator"
        else:
            inner = node.child_by_field_name(_NAME_FIELDS.get(node.type, ""))
            if scope := node.child_by_field_name("scope"):
                qualifiers.append(scope.child_by_field_name("name") or scope)
        if not inner:
            break
        node = inner
    return node, qualifiers, is_function


def read_name(source: CodeFile, node: tree_sitter.Node) -> str:
    """Return the text of a name, without any quotes around it."""
    return source.snippet(node, _MAX_NAME_WIDTH).strip("\"'")


def read_signature(
    source: CodeFile, node: tree_sitter.Node, name: tree_sitter.Node, body: tree_sitter.Node | None, kind: str
) -> str:
    """Return the part of a definition that comes before its body or, if it has no body, its first line."""
    data = source.data
    width = _MAX_WIDTH_BY_KIND.get(kind, _MAX_WIDTH)

    start = node.start_byte
    if data.startswith((b"@", b"#["), start) and kind != "heading":
        # Skip the lines of decorators and attributes.
        start = max(start, data.rfind(b"\n", start, name.start_byte) + 1)
    elif kind != "key":
        # Keywords such as `export const`, and Go's `type`, lie outside the node.
        preceding = data[max(0, start - _KEYWORD_LOOKBEHIND) : start]
        if keywords := _LEADING_KEYWORDS.search(preceding):
            start -= len(keywords[1])

    limit = min(node.end_byte, start + BYTES_PER_COLUMN * width)
    if body and body.type != "ordered_field_declaration_list":  # Rust's `struct Id(u32)` is shown whole.
        end = body.start_byte
    elif kind == "function" and not data.startswith((b"#", b"macro_rules"), start):
        end = limit  # A prototype is all signature.
    else:
        newline = data.find(b"\n", start, limit)
        end = newline if newline >= 0 else limit

    text = data[start : min(end, limit)]
    if b"\n" in text:
        words = _strip_comments(node, text, start).decode(errors="ignore").split()
        text = _PADDING_IN_BRACKETS.sub("", " ".join(words)).encode()
    signature = to_one_line(text, width)
    if kind != "heading":
        signature = signature.rstrip(" {[(:;")
    if name.start_byte >= end:  # `typedef struct {` has its name after the body.
        return f"{signature} … {read_name(source, name)}"
    return signature


def _strip_comments(node: tree_sitter.Node, text: bytes, offset: int) -> bytes:
    """Remove the comments from `text`, which is the part of `node` that starts at `offset` in the file."""
    kept = []
    position = 0
    while marker := _COMMENT_START.search(text, position):
        inner = node.descendant_for_byte_range(offset + marker.start(), offset + marker.end())
        if inner and inner.parent and "comment" in inner.parent.type:
            inner = inner.parent
        if inner and "comment" in inner.type:
            kept.append(text[position : marker.start()])
            position = inner.end_byte - offset
        else:
            kept.append(text[position : marker.end()])
            position = marker.end()
    return b"".join([*kept, text[position:]])
