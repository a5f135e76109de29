"""Syntax colours for source code and for diffs."""

import functools
import re

from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Line, Span, plain_text

MAX_HIGHLIGHTED_CHARACTERS = 64 << 10
"""The rest of a code block stays plain, because a streaming block is lexed again each time that it grows."""

_TOKEN_STYLES = {
    "Comment": DIM,
    "Comment.Preproc": CYAN,
    "Keyword": "ansimagenta",
    "Keyword.Type": CYAN,
    "Operator.Word": "ansimagenta",
    "Literal.String": GREEN,
    "Literal.Number": YELLOW,
    "Name.Builtin": CYAN,
    "Name.Class": "ansibrightblue",
    "Name.Decorator": YELLOW,
    "Name.Function": "ansibrightblue",
    "Name.Tag": "ansibrightblue",
    "Generic.Deleted": RED,
    "Generic.Inserted": GREEN,
    "Generic.Heading": BOLD,
    "Generic.Subheading": CYAN,
}
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN, " ": ""}


def highlight_code(code: str, language: str) -> list[Line]:
    """Colour source code. Code in an unknown language stays plain."""
    coloured = _lex(code[:MAX_HIGHLIGHTED_CHARACTERS], language.lower())
    plain = ("", code[MAX_HIGHLIGHTED_CHARACTERS:])
    lines: list[Line] = [[]]
    for style, text in [*coloured, plain]:
        first, *others = ([(style, part)] if part else [] for part in text.split("\n"))
        lines[-1] += first
        lines += others
    return lines


def highlight_diff(text: str) -> list[Line]:
    """Colour a unified diff."""
    lines = text.rstrip("\n").split("\n")

    # A removed line may start with two dashes of its own, so a file header is known by the two lines after it.
    headers: set[int] = set()
    for index, line in enumerate(lines):
        if line.startswith("--- ") and re.match(r"\+\+\+ .*\n@@", "\n".join(lines[index + 1 : index + 3])):
            headers |= {index, index + 1}

    coloured: list[Line] = []
    for index, line in enumerate(lines):
        style = BOLD if index in headers else _DIFF_STYLES.get(line[:1], DIM)
        coloured.append([(style, line)])
    return coloured


@functools.lru_cache(4)
def _lex(code: str, language: str) -> list[Span]:
    # Pygments is slow to import, and many chats show no code.
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return [("", code)]

    spans = [(_token_style(str(kind).removeprefix("Token.")), text) for kind, text in lexer.get_tokens(code)]
    if spans and not code.endswith("\n"):  # Lexers need a final newline, so Pygments has added one.
        style, text = spans[-1]
        spans[-1] = (style, text.removesuffix("\n"))
    return spans if plain_text(spans) == code else [("", code)]


@functools.cache
def _token_style(kind: str) -> str:
    """Return the style of a dotted token type, or else that of its nearest parent."""
    if not kind:
        return ""
    parent = kind.rpartition(".")[0]
    return _TOKEN_STYLES.get(kind) or _token_style(parent)
