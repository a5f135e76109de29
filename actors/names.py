"""The rules for names that sessions and agents share."""

import re
from collections.abc import Container

from protocol.errors import OllieError
from protocol.text import strip_ansi, truncate_line

MAX_BYTES = 200
_SEPARATOR = re.compile(r"[/\s]")
ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def check_id(id: str) -> None:
    if not ID.fullmatch(id):
        raise OllieError(f"invalid id {truncate_line(id, 40)!r}: expected a UUID in lower case")


def first_name(id: str, taken: Container[str]) -> str:
    return id if id[:8] in taken else id[:8]


def check_name(name: str, taken: Container[str], own_id: str) -> None:
    if name in ("", ".", "..", "new", "idx"):
        raise OllieError(f"invalid name {name!r}: `.`, `..`, `new`, `idx` and the empty name are reserved")
    if _SEPARATOR.search(name) or strip_ansi(name) != name or len(name.encode()) > MAX_BYTES:
        raise OllieError(
            f"invalid name {truncate_line(name, 40)!r}: use at most {MAX_BYTES} bytes, "
            "and no `/`, white space or control character"
        )
    if ID.fullmatch(name) and name != own_id:
        raise OllieError("invalid name: it has the form of an id; choose another")
    if name in taken:
        raise OllieError(f"file already exists: the name {name!r} is taken; choose another")
