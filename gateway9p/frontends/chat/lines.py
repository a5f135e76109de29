"""Styled lines of text, and how to fit them into the terminal's columns.

Only the 16 named colours are used, so the chat suits any theme.
"""

import re
from collections.abc import Iterator, Sequence

from prompt_toolkit.utils import get_cwidth

from protocol.text import replace_surrogates, strip_ansi, truncate_line

Span = tuple[str, str]
"""A prompt_toolkit style, and the text that has it."""
Line = list[Span]

BOLD = "bold"
DIM = "dim"
RED = "ansired"
GREEN = "ansigreen"
YELLOW = "ansiyellow"
CYAN = "ansicyan"
BOLD_CYAN = f"{BOLD} {CYAN}"

INDENT: Line = [("", "  ")]
MIN_WRAP_WIDTH = 8
_PIECE = re.compile(r"\n| +|[^ \n]+")


def sanitize(text: str) -> str:
    """Make untrusted text fit to print: no escape sequences, lone surrogates or tabs."""
    return strip_ansi(replace_surrogates(text)).expandtabs(4)


def text_width(text: str) -> int:
    """Return the number of terminal columns that the text takes."""
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def line_width(line: Sequence[Span]) -> int:
    """Return the number of terminal columns that the line takes."""
    return sum(text_width(text) for _, text in line)


def plain_text(line: Sequence[Span]) -> str:
    """Return the line's text without its styles."""
    return "".join(text for _, text in line)


def fold(line: Sequence[Span], width: int) -> Iterator[Line]:
    """Break a line at the margin, even inside a word, and keep every character."""
    width = max(width, 2)  # A wide character takes two columns.
    room = width
    row: Line = []
    for style, text in line:
        start = 0
        for index, character in enumerate(text):
            needed = get_cwidth(character)
            if needed > room:
                yield [*row, (style, text[start:index])]
                row = []
                room = width
                start = index
            room -= needed
        row.append((style, text[start:]))
    yield row


def clip(line: Line, width: int) -> Line:
    """Cut a line that is too wide, and end it with an ellipsis."""
    if line_width(line) <= width:
        return line
    start = next(fold(line, width - 1))
    last_style, _ = start[-1]
    return [*start, (last_style, "…")]


def wrap(spans: Sequence[Span], width: int) -> list[Line]:
    """Break text between words. A word that is wider than a line, as a run of Chinese is, breaks at the margin."""
    width = max(width, MIN_WRAP_WIDTH)
    used = 0
    lines: list[Line] = [[]]
    for word in _split_words(spans):
        _, first_text = word[0]
        size = line_width(word)
        if first_text == "\n":
            lines.append([])
            used = 0
        elif used + size <= width:
            lines[-1] += word
            used += size
        elif first_text[0] == " ":
            used = width  # Drop spaces that do not fit; the next word starts a new line.
        else:
            if size > width > used:  # The word has to be broken anyway, so it starts on the current line.
                word = [*lines.pop(), *word]
            lines += fold(word, width)
            used = line_width(lines[-1])
    return [_strip_trailing_space(line) for line in lines]


def indent(lines: Sequence[Line]) -> list[Line]:
    """Indent each line that is not empty."""
    return [INDENT + line if line else [] for line in lines]


def hang(marker: Span, lines: list[Line]) -> list[Line]:
    """Put a marker before the first line, and indent the others to match."""
    if not lines:
        return []
    padding = ("", " " * text_width(marker[1]))
    first, *others = lines
    return [[marker, *first], *([padding, *line] if line else [] for line in others)]


def format_notice(text: str, width: int, style: str = DIM, marker: str = "  ") -> list[Line]:
    """Lay out untrusted text in one style, wrapped and behind a marker."""
    body = wrap([(style, sanitize(text).strip("\n"))], width - text_width(marker))
    return hang((style, marker), body)


def format_table(rows: Sequence[Sequence[str]], width: int) -> list[Line]:
    """Lay out the first cell of each row in a column of names, and wrap the other cells beside it."""
    names = [truncate_line(row[0], 60) for row in rows]
    name_width = min(max(map(text_width, names), default=0), width // 3)
    lines: list[Line] = []
    for name, row in zip(names, rows, strict=True):
        padding = " " * (name_width - text_width(name))
        marker = f"  {name}{padding}  "
        description = sanitize("  ".join(row[1:]))
        lines += hang((CYAN, marker), wrap([("", description)], width - text_width(marker)))
    return lines


def _split_words(spans: Sequence[Span]) -> Iterator[Line]:
    """Yield words, runs of spaces and line breaks. A word has several spans if its style changes on the way."""
    word: Line = []
    for style, text in spans:
        for piece in _PIECE.findall(text):
            if piece[0] not in " \n":
                word.append((style, piece))
                continue
            if word:
                yield word
            word = []
            yield [(style, piece)]
    if word:
        yield word


def _strip_trailing_space(line: Line) -> Line:
    return line[:-1] if line and line[-1][1].isspace() else line
