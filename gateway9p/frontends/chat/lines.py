"""Styled lines, measured in the terminal's columns. Only the 16 named colours are used, so any theme works."""

import re
from collections.abc import Iterator, Sequence

from prompt_toolkit.utils import get_cwidth

from protocol.text import replace_surrogates, strip_ansi

Span = tuple[str, str]
"""A style and its text."""
Line = list[Span]

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "bold", "dim", "ansired", "ansigreen", "ansiyellow", "ansicyan"
INDENT: Line = [("", "  ")]
NARROWEST = 8
_PIECE = re.compile(r"\n| +|[^ \n]+")


def safe(text: str) -> str:
    return strip_ansi(replace_surrogates(text)).expandtabs(4)


def columns(text: str) -> int:
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def length(line: Sequence[Span]) -> int:
    return sum(columns(text) for _, text in line)


def fold(line: Sequence[Span], width: int) -> Iterator[Line]:
    """Break a line at the margin, and keep every character."""
    row: Line = []
    room = width = max(width, 2)
    for style, text in line:
        start = 0
        for at, character in enumerate(text):
            if (needed := get_cwidth(character)) > room:
                yield [*row, (style, text[start:at])]
                row, room, start = [], width, at
            room -= needed
        row.append((style, text[start:]))
    yield row


def fit(line: Line, width: int) -> Line:
    if length(line) <= width:
        return line
    start = next(fold(line, width - 1))
    return [*start, (start[-1][0], "…")]


def wrap(spans: Sequence[Span], width: int) -> list[Line]:
    """Break between words. One that is wider than a line, as Chinese is, breaks where it must."""
    width, used = max(width, NARROWEST), 0
    lines: list[Line] = [[]]
    for word in _words(spans):
        first, size = word[0][1], length(word)
        if first == "\n":
            lines.append([])
            used = 0
        elif used + size <= width:
            lines[-1] += word
            used += size
        elif first[0] == " ":
            used = width
        else:
            lines += fold([*lines.pop(), *word], width) if size > width > used else fold(word, width)
            used = length(lines[-1])
    return [line[:-1] if line and line[-1][1].isspace() else line for line in lines]


def _words(spans: Sequence[Span]) -> Iterator[Line]:
    """Words, runs of spaces and line breaks. A word may change its style on the way."""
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


def hang(mark: Span, lines: list[Line]) -> list[Line]:
    """Put a mark before the first line, and indent the others to match."""
    space = "", " " * columns(mark[1])
    return [[space if number else mark, *line] if line or not number else [] for number, line in enumerate(lines)]


def note(text: str, width: int, style: str = DIM, mark: str = "  ") -> list[Line]:
    return hang((style, mark), wrap([(style, safe(text).strip("\n"))], width - columns(mark)))
