"""`SKILL.md`: YAML front matter that says when a skill applies, and then its instructions."""

import re
from typing import NamedTuple

from protocol.config import files, yaml_nodes
from protocol.errors import ConfigError
from protocol.text import strip_ansi, truncate_line

DESCRIPTION_CHARS = 1024
_FRONT_CHARS = 16 << 10
_OPENING = re.compile(r"\s*---+[ \t]*\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
# A key at the margin, with the indented and blank lines under it.
_ENTRY = re.compile(
    r"""^["']?(name|description|disable-model-invocation)["']?[ \t]*:(.*(?:\n(?:[ \t].*|$))*)""",
    re.MULTILINE | re.IGNORECASE,
)


class SkillFile(NamedTuple):
    name: str
    description: str
    manual: bool
    instructions: str


def parse(path: str, text: str) -> SkillFile:
    """Only the keys that matter here are read: other programs' keys are often not valid YAML."""
    text = strip_ansi(text)
    if not (opening := _OPENING.match(text)):
        cure = "begin the file with a line `---`, then `name:` and `description:`, and `---` again"
        raise files.error_at(path, 1, f"there is no front matter; {cure}")
    closing = _CLOSING.search(text, opening.end())
    if not closing or closing.start() > _FRONT_CHARS:
        cause = f"the front matter does not end within {_FRONT_CHARS >> 10} KiB; put a line `---` after it"
        raise files.error_at(path, 1, cause)
    front, values = _dedented(text[: closing.start()], opening.end()), {}
    for entry in _ENTRY.finditer(front):
        key, line = entry[1].lower(), front.count("\n", 0, entry.start()) + 1
        if key in values:
            raise files.error_at(path, line, f"{key} is given twice; keep one")
        values[key] = _value(path, line, key, entry[2])
    if not values.get("description"):
        raise files.error_at(path, 1, "the front matter has no `description:`; add one that says when to use this")
    return SkillFile(
        truncate_line(values.get("name", ""), 64),
        truncate_line(values["description"], DESCRIPTION_CHARS),
        values.get("disable-model-invocation", "").lower() in ("true", "yes", "on"),
        text[closing.end() :].strip("\n").rstrip(),
    )


def _dedented(text: str, start: int) -> str:
    first = re.search(r"(?m)^([ \t]*)[^\s#]", text[start:])
    return re.sub(f"(?m)^{first[1]}", "", text) if first and first[1] else text


def _value(path: str, line: int, key: str, written: str) -> str:
    # Bytes of another encoding are no reason to lose a skill.
    written = written.replace("\ufffd", "?").expandtabs(2)
    try:
        node = yaml_nodes.parse(path, "\n" * (line - 1) + f"{key}: {written}").fields().get(key)
        return node.text().strip() if node else ""
    except ConfigError:
        if written.lstrip().startswith(("'", '"', "[", "{", "|", ">")):
            cause = f"{key} is not one YAML value; put it all in one pair of quotes"
            raise files.error_at(path, line, cause) from None
        return written.strip()  # Such as `Use when: ...`, which people write and YAML does not allow.
