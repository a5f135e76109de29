"""Finds and reads configuration files, however an editor saved them."""

import codecs
import json
import math
import os
import re
import stat
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from protocol.errors import ConfigError
from protocol.system import paths
from protocol.text import replace_surrogates, truncate_line

T = TypeVar("T")
MAX_BYTES = 1 << 20

_parsed: dict[tuple[str, object], tuple[bytes, Any]] = {}


def error_at(path: str, line: int, cause: str) -> ConfigError:
    return ConfigError(f"{path}, line {line}: {cause}")


def find(*parts: str) -> str | None:
    """The user's file of this name, or else the shipped one."""
    return next(filter(os.path.exists, (paths.config(*parts), paths.shipped("data", *parts))), None)


def list_folder(folder: str, suffix: str) -> dict[str, str]:
    """Name to path, sorted, for a folder of the user's laid over the shipped one."""
    found = {}
    for root in (paths.shipped("data", folder), paths.config(folder)):
        for entry in os.listdir(root) if os.path.isdir(root) else ():
            if entry.endswith(suffix) and not entry.startswith(".") and entry == replace_surrogates(entry):
                found[entry.removesuffix(suffix)] = os.path.join(root, entry)
    return dict(sorted(found.items()))


def read_bytes(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            info = os.fstat(file.fileno())
            if not stat.S_ISREG(info.st_mode) or info.st_size > MAX_BYTES:
                raise ConfigError(f"{path}: expected a regular file of at most {MAX_BYTES >> 20} MiB")
            return file.readall()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def decode_config(data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load(path: str, parse: Callable[[str, str], T]) -> T:
    """`parse(path, text)`, run again only when the file's bytes change. Timestamps are too coarse."""
    data = read_bytes(path)
    known = _parsed.get((path, parse))
    if not known or known[0] != data:
        known = _parsed[path, parse] = data, parse(path, decode_config(data))
    result: T = known[1]
    return result


def parse_json(path: str, text: str, shape: type[T]) -> T:
    def line_of(key: str, which: int) -> int:
        found = [match.start() for match in re.finditer(rf'"{re.escape(key)}"\s*:', text)] or [0]
        return text.count("\n", 0, found[which]) + 1

    def checked(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found: dict[str, object] = {}
        for key, value in pairs:
            if key in found:
                raise error_at(
                    path, line_of(key, -1), f"{truncate_line(replace_surrogates(key), 40)} is set twice; keep one"
                )
            if isinstance(value, float) and not math.isfinite(value):
                raise error_at(
                    path, line_of(key, 0), f"{truncate_line(replace_surrogates(key), 40)} must be a finite number"
                )
            found[key] = value
        return found

    try:
        tree = json.loads(text, object_pairs_hook=checked)
        tree = json.loads(replace_surrogates(json.dumps(tree, ensure_ascii=False, allow_nan=False)))
    except json.JSONDecodeError as error:
        cure = "JSON takes double quotes, no comments and no trailing comma"
        raise error_at(path, error.lineno, f"{error.msg} at column {error.colno} ({cure})") from None
    except (ValueError, RecursionError):
        raise error_at(path, 1, "a number is out of range, or the nesting is too deep") from None
    try:
        return msgspec.convert(tree, shape)
    except msgspec.ValidationError as error:
        key = re.search(r"(?:`\$\.|unknown field `)(\w+)", str(error))
        raise error_at(path, line_of(key[1], 0) if key else 1, str(error).replace("`$.", "`")) from None
