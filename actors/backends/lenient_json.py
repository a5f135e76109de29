"""JSON at msgspec's speed, with a slow path for what msgspec rightly rejects and servers send anyway."""

import json
from typing import Generic, TypeVar

import msgspec

from protocol import text

T = TypeVar("T")

_MAX_TOKEN_COUNT = 1e12
_encode = msgspec.json.Encoder().encode


class LenientDecoder(Generic[T]):
    """A callable that decodes JSON into one type."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape, strict=False).decode

    def __call__(self, data: bytes) -> T | None:
        """Decode the data, or return None if it is not JSON of this shape. Strings may hold lone surrogates."""
        try:
            return self._decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        # The slow path accepts invalid UTF-8, half a surrogate pair, a raw control character and NaN.
        try:
            value = json.loads(text.decode_utf8(data), strict=False)
            return msgspec.convert(value, self._shape, strict=False)
        except (msgspec.ValidationError, ValueError, RecursionError):
            return None


def encode(value: object) -> bytes:
    """Encode a value as compact JSON. Lone surrogates become U+FFFD."""
    try:
        return _encode(value)
    except UnicodeError:
        encoded = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.replace_surrogates(encoded).encode()


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON. Servers send a tool call's arguments in either form."""
    return value if isinstance(value, str) else encode(value).decode()


def fix_surrogates(string: str) -> str:
    """Join the halves of surrogate pairs that came apart, and replace any half that has no partner."""
    if string.isascii():
        return string
    return string.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def token_count(value: object) -> int:
    """Return a JSON value as a number of tokens, or 0 if it cannot be one."""
    return int(value) if isinstance(value, int | float) and 0 < value < _MAX_TOKEN_COUNT else 0
