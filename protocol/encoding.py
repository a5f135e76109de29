"""Decoding of bytes into text. This is the one place that knows byte-order marks (BOMs).

The shipped tools and the commands import this module at start, so it imports only `codecs`, which is always loaded.
"""

import codecs

BOM = "\ufeff"
"""A byte-order mark as a character, for the few callers that must count or keep it."""

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_CODECS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def read_bom(data: bytes | bytearray) -> tuple[bytes, str]:
    """Return the BOM that `data` starts with and the codec that it names. With no BOM, that is `b""` and UTF-8."""
    for bom, codec in _CODECS.items():
        if data.startswith(bom):
            return bom, codec
    return b"", "utf-8"


def decode(data: bytes | bytearray) -> str:
    """Decode a whole file or message as an editor saved it, without its BOM. Invalid bytes become U+FFFD."""
    bom, codec = read_bom(data)
    return data[len(bom) :].decode(codec, "replace")
