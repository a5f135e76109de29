"""The key=value format of requests and of files such as `cfg`."""

import re
from collections.abc import Collection, Iterator, Mapping

from protocol.errors import OllieError, did_you_mean
from protocol.text import truncate_line

_PROMPT = "prompt="
"""The one key whose value is the whole rest of the request, unquoted."""
_TRUE = ("true", "yes", "1")
_FALSE = ("false", "no", "0", "")
# As in a shell, only ASCII white space ends a word. A no-break or an ideographic space is part of it.
_WORD = re.compile(r"""(?:[^ \t\r\n'"\\]+|\\.|'[^']*'|"(?:[^"\\]+|\\.)*+")++""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]+|\\.)*+)\"""")
_SPACE = re.compile(r"[ \t\r\n]*")


def parse(text: str, keys: Collection[str] | None = None) -> dict[str, str]:
    """Parse a request into its pairs. Given `keys`, any other key is an error.

    A request of one line is split into words as a shell would. In one of several lines, each line is a pair.
    """
    items = _split_words(text) if _is_one_line(text) else _split_lines(text)
    pairs: dict[str, str] = {}
    for item in items:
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


def parse_bool(key: str, value: str) -> bool:
    """Parse a value as true or false. An empty one is false, and `key` is for the error."""
    word = value.strip().lower()
    if word not in _TRUE + _FALSE:
        raise OllieError(f"invalid {key}: expected true or false, not {truncate_line(value, 40)!r}")
    return word in _TRUE


def render(pairs: Mapping[str, object]) -> str:
    """Return a line for each pair. A newline in a value is written as a backslash and `n`."""
    return "".join(f"{key}={value}".replace("\n", "\\n") + "\n" for key, value in pairs.items())


def _is_one_line(text: str) -> bool:
    """Return whether this is a request of one line. `name=a prompt=...` is, even with line breaks in its prompt."""
    first, _, others = text.lstrip().partition("\n")
    if first.startswith("#"):
        return False
    return not others.strip() or f" {_PROMPT}" in first


def _split_words(text: str) -> Iterator[str]:
    position = _skip_space(text, 0)
    while position < len(text):
        if text.startswith(_PROMPT, position):
            yield text[position:]
            return
        word = _WORD.match(text, position)
        if not word or text.startswith(("'", '"', "\\"), word.end()):
            raise OllieError(
                "invalid request: a quote is not closed, or a backslash ends the line; "
                "mend that, or put each pair on its own line"
            )
        yield _QUOTED.sub(_unquote, word[0])
        position = _skip_space(text, word.end())


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _unquote(match: re.Match[str]) -> str:
    escaped, single_quoted, double_quoted = match.groups()
    if double_quoted is not None:
        return re.sub(r'\\([\\"$`])', r"\1", double_quoted)
    return escaped or single_quoted


def _split_lines(text: str) -> Iterator[str]:
    position = 0
    for line in text.split("\n"):
        content = line.strip()
        if content.startswith(_PROMPT):
            yield text[position:].lstrip()
            return
        if content and not content.startswith("#"):
            yield line.removesuffix("\r")
        position += len(line) + 1
