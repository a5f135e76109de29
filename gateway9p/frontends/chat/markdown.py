"""Markdown as lines. A line in the scrollback cannot be changed, so `Reply` tells which ones are final."""

import functools
import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, GREEN, INDENT, RED, Line, Span, hang, length, safe, wrap

# Colours for source code and for diffs.


MOST_COLOURED = 64 << 10
"""Characters of one block. A block that is still arriving is lexed again each time that it grows."""
_STYLES = {
    "Comment": DIM,
    "Comment.Preproc": CYAN,
    "Keyword": "ansimagenta",
    "Keyword.Type": CYAN,
    "Operator.Word": "ansimagenta",
    "Literal.String": GREEN,
    "Literal.Number": "ansiyellow",
    "Name.Builtin": CYAN,
    "Name.Class": "ansibrightblue",
    "Name.Decorator": "ansiyellow",
    "Name.Function": "ansibrightblue",
    "Name.Tag": "ansibrightblue",
    "Generic.Deleted": RED,
    "Generic.Inserted": GREEN,
    "Generic.Heading": BOLD,
    "Generic.Subheading": CYAN,
}


def highlight(code: str, language: str) -> list[Line]:
    lines: list[Line] = [[]]
    for style, text in [*_lexed(code[:MOST_COLOURED], language.lower()), ("", code[MOST_COLOURED:])]:
        first, *others = ([(style, part)] if part else [] for part in text.split("\n"))
        lines[-1] += first
        lines += others
    return lines


@functools.lru_cache(4)
def _lexed(code: str, language: str) -> Line:
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return [("", code)]
    spans = [(_style(str(kind).removeprefix("Token.")), text) for kind, text in lexer.get_tokens(code)]
    if not code.endswith("\n") and spans:  # Lexers need a last newline, and so one was added.
        spans[-1] = spans[-1][0], spans[-1][1].removesuffix("\n")
    return spans if "".join(text for _, text in spans) == code else [("", code)]


@functools.cache
def _style(kind: str) -> str:
    return _STYLES.get(kind) or (_style(kind.rpartition(".")[0]) if kind else "")


def diff(text: str) -> list[Line]:
    # A removed line may start with two dashes of its own, so a heading is known by its pair.
    lines, headings = text.rstrip("\n").split("\n"), set[int]()
    for number, line in enumerate(lines):
        if line.startswith("--- ") and re.match(r"\+\+\+ .*\n@@", "\n".join(lines[number + 1 : number + 3])):
            headings |= {number, number + 1}
    styles = {"+": GREEN, "-": RED, "@": CYAN, " ": ""}
    return [[(BOLD if n in headings else styles.get(line[:1], DIM), line)] for n, line in enumerate(lines)]


# No HTML, since `Vec<T>` is text. No references, which would change lines that are already shown.
_PARSER = MarkdownIt("js-default").disable("reference")
_INLINE = {"strong": BOLD, "em": "italic", "s": "strike", "code_inline": CYAN, "link": "underline"}
_LISTS = ("bullet_list", "ordered_list")
_DEEPEST = 60
"""What is nested further is shown as it was written. The parser drops what lies past 100."""


class Reply:
    """A text that grows at its end."""

    def __init__(self) -> None:
        self._closed = 0
        """Source lines that need no second look."""
        self._given = 0
        """Lines already given of the block that follows those."""
        self._width = 0

    def advance(self, text: str, width: int, finished: bool = False) -> tuple[list[Line], list[Line]]:
        """The lines that have become final, and those that may still change."""
        self._width = self._width if self._given else width  # Or the count of lines would be wrong.
        source = safe(text).split("\n")[self._closed :]
        tokens = _PARSER.parse("\n".join(source))
        if any(each.level > _DEEPEST for token in tokens for each in token.children or [token]):
            nodes, lines = [], wrap([("", "\n".join(source))], self._width)
        else:
            nodes = Node(tokens).children
            lines = _blocks(nodes, self._width, gap=bool(self._closed))
        if finished:
            return lines[self._given :], []
        # What a line is depends on all of it, and the last is still arriving.
        sure = _begun(nodes, len(source) - 1)
        closed = len(_blocks(sure[:-1], self._width, gap=bool(self._closed)))
        settled = self._settled(sure[-1], len(source) - 1) if sure else 0
        final = max(closed + settled + bool(settled and (closed or self._closed)), self._given)
        fresh, self._given = lines[self._given : final], final - closed
        self._closed += _first_line(sure[-1]) if sure[1:] else 0
        return fresh, lines[final:]

    def _settled(self, node: Node, whole_lines: int) -> int:
        """How many lines of an open block are final."""
        if node.type == "fence":
            return max(node.content.count("\n") - 1, 0)
        if node.type in _LISTS:
            return len(_items(node, _begun(node.children, whole_lines)[:-1], self._width))
        return 0


