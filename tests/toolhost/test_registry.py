"""Finding tools, and checking what they are called with."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.config import tools
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import ListTools
from toolhost import arguments

TYPES = {"n": "integer", "s": "string", "b": "boolean", "l": "array", "either": ["string", "integer"]}
SCHEMA = {"properties": {name: {"type": kind} for name, kind in TYPES.items()}, "required": ["s"]}
SCHEMA["properties"]["op"] = {"enum": ["ls", "rm"]}
KEYS = "args type properties required variants when env grants rw cmd scope s n b l op timeout".split()  # noqa: SIM905
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=10,
)


def test_a_meta_file_alone_is_a_tool_and_arguments_are_only_data(host):
    host.tool("shout", cmd="tr a-z A-Z", prompt="Be loud.", outputFormat="json", colour="ignored")
    offered = host.ask(ListTools()).tools["shout"]
    assert offered.prompt == "Be loud." and list(offered.args["properties"]) == ["timeout"]
    result = host.call("shout", {"word": "$(touch pwned) é", "timeout": 60})
    assert (json.loads(result.text), result.format) == ({"WORD": "$(TOUCH PWNED) é"}, "json")
    assert os.listdir(host.project) == []


def test_an_executable_runs_from_the_closed_configuration(anywhere):
    anywhere.tool("hello")
    anywhere.put(anywhere.config / "tools/hello", "#!/bin/sh\nhelper\n", 0o755)
    anywhere.put(anywhere.config / "tools/helper", "echo hi", 0o755)
    assert anywhere.call("hello").text == "hi\n"


def test_scripts_with_no_or_a_wrong_first_line(host):
    host.tool("bare")
    host.put(host.config / "tools/bare", "echo hi", 0o755)
    assert host.call("bare").text == "hi\n"
    host.put(host.config / "tools/bare", "#!/bin/sh\r\necho hi\r\n", 0o755)
    assert "#! line" in host.call("bare").text


def test_the_user_overrides_a_shipped_tool(host):
    host.put(host.config / "tools/shell", "#!/bin/sh\necho executable\n", 0o755)
    assert host.sh("true").text == "executable\n"
    host.tool("shell", cmd="echo meta")
    assert host.sh("true").text == "meta\n"


def test_ollies_commands_are_on_the_path_and_its_other_programs_are_not(anywhere):
    anywhere.put("note", "by hand\n")
    assert "by hand" in anywhere.ok("""echo '{"path": "note"}' | ollie-tool file_read""")
    assert anywhere.possible("command -v ollie-9p", "command -v olliesrv") == ["command -v ollie-9p"]


@pytest.mark.parametrize(
    ("when", "fits"),
    [
        ({}, True),
        ({"binary": "sh", "os": ["darwin", "Linux"], "arch": os.uname().machine, "file": "~/.gitconfig"}, True),
        ({"binary": ["sh", "no-such-program"]}, False),
        ({"file": "/no/such/file"}, False),
        ({"os": "darwin"}, False),
        ({"arch": "vax"}, False),
        ({"env": "MODE", "nenv": "OTHER"}, True),
        ({"env": {"MODE": "fast"}, "nenv": "MODE=slow"}, True),
        ({"env": "MODE=slow"}, False),
        ({"nenv": ["OTHER", "MODE"]}, False),
    ],
)
def test_the_first_variant_that_fits_wins(host, when, fits):
    host.environment["MODE"] = "fast"
    host.tool("pick", cmd="echo first", variants=[{"when": when}, {"cmd": "echo second"}])
    host.tool("only", variants=[{"when": when, "cmd": "true"}])
    assert host.call("pick").text == ("first\n" if fits else "second\n")
    assert ("only" in host.ask(ListTools(host.environment)).tools) == fits


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"cmd": "true"\n"scope": "read"}', "line 3"),
        ('{"cmd": "true",\n"scope": "all"}', "line 2"),
        ('{"cmd": "true",\n"args": {"required": "x"}}', "line 2: `args`"),
        ('{"cmd": "true",\n"grants": {"rw": ["relative"]}}', "line 2: `grants`"),
        ('{"variants": [{"when": {"kernel": "x"}}]}', "kernel"),
        ("{}", "nothing to run"),
    ],
)
def test_a_broken_meta_file_disables_that_tool_alone(host, text, cause):
    host.put(host.config / "tools/bad.meta", text)
    offer, result = host.ask(ListTools()), host.call("bad")
    assert cause in offer.broken["bad"] and "bad.meta" in offer.broken["bad"] and "shell" in offer.tools
    assert result.rejected and result.text == offer.broken["bad"]


@pytest.mark.parametrize("name", ["shel", "../tools/shell", "", "a\0b"])
def test_an_unknown_tool_is_rejected(host, name):
    result = host.call(name)
    assert result.rejected and result.is_error and "file_read" in result.text


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"n": "5", "b": "True", "l": "[1]"}, {"n": 5, "b": True, "l": [1]}),
        ({"n": 5.0, "s": 7, "either": "5"}, {"n": 5, "s": "7", "either": "5"}),
        ({"n": None, "timeout": "0.5", "extra": 1}, {"extra": 1}),
    ],
)
def test_harmless_slips_are_mended(given, meant):
    assert arguments.check(json.dumps({"s": "x"} | given), SCHEMA).values == {"s": "x"} | meant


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
        arguments.check(text, SCHEMA)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(JSON, JSON)
def test_any_meta_file_and_arguments_are_taken_or_refused(meta, values):
    try:
        forms = tools.parse("x.meta", json.dumps(meta))
    except ConfigError as error:
        assert str(error).startswith("x.meta, line ")
        forms = []
    for schema in (SCHEMA, *(form.args for form in forms)):
        try:
            checked = arguments.check(json.dumps(values), schema)
        except OllieError:
            continue
        assert json.loads(checked.encode()).keys() >= set(schema.get("required", [])) - {"timeout"}
