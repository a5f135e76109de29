"""Renders Markdown as styled lines, while it is still streaming in."""

import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode as Node

from gateway9p.frontends.chat.highlight import highlight_code
from gateway9p.frontends.chat.lines import (
    BOLD,
    CYAN,
    DIM,
    INDENT,
    MIN_WRAP_WIDTH,
    Line,
    Span,
    hang,
    indent,
    line_width,
    plain_text,
    sanitize,
    wrap,
)

# HTML and entities are off, because `Vec<T>` and `&amp;` are text. References are off, because they would change lines
# that are already printed. Without `text_join`, a backslash escape stays a token of its own.
_PARSER = MarkdownIt("js-default").disable(["reference", "entity", "text_join"])
_ESCAPED_MARKUP = "*_`|[]<>#~"
"""A backslash before any other character is shown, since it is more likely part of a pattern or a path."""
_STARS_IN_CODE = re.compile(r"[0-9A-Za-z_]\*.*|/\*+[/.].*|.\*\.\w.*|.\*\*/.*/", re.DOTALL)
"""Emphasis that is really a product or a glob. The pattern takes the character before it, its stars and its text."""
_INLINE_STYLES = {"strong": BOLD, "em": "italic", "s": "strike", "code_inline": CYAN, "link": "underline"}
_LIST_TYPES = ("bullet_list", "ordered_list")
_MAX_NESTING = 60
"""Text that is nested deeper is shown as it was written, because the parser drops what lies past level 100."""
_MAX_RULE_WIDTH = 40
_COLUMN_GAP = 2


class MarkdownStream:
    """Renders a text that grows at its end.

    A line in the terminal's scrollback cannot be changed, so this tells the lines that are final from those that more
    text may still change.
    """

    def __init__(self) -> None:
        self._closed_source_lines = 0
        """How many lines of the source belong to finished blocks, and need not be parsed again."""
        self._emitted_lines = 0
        """How many rendered lines of the next block have been returned as final."""
        self._width = 0

    def advance(self, text: str, width: int, finished: bool = False) -> tuple[list[Line], list[Line]]:
        """Take the whole text so far. Return the lines that have now become final, and those that may still change."""
        if not self._emitted_lines:  # A new width in the middle of a block would spoil the count of its lines.
            self._width = width
        follows_block = bool(self._closed_source_lines)

        source = sanitize(text).split("\n")[self._closed_source_lines :]
        tokens = _PARSER.parse("\n".join(source))
        if _is_too_deep(tokens):
            blocks = []
            lines = wrap([("", "\n".join(source))], self._width)
        else:
            blocks = Node(tokens).children
            lines = _render_blocks(blocks, self._width, leading_gap=follows_block)
        if finished:
            return lines[self._emitted_lines :], []

        # The meaning of a source line depends on all of it, and the last one is still arriving. Of the blocks that
        # start before it, the last is still open and the others are closed.
        complete_lines = len(source) - 1
        started = _starting_before(blocks, complete_lines)
        closed_count = len(_render_blocks(started[:-1], self._width, leading_gap=follows_block))
        open_count = self._count_final_lines(started[-1], complete_lines) if started else 0
        if open_count and (closed_count or follows_block):
            open_count += 1  # The blank line above the open block.

        final_count = max(closed_count + open_count, self._emitted_lines)
        newly_final = lines[self._emitted_lines : final_count]
        self._emitted_lines = final_count - closed_count
        if len(started) > 1:
            self._closed_source_lines += _first_source_line(started[-1])
        return newly_final, lines[final_count:]

    def _count_final_lines(self, open_block: Node, complete_lines: int) -> int:
        if open_block.type == "fence":
            return max(open_block.content.count("\n") - 1, 0)
        if open_block.type in _LIST_TYPES:
            closed_items = _starting_before(open_block.children, complete_lines)[:-1]
            return len(_render_list(open_block, closed_items, self._width))
        return 0


def _is_too_deep(tokens: list[Token]) -> bool:
    return any(inner.level > _MAX_NESTING for token in tokens for inner in token.children or [token])


def _first_source_line(node: Node) -> int:
    return node.map[0] if node.map else 0


def _starting_before(nodes: list[Node], source_line: int) -> list[Node]:
    return [node for node in nodes if _first_source_line(node) < source_line]


def _render_blocks(nodes: Sequence[Node], width: int, leading_gap: bool = False) -> list[Line]:
    """Render blocks with a blank line between them, except above a nested list."""
    lines: list[Line] = []
    for node in nodes:
        is_nested_list = node.type in _LIST_TYPES and node.level > 0
        if (lines or leading_gap) and not is_nested_list:
            lines.append([])
        lines += _render_block(node, width)
    return lines


