"""Checking a call's arguments against its tool's schema."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol import tool_arguments
from protocol.config import tools
from protocol.errors import ConfigError, OllieError

TYPES = {"n": "integer", "s": "string", "b": "boolean", "l": "array", "either": ["string", "integer"]}
SCHEMA = {"properties": {name: {"type": kind} for name, kind in TYPES.items()}, "required": ["s"]}
SCHEMA["properties"]["op"] = {"enum": ["ls", "rm"]}
KEYS = "args type properties required variants when env grants rw cmd scope s n b l op timeout".split()  # noqa: SIM905
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=10,
)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"n": "5", "b": "True", "l": "[1]"}, {"n": 5, "b": True, "l": [1]}),
        ({"n": 5.0, "s": 7, "either": "5"}, {"n": 5, "s": "7", "either": "5"}),
        ({"n": None, "timeout": "0.5", "extra": 1}, {"extra": 1}),
    ],
)
def test_harmless_mistakes_are_fixed(given, meant):
    assert tool_arguments.check(json.dumps({"s": "x"} | given), SCHEMA).values == {"s": "x"} | meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"s": "x', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"s": "x", "timeout": NaN}', "not valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"s": null}', "missing argument: s"),
        ('{"s": ["x"]}', "`s` must be of type string"),
        ('{"s": "x", "n": true}', "`n` must be of type integer"),
        ('{"s": "x", "n": 1.5}', "`n` must be of type integer"),
        ('{"s": "x", "op": "mv"}', "`op` must be one of"),
        ('{"s": "x", "timeout": -1}', "positive"),
    ],
    ids=lambda text: text[:30],
)
def test_wrong_arguments_are_refused(text, cause):
    with pytest.raises(OllieError, match=cause):
        tool_arguments.check(text, SCHEMA)


@pytest.mark.parametrize("path", ["a\0", 5, None])
def test_what_cannot_be_a_path_names_none(path):
    assert tool_arguments.check(json.dumps({"path": path}), {}).find_paths(tools.ToolMeta().path_arguments) == []


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(JSON, JSON)
def test_any_meta_file_and_arguments_are_taken_or_refused(meta, values):
    try:
        variants = tools.parse("x.meta", json.dumps(meta))
    except ConfigError as error:
        assert str(error).startswith("x.meta, line ")
        variants = []
    for schema in (SCHEMA, *(variant.args for variant in variants)):
        try:
            checked = tool_arguments.check(json.dumps(values), schema)
        except OllieError:
            continue
        assert json.loads(checked.encode()).keys() >= set(schema.get("required", [])) - {"timeout"}
