"""Holds our requests and our parsers to the vendors' own libraries. Each imports slowly, so only when needed."""

import base64
import collections.abc
import json
import struct
import types
import typing

import httpx
import pytest
import typing_extensions

from actors.backends.errors import ProviderError
from actors.backends.http.aws_events import AwsFrameSplitter
from actors.backends.types import Sampling
from support import apis
from support.apis import APIS, RICH, SIGNATURE, WIRES, parse
from support.conversations import IMAGE, history, query, sent
from support.scripted_http import whole

every_writer = pytest.mark.parametrize("writer", WIRES)
SAMPLING = Sampling(max_tokens=5000, reasoning_effort="low", stop=("x",))


def fits(value, kind):
    """Whether JSON has this type, with no key that a TypedDict lacks."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in inner
    if typing_extensions.is_typeddict(kind):
        fields = typing_extensions.get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        if not (isinstance(value, dict) and required <= value.keys() <= fields.keys()):
            return False
        return all(fits(value[name], fields[name]) for name in value)
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    return isinstance(kind, type) and isinstance(value, kind)


def request_body(server, name, writer, **settings):
    request = query(history(writer, (IMAGE,)), sampling=SAMPLING)
    return sent(server, APIS[name], request, **settings).json


def ours(server, form):
    """Serve the rich answer, and return what we read in it."""
    body = WIRES[form].build(RICH)
    server.on("", whole(body, headers={"Content-Type": "text/event-stream"}))
    reply = parse(form, body)
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in reply.calls]
    usage = reply.usage
    return reply.text, reply.reasoning, calls, (usage.input_tokens, usage.output_tokens, usage.cached_tokens)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_the_type_check_can_fail(server):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    body = request_body(server, "anthropic", "anthropic")
    for spoiled in ({"odd": 1}, {"max_tokens": "1"}, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}):
        assert not fits(body | spoiled, MessageCreateParamsStreaming)


@every_writer
def test_chat_requests(server, writer):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    body = request_body(server, "openai", writer, provider="openai")
    assert fits(body, CompletionCreateParamsStreaming)
    roles = [message["role"] for message in body["messages"]]
    assert roles[2:6] == ["assistant", "tool", "tool", "user"]


@every_writer
@pytest.mark.parametrize("provider", ["openai", ""])
def test_responses_requests(server, writer, provider):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    body = request_body(server, "responses", writer, provider=provider)
    assert fits(body, ResponseCreateParamsStreaming)
    ids = [item["id"] for item in body["input"] if "id" in item]
    assert ids == ["rs_1", "msg_1", "fc_call_a", "fc_call_b", "rs_1", "msg_1"] * (writer == "responses")


@every_writer
def test_anthropic_requests(server, writer):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    body = request_body(server, "anthropic", writer)
    assert fits(body, MessageCreateParamsStreaming)
    assert [message["role"] for message in body["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert [block["type"] for block in body["messages"][2]["content"]] == ["tool_result", "tool_result", "text"]


@every_writer
def test_gemini_requests(server, writer):
    from google.genai import types

    body = request_body(server, "gemini", writer)
    # These models refuse a field that they do not know.
    types.GenerateContentConfig.model_validate(body.pop("generationConfig") | {"tools": body.pop("tools")})
    types.Content.model_validate(body.pop("systemInstruction"))
    contents = [types.Content.model_validate_json(json.dumps(each)) for each in body.pop("contents")]
    assert not body
    calls = [part for part in contents[1].parts if part.function_call]
    assert calls[0].thought_signature and not calls[1].thought_signature
    assert [part.function_response.id for part in contents[2].parts] == [part.function_call.id for part in calls]
    assert contents[3].parts[0].inline_data.data == IMAGE.data


def test_openai_reads_a_chat_stream_as_we_do(server):
    import openai

    expected = ours(server, "openai")
    with (
        openai.OpenAI(base_url=server.url, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        done = stream.get_final_completion()
    message, usage = done.choices[0].message, done.usage
    calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    counts = usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens
    assert (message.content, message.reasoning_content, calls, counts) == expected


def test_openai_reads_a_responses_stream_as_we_do(server):
    import openai

    expected = ours(server, "responses")
    with (
        openai.OpenAI(base_url=server.url, api_key="k") as client,
        client.responses.stream(model="m", input="") as stream,
    ):
        shown = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        done = stream.get_final_response()
    (thought, _, *made), usage = done.output, done.usage
    calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in made]
    counts = usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens
    assert (shown[-1], thought.summary[0].text, calls, counts) == expected
    assert thought.to_dict() == request_body(server, "responses", "responses")["input"][2]


def test_anthropic_reads_a_stream_as_we_do(server):
    import anthropic

    expected = ours(server, "anthropic")
    with (
        anthropic.Anthropic(base_url=server.url, api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=[]) as stream,
    ):
        done = stream.get_final_message()
    (thought, message, *made), usage = done.content, done.usage
    prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    counts = prompt, usage.output_tokens, usage.cache_read_input_tokens
    assert (message.text, thought.thinking, [(c.id, c.name, c.input) for c in made], counts) == expected
    assert thought.to_dict() == request_body(server, "anthropic", "anthropic")["messages"][1]["content"][0]


def test_google_reads_a_stream_as_we_do(server, monkeypatch):
    from google import genai

    monkeypatch.setattr(apis, "dumps", lambda value: json.dumps(value).encode())  # It splits lines at U+2028.
    expected = ours(server, "gemini")
    options = {"base_url": server.url, "httpx_client": httpx.Client(trust_env=False)}
    with options["httpx_client"], genai.Client(api_key="k", vertexai=False, http_options=options) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
    parts, usage = [part for chunk in chunks for part in chunk.parts], chunks[-1].usage_metadata
    text, thoughts = ("".join(p.text or "" for p in parts if bool(p.thought) is kind) for kind in (False, True))
    calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
    output = usage.candidates_token_count + usage.thoughts_token_count
    assert (text, thoughts, calls, (usage.prompt_token_count, output, usage.cached_content_token_count)) == expected
    assert parts[-2].thought_signature == base64.b64decode(SIGNATURE)
    assert server.asked[0].path.endswith(APIS["gemini"].path) and server.asked[0].headers["x-goog-api-key"] == "k"


def test_botocore_cuts_frames_as_we_do():
    from botocore.eventstream import ChecksumMismatch, EventStreamBuffer

    def theirs(data):
        (buffer := EventStreamBuffer()).add_data(data)
        return [({k: v for k, v in each.headers.items() if isinstance(v, str)}, each.payload) for each in buffer]

    values = [b"", b"", b"1", b"12", b"1234", b"12345678", b"\0\2ab", b"\0\2cd", b"12345678", bytes(16)]
    every_type = b"".join(struct.pack("BBB", 1, 97 + kind, kind) + value for kind, value in enumerate(values))
    data = apis.frame({}, every_type, message_type="event") + apis.kiro(RICH) + WIRES["kiro"].failure
    assert AwsFrameSplitter().feed(data) == theirs(data) and theirs(data)[0][0]["h"] == "cd"
    for at in (9, 20, len(data) - 1):
        damaged = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        with pytest.raises(ChecksumMismatch):
            theirs(damaged)
        with pytest.raises(ProviderError, match="damaged"):
            AwsFrameSplitter().feed(damaged)
