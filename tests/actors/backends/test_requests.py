import json

import pytest

from actors.backends.providers.openai_chat import Requests
from actors.backends.providers.openai_chat_stream import ChatStream
from actors.backends.request import EncodedHistory
from actors.backends.types import AssistantMessage, ModelRequest, Sampling, ToolCall, ToolMessage, UserMessage
from protocol.config.backends import Backend
from protocol.messages.toolhost import Tool
from support.replies import DONE, Heard, ask, delta, drive, line
from support.scripted_http import chunked, whole

CALL = ToolCall("c1", "shell", '{"cmd":"ls"}')
HISTORY = (UserMessage("list"), AssistantMessage("", (CALL,)), ToolMessage(CALL, "a\udcffb"))
SHELL = Tool("shell", "Runs.", {"properties": {"cmd": {"type": "string"}}})


def body(query, provider=""):
    return json.loads(Requests(Backend(name="test", provider=provider)).body(query))


def echoed(provider, *deltas, model="m"):
    """What is sent back of a reply that model `m` streamed."""
    stream = ChatStream("test", "m", Heard())
    stream.feed(b"".join((*deltas, DONE)))
    reply = stream.end()
    said = AssistantMessage("ok", reply.calls, reply.reasoning, reply.provider_state)
    return body(ModelRequest(model, "", [UserMessage("hi"), said]), provider)["messages"][1]


def test_only_what_was_set_is_sent():
    function = {"name": "shell", "arguments": '{"cmd":"ls"}'}
    parameters = {"type": "object", "properties": {"cmd": {"type": "string"}}}
    assert body(ModelRequest("m", "be brief", HISTORY, [SHELL], cache_key="s")) == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [
            {"type": "function", "function": {"name": "shell", "description": "Runs.", "parameters": parameters}}
        ],
        "messages": [
            {"role": "system", "content": "be brief"},
            {"role": "user", "content": "list"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c1", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "a\ufffdb"},
        ],
    }


@pytest.mark.parametrize(
    ("provider", "extra"),
    [
        ("openai", {"max_completion_tokens": 5, "prompt_cache_key": "s"}),
        ("groq", {"max_completion_tokens": 5}),
        ("deepseek", {"max_tokens": 5}),
        ("", {"max_tokens": 5}),
    ],
)
def test_sampling(provider, extra):
    sent = body(ModelRequest("m", "", HISTORY, sampling=Sampling(0, None, 5, "low", ("x",)), cache_key="s"), provider)
    del sent["model"], sent["messages"], sent["stream"], sent["stream_options"]
    assert sent == {"temperature": 0, "reasoning_effort": "low", "stop": ["x"], **extra}


@pytest.mark.parametrize(
    ("provider", "field", "model", "back"),
    [
        ("llama.cpp", "reasoning_content", "m", {"reasoning_content": "hm"}),
        ("vllm", "reasoning", "m", {"reasoning": "hm"}),
        ("vllm", "reasoning", "another", {}),
        ("groq", "reasoning", "m", {}),
        ("deepseek", "reasoning_content", "m", {"reasoning_content": "hm"}),
        ("deepseek", "reasoning_content", "another", {"reasoning_content": ""}),
    ],
)
def test_reasoning_goes_back_as_each_provider_wants(provider, field, model, back):
    assert echoed(provider, delta(**{field: "hm"}), model=model) == {"role": "assistant", "content": "ok", **back}


def test_signed_reasoning_goes_back_whole_and_in_order():
    text, secret = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    pieces = [text | {"text": "h"}, text | {"text": "m"}, text | {"signature": "s"}, secret]
    call = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}
    back = echoed(
        "openrouter",
        *(delta(reasoning_details=[piece]) for piece in pieces),
        delta(tool_calls=[call]),
        delta(tool_calls=[{"index": 0, "extra_content": {"google": "sig"}}]),
    )
    assert back["reasoning_details"] == [text | {"text": "hm", "signature": "s"}, secret]
    assert back["tool_calls"][0]["extra_content"] == {"google": "sig"}


@pytest.mark.parametrize("history", [HISTORY, HISTORY[:1]])
@pytest.mark.parametrize("system", ["", "be brief"])
def test_claude_through_openrouter_is_told_what_to_cache(history, system):
    messages = body(ModelRequest("anthropic/claude", system, history), "openrouter")["messages"]
    marked = [message["role"] for message in messages if "cache_control" in json.dumps(message)]
    assert marked == ["system"] * bool(system) + [messages[-1]["role"]]
    assert len(messages) == bool(system) + len(history)


def test_a_turn_is_encoded_once_however_the_history_changes():
    encoded = []

    def translate(turn):
        encoded.append("".join(message.text for message in turn))
        return [{"content": message.text} for message in turn]

    history = EncodedHistory(translate)
    a, b, c, d, e = UserMessage("a"), AssistantMessage("b"), UserMessage("c"), AssistantMessage("d"), UserMessage("e")
    for messages in ([a], [a, b], [a, b, c], [a, b, c, e], [a, b], [a, d], []):
        sent = json.loads(history.body({"model": "m"}, None, messages))["messages"]
        assert sent == [{"content": message.text} for message in messages]
    assert encoded == ["a", "b", "c", "ce", "d"]


def card(ceiling, parameters="", capabilities=()):
    info = {"general.architecture": "llama", "llama.context_length": ceiling}
    return whole({"model_info": info, "parameters": parameters, "capabilities": capabilities})


def test_ollama_gets_objects_a_window_and_no_leave_to_truncate(server):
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
        (card(8192), 8192),
        (card(262144, "num_ctx   2048"), 32768),
        (card(262144, "stop x\nnum_ctx   65536"), 65536),
        (whole(b"", 500), 32768),
    ],
)
def test_ollama_window(server, shown, window):
    server.on("/api/show", shown)
    assert drive(lambda client: client.window("m"), server.url, api="ollama") == window


def test_ollama_default_is_the_newest_model_with_tools(server):
    server.on("/api/tags", whole({"models": [{"name": name} for name in ("plain", "handy", "old")]}))
    server.on("/api/show", card(1), card(1, capabilities=["tools"]))
    assert drive(lambda client: client.default_model(), server.url, api="ollama") == "handy"
