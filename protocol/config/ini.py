"""The INI format of the `.conf` files. Unlike configparser, this keeps each value's line, for errors and for edits."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from protocol.config.files import error_at
from protocol.errors import did_you_mean

S = TypeVar("S", bound=msgspec.Struct)

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class IniValue(NamedTuple):
    """A setting's value, without its quotes, and the line that it stands on."""

    text: str
    line: int


class Section(NamedTuple):
    """A `[name]` line, and the settings under it by their keys in lower case."""

    name: str
    line: int
    values: dict[str, IniValue]


def parse(path: str, text: str) -> list[Section]:
    """Parse a file into its sections. An error never quotes a line, because that may hold an API key."""
    sections: dict[str, Section] = {}
    section = None
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.strip()
        if not line or line[0] in "#;":
            continue

        if header := re.fullmatch(r"\[([^\[\]]+)\]\s*(?:[#;].*)?", line):
            name = header[1].strip()
            if name.lower() in sections:
                raise error_at(path, number, f"[{name}] is also on line {sections[name.lower()].line}; keep one")
            section = Section(name, number, {})
            sections[name.lower()] = section
            continue

        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals or not re.fullmatch(r"[\w-]{1,40}( ?\..{0,100})?", key):
            raise error_at(path, number, "expected `name = value`, `[section]` or a comment that starts with #")
        if section is None:
            raise error_at(path, number, "a `[section]` line must come first")
        key = key.lower()
        if key in section.values:
            raise error_at(path, number, f"{key} is also set on line {section.values[key].line}; keep one")
        section.values[key] = IniValue(_unquote(value), number)
    return list(sections.values())


def convert(path: str, section: Section, shape: type[S], other_keys: Sequence[str] = ()) -> S:
    """Convert a section to a struct whose fields all have defaults. An empty value leaves the default.

    `other_keys` are those that the caller has read itself. The error about an unknown key lists them too.
    """
    types = _field_types(shape)
    values = {}
    for key, (text, line) in section.values.items():
        if key not in types:
            name = key.partition(".")[0]  # What follows a dot may be part of a pasted token.
            shown = key if name == key else f"{name}.*"
            raise error_at(path, line, f"unknown setting {shown}; {did_you_mean(name, [*types, *other_keys])}")
        if not text:
            continue
        value = _BOOLEANS.get(text.lower(), text) if types[key] is bool else text
        try:
            values[key] = msgspec.convert(value, types[key], strict=False)
        except msgspec.ValidationError as error:
            hint = "; a comment needs a line of its own" if re.search(r"\s[#;]", text) else ""
            raise error_at(path, line, f"{key}: {expected_value(error)}{hint}") from None
    return shape(**values)


def expected_value(error: Exception) -> str:
    """Return what msgspec expected, such as `expected int >= 1`, without the Python type that it got instead."""
    expected = str(error).partition(", got")[0].replace("`", "").replace(" | null", "")
    return expected[0].lower() + expected[1:]


def with_value(text: str, section: Section | str, key: str, value: str) -> str:
    """Return a file's text with one setting changed, added or (if `value` is empty) removed, and all else kept.

    `section` is one that was parsed from this text, or the name of a new one.
    """
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
    first_newline = re.search(r"\r\n?|\n", text)
    newline = first_newline[0] if first_newline else "\n"

    if isinstance(section, Section) and key.lower() in section.values:
        index = section.values[key.lower()].line - 1
        setting = r"^([^=]*=[ \t]*)(?:[^\r\n]*[^\s])?"
        lines[index] = re.sub(setting, lambda match: match[1] + value, lines[index]) if value else ""
    elif value:
        addition = f"{key} = {value}"
        if isinstance(section, Section):
            index = max((existing.line for existing in section.values.values()), default=section.line)
        else:
            index = len(lines)
            blank_line = newline if lines else ""
            addition = f"{blank_line}[{section}]{newline}{addition}"
        lacks_final_newline = index > 0 and not lines[index - 1].endswith(("\r", "\n"))
        lines.insert(index, newline + addition if lacks_final_newline else addition + newline)
    return "".join(lines)


def _unquote(value: str) -> str:
    if len(value) < 2 or value[0] not in "\"'":
        return value
    quote = value[0]
    inner = value[1:-1]
    return inner if value.endswith(quote) and quote not in inner else value


@functools.cache
def _field_types(shape: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(shape)}
