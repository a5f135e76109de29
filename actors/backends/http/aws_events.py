"""Splits a stream of bytes into the frames of an AWS event stream. This module does no I/O.

A frame is a prelude, headers, a payload, and a CRC-32 of all three.
"""

import struct
import zlib
from typing import NamedTuple

from actors.backends import errors
from actors.backends.errors import ProviderError
from actors.backends.http import sse

_PRELUDE = struct.Struct(">III")
"""The frame's length, the headers' length, and the checksum of those two."""
_CHECKSUM_BYTES = 4
_FIXED_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value by its type, for the types that have no length prefix."""
_BYTES_TYPE = 6
_STRING_TYPE = 7
_LENGTH_PREFIX_BYTES = 2


class AwsFrame(NamedTuple):
    """One message of an event stream."""

    headers: dict[str, str]
    """Only the headers whose values are strings."""
    payload: bytes


class AwsFrameSplitter:
    """An incremental decoder of frames. It raises ProviderError for a stream that is damaged or is something else."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._started = False

    def feed(self, data: bytes) -> list[AwsFrame]:
        """Return the frames that these bytes complete."""
        self._buffer += data
        frames = []
        while len(self._buffer) >= _PRELUDE.size:
            length = self._read_frame_length()
            if len(self._buffer) < length:
                break
            frames.append(_parse_frame(bytes(self._buffer[:length])))
            del self._buffer[:length]
        return frames

    def end(self) -> None:
        """Raise ProviderError if the stream was empty, or ended inside a frame."""
        if self._buffer or not self._started:
            raise errors.incomplete_stream()

    def _read_frame_length(self) -> int:
        """Check the prelude at the start of the buffer, and return the length of its frame."""
        length, headers_length, checksum = _PRELUDE.unpack_from(self._buffer)
        is_intact = checksum == zlib.crc32(self._buffer[: _PRELUDE.size - _CHECKSUM_BYTES])
        if not is_intact or length < _PRELUDE.size + headers_length + _CHECKSUM_BYTES:
            raise _damaged_frame() if self._started else _not_a_stream(bytes(self._buffer))
        if length > sse.MAX_BYTES:
            raise sse.oversized()
        self._started = True
        return int(length)


def _parse_frame(data: bytes) -> AwsFrame:
    if zlib.crc32(data[:-_CHECKSUM_BYTES]) != int.from_bytes(data[-_CHECKSUM_BYTES:]):
        raise _damaged_frame()
    _, headers_length, _ = _PRELUDE.unpack_from(data)
    headers_end = _PRELUDE.size + headers_length
    try:
        headers = _parse_headers(data[_PRELUDE.size : headers_end])
    except (LookupError, UnicodeError):
        raise _damaged_frame() from None
    return AwsFrame(headers, data[headers_end:-_CHECKSUM_BYTES])


def _parse_headers(data: bytes) -> dict[str, str]:
    """Return the string headers. Each header is a byte for its name's length, its name, a type byte and a value."""
    headers = {}
    offset = 0
    while offset < len(data):
        name_end = offset + 1 + data[offset]
        name = data[offset + 1 : name_end]
        value_type = data[name_end]
        offset = name_end + 1

        if value_type in (_BYTES_TYPE, _STRING_TYPE):
            size = int.from_bytes(data[offset : offset + _LENGTH_PREFIX_BYTES])
            offset += _LENGTH_PREFIX_BYTES
        else:
            size = _FIXED_VALUE_BYTES[value_type]
        if value_type == _STRING_TYPE:
            headers[name.decode()] = data[offset : offset + size].decode()
        offset += size
    return headers


def _damaged_frame() -> ProviderError:
    return errors.transient("a frame of the answer is damaged")


def _not_a_stream(body: bytes) -> ProviderError:
    """Return the error for a body that does not start with a valid prelude."""
    if body.startswith(b"\0"):  # The high byte of a frame's length, which no text starts with.
        return _damaged_frame()
    return errors.from_body(body) if body.startswith(b"{") else errors.not_a_reply(body)
