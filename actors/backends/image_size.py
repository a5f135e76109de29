"""Reads an image's width and height from its header."""

import struct

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 1000


def longest_side(data: bytes) -> int:
    """Return the pixels on the longer side of a PNG, GIF, WebP or JPEG image, or 0 if its header is damaged."""
    try:
        if data.startswith(b"\x89PNG"):
            size = struct.unpack_from(">II", data, 16)
        elif data.startswith(b"GIF"):
            size = struct.unpack_from("<HH", data, 6)
        elif data.startswith(b"RIFF"):
            size = _webp_size(data)
        else:
            size = _jpeg_size(data)
    except struct.error:
        return 0
    return int(max(size))


def _webp_size(data: bytes) -> tuple[int, int]:
    match data[12:16]:
        case b"VP8X":  # Extended: two numbers of 24 bits, each less one.
            return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
        case b"VP8L":  # Lossless: two numbers of 14 bits, each less one.
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _jpeg_size(data: bytes) -> tuple[int, int]:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return width, height
        is_padding = marker == 0xFF
        offset += 1 if is_padding else 2 + length
    return 0, 0
