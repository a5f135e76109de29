"""Replays answers that were recorded from real Ollama and llama.cpp servers."""

import json
from pathlib import Path

import pytest

from actors.backends.errors import ProviderError
from actors.backends.providers.ollama import OllamaParser
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.types import ErrorKind, ModelError
from support.replies import RecordingListener, ask
from support.scripted_http import whole

CAPTURES = {
    f"{path.stem.partition('-')[0]} {capture['case']}": capture
    for path in sorted(Path(__file__).with_name("captures").glob("*.jsonl"))
    for capture in map(json.loads, path.read_text().splitlines())
}
PARIS = "The capital of France is Paris."
HI = {"path": "hello.txt", "content": "hi"}
# Text, the arguments of file_write, whether it was cut off, and tokens in and out.
REPLIES = {
    "ollama apichat.overflow": ("", None, False, 512, 1),
    "ollama apichat.text": (f"{PARIS} Paris is a city located", None, True, 21, 12),
    "ollama apichat.tool": ("", HI, False, 471, 36),
    "ollama apichat.tool_truncated": ("", None, True, 471, 22),
    "ollama chat.empty_reply": ("", None, False, 248, 43),
    "ollama chat.overflow": ("", None, False, 512, 1),
    "ollama chat.required": ("The result of 2 + 2 is 4.", None, False, 228, 13),
    "ollama chat.text": (f"{PARIS} Paris is a city located", None, True, 21, 12),
    "ollama chat.tool": ("", HI, False, 471, 36),
    "ollama chat.tool_truncated": ("", None, True, 471, 22),
    "llama.cpp chat.no_tools": ("I'm sorry, but as", None, True, 36, 6),
    "llama.cpp chat.text": (PARIS, None, False, 27, 8),
    "llama.cpp chat.tool": ("", HI, False, 524, 39),
    "llama.cpp chat.tool_truncated": ("", '{"path": "hello', True, 524, 22),
    "llama.cpp chat.unknown_model": ("Hello!", None, True, 21, 2),
}
ERRORS = {
    "ollama apichat.no_tools": (ErrorKind.PERMANENT, "does not support tools; use a model that can call tools"),
    "ollama apichat.overflow_truncate_false": (ErrorKind.OVERFLOW, "exceeds the context length"),
    "ollama apichat.unknown_model": (ErrorKind.PERMANENT, "model 'nope' not found; check the model's name"),
    "ollama chat.bad_history_args": (ErrorKind.PERMANENT, "invalid tool call arguments"),
    "ollama chat.no_tools": (ErrorKind.PERMANENT, "does not support tools; use a model that can call tools"),
    "ollama chat.unknown_model": (ErrorKind.PERMANENT, "model 'nope' not found; check the model's name"),
    "llama.cpp chat.bad_history_args": (ErrorKind.TRANSIENT, "Failed to parse tool call arguments"),
    "llama.cpp chat.overflow": (ErrorKind.OVERFLOW, "exceeds the available context size"),
}


def replay(server, case):
    capture = CAPTURES[case]
    server.on("", whole(capture["body"].encode(), capture["status"] or 200))
    return ask(server.url, api="ollama" if "apichat" in case else "openai", context=2048)


def parse(case, *pieces):
    stream = (OllamaParser if "apichat" in case else ChatParser)("test", "m", RecordingListener())
    for piece in pieces:
        stream.feed(piece)
    return stream.end()


def test_every_capture_is_judged():
    assert CAPTURES.keys() == REPLIES.keys() | ERRORS.keys()


@pytest.mark.parametrize("case", REPLIES)
def test_reply(server, case):
    reply = replay(server, case)
    arguments = None
    if reply.calls:
        (call,) = reply.calls
        assert call.name == "file_write"
        arguments = call.arguments if reply.cut_off else json.loads(call.arguments)
    usage = reply.usage
    assert (reply.text, arguments, reply.cut_off, usage.input_tokens, usage.output_tokens) == REPLIES[case]


@pytest.mark.parametrize("case", ERRORS)
def test_error(server, case):
    kind, message = ERRORS[case]
    with pytest.raises(ModelError, match=message) as caught:
        replay(server, case)
    assert caught.value.kind is kind


@pytest.mark.parametrize("case", REPLIES)
def test_a_byte_at_a_time_gives_the_same(case):
    body = CAPTURES[case]["body"].encode()
    assert parse(case, *(body[at : at + 1] for at in range(len(body)))) == parse(case, body)


@pytest.mark.parametrize("case", ["ollama apichat.tool", "ollama chat.tool", "llama.cpp chat.text"])
def test_cut_at_any_byte_it_is_whole_or_a_transient_error(case):
    body = CAPTURES[case]["body"].encode()
    full, failures = parse(case, body), 0
    for length in range(len(body)):
        try:
            reply = parse(case, body[:length])
        except ProviderError as error:
            assert error.kind is ErrorKind.TRANSIENT, body[:length]
            failures += 1
        else:
            assert (reply.text, reply.calls) == (full.text, full.calls)
    assert failures > len(body) / 2
