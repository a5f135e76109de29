"""JSON at msgspec's speed, with a slow path for what msgspec rightly refuses and servers send anyway."""

import json
from typing import Generic, TypeVar

import msgspec

from protocol import text

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode


class Decoder(Generic[T]):
    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape, strict=False).decode

    def __call__(self, data: bytes) -> T | None:
        """None if the data has another shape. Strings may hold lone surrogates."""
        try:
            return self._decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        try:  # Invalid UTF-8, half a surrogate pair, a raw control character or NaN.
            return msgspec.convert(json.loads(text.decode_utf8(data), strict=False), self._shape, strict=False)
        except (msgspec.ValidationError, ValueError, RecursionError):
            return None


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeError:
        return text.replace_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def mend(string: str) -> str:
    """Join the halves of surrogate pairs that came apart, and replace those that have no other half."""
    if string.isascii():
        return string
    return string.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def count(number: object) -> int:
    """A number of tokens, or 0 for anything that cannot be one."""
    return int(number) if isinstance(number, int | float) and 0 < number < 1e12 else 0