def _render_block(node: Node, width: int) -> list[Line]:
    match node.type:
        case "fence" | "code_block":
            info = node.info.split()
            language = info[0] if info else ""
            # Long lines are left for the terminal to wrap, so that copied code has no added line breaks.
            return indent(highlight_code(node.content.removesuffix("\n"), language))
        case "bullet_list" | "ordered_list":
            return _render_list(node, node.children, width)
        case "blockquote":
            return [[(DIM, "│ "), *line] for line in _render_blocks(node.children, width - 2)]
        case "table":
            return _render_table([row.children for section in node.children for row in section.children], width)
        case "hr":
            return [[(DIM, "─" * min(width, _MAX_RULE_WIDTH))]]
        case "heading":
            style = f"{BOLD} underline" if node.tag == "h1" else BOLD
            return wrap(list(_render_inline(node, style)), width)
    return wrap(list(_render_inline(node)), width)


def _render_list(list_node: Node, items: list[Node], width: int) -> list[Line]:
    lines: list[Line] = []
    for number, item in enumerate(items, int(list_node.attrs.get("start", 1))):
        marker = "- " if list_node.type == "bullet_list" else f"{number}. "
        body = _render_blocks(item.children, width - len(marker))
        lines += hang((DIM, marker), body or [[]])
    return lines


def _render_inline(node: Node, style: str = "") -> Iterator[Span]:
    if node.type in ("em", "strong") and _is_code(node):
        yield style, node.markup
        for child in node.children:
            yield from _render_inline(child, style)
        yield style, node.markup
        return

    if node.type in _INLINE_STYLES:
        style += " " + _INLINE_STYLES[node.type]
    if node.type in ("softbreak", "hardbreak"):
        yield "", "\n"
    elif node.type in ("text", "code_inline"):
        yield style, sanitize(node.content)  # A second time, because a link's `%1B` is decoded.
    elif node.type == "text_special":
        yield style, node.content if node.content in _ESCAPED_MARKUP else node.markup

    inner = [span for child in node.children for span in _render_inline(child, style)]
    yield from inner
    target = node.attrs.get("href") or node.attrs.get("src")
    if target and target != plain_text(inner):
        yield DIM, f" ({target})"


def _is_code(emphasis: Node) -> bool:
    """Return whether what Markdown takes for emphasis is to be shown as written, like `__init__.py` or `2*x*y`."""
    if emphasis.markup.startswith("_"):
        return True
    previous = emphasis.previous_sibling
    before = previous.content[-1:] if previous and previous.type == "text" else ""
    text = "".join(child.content for child in emphasis.walk() if child.type == "text")
    return bool(_STARS_IN_CODE.fullmatch((before or " ") + emphasis.markup + text))


def _render_table(rows: list[list[Node]], width: int) -> list[Line]:
    header = [list(_render_inline(cell, BOLD)) for cell in rows[0]]
    body = [[list(_render_inline(cell)) for cell in row] for row in rows[1:]]
    widths = _fit_columns([header, *body], width)
    right_aligned = ["right" in str(cell.attrs.get("style")) for cell in rows[0]]

    lines = _render_table_row(header, widths, right_aligned)
    lines.append([(DIM, "  ".join("─" * column_width for column_width in widths))])
    for row in body:
        lines += _render_table_row(row, widths, right_aligned)
    return lines


def _fit_columns(rows: list[list[Line]], width: int) -> list[int]:
    """Return the width of each column, narrowing the widest until the table fits or none can shrink."""
    widths = [min(max(map(line_width, column)), width) for column in zip(*rows, strict=True)]
    gaps = _COLUMN_GAP * (len(widths) - 1)
    while sum(widths) + gaps > width and max(widths) > MIN_WRAP_WIDTH:
        widths[widths.index(max(widths))] -= 1
    return widths


def _render_table_row(cells: list[Line], widths: list[int], right_aligned: list[bool]) -> list[Line]:
    wrapped_cells = list(map(wrap, cells, widths))
    trailing_spans = 1 if right_aligned[-1] else 2  # The last gap, and the padding if that comes after the text.
    lines: list[Line] = []
    for index in range(max(map(len, wrapped_cells))):
        line: Line = []
        for cell, column_width, align_right in zip(wrapped_cells, widths, right_aligned, strict=True):
            part = cell[index] if index < len(cell) else []
            padding = ("", " " * (column_width - line_width(part)))
            line += [padding, *part] if align_right else [*part, padding]
            line += INDENT
        lines.append(line[:-trailing_spans])
    return lines
