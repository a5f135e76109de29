"""Checks a call's arguments against the top level of its tool's schema, and mends what is harmless."""

import contextlib
import json
import math
from typing import Any, NamedTuple

from protocol.errors import OllieError
from protocol.text import replace_surrogates, truncate_line

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_MAX_SECONDS = 1e7


class Arguments(NamedTuple):
    values: dict[str, Any]
    timeout: float | None
    background: bool = False

    def encode(self) -> bytes:
        return replace_surrogates(json.dumps(self.values, ensure_ascii=False)).encode() + b"\n"


def check(text: str, schema: dict[str, Any]) -> Arguments:
    """Raises Refusal, in words for the model."""
    try:
        given = _decode(text.strip() or "{}")
    except ValueError as error:
        raise OllieError(f"the arguments are not valid JSON ({error}); send one complete JSON object") from None
    if not isinstance(given, dict):
        raise OllieError("the arguments must be a JSON object")
    properties, required = schema.get("properties", {}), schema.get("required", [])
    values = {
        name: _conform(name, value, properties.get(name))
        for name, value in given.items()
        if value is not None or (name in required and "null" in _kinds(properties.get(name)))
    }
    if missing := [name for name in required if name not in values]:
        takes = ", ".join(name if name in required else f"{name} (optional)" for name in properties)
        raise OllieError(f"missing argument: {', '.join(missing)}. This tool takes: {takes or ', '.join(required)}")
    timeout = _conform("timeout", values.get("timeout", 0), {"type": "number"})
    if timeout < 0:
        raise OllieError("`timeout` must be a positive number of seconds")
    background = _conform("background", values.get("background", False), {"type": "boolean"})
    for name in {"timeout", "background", "bypass"} - properties.keys():
        values.pop(name, None)
    return Arguments(values, min(timeout, _MAX_SECONDS) or None, background)


def _decode(text: str) -> Any:
    try:
        return json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is out of range")
    return number


def _kinds(schema: object) -> list[str]:
    declared = schema.get("type") if isinstance(schema, dict) else None
    kinds = declared if isinstance(declared, list) else [declared]
    return [kind for kind in kinds if isinstance(kind, str) and kind in _TYPES]


def _conform(name: str, value: Any, schema: Any) -> Any:
    if kinds := _kinds(schema):
        types = [each for kind in kinds for each in _TYPES[kind]]
        # Models that write 0.5 for whole seconds, or "5" for 5, have made themselves clear.
        fitting = [each for each in _readings(value) if type(each) in types or (name, type(each)) == ("timeout", float)]
        if not fitting:
            raise OllieError(
                f"`{name}` must be of type {' or '.join(kinds)}, not {truncate_line(json.dumps(value), 60)}"
            )
        value = fitting[0]
    choices = schema.get("enum") if isinstance(schema, dict) else None
    if isinstance(choices, list) and value not in choices:
        raise OllieError(f"`{name}` must be one of {json.dumps(choices)}, not {truncate_line(json.dumps(value), 60)}")
    return value


def _readings(value: Any) -> list[Any]:
    """The value, and what else it can only have meant."""
    readings = [value]
    if isinstance(value, str) and len(value) < 1 << 16:
        with contextlib.suppress(ValueError):
            readings.append(_decode(value.lower() if value in ("True", "False") else value))
    elif type(value) is int:
        readings.append(str(value))
    if isinstance(readings[-1], float) and readings[-1].is_integer():
        readings.append(int(readings[-1]))
    return readings