def _first_line(node: Node) -> int:
    return node.map[0] if node.map else 0


def _begun(nodes: list[Node], whole_lines: int) -> list[Node]:
    return [node for node in nodes if _first_line(node) < whole_lines]


def _blocks(nodes: Sequence[Node], width: int, gap: bool = False) -> list[Line]:
    lines: list[Line] = []
    for node in nodes:
        if (lines or gap) and not (node.type in _LISTS and node.level):
            lines.append([])
        lines += _block(node, width)
    return lines


def _block(node: Node, width: int) -> list[Line]:
    match node.type:
        case "fence" | "code_block":
            language = "".join(node.info.split()[:1])
            # Long lines are left to the terminal, so that a copy of them has no breaks.
            return [line and INDENT + line for line in highlight(node.content.removesuffix("\n"), language)]
        case "bullet_list" | "ordered_list":
            return _items(node, node.children, width)
        case "blockquote":
            return [[(DIM, "│ "), *line] for line in _blocks(node.children, width - 2)]
        case "table":
            return _table([row.children for part in node.children for row in part.children], width)
        case "hr":
            return [[(DIM, "─" * min(width, 40))]]
        case "heading":
            return wrap(list(_spans(node, f"{BOLD} underline" if node.tag == "h1" else BOLD)), width)
    return wrap(list(_spans(node)), width)


def _items(parent: Node, items: list[Node], width: int) -> list[Line]:
    lines: list[Line] = []
    for number, item in enumerate(items, int(parent.attrs.get("start", 1))):
        mark = "- " if parent.type == "bullet_list" else f"{number}. "
        lines += hang((DIM, mark), _blocks(item.children, width - len(mark)) or [[]])
    return lines


def _spans(node: Node, style: str = "") -> Iterator[Span]:
    if node.type in _INLINE:
        style += " " + _INLINE[node.type]
    if node.type in ("softbreak", "hardbreak"):
        yield "", "\n"
    elif node.type in ("text", "code_inline"):
        yield style, safe(node.content)  # Again, since an entity can spell a control character.
    inner = [span for child in node.children for span in _spans(child, style)]
    yield from inner
    target = node.attrs.get("href") or node.attrs.get("src")
    if target and target != "".join(text for _, text in inner):
        yield DIM, f" ({target})"


def _table(rows: list[list[Node]], width: int) -> list[Line]:
    cells = [[list(_spans(cell, "" if number else BOLD)) for cell in row] for number, row in enumerate(rows)]
    widths = [min(max(map(length, column)), width) for column in zip(*cells, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > width and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1
    right = ["right" in str(cell.attrs.get("style")) for cell in rows[0]]
    lines: list[Line] = []
    for row in cells:
        wrapped = list(map(wrap, row, widths))
        for depth in range(max(map(len, wrapped))):
            line: Line = []
            for cell, size, flush_right in zip(wrapped, widths, right, strict=True):
                part = cell[depth] if depth < len(cell) else []
                padding = "", " " * (size - length(part))
                line += [padding, *part, *INDENT] if flush_right else [*part, padding, *INDENT]
            lines.append(line[: -1 if right[-1] else -2])
        if row is cells[0]:
            lines.append([(DIM, "  ".join("─" * size for size in widths))])
    return lines
