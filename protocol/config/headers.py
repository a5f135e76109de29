"""The `header.NAME` and `header_env.NAME` settings of a section of `backends.conf`."""

import re
from typing import NamedTuple

from protocol.config import files, ini

VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
"""The name of an environment variable."""
_PREFIXES = ("header", "header_env")
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]*")
_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|credential|cookie", re.IGNORECASE)
_FRAMING_NAMES = ("connection", "content-length", "expect", "te", "trailer", "transfer-encoding", "upgrade")
"""The headers that say where a request ends, or what becomes of its connection."""


class Header(NamedTuple):
    """A header that a backend's requests carry. It has either a value or a variable."""

    name: str
    value: str = ""
    variable: str = ""
    """The environment variable that holds the value."""

    @property
    def is_secret(self) -> bool:
        """Whether its value must not be shown: it comes from a variable, or its name suggests a secret."""
        return bool(self.variable or _SECRET_NAME.search(self.name))


def is_setting(key: str) -> bool:
    """Return whether a key, in lower case, is that of a header, even a misspelt one."""
    return key.partition(".")[0].strip() in _PREFIXES


def holds_secret(key: str) -> bool:
    """Return whether a key is a `header.NAME` whose value is probably a secret."""
    prefix, _, name = key.partition(".")
    return prefix == "header" and Header(name).is_secret


def parse(path: str, section: ini.Section) -> tuple[Header, ...]:
    """Return a section's headers. An error never quotes a value."""
    headers: dict[str, Header] = {}
    for key, (text, line) in section.values.items():
        if not (is_setting(key) and text):
            continue
        prefix, _, name = key.partition(".")
        if cause := _find_mistake(prefix, name, text):
            raise files.error_at(path, line, cause)
        if name in headers:
            raise files.error_at(path, line, f"header.{name} and header_env.{name} are both set; keep one")
        headers[name] = Header(name.title(), value=text) if prefix == "header" else Header(name.title(), variable=text)
    return tuple(headers.values())


def _find_mistake(prefix: str, name: str, text: str) -> str:
    """Return what is wrong with one setting, and the remedy, or "" if nothing is."""
    if prefix not in _PREFIXES or not _NAME.fullmatch(name):
        return "write a header as `header.X-Team = blue` or `header_env.X-Token = VARIABLE`, with no space in its name"
    if name in _FRAMING_NAMES:
        return f"Ollie sets the header {name} itself; remove this line"
    if prefix == "header_env":
        return "" if re.fullmatch(VARIABLE, text) else f"header_env.{name} takes the bare name of a variable"
    if re.search(rf"(?:^|\s)\$\{{?{VARIABLE}\}}?$", text):
        return f"variables are not expanded; write `header_env.{name} = VARIABLE`, with the whole value in the variable"
    if not text.isascii():
        return f"header.{name} has a character that is not plain ASCII; type it again"
    return ""
