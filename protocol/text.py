"""Helpers that make untrusted text safe to store, to print on a terminal and to put in a table."""

import re

MAX_PROMPT_BYTES = 16 << 20

_TERMINAL_SEQUENCE = re.compile(
    r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # CSI: colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # OSC and other strings: titles, links, the clipboard
    r"|\x1b[()][0-~]"  # character sets
)
# C0 and C1, and also the bidirectional overrides, which can make text read as something that it is not.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FIELD_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_FIELD_UNESCAPES = {escape: char for char, escape in _FIELD_ESCAPES.items()}


def decode_utf8(data: bytes | bytearray) -> str:
    """Decode a program's output, with U+FFFD for invalid bytes. For a file that a user saved, see `encoding.decode`."""
    return data.decode("utf-8", "replace")


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates with U+FFFD. JSON escapes and file names can bring them, and UTF-8 cannot hold them."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def strip_controls(text: str) -> str:
    """Remove every control character but tab and newline. This is safe on any piece of a stream."""
    return _CONTROL.sub("", text)


def strip_ansi(text: str) -> str:
    """Remove whole terminal sequences, and then any other control character."""
    if "\x1b" in text:
        text = _TERMINAL_SEQUENCE.sub("", text)
    return strip_controls(text)


def escape_controls(text: str) -> str:
    """Write unprintable characters as backslash escapes, for when a person must see exactly what the text holds."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(map(_escape_char, text))


def truncate_line(text: str, width: int = 100) -> str:
    """Return the start of a text as one printable line of at most `width` characters."""
    examined = width * 8  # The text may be huge, so only this much of it is cleaned.
    line = " ".join(strip_ansi(text[:examined]).split())
    if len(line) <= width and len(text) <= examined:
        return line
    return line[: width - 1] + "…"


def pluralize(number: int, noun: str) -> str:
    """Return a count with its noun, such as `1 file` or `2,000 files`."""
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def escape_xml(text: str) -> str:
    """Escape text for an element or a quoted attribute. Importing `html` for this would cost half a megabyte."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def format_row(*fields: object) -> str:
    """Return one line of a tab-separated table, with tabs, line breaks and backslashes escaped."""
    return "\t".join(map(_format_field, fields)) + "\n"


def parse_rows(table: str) -> list[list[str]]:
    """Parse the lines that `format_row` wrote."""
    return [_parse_row(line) for line in table.split("\n") if line]


def _escape_char(char: str) -> str:
    if char.isprintable() or char == "\n":
        return char
    return char.encode("unicode_escape").decode()


def _format_field(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return re.sub(r"[\\\t\n\r]", lambda match: _FIELD_ESCAPES[match[0]], str(value))


def _parse_row(line: str) -> list[str]:
    fields = line.split("\t")
    if "\\" not in line:
        return fields
    return [re.sub(r"\\[\\tnr]", lambda match: _FIELD_UNESCAPES[match[0]], field) for field in fields]
