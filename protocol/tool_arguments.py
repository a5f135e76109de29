"""Checks a call's arguments against the top level of its tool's JSON Schema, and fixes harmless mistakes of type."""

import contextlib
import json
import math
import re
from typing import Any, NamedTuple

from protocol.config.tools import PathArgument
from protocol.errors import OllieError
from protocol.text import replace_surrogates, truncate_line

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_HOST_ARGUMENTS = {"timeout", "background", "bypass"}
"""Every tool takes these, and Ollie acts on them. The tool itself sees one only if its schema declares it."""
_MAX_TIMEOUT_SECONDS = 1e7
_MAX_COERCED_CHARS = 1 << 16
_MAX_QUOTED_CHARS = 60


class NamedPath(NamedTuple):
    """A path as a call gives it, with the `use` that its tool declares."""

    path: str
    use: str


class CheckedArguments(NamedTuple):
    """A call's arguments: the values for the tool, and those for the tool host."""

    values: dict[str, Any]
    timeout: float | None
    background: bool = False

    def find_paths(self, declared: list[PathArgument]) -> list[NamedPath]:
        """Return the paths that the call names."""
        named = []
        for argument in declared:
            value = self.values.get(argument.name)
            if not isinstance(value, str) or "\0" in value:
                continue
            found = map(str.strip, re.findall(argument.pattern, value)) if argument.pattern else [value]
            named += [NamedPath(replace_surrogates(path), argument.use) for path in found]
        return named

    def encode(self) -> bytes:
        """Return the line of JSON that the tool gets on its standard input."""
        return replace_surrogates(json.dumps(self.values, ensure_ascii=False)).encode() + b"\n"


def check(text: str, schema: dict[str, Any], refuse_unknown: bool = False) -> CheckedArguments:
    """Parse and check the JSON arguments of a call. Raise OllieError, in words for the model.

    `refuse_unknown` is for a tool that would ignore an argument which its schema lacks, such as `cwd` for the shell.
    """
    try:
        given = _parse_json(text.strip() or "{}")
    except ValueError as error:
        raise OllieError(f"the arguments are not valid JSON ({error}); send one complete JSON object") from None
    if not isinstance(given, dict):
        raise OllieError("the arguments must be a JSON object")

    properties = schema.get("properties", {})
    required = schema.get("required", [])
    values = {}
    for name, value in given.items():
        # Models write null for an argument that they leave out. It is a value only where one is required and may be.
        if value is not None or (name in required and "null" in _declared_types(properties.get(name))):
            values[name] = _coerce(name, value, properties.get(name))

    problems = []
    if missing := [name for name in required if name not in values]:
        problems.append(f"missing argument: {', '.join(missing)}")
    if refuse_unknown and (unknown := sorted(values.keys() - properties.keys() - _HOST_ARGUMENTS)):
        problems.append(f"unknown argument: {truncate_line(', '.join(unknown), _MAX_QUOTED_CHARS)}")
    if problems:
        usage = ", ".join(name if name in required else f"{name} (optional)" for name in properties)
        usage = usage or ", ".join(required) or "no arguments"
        raise OllieError(f"{'; '.join(problems)}. Nothing was run. This tool takes: {usage}")

    timeout = _coerce("timeout", values.get("timeout", 0), {"type": "number"})
    if timeout < 0:
        raise OllieError("`timeout` must be a positive number of seconds")
    background = _coerce("background", values.get("background", False), {"type": "boolean"})
    for name in _HOST_ARGUMENTS - properties.keys():
        values.pop(name, None)
    return CheckedArguments(values=values, timeout=min(timeout, _MAX_TIMEOUT_SECONDS) or None, background=background)


def _parse_json(text: str) -> Any:
    """Parse JSON in which strings may hold raw control characters, and numbers must be finite. Raise ValueError."""
    try:
        return json.loads(text, strict=False, parse_float=_parse_finite, parse_constant=_parse_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _parse_finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is out of range")
    return number


def _declared_types(schema: object) -> list[str]:
    """Return the JSON types that a property's schema allows, or none if it does not say."""
    declared = schema.get("type") if isinstance(schema, dict) else None
    names = declared if isinstance(declared, list) else [declared]
    return [name for name in names if isinstance(name, str) and name in _PYTHON_TYPES]


def _coerce(name: str, value: Any, schema: Any) -> Any:
    """Return an argument's value in a type that its schema allows. Raise OllieError if it has none, or fails `enum`."""
    if json_types := _declared_types(schema):
        allowed = [python_type for json_type in json_types for python_type in _PYTHON_TYPES[json_type]]
        if name == "timeout":
            allowed.append(float)  # Half a second is clear enough, even where the schema asks for an integer.
        candidates = [candidate for candidate in _interpretations(value) if type(candidate) in allowed]
        if not candidates:
            raise OllieError(f"`{name}` must be of type {' or '.join(json_types)}, not {_quote(value)}")
        value = candidates[0]

    choices = schema.get("enum") if isinstance(schema, dict) else None
    if isinstance(choices, list) and value not in choices:
        raise OllieError(f"`{name}` must be one of {json.dumps(choices)}, not {_quote(value)}")
    return value


def _interpretations(value: Any) -> list[Any]:
    """Return the value, and then what it unambiguously means in other types, such as 5 for "5" or for 5.0."""
    candidates = [value]
    if isinstance(value, str) and len(value) < _MAX_COERCED_CHARS:
        with contextlib.suppress(ValueError):
            candidates.append(_parse_json(value.lower() if value in ("True", "False") else value))
    elif type(value) is int:
        candidates.append(str(value))
    last = candidates[-1]
    if isinstance(last, float) and last.is_integer():
        candidates.append(int(last))
    return candidates


def _quote(value: Any) -> str:
    return truncate_line(json.dumps(value), _MAX_QUOTED_CHARS)
