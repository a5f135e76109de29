"""The 9P2000 wire format: encodes messages as bytes, and decodes them again. It does no I/O.

A message is a kind, a tag and a tuple of fields, in the order that LAYOUTS gives. Every command imports this module
at start, so it imports little itself, and `typing` only for the type checker.
"""

import struct
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION, AUTH, ATTACH, ERROR, FLUSH, WALK, OPEN, CREATE, READ, WRITE, CLUNK, REMOVE, STAT, WSTAT = range(100, 128, 2)
"""The kinds of request. The kind of a reply is that of its request plus one."""
RERROR = ERROR + 1

NOTAG = 0xFFFF
NOFID = 0xFFFFFFFF

# An open mode is one of the first four, which ACCESS_MASK selects, plus any of the last two.
OREAD = 0
OWRITE = 1
ORDWR = 2
OEXEC = 3
OTRUNC = 0x10
ORCLOSE = 0x40
ACCESS_MASK = 3

# The bits that mark a directory, in a qid's type and in a file's mode.
QTDIR = 0x80
DMDIR = 0x80000000

IO_HEADER = 24
"""The bytes of a read or write message that are reserved for everything but its data."""
FID_BYTES = 4
MAX_WALK = 16
"""The number of names that one walk may hold."""
MAX_PLAUSIBLE_SIZE = 1 << 26
"""A larger size means that the stream is not 9P, so there is no telling where the next message starts."""

# The fields of each kind of message, one character to a field:
#   1, 2, 4, 8  an integer of that many bytes
#   s, d, q, D  a string, data, a qid, a stat
#   S, Q        a list of strings, a list of qids
LAYOUTS = {
    VERSION: "4s",    VERSION + 1: "4s",
    AUTH: "4ss",      AUTH + 1: "q",
    ATTACH: "44ss",   ATTACH + 1: "q",
                      RERROR: "s",
    FLUSH: "2",       FLUSH + 1: "",
    WALK: "44S",      WALK + 1: "Q",
    OPEN: "41",       OPEN + 1: "q4",
    CREATE: "4s41",   CREATE + 1: "q4",
    READ: "484",      READ + 1: "d",
    WRITE: "48d",     WRITE + 1: "4",
    CLUNK: "4",       CLUNK + 1: "",
    REMOVE: "4",      REMOVE + 1: "",
    STAT: "4",        STAT + 1: "D",
    WSTAT: "4D",      WSTAT + 1: "",
}  # fmt: skip
_QID_LAYOUT = "148"
_STAT_LAYOUT = "24q4448ssss"
_HEADER = struct.Struct("<IBH")
"""The size, kind and tag with which every message starts."""
_SIZE_BYTES = 4

Qid = namedtuple("Qid", "type version path")
"""The server's identifier for a file."""
Stat = namedtuple("Stat", "type dev qid mode atime mtime length name uid gid muid")
"""A file's metadata, which is also its entry in a directory."""
Frame = namedtuple("Frame", "kind tag body complete")
"""A message whose body is not decoded yet. One that was too long is not `complete`, and its body is only its fid."""

UNCHANGED_STAT = Stat(
    type=0xFFFF,
    dev=0xFFFFFFFF,
    qid=Qid(type=0xFF, version=0xFFFFFFFF, path=0xFFFFFFFFFFFFFFFF),
    mode=0xFFFFFFFF,
    atime=0xFFFFFFFF,
    mtime=0xFFFFFFFF,
    length=0xFFFFFFFFFFFFFFFF,
    name="",
    uid="",
    gid="",
    muid="",
)
"""The stat with which a wstat changes nothing: each field has the value that 9P reserves for "leave as it is"."""


class MalformedMessageError(ValueError):
    """The bytes are not a valid 9P2000 message."""


def encode(kind: int, tag: int, *fields: object) -> bytes:
    """Return a whole message, with its header."""
    body = _pack(LAYOUTS[kind], fields)
    return _HEADER.pack(_HEADER.size + len(body), kind, tag) + body


def decode(kind: int, body: bytes) -> "tuple[Any, ...]":
    """Return the fields in a frame's body."""
    if kind not in LAYOUTS:
        raise MalformedMessageError(f"type {kind} is not part of 9P2000")
    reader = _FieldReader(body)
    fields = reader.read_fields(LAYOUTS[kind])
    if not reader.at_end():
        raise MalformedMessageError("it has bytes left over")
    return fields


