"""`SKILL.md`: YAML front matter that says when a skill applies, followed by its instructions."""

import re
from typing import NamedTuple

from protocol.config import files, yaml_nodes
from protocol.errors import ConfigError
from protocol.text import strip_ansi, truncate_line

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 1024
_MAX_FRONT_MATTER_CHARS = 16 << 10
_OPENING = re.compile(r"\s*---+[ \t]*\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(
    r"""^["']?(name|description|disable-model-invocation)["']?[ \t]*:(.*(?:\n(?:[ \t].*|$))*)""",
    re.MULTILINE | re.IGNORECASE,
)
"""One of our keys at the margin, and its value with the indented and blank lines under it."""


class SkillFile(NamedTuple):
    """The contents of one SKILL.md."""

    name: str
    description: str
    manual: bool
    """It is used only when a prompt names it."""
    instructions: str


def parse(path: str, text: str) -> SkillFile:
    """Parse the text of a SKILL.md. Only Ollie's keys are read, because other programs' are often not valid YAML."""
    text = strip_ansi(text)
    opening = _OPENING.match(text)
    if not opening:
        remedy = "begin the file with a line `---`, then `name:` and `description:`, and `---` again"
        raise files.error_at(path, 1, f"there is no front matter; {remedy}")
    closing = _CLOSING.search(text, opening.end())
    if not closing or closing.start() > _MAX_FRONT_MATTER_CHARS:
        cause = f"the front matter does not end within {_MAX_FRONT_MATTER_CHARS >> 10} KiB; put a line `---` after it"
        raise files.error_at(path, 1, cause)

    front_matter = _dedent(text[: closing.start()], opening.end())
    values = _parse_front_matter(path, front_matter)
    if not values.get("description"):
        raise files.error_at(path, 1, "the front matter has no `description:`; add one that says when to use this")
    return SkillFile(
        name=truncate_line(values.get("name", ""), _MAX_NAME_CHARS),
        description=truncate_line(values["description"], _MAX_DESCRIPTION_CHARS),
        manual=values.get("disable-model-invocation", "").lower() in ("true", "yes", "on"),
        instructions=text[closing.end() :].strip("\n").rstrip(),
    )


def _dedent(text: str, start: int) -> str:
    """Remove from every line the indentation of the first key after `start`."""
    first_key = re.search(r"(?m)^([ \t]*)[^\s#]", text[start:])
    indentation = first_key[1] if first_key else ""
    return re.sub(f"(?m)^{indentation}", "", text) if indentation else text


def _parse_front_matter(path: str, front_matter: str) -> dict[str, str]:
    values = {}
    for entry in _ENTRY.finditer(front_matter):
        key = entry[1].lower()
        line = front_matter.count("\n", 0, entry.start()) + 1
        if key in values:
            raise files.error_at(path, line, f"{key} is given twice; keep one")
        values[key] = _parse_value(path, line, key, entry[2])
    return values


def _parse_value(path: str, line: int, key: str, source: str) -> str:
    # The YAML parser refuses bytes of another encoding, which are no reason to lose a skill.
    source = source.replace("\ufffd", "?").expandtabs(2)
    padding = "\n" * (line - 1)
    try:
        node = yaml_nodes.parse(path, f"{padding}{key}: {source}").fields().get(key)
        return node.text().strip() if node else ""
    except ConfigError:
        if source.lstrip().startswith(("'", '"', "[", "{", "|", ">")):
            cause = f"{key} is not one YAML value; put it all in one pair of quotes"
            raise files.error_at(path, line, cause) from None
        return source.strip()  # Such as `Use when: ...`, which people write although YAML does not allow it.
