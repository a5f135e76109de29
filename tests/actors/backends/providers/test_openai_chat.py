"""Chat Completions requests, in each provider's dialect."""

import itertools
import json

import pytest

from actors.backends.providers.openai_chat import ChatRequestBuilder
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.types import (
    AssistantMessage,
    ModelError,
    ModelRequest,
    ProviderState,
    Sampling,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from protocol.config.backends import Backend
from protocol.messages.toolhost import Tool
from support.apis import APIS
from support.conversations import CACHE_MARKER, history, query, sent
from support.replies import DONE, OK, RecordingListener, ask, delta
from support.scripted_http import whole

CALL = ToolCall("c1", "shell", '{"cmd":"ls"}')
HISTORY = (UserMessage("list"), AssistantMessage("", (CALL,)), ToolMessage(CALL, "a\udcffb"))
SHELL = Tool("shell", "Runs.", {"properties": {"cmd": {"type": "string"}}})


def body(query, provider=""):
    return json.loads(ChatRequestBuilder(Backend(name="test", provider=provider)).build_body(query))


def echoed(provider, *deltas, model="m"):
    """What is sent back of a reply that model `m` streamed."""
    stream = ChatParser("test", "m", RecordingListener())
    stream.feed(b"".join((*deltas, DONE)))
    reply = stream.end()
    message = AssistantMessage("ok", reply.calls, reply.reasoning, reply.provider_state)
    return body(ModelRequest(model, "", [UserMessage("hi"), message]), provider)["messages"][1]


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


def test_through_openrouter_only_the_marker_moves(server):
    requests = (query(history("openai")[:length], model="anthropic/claude") for length in (1, 4, 7))
    bodies = [sent(server, APIS["openai"], request, provider="openrouter").body for request in requests]
    assert [body.count(CACHE_MARKER) for body in bodies] == [2, 2, 2]
    for earlier, later in itertools.pairwise(body.replace(CACHE_MARKER, b"") for body in bodies):
        assert later.startswith(earlier.rstrip(b"]}"))


def test_mistral_gets_short_ids_and_no_prompt_straight_after_a_result(server):
    messages = sent(server, APIS["openai"], query(history("anthropic")), provider="mistral").json["messages"]
    ids = [call["id"] for call in messages[2]["tool_calls"]]
    assert [message["role"] for message in messages[3:7]] == ["tool", "tool", "assistant", "user"]
    assert ids == [message["tool_call_id"] for message in messages[3:5]]
    assert all(len(id) == 9 and id.isalnum() for id in ids)


THOUGHT = AssistantMessage("", (CALL,), "hm", ProviderState("test", "m", '{"field":"reasoning_content"}'))
STOPPED = (UserMessage("a"), UserMessage("b"), THOUGHT, ToolMessage(CALL, "x"), UserMessage("c"), UserMessage("d"))


def messages_after(server, status, error, history=STOPPED):
    server.on("/completions", whole({"error": {"message": error}}, status), OK)
    assert ask(server.url, ModelRequest("m", "", history)).text == "ok"
    return server.asked[-1].json["messages"]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (500, "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."),
        (200, "Error rendering prompt with jinja template: Conversation roles must alternate"),
        (400, "deepseek-reasoner does not support successive user or assistant messages"),
        (400, "Unexpected role 'user' after role 'tool'"),
    ],
)
def test_roles_alternate_once_a_template_demands_it(server, status, error):
    shown = [(message["role"], message["content"]) for message in messages_after(server, status, error)]
    assert [role for role, _ in shown] == ["user", "assistant", "tool", "assistant", "user"]
    assert (shown[0][1], shown[-1][1]) == ("a\n\nb", "c\n\nd")


def test_call_ids_are_shortened_once_a_template_demands_it(server):
    messages = messages_after(server, 500, "Tool call IDs should be alphanumeric strings with length 9!")
    assert len(messages[3]["tool_call_id"]) == 9


@pytest.mark.parametrize(
    "error", ["messages.2.assistant.reasoning_content: property is unsupported", "Extra inputs are not permitted"]
)
def test_reasoning_that_is_refused_is_left_out(server, error):
    assert "reasoning_content" not in messages_after(server, 400, error)[2]


def test_reasoning_that_is_demanded_is_sent(server):
    error = "The `reasoning_content` in the thinking mode must be passed back to the API."
    assert messages_after(server, 400, error, HISTORY)[1]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("history", "error", "requests"),
    [(HISTORY, "roles must alternate", 1), (STOPPED, "roles must alternate", 2), (HISTORY, "reasoning is missing", 3)],
)
def test_a_refusal_that_no_dialect_satisfies_is_reported(server, history, error, requests):
    server.on("/completions", whole({"error": {"message": error}}, 400))
    with pytest.raises(ModelError, match=error):
        ask(server.url, ModelRequest("m", "", history))
    assert len(server.asked) == requests


def test_gemini_by_chat_gets_a_placeholder_for_a_missing_signature(server):
    messages = sent(server, APIS["openai"], query(history("anthropic")), provider="gemini").json["messages"]
    signed = messages[2]["tool_calls"][0]["extra_content"]
    assert signed == {"google": {"thought_signature": "skip_thought_signature_validator"}}
