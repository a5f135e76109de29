"""The fuzz targets. Each takes any bytes, and raises only if it has found a bug. Its seeds are valid inputs."""

import contextlib
import shlex
from pathlib import Path

import msgspec

from actors.backends.errors import ProviderError
from actors.backends.providers.ollama import OllamaParser
from actors.backends.providers.openai_chat_parser import ChatParser
from gateway9p import codec
from protocol import keyvalue
from protocol.config import backends, files, ini, limits, profiles, sandbox, tools
from protocol.errors import ConfigError, OllieError
from protocol.system import paths
from support import journals
from support.replies import DONE, delta, event, line, saying

TARGETS = {}


def target(*seeds):
    """Register the decorated function as a target, with these seeds."""

    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def _in_pieces(data):
    """Split `data` as a network might, into pieces whose size depends on the input."""
    size = len(data) % 61 + 1
    return [data[start : start + size] for start in range(0, len(data), size)]


@target(
    codec.encode(codec.VERSION, codec.NOTAG, 8192, "9P2000") + codec.encode(codec.ATTACH, 1, 0, 1, "me", ""),
    codec.encode(codec.WALK, 1, 0, 1, ["session", "new"]) + codec.encode(codec.WRITE, 2, 1, 0, b"name=a"),
    codec.encode(codec.WSTAT, 1, 0, codec.UNCHANGED_STAT) + codec.encode(codec.WALK + 1, 1, [codec.UNCHANGED_STAT.qid]),
    codec.encode_entry(codec.UNCHANGED_STAT),
)
def ninep(data):
    with contextlib.suppress(codec.MalformedMessageError):
        codec.decode_entries(data)
    splitter = codec.FrameSplitter(256)
    with contextlib.suppress(codec.MalformedMessageError):
        for piece in _in_pieces(data):
            splitter.feed(piece)
            while frame := splitter.next_frame():
                assert len(frame.body) <= 256
                fields = codec.decode(frame.kind, frame.body)
                assert codec.decode(frame.kind, codec.encode(frame.kind, frame.tag, *fields)[7:]) == fields


@target(
    saying("<think>", "hm</think>", "a\ud83d", "\ude00"),
    delta(reasoning="hm", reasoning_details=[{"type": "reasoning.text", "text": "hm", "index": 0}])
    + delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "shell", "arguments": "{"}}])
    + delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": "}"}}])
    + event({"usage": {"prompt_tokens": 9, "cost": 0.5, "prompt_tokens_details": {"cached_tokens": 1}}})
    + DONE,
    event({"error": {"message": "try again in 2s", "code": 429, "metadata": {"raw": "{}"}}}),
    b'{"choices":[{"message":{"content":[{"type":"text","text":"a"}]},"finish_reason":"length"}]}',
    line(thinking="hm") + line(tool_calls=[{"function": {"name": "a", "arguments": {"b": 1}}}]) + line(True),
)
def streams(data):
    for kind in (ChatParser, OllamaParser):
        stream = kind("backend", "model", lambda role, text: text.encode())
        try:
            for piece in _in_pieces(data):
                stream.feed(piece)
            reply = stream.end()
        except ProviderError as error:
            assert error.remedy
        else:
            assert msgspec.json.decode(msgspec.json.encode(reply), type=type(reply)) == reply


@target(journals.SAMPLE_JOURNAL.read_bytes())
def journal(data):
    with contextlib.suppress(OllieError), journals.opened(data) as file:
        journals.check(journals.fold(file))


def _backends(path, text):
    # Not `available`, which would look for a local Ollama if there were no section.
    return [backends.read(path, each, {"KEY": "k"}) for each in ini.parse(path, text)]


@target(
    b"[a]\napi = openai\nurl = http://[::1]:80/v1\nkey_env = KEY\ncontext = 128000\n[ollama]\ndefault = true\n",
    b"; mine\n[limits]\nidle_seconds = 1.5\nfids = 10\n",
)
def conf(data):
    _parse(data, _backends, limits.parse)


@target(
    b'{"autoLoad": ["shell"], "prompt": ["a.md"], "temperature": 0.5, "maxSteps": 3, "stop": "x"}',
    b'{"cmd": "ls", "args": {"properties": {"a": {}}, "required": ["a"]}, "grants": {"rw": ["{HOME}/a"]},'
    b' "variants": [{"when": {"os": "linux", "env": {"A": "b"}}, "scope": "read"}]}',
)
def profile_and_meta(data):
    _parse(data, profiles.parse, tools.parse)


@target(
    b'filesystem:\n  ro: &a ["{HOME}/a", ~/b]\n  deny: *a\nenv: [A*]\nsetenv: {A: b}\nreplace: true\n',
    b"network:\n  enabled: true\n  connect_tcp: [443]\n  unix:\n    - /run/a\n",
    Path(paths.shipped("data", "sandbox.yaml")).read_bytes()[:1500],
)
def sandbox_yaml(data):
    _parse(data, sandbox.parse)


def _parse(data, *parsers):
    for parse in parsers:
        try:
            parse("the-file", files.decode_config(data))
        except ConfigError as error:
            assert str(error).encode().startswith(b"the-file, line ")


@target(b'name=\'a b\' cwd="/x\\"y" prompt=all the rest', b"name=a\r\n# note\ncwd=/x y\nprompt=one\ntwo")
def key_value(data):
    text = data.decode("utf-8", "replace")
    with contextlib.suppress(OllieError):
        keyvalue.parse(text)
    if "\n" not in text:
        assert keyvalue.parse(f"a={shlex.quote(text)}") == {"a": text}
