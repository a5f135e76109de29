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
