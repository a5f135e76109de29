"""The `.conf` format. Unlike configparser, it knows each value's line, for errors and for edits."""

import functools
import re
from typing import Any, NamedTuple, TypeVar

import msgspec

from protocol.config.files import error_at
from protocol.errors import did_you_mean

S = TypeVar("S", bound=msgspec.Struct)
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Value(NamedTuple):
    text: str
    line: int


class Section(NamedTuple):
    name: str
    line: int
    values: dict[str, Value]


def parse(path: str, text: str) -> list[Section]:
    """Errors never quote a line, since it may hold a key."""
    sections: dict[str, Section] = {}
    section = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line[0] in "#;":
            continue
        if head := re.fullmatch(r"\[([^\[\]]+)\]\s*(?:[#;].*)?", line):
            name = head[1].strip()
            if name.lower() in sections:
                raise error_at(path, number, f"[{name}] is also on line {sections[name.lower()].line}; keep one")
            section = sections[name.lower()] = Section(name, number, {})
            continue
        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals or not re.fullmatch(r"[\w-]{1,40}", key):
            raise error_at(path, number, "expected `name = value`, `[section]` or a comment that starts with #")
        if section is None:
            raise error_at(path, number, "a `[section]` line must come first")
        key = key.lower()
        if key in section.values:
            raise error_at(path, number, f"{key} is also set on line {section.values[key].line}; keep one")
        section.values[key] = Value(_unquoted(value), number)
    return list(sections.values())


def _unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" and value[0] not in value[1:-1]
    return value[1:-1] if quoted else value


@functools.cache
def _types(shape: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(shape)}


def convert(path: str, section: Section, shape: type[S]) -> S:
    """Fill a struct whose fields all have defaults. An empty value leaves the default."""
    types = _types(shape)
    values = {}
    for key, (text, line) in section.values.items():
        if key not in types:
            raise error_at(path, line, f"unknown setting {key}; {did_you_mean(key, list(types))}")
        if text:
            try:
                given = _TRUTH.get(text.lower(), text) if types[key] is bool else text
                values[key] = msgspec.convert(given, types[key], strict=False)
            except msgspec.ValidationError as error:
                wanted = str(error).partition(", got")[0].replace("`", "").replace(" | null", "")
                aside = "; a comment needs a line of its own" if re.search(r"\s[#;]", text) else ""
                raise error_at(path, line, f"{key}: {wanted[0].lower()}{wanted[1:]}{aside}") from None
    return shape(**values)


def with_value(text: str, section: Section | str, key: str, value: str) -> str:
    """With one value changed, added or (if empty) removed. A name stands for a section that is to be added."""
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.removeprefix(bom))
    newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    if isinstance(section, Section) and key in section.values:
        at = section.values[key].line - 1
        setting = r"^([^=]*=[ \t]*)(?:[^\r\n]*[^\s])?"
        lines[at] = re.sub(setting, lambda match: match[1] + value, lines[at]) if value else ""
    elif value:
        added = f"{key} = {value}"
        if isinstance(section, str):
            at, added = len(lines), f"{newline if lines else ''}[{section}]{newline}{added}"
        else:
            at = max((known.line for known in section.values.values()), default=section.line)
        ends_open = at and not lines[at - 1].endswith(("\r", "\n"))
        lines.insert(at, newline + added if ends_open else added + newline)
    return bom + "".join(lines)
