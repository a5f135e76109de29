"""The key=value format of requests and of files such as `cfg`."""

import re
from collections.abc import Collection, Iterator, Mapping

from protocol.errors import OllieError, did_you_mean
from protocol.text import truncate_line

_REST = "prompt="
# As in a shell, a no-break or an ideographic space is part of its word.
_WORD = re.compile(r"""(?:[^ \t\r\n'"\\]+|\\.|'[^']*'|"(?:[^"\\]+|\\.)*+")++""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]+|\\.)*+)\"""")
_SPACE = re.compile(r"[ \t\r\n]*")


def parse(text: str, keys: Collection[str] | None = None) -> dict[str, str]:
    """One line is split into words as a shell would. Of several, each is a pair. `prompt=` takes the rest."""
    text = text.removeprefix("\ufeff")
    first, _, others = text.lstrip().partition("\n")
    # `name=a prompt=...` with line breaks in its prompt is still a request of one line.
    one_line = not first.startswith("#") and (not others.strip() or f" {_REST}" in first)
    pairs: dict[str, str] = {}
    for item in _words(text) if one_line else _lines(text):
        key, equals, value = item.partition("=")
        key = key.strip()
        if not equals or not key:
            raise OllieError(
                f"invalid request: expected key=value, not {truncate_line(item, 40)!r}; quote a value with spaces"
            )
        if keys is not None and key not in keys:
            raise OllieError(f"invalid key {truncate_line(key, 40)!r}; {did_you_mean(key, list(keys))}")
        if key in pairs:
            raise OllieError(f"invalid request: {truncate_line(key, 40)} is given twice")
        pairs[key] = value
    return pairs


def _words(text: str) -> Iterator[str]:
    at = 0
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        if text.startswith(_REST, at):
            yield text[at:]
            return
        word = _WORD.match(text, at)
        if not word or text.startswith(("'", '"', "\\"), word.end()):
            raise OllieError(
                "invalid request: a quote is not closed, or a backslash ends the line; "
                "mend that, or put each pair on its own line"
            )
        yield _QUOTED.sub(_unquote, word[0])
        at = word.end()


def _unquote(match: re.Match[str]) -> str:
    return re.sub(r'\\([\\"$`])', r"\1", match[3]) if match[3] is not None else match[1] or match[2]


def _lines(text: str) -> Iterator[str]:
    at = 0
    for line in text.split("\n"):
        if line.lstrip().startswith(_REST):
            yield text[at:].lstrip()
            return
        if line.strip() and not line.lstrip().startswith("#"):
            yield line.removesuffix("\r")
        at += len(line) + 1


def parse_bool(key: str, value: str) -> bool:
    if value.strip().lower() not in ("true", "false", "yes", "no", "1", "0", ""):
        raise OllieError(f"invalid {key}: expected true or false, not {truncate_line(value, 40)!r}")
    return value.strip().lower() in ("true", "yes", "1")


def render(pairs: Mapping[str, object]) -> str:
    return "".join(f"{key}={value}".replace("\n", "\\n") + "\n" for key, value in pairs.items())
