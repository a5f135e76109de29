"""Ollama through its copies of other APIs."""

import pytest

from actors.backends.types import ModelRequest, UserMessage
from support.apis import APIS, Answer
from support.conversations import IMAGE, IMAGE_BASE64
from support.replies import RecordingListener, ask


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic"])
def test_what_ollama_drops_silently_is_reported_under_each_of_its_other_apis(server, name):
    api = APIS[name]._replace(listing={"capabilities": ["completion"]})
    asked, request = api.serve(server, Answer("ok")), ModelRequest("m", "", [UserMessage("word " * 1000, (IMAGE,))])
    ask(server.url, request, listener := RecordingListener(), **api.settings | {"provider": "ollama"})
    assert "read only 100 tokens" in listener.of("info") and "cannot see images" in listener.of("info")
    assert IMAGE_BASE64 not in asked[0].body
