"""Cuts a stream of bytes into the frames of an AWS event stream. No I/O."""

import struct
import zlib
from typing import NamedTuple

from actors.backends import errors
from actors.backends.errors import Complaint
from actors.backends.http import sse

_PRELUDE = struct.Struct(">III")
"""The frame's length, the headers' length, and the checksum of those two."""
_CHECKSUM = 4
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""Of the values of each type of header that has no length of its own."""
_BYTES, _STRING = 6, 7


class Frame(NamedTuple):
    headers: dict[str, str]
    """Only those that are strings."""
    payload: bytes


class Frames:
    def __init__(self) -> None:
        self._rest = bytearray()
        self._started = False

    def feed(self, data: bytes) -> list[Frame]:
        self._rest += data
        frames = []
        while len(self._rest) >= _PRELUDE.size and len(self._rest) >= (length := self._length()):
            frames.append(_frame(bytes(self._rest[:length])))
            del self._rest[:length]
        return frames

    def end(self) -> None:
        if self._rest or not self._started:
            raise errors.broken("the stream ended before the answer did")

    def _length(self) -> int:
        length, headers, checksum = _PRELUDE.unpack_from(self._rest)
        if checksum != zlib.crc32(self._rest[:8]) or length < _PRELUDE.size + headers + _CHECKSUM:
            raise _damaged() if self._started else _no_stream(bytes(self._rest))
        if length > sse.MAX_BYTES:
            raise sse.oversized()
        self._started = True
        return int(length)


def _frame(data: bytes) -> Frame:
    if zlib.crc32(data[:-_CHECKSUM]) != int.from_bytes(data[-_CHECKSUM:]):
        raise _damaged()
    end = _PRELUDE.size + _PRELUDE.unpack_from(data)[1]
    try:
        return Frame(_headers(data[_PRELUDE.size : end]), data[end:-_CHECKSUM])
    except (LookupError, UnicodeError):
        raise _damaged() from None


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        end = at + 1 + data[at]
        name, kind, at = data[at + 1 : end], data[end], end + 1
        if kind in (_BYTES, _STRING):
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        else:
            size = _SIZES[kind]
        if kind == _STRING:
            headers[name.decode()] = data[at : at + size].decode()
        at += size
    return headers


def _damaged() -> Complaint:
    return errors.broken("a frame of the answer is damaged")


def _no_stream(body: bytes) -> Complaint:
    if body.startswith(b"\0"):
        return _damaged()
    return errors.read(body) if body.startswith(b"{") else errors.foreign(body)
