"""Finding, reading and caching configuration files, and parsing those that are JSON."""

import json
import math
import os
import re
import stat
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from protocol import encoding
from protocol.errors import ConfigError
from protocol.system import paths
from protocol.text import replace_surrogates, truncate_line

T = TypeVar("T")
MAX_BYTES = 1 << 20


class _ParsedFile(NamedTuple):
    """A file's bytes, and what a parser made of them."""

    data: bytes
    value: Any


_cache: dict[tuple[str, object], _ParsedFile] = {}
"""By path and parser."""


def error_at(path: str, line: int, cause: str) -> ConfigError:
    """Return an error about one line of a file."""
    return ConfigError(f"{path}, line {line}: {cause}")


def find(*parts: str) -> str | None:
    """Return the path of the user's file of this name, or else of the shipped one, or else None."""
    for path in (paths.config(*parts), paths.shipped("data", *parts)):
        if os.path.exists(path):
            return path
    return None


def list_folder(folder: str, suffix: str) -> dict[str, str]:
    """Return the paths of a folder's files by name, sorted. The user's files override the shipped ones."""
    found = {}
    for root in (paths.shipped("data", folder), paths.config(folder)):
        if not os.path.isdir(root):
            continue
        for name in os.listdir(root):
            is_utf8 = name == replace_surrogates(name)
            if name.endswith(suffix) and not name.startswith(".") and is_utf8:
                found[name.removesuffix(suffix)] = os.path.join(root, name)
    return dict(sorted(found.items()))


def read_bytes(path: str) -> bytes:
    """Read a whole file. A pipe, a device or a huge file is refused without blocking."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            info = os.fstat(file.fileno())
            if not stat.S_ISREG(info.st_mode) or info.st_size > MAX_BYTES:
                raise ConfigError(f"{path}: expected a regular file of at most {MAX_BYTES >> 20} MiB")
            return file.readall()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def decode_config(data: bytes) -> str:
    """Decode a file as any editor saves it, and give it LF line endings."""
    return encoding.decode(data).replace("\r\n", "\n").replace("\r", "\n")


def load(path: str, parse: Callable[[str, str], T]) -> T:
    """Return `parse(path, text)`, cached until the file's bytes change. Timestamps are too coarse to tell that."""
    data = read_bytes(path)
    cached = _cache.get((path, parse))
    if not cached or cached.data != data:
        cached = _ParsedFile(data, parse(path, decode_config(data)))
        _cache[path, parse] = cached
    value: T = cached.value
    return value


def parse_json(path: str, text: str, shape: type[T]) -> T:
    """Parse a JSON file into `shape`."""
    document = _parse_strict_json(path, text)
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        # msgspec names the key that is wrong only in its message.
        key = re.search(r"(?:`\$\.|unknown field `)(\w+)", str(error))
        line = key_lines(text, key[1])[0] if key else 1
        raise error_at(path, line, str(error).replace("`$.", "`")) from None


def key_lines(text: str, key: str) -> tuple[int, int]:
    """Return the first and the last line on which a JSON key stands, or line 1 if it is written with escapes."""
    offsets = [match.start() for match in re.finditer(rf'"{re.escape(key)}"\s*:', text)] or [0]
    return text.count("\n", 0, offsets[0]) + 1, text.count("\n", 0, offsets[-1]) + 1


def _parse_strict_json(path: str, text: str) -> object:
    """Parse JSON, refusing repeated keys and numbers that are not finite, and replacing lone surrogates."""

    def build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        result: dict[str, object] = {}
        for key, value in pairs:
            if key in result:
                raise error_at(path, key_lines(text, key)[-1], f"{_printable_key(key)} is set twice; keep one")
            if isinstance(value, float) and not math.isfinite(value):
                raise error_at(path, key_lines(text, key)[0], f"{_printable_key(key)} must be a finite number")
            result[key] = value
        return result

    try:
        document = json.loads(text, object_pairs_hook=build_object)
        rewritten = json.dumps(document, ensure_ascii=False, allow_nan=False)
        return json.loads(replace_surrogates(rewritten))
    except json.JSONDecodeError as error:
        remedy = "JSON takes double quotes, no comments and no trailing comma"
        raise error_at(path, error.lineno, f"{error.msg} at column {error.colno} ({remedy})") from None
    except (ValueError, RecursionError):
        raise error_at(path, 1, "a number is out of range, or the nesting is too deep") from None


def _printable_key(key: str) -> str:
    return truncate_line(replace_surrogates(key), 40)
