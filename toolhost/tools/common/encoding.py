"""How a file spells its text: the byte-order mark, the encoding and the line endings."""

import re

from toolhost.tools.common.display import STRAYS

HEAD = 1 << 16  # the bytes that a layout is judged by

_MARKS = (
    (b"\xef\xbb\xbf", "utf-8"),
    (b"\xff\xfe\0\0", "utf-32-le"),  # before UTF-16, whose mark it starts with
    (b"\0\0\xfe\xff", "utf-32-be"),
    (b"\xff\xfe", "utf-16-le"),
    (b"\xfe\xff", "utf-16-be"),
)
_CONTROLS = bytes([*range(0x07), *range(0x0E, 0x1B)])
_STRAY = re.compile("[\udc80-\udcff]")
_MULTIBYTE = re.compile("[^\x00-\x7f\udc80-\udcff]")
_AS_STRAYS = {ord(char): chr(code) for code, char in STRAYS.items()}


class TextFormat:
    """Decoding loses nothing: bytes that are not UTF-8 become surrogates, and encode to themselves."""

    def __init__(self, data: bytes) -> None:
        head = data[:HEAD]
        self.mark, self.codec = b"", "utf-8"
        for mark, codec in _MARKS:
            if head.startswith(mark):
                self.mark, self.codec = mark, codec
                break
        self.errors = "surrogateescape" if self.codec == "utf-8" else "surrogatepass"
        if self.codec != "utf-8":
            head = head.decode(self.codec, "replace").encode()
        # One NUL in a string literal does not make a source file binary.
        self.binary = b"\0" in head and len(head.translate(None, _CONTROLS)) < len(head) * 0.99
        # Beside LFs a lone CR ends no line, or our line numbers would differ from every other tool's.
        self.cr_ends_lines = b"\n" not in head and b"\r" in head[: HEAD - 1]

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.codec, self.errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self.errors)

    def unix(self, text: str) -> str:
        """The text with every line ending as LF."""
        if "\r" not in text:
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self.cr_ends_lines else text

    def ending(self, text: str) -> str:
        """The line ending that most of the text has."""
        if self.cr_ends_lines:
            return "\r"
        return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"

    def is_legacy(self, text: str) -> bool:
        """Whether the text is in an 8-bit encoding, rather than UTF-8 with a damaged spot."""
        return not self.mark and has_strays(text) and not _MULTIBYTE.search(text)


def has_strays(text: str) -> bool:
    return not text.isascii() and _STRAY.search(text) is not None


def as_legacy(text: str) -> str | None:
    """The text so that it encodes to Windows-1252, if that has all its characters."""
    text = text.translate(_AS_STRAYS)
    return None if _MULTIBYTE.search(text) else text
