"""The rules for the ids and names of sessions and agents. Both are directory names in the file tree."""

import itertools
import re
import unicodedata
from collections.abc import Container

from protocol.errors import OllieError
from protocol.text import strip_ansi, truncate_line

ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MAX_NAME_BYTES = 200
_RESERVED_NAMES = ("", ".", "..", "new", "idx")
_SEPARATOR = re.compile(r"[/\s]")

_MAX_DERIVED_WORDS = 4
_MAX_DERIVED_COLUMNS = 24
_EXAMINED_CHARS = 200
_WORDLESS_NAME = "job"
_FILLER_WORDS = {
    *("a", "an", "the", "this", "that", "these", "my", "our", "it", "its", "i", "me", "we", "you"),
    *("and", "at", "for", "in", "into", "of", "on", "so", "to", "with"),
    *("are", "be", "can", "could", "is", "please", "would"),
}


def check_id(id: str) -> None:
    """Raise OllieError unless the id is a UUID in lower case."""
    if not ID_PATTERN.fullmatch(id):
        raise OllieError(f"invalid id {truncate_line(id, 40)!r}: expected a UUID in lower case")


def default_name(id: str, taken: Container[str]) -> str:
    """Return the start of an id as a name, or the whole id if that name is taken."""
    short = id[:8]
    return id if short in taken else short


def derive_name(text: str, taken: Container[str]) -> str:
    """Return a free name made of the first words of a text, such as `fix-flaky-login-test`.

    It has only letters, digits and dashes, in any script, so it is valid in a git ref and needs no quotes in a shell.
    """
    words = _split_words(text[:_EXAMINED_CHARS])
    words = [word for word in words if word not in _FILLER_WORDS] or words or [_WORDLESS_NAME]
    stem = words[0]
    for word in words[1:_MAX_DERIVED_WORDS]:
        if _count_columns(f"{stem}-{word}") > _MAX_DERIVED_COLUMNS:
            break
        stem += f"-{word}"
    while _count_columns(stem) > _MAX_DERIVED_COLUMNS:  # Some scripts have no spaces between their words.
        stem = stem[:-1]

    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken and name not in _RESERVED_NAMES)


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


def _split_words(text: str) -> list[str]:
    """Return a text's words in lower case. Latin letters lose their accents, so that any keyboard can type them."""
    words = [""]
    for char in unicodedata.normalize("NFKD", text).casefold():
        kind = unicodedata.category(char)[0]
        if kind in "LN":
            words[-1] += char
        elif kind == "M":  # An accent, or in many scripts a vowel.
            if not words[-1][-1:].isascii():
                words[-1] += char
        elif char not in "'\N{RIGHT SINGLE QUOTATION MARK}":
            words.append("")
    return [unicodedata.normalize("NFC", word) for word in words if word]


def _count_columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) == "W" else 1 for char in text)
