"""The format of a text file: its byte-order mark (BOM), its encoding and its line endings.

The model sees none of these, so a tool that changes a file must keep them. A file that is not valid UTF-8 and has no
BOM is in a legacy encoding. It is shown as Windows-1252, but which encoding it really has is never guessed.
"""

import re

from protocol.encoding import BOM, read_bom
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, printable, quote_path

HEAD_SIZE = 1 << 16
"""How many bytes at the start of a file decide its format."""

_BINARY_BYTES = bytes([*range(0x07), *range(0x0E, 0x1B)])  # The control characters that text does not use.
_MIN_TEXT_RATIO = 0.99
_INVALID_BYTE = re.compile("[\udc80-\udcff]")
_NON_ASCII_RUN = re.compile("[^\x00-\x7f]+")
_ISO_2022_ESCAPE = "\x1b$"
_MIN_VALID_RATIO = 10  # Some bytes of any legacy text are valid UTF-8 by chance, but never this many for each other.
_MAX_ACCENT_RUN = 2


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


class TextEncoder:
    """Converts the text that a model wrote to what `TextFormat.encode` must be given for one file.

    In a legacy encoding the bytes are known only for ASCII, and for what the model has copied from the file.
    """

    def __init__(self, path: str, text_format: TextFormat, text: str) -> None:
        self._path = path
        self.is_legacy = not text_format.bom and _is_legacy(text)
        runs = set(_NON_ASCII_RUN.findall(text)) if self.is_legacy else set()
        self._shown_runs = {printable(run) for run in runs}
        # Among ASCII letters, a byte is an accented letter. In another script it may be half of a character.
        self._has_only_accents = all(len(run) <= _MAX_ACCENT_RUN for run in runs)
        pieces = set("".join(runs)) if self._has_only_accents else {run for run in runs if len(run) > 1}
        self._stored = {printable(piece): piece for piece in sorted(pieces)}

    def convert(self, new: str, replaced: str = "") -> str:
        """Return `new` as it is to be stored in place of `replaced`. Raise ToolError if that would mix encodings."""
        if not self.is_legacy or new.isascii():
            return new
        nearby = {printable(run): run for run in _NON_ASCII_RUN.findall(replaced)}
        return _NON_ASCII_RUN.sub(lambda match: self._convert_run(printable(match[0]), nearby), new)

    def is_copied_in(self, new: str) -> bool:
        """Return whether new text repeats any of a legacy file's text that is not ASCII."""
        return not self._shown_runs.isdisjoint(_NON_ASCII_RUN.findall(new))

    def _convert_run(self, run: str, nearby: dict[str, str]) -> str:
        if stored := nearby.get(run) or self._stored.get(run):
            return stored
        if self._has_only_accents and all(char in self._stored for char in run):
            return "".join(self._stored[char] for char in run)
        raise ToolError(
            f"cannot write `{excerpt(run, 20)}` to {quote_path(self._path)}, which is not UTF-8: that could mix two "
            "encodings. Keep to ASCII or escapes; or find out its encoding, convert it to UTF-8 with iconv, edit it, "
            "and convert it back"
        )


def has_invalid_bytes(text: str) -> bool:
    """Return whether decoded text had bytes that are not UTF-8."""
    return not text.isascii() and _INVALID_BYTE.search(text) is not None


def _is_legacy(text: str) -> bool:
    """Return whether decoded text is in another encoding, as against UTF-8 with a damaged spot or none."""
    if text.isascii():
        return _ISO_2022_ESCAPE in text
    if not has_invalid_bytes(text):
        return False
    invalid = len(text) - len(text.encode("utf-8", "ignore").decode())
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return valid < invalid * _MIN_VALID_RATIO
