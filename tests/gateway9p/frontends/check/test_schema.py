"""Judging answers by a JSON Schema."""

import json

import pytest

from gateway9p.frontends.check.schema import AnswerSchema
from protocol import json_answer
from protocol.errors import ConfigError
from protocol.text import strip_ansi

TREE = {
    "$defs": {"name": {"type": "string"}},
    "properties": {"name": {"$ref": "#/$defs/name"}, "$ref": {"const": {"$ref": "a value"}}, "child": {"$ref": "#"}},
    "type": "object",
}


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ('{"name": "```"}', ""),
        ('Here it is:\r\n```json\r\n{"child": {"name": "a"}}\r\n```\r\nAnything else?', ""),
        ('{"child": {"name": 1}}', "at $.child.name, 1 is not of type 'string'"),
        ("```\n{}\n```\nor\n```\n{}\n```", "not JSON"),
        ('{"name": 1, "name": "a"}', "a key twice"),
        ('{"size": NaN}', "it has NaN"),
        ("", "not JSON"),
        ('{"child":' * 900 + "{}" + "}" * 900, "too deep"),
        (json.dumps(["long"] * 10_000), "is not of type 'object'"),
    ],
    ids=range(9),
)
def test_what_is_wrong_with_an_answer(answer, problem):
    found = AnswerSchema("s.json", json.dumps(TREE)).find_problem(answer)
    assert problem in found and bool(found) == bool(problem) and len(found) < 500


@pytest.mark.parametrize(
    ("schema", "error"),
    [
        ('{"type": "objcet"}', r"s.json is not a valid JSON Schema: at \$.type"),
        ('{"pattern": "("}', "not a valid JSON Schema"),
        ('{"$schema": 7}', "must be the address of a draft"),
        ('{"items": {"$ref": "#/$defs/missing"}}', "is not in this schema"),
        ('{\n"type": "object",\n}', "s.json, line 3"),
        ("[]", "Expected `object`"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused(schema, error):
    with pytest.raises(ConfigError, match=error):
        AnswerSchema("s.json", schema)


def test_an_older_draft_is_judged_by_its_own_rules():
    draft4 = {"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 3, "exclusiveMaximum": True}
    schema = AnswerSchema("s.json", json.dumps(draft4))
    assert (bool(schema.find_problem("3")), schema.find_problem("2")) == (True, "")


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_no_other_document_is_loaded(tmp_path, keyword):
    other = tmp_path / "other.json"
    other.write_text("{}")
    with pytest.raises(ConfigError, match="no other is ever loaded"):
        AnswerSchema("s.json", json.dumps({keyword: other.as_uri()})).find_problem("1")


def test_printing_an_answer_keeps_its_value():
    value = ["a\x9b\u202eb", "é"]
    assert json.loads(strip_ansi(json_answer.extract(json.dumps(value, ensure_ascii=False)))) == value
