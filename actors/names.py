"""The rules for the ids and names of sessions and agents. Both are directory names in the file tree."""

import re
from collections.abc import Container

from protocol.errors import OllieError
from protocol.text import strip_ansi, truncate_line

ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MAX_NAME_BYTES = 200
_RESERVED_NAMES = ("", ".", "..", "new", "idx")
_SEPARATOR = re.compile(r"[/\s]")


def check_id(id: str) -> None:
    """Raise OllieError unless the id is a UUID in lower case."""
    if not ID_PATTERN.fullmatch(id):
        raise OllieError(f"invalid id {truncate_line(id, 40)!r}: expected a UUID in lower case")


def default_name(id: str, taken: Container[str]) -> str:
    """Return the start of an id as a name, or the whole id if that name is taken."""
    short = id[:8]
    return id if short in taken else short


def check_name(name: str, taken: Container[str], own_id: str) -> None:
    """Raise OllieError unless the name is valid and free. It may look like an id only if it is `own_id`."""
    if name in _RESERVED_NAMES:
        raise OllieError(f"invalid name {name!r}: `.`, `..`, `new`, `idx` and the empty name are reserved")
    if _SEPARATOR.search(name) or strip_ansi(name) != name or len(name.encode()) > MAX_NAME_BYTES:
        raise OllieError(
            f"invalid name {truncate_line(name, 40)!r}: use at most {MAX_NAME_BYTES} bytes, "
            "and no `/`, white space or control character"
        )
    if ID_PATTERN.fullmatch(name) and name != own_id:
        raise OllieError("invalid name: it has the form of an id; choose another")
    if name in taken:
        raise OllieError(f"file already exists: the name {name!r} is taken; choose another")
