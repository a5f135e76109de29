"""The format of a text file: its byte-order mark (BOM), its encoding and its line endings.

The model sees none of these, so a tool that changes a file must keep them. A file that is not valid UTF-8 and has no
BOM is taken to be Windows-1252.
"""

import re

from protocol.encoding import BOM, read_bom
from toolhost.tools.common.display import INVALID_BYTE_STAND_INS

HEAD_SIZE = 1 << 16
"""How many bytes at the start of a file decide its format."""

_BINARY_BYTES = bytes([*range(0x07), *range(0x0E, 0x1B)])  # The control characters that text does not use.
_MIN_TEXT_RATIO = 0.99
_INVALID_BYTE = re.compile("[\udc80-\udcff]")
_MULTIBYTE_CHARACTER = re.compile("[^\x00-\x7f\udc80-\udcff]")
_TO_WINDOWS_1252 = {ord(char): chr(code) for code, char in INVALID_BYTE_STAND_INS.items()}


class TextFormat:
    """The format that is detected from the start of a file's bytes.

    Decoding loses nothing: bytes that are not UTF-8 become surrogates, which encode back to the same bytes.
    """

    def __init__(self, data: bytes) -> None:
        head = data[:HEAD_SIZE]
        self.bom, self.codec = read_bom(head)
        self.errors = "surrogateescape" if self.codec == "utf-8" else "surrogatepass"
        if self.codec != "utf-8":
            head = head.decode(self.codec, "replace").encode()
        # One NUL in a string literal does not make a source file binary.
        self.is_binary = b"\0" in head and len(head.translate(None, _BINARY_BYTES)) < len(head) * _MIN_TEXT_RATIO
        # In a file that has LFs, a lone CR ends no line, or our line numbers would differ from every other tool's.
        self.cr_ends_lines = b"\n" not in head and b"\r" in head[: HEAD_SIZE - 1]

    def decode(self, data: bytes) -> str:
        """Return the file's text, without the BOM but with its own line endings."""
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def encode(self, text: str) -> bytes:
        """Return the bytes to save for `text`, starting with the file's BOM."""
        return self.bom + text.encode(self.codec, self.errors)

    def strip_bom(self, text: str) -> str:
        """Remove the file's BOM from the start of text that the model wrote. It copies one from the output of `cat`."""
        return text.removeprefix(BOM) if self.bom else text

    def to_lf(self, text: str) -> str:
        """Return the text with every line ending as LF."""
        if "\r" not in text:
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self.cr_ends_lines else text

    def line_ending(self, text: str) -> str:
        """Return the line ending that most of the text uses."""
        if self.cr_ends_lines:
            return "\r"
        return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"

    def is_windows_1252(self, text: str) -> bool:
        """Return whether the file's text is in an 8-bit encoding, rather than UTF-8 with a damaged spot."""
        return not self.bom and has_invalid_bytes(text) and not _MULTIBYTE_CHARACTER.search(text)


def has_invalid_bytes(text: str) -> bool:
    """Return whether decoded text had bytes that are not UTF-8."""
    return not text.isascii() and _INVALID_BYTE.search(text) is not None


def to_windows_1252(text: str) -> str | None:
    """Return text that `TextFormat.encode` will write as Windows-1252, or None if that lacks one of its characters."""
    text = text.translate(_TO_WINDOWS_1252)
    return None if _MULTIBYTE_CHARACTER.search(text) else text