def encode_entry(stat: Stat) -> bytes:
    """Return a stat as it appears in the contents of a directory."""
    return _prefix_length(_pack(_STAT_LAYOUT, stat), width=2)


def decode_entries(data: bytes) -> list[Stat]:
    """Return the stats in the contents of a directory."""
    reader = _FieldReader(data)
    entries = []
    while not reader.at_end():
        entries.append(reader.read_entry())
    return entries


class FrameSplitter:
    """Splits a byte stream into frames. A message longer than `limit` is skipped as it arrives, and never buffered."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._buffer = bytearray()
        self._bytes_to_skip = 0

    def feed(self, data: bytes) -> None:
        """Add bytes that were received."""
        self._buffer += data[self._bytes_to_skip :]
        self._bytes_to_skip = max(self._bytes_to_skip - len(data), 0)

    def next_frame(self) -> Frame | None:
        """Remove and return the next frame, or return None if more bytes are needed."""
        buffer = self._buffer
        if len(buffer) < _SIZE_BYTES:
            return None
        size = int.from_bytes(buffer[:_SIZE_BYTES], "little")
        if not _HEADER.size <= size <= MAX_PLAUSIBLE_SIZE:
            raise MalformedMessageError(f"a size of {size} bytes is impossible")

        # An oversized message keeps its fid, so that the server knows which file has lost a write.
        complete = size <= self.limit
        end = size if complete else _HEADER.size + FID_BYTES
        if len(buffer) < end:
            return None

        _, kind, tag = _HEADER.unpack_from(buffer)
        body = bytes(buffer[_HEADER.size : end])
        self._bytes_to_skip = max(size - len(buffer), 0)
        del buffer[:size]
        return Frame(kind=kind, tag=tag, body=body, complete=complete)


def _pack(layout: str, fields: "Any") -> bytes:
    parts = []
    for code, value in zip(layout, fields, strict=True):
        if code.isdigit():
            parts.append(value.to_bytes(int(code), "little"))
        elif code == "s":
            parts.append(_prefix_length(value.encode("utf-8", "replace"), width=2))
        elif code == "d":
            parts.append(_prefix_length(bytes(value), width=4))
        elif code == "q":
            parts.append(_pack(_QID_LAYOUT, value))
        elif code == "D":  # In a message, 9P gives a stat's length twice.
            parts.append(_prefix_length(encode_entry(value), width=2))
        else:  # A list: its length, then its items.
            parts.append(len(value).to_bytes(2, "little"))
            parts.append(_pack(code.lower() * len(value), value))
    return b"".join(parts)


def _prefix_length(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width, "little") + data


class _FieldReader:
    """Reads fields from a message's body, one after another."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def at_end(self) -> bool:
        """Return whether every byte has been read."""
        return self._offset == len(self._data)

    def read_fields(self, layout: str) -> "tuple[Any, ...]":
        """Read one field for each character of `layout`."""
        return tuple(map(self._read_field, layout))

    def read_entry(self) -> Stat:
        """Read a stat that is preceded by its length."""
        reader = _FieldReader(self._read_prefixed(width=2))
        return Stat._make(reader.read_fields(_STAT_LAYOUT))

    def _read_field(self, code: str) -> object:
        if code.isdigit():
            return self._read_integer(int(code))
        if code == "s":
            return self._read_prefixed(width=2).decode("utf-8", "replace")
        if code == "d":
            return self._read_prefixed(width=4)
        if code == "q":
            return Qid._make(self.read_fields(_QID_LAYOUT))
        if code == "D":
            return _FieldReader(self._read_prefixed(width=2)).read_entry()
        length = self._read_integer(2)
        return list(self.read_fields(code.lower() * length))

    def _read_prefixed(self, width: int) -> bytes:
        """Read a length of `width` bytes, and return that many of the bytes after it."""
        return self._read_bytes(self._read_integer(width))

    def _read_integer(self, width: int) -> int:
        return int.from_bytes(self._read_bytes(width), "little")

    def _read_bytes(self, count: int) -> bytes:
        start = self._offset
        self._offset += count
        if self._offset > len(self._data):
            raise MalformedMessageError("it ends in the middle of a field")
        return self._data[start : self._offset]
