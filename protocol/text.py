"""Keeps text as text: in storage, on a terminal and in a table."""

import re

MAX_PROMPT_BYTES = 16 << 20

_SEQUENCE = re.compile(
    r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # CSI: colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # OSC and its kin: titles, links, the clipboard
    r"|\x1b[()][0-~]"  # character sets
)
# Besides C0 and C1: the bidirectional overrides, with which text can read as something it is not.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def decode_utf8(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "replace")


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and file names can bring and UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def strip_controls(text: str) -> str:
    """Drop every control character but tab and newline. Safe on any piece of a stream."""
    return _CONTROL.sub("", text)


def strip_ansi(text: str) -> str:
    """Drop terminal sequences whole, and then any other control character."""
    return strip_controls(_SEQUENCE.sub("", text) if "\x1b" in text else text)


def escape_controls(text: str) -> str:
    """Spell control characters out, where a person must see exactly what the text holds."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def truncate_line(text: str, width: int = 100) -> str:
    """The start of a text, on one line."""
    line = " ".join(strip_ansi(text[: width * 8]).split())
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def escape_xml(text: str) -> str:
    """For an element or a quoted attribute. Importing `html` for this would cost the service half a megabyte."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def format_row(*fields: object) -> str:
    """One line of a tab-separated file."""
    return "\t".join(map(_field, fields)) + "\n"


def _field(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return re.sub(r"[\\\t\n\r]", lambda match: _ESCAPES[match[0]], str(value))


def parse_rows(table: str) -> list[list[str]]:
    """Read back what `row` wrote."""
    back = {escape: char for char, escape in _ESCAPES.items()}
    return [
        [re.sub(r"\\[\\tnr]", lambda match: back[match[0]], field) for field in line.split("\t")]
        if "\\" in line
        else line.split("\t")
        for line in table.split("\n")
        if line
    ]
