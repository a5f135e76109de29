"""Envelopes, and the notes that end a result."""

import json
import shlex

import pytest


@pytest.mark.parametrize(
    ("printed", "text", "is_error"),
    [
        ({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b\x07"}]}, "a\nb", False),
        ({"content": [{"type": "text", "text": "no"}], "isError": True}, "no", True),
        ({"content": [{"type": "audio", "data": "AAAA"}]}, "[audio content is not shown]", False),
        ({"content": [], "pages": 0}, '{"content": [], "pages": 0}', False),
        ({"content": [{"type": "text", "text": "no"}], "isError": True, "more": 1}, "no", True),
        ({"content": "other"}, '{"content": "other"}', False),
        ({"content": [{"title": "x"}]}, '{"content": [{"title": "x"}]}', False),
    ],
)
def test_an_envelope_is_opened_and_other_json_is_text(host, printed, text, is_error):
    host.tool("say", cmd=f"printf %s {shlex.quote(json.dumps(printed))}")
    result = host.call("say")
    assert (result.text, result.is_error) == (text, is_error)


def test_a_denial_is_explained_and_a_mention_of_one_is_not(anywhere):
    assert "sandbox" in anywhere.sh("echo x > ~/x; echo on").text
    assert "sandbox" in anywhere.call("file_write", {"path": "~/x", "content": ""}).text
    anywhere.put("log", "cat: x: Permission denied\n")
    assert "sandbox" not in anywhere.call("file_read", {"path": "log"}).text
    assert "sandbox" not in anywhere.sh("cat log; false", yolo=True).text
    assert "sandbox" not in anywhere.sh("echo ollie-9p: ctl: permission denied; false").text


ENVELOPE = json.dumps({"content": [{"type": "text", "text": "inside"}]})
PRINT_ENVELOPE = f"printf %s {shlex.quote(ENVELOPE)}"


@pytest.mark.parametrize(
    ("name", "meta", "text"),
    [
        ("mine", {"cmd": PRINT_ENVELOPE, "rawOutput": True}, ENVELOPE),
        ("mine", {"cmd": "ollie-tool shell"}, ENVELOPE),
        ("mine", {"cmd": "ollie-tool shell", "rawOutput": False}, "inside"),
        ("mine", {"cmd": "exec ollie-tool shell"}, "inside"),
        ("shell", {"cmd": "ollie-tool shell"}, ENVELOPE),
        ("shell", {"cmd": PRINT_ENVELOPE}, "inside"),
    ],
)
def test_raw_output_is_what_the_meta_says_or_else_that_of_the_shipped_tool_that_it_runs(host, name, meta, text):
    host.tool(name, **meta)
    assert host.call(name, {"cmd": PRINT_ENVELOPE}).text == text


def test_the_shells_output_is_raw_until_an_executable_replaces_it(host):
    assert host.sh(PRINT_ENVELOPE).text == ENVELOPE
    host.put(host.config / "tools/shell", f"#!/bin/sh\n{PRINT_ENVELOPE}\n", 0o755)
    assert host.sh("true").text == "inside"


def test_a_command_may_name_a_shipped_tool_that_does_not_exist(host):
    host.tool("mine", cmd="ollie-tool absent")
    assert "no shipped tool called 'absent'" in host.call("mine").text
