"""The headers that backends.conf adds to a backend's requests."""

import re

from protocol.config.backends import Backend
from protocol.errors import ConfigError, MissingKeyError

_UNPRINTABLE = re.compile(r"[^ -~]")
_LIST_HEADERS = ("anthropic-beta",)
"""The headers whose configured value is added to Ollie's own, with a comma."""
_NEVER_MISSING = ("x-api-key", "x-goog-api-key", "x-request-id")
"""Errors name these too, but the remedy is not to configure them."""
_SAYS_MISSING = re.compile(r"\b(missing|required?|requires|must|needs?|no|without|not (set|sent|provided))\b", re.I)
_HEADER_NAME = re.compile(
    r"(?<![\w/-])(?:(?:x|anthropic|openai)(?:-\w+)+(?![\w/-])|\w+(?:-\w+)+(?=\W{1,3}header))"
    r"|\bheader\W{1,3}(?P<after>\w+(?:-\w+)+)",
    re.IGNORECASE | re.ASCII,
)
"""A header in a server's words: a name with a usual prefix, or any with a hyphen that stands beside "header"."""
_MAX_MESSAGE_CHARACTERS = 1000


def load(backend: Backend, env: dict[str, str]) -> dict[str, str]:
    """Return a backend's configured headers, with the values of their variables."""
    headers = {}
    for name, value, variable in backend.headers:
        if variable:
            value = read_variable(backend, env, variable, f"the header {name}")
            validate(backend, value, f"the header {name} in ${variable}")
        headers[name] = value
    return headers


def secrets(backend: Backend, env: dict[str, str]) -> list[str]:
    """Return what must not be shown of a backend's headers. Of `Bearer TOKEN`, a server may repeat the token alone."""
    values = [header.value or env.get(header.variable, "").strip() for header in backend.headers if header.is_secret]
    return values + [value.rpartition(" ")[2] for value in values]


def read_variable(backend: Backend, env: dict[str, str], variable: str, purpose: str) -> str:
    """Return the variable that holds `purpose`, such as "its key", or raise MissingKeyError."""
    if value := env.get(variable, "").strip():
        return value
    raise MissingKeyError(
        f"backend {backend.name} takes {purpose} from ${variable}, which is not set; export it and run again"
    )


def validate(backend: Backend, value: str, description: str) -> None:
    """Raise ConfigError if a value cannot be sent in a header. The error has its description, and not the value."""
    if bad := _UNPRINTABLE.search(value):
        what = "a line break" if bad[0] in "\r\n" else "a character that is not plain ASCII"
        raise ConfigError(
            f"backend {backend.name}: {description} has {what} at position {bad.start() + 1}; copy it again"
        )


def merge(headers: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """Return both sets of headers. An override replaces a header of the same name, in whatever case."""
    merged = {name.lower(): (name, value) for name, value in headers.items()}
    for name, value in overrides.items():
        key = name.lower()
        if key in _LIST_HEADERS and key in merged:
            value = f"{merged[key][1]},{value}"
        merged[key] = (name, value)
    return dict(merged.values())


def find_missing(backend: Backend, message: str) -> str:
    """Return the name of a header that a server's error asks for and the backend lacks, or else ""."""
    message = message[:_MAX_MESSAGE_CHARACTERS]
    if not _SAYS_MISSING.search(message):
        return ""
    known = {*_NEVER_MISSING, *(header.name.lower() for header in backend.headers)}
    names = (match["after"] or match[0] for match in _HEADER_NAME.finditer(message))
    return next((name for name in names if name.lower() not in known), "")
