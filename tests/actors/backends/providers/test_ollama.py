"""Requests to Ollama's native API."""

import pytest

from actors.backends.types import AssistantMessage, ModelRequest, Sampling, ToolCall, ToolMessage, UserMessage
from protocol.messages.toolhost import Tool
from support.replies import ask, line, with_client
from support.scripted_http import chunked, whole

CALL = ToolCall("c1", "shell", '{"cmd":"ls"}')
HISTORY = (UserMessage("list"), AssistantMessage("", (CALL,)), ToolMessage(CALL, "a\udcffb"))
SHELL = Tool("shell", "Runs.", {"properties": {"cmd": {"type": "string"}}})


def details(ceiling, parameters="", capabilities=()):
    info = {"general.architecture": "llama", "llama.context_length": ceiling}
    return whole({"model_info": info, "parameters": parameters, "capabilities": capabilities})


def test_ollama_gets_objects_a_window_and_no_permission_to_truncate(server):
    server.on("/api/chat", chunked(line(True, content="ok")))
    query = ModelRequest("m", "", HISTORY, [SHELL], Sampling(temperature=0, max_tokens=5, reasoning_effort="none"))
    ask(server.url, query, api="ollama", context=9000)
    (asked,) = server.asked
    sent = asked.json
    assert (sent["truncate"], sent["shift"], sent["think"]) == (False, False, False)
    assert sent["options"] == {"num_ctx": 9000, "num_predict": 5, "temperature": 0}
    assert sent["messages"][1]["tool_calls"][0]["function"] == {"name": "shell", "arguments": {"cmd": "ls"}}
    assert sent["messages"][2]["tool_name"] == "shell"


@pytest.mark.parametrize(
    ("shown", "window"),
    [
        (details(8192), 8192),
        (details(262144, "num_ctx   2048"), 32768),
        (details(262144, "stop x\nnum_ctx   65536"), 65536),
        (whole(b"", 500), 32768),
    ],
)
def test_ollama_window(server, shown, window):
    server.on("/api/show", shown)
    assert with_client(lambda client: client.window("m"), server.url, api="ollama") == window


def test_ollama_default_is_the_newest_model_with_tools(server):
    server.on("/api/tags", whole({"models": [{"name": name} for name in ("plain", "handy", "old")]}))
    server.on("/api/show", details(1), details(1, capabilities=["tools"]))
    assert with_client(lambda client: client.default_model(), server.url, api="ollama") == "handy"
