import asyncio
import gzip
import subprocess
import sys
import threading

import pytest

from actors.backends import auth
from actors.backends.http import endpoint
from actors.backends.types import ErrorKind, ModelError, ModelInfo, ModelRequest, UserMessage
from protocol.config.limits import Limits
from protocol.errors import ConfigError, MissingKeyError
from support.replies import DONE, HELLO, Heard, ask, delta, drive, event, saying
from support.scripted_http import chunked, drop, hang, whole

OK = chunked(saying("ok"))


async def thrice(client):
    return [(await client.reply(HELLO, Heard())).text for _ in range(3)]


def test_one_connection_serves_every_request(server):
    server.on("/v1/chat/completions", OK)
    assert drive(thrice, f"{server.url}/v1?api-version=1") == ["ok"] * 3
    assert len({asked.port for asked in server.asked}) == 1
    assert server.asked[0].path == "/v1/chat/completions?api-version=1"


def test_a_kept_connection_that_the_server_drops_is_replaced_in_silence(server):
    server.on("", OK, drop, OK)
    assert drive(thrice, server.url) == ["ok"] * 3


@pytest.mark.parametrize("loop_is_busy", [False, True])
def test_a_connection_is_not_used_again_after_a_refusal_or_a_parting_word(server, loop_is_busy):
    said, heard = threading.Event(), threading.Event()

    def then_time_out(http):
        OK(http)
        heard.wait(30)
        whole(b"", 408)(http)
        said.set()

    async def work(client):
        with pytest.raises(ModelError):
            await client.reply(HELLO, Heard())
        await client.reply(HELLO, Heard())
        heard.set()
        assert said.wait(30) if loop_is_busy else await asyncio.to_thread(said.wait, 30)
        return await thrice(client)

    server.on("", whole(b"too large", 413), then_time_out, OK)
    assert drive(work, server.url) == ["ok"] * 3
    assert len({asked.port for asked in server.asked}) == 3


@pytest.mark.parametrize("then", ["hang", "drop"])
@pytest.mark.parametrize("last", [DONE, b""])
def test_a_whole_answer_counts_however_its_body_ends(server, monkeypatch, then, last):
    monkeypatch.setattr(endpoint, "TRAILER_SECONDS", 0.02)
    server.on("", chunked(delta(content="ok"), delta("stop") + last, then=then))
    assert drive(thrice, server.url) == ["ok"] * 3


@pytest.mark.parametrize("answer", [drop, *(chunked(delta(content="a"), then=then) for then in ("drop", "end"))])
def test_a_cut_answer_is_worth_another_try(server, answer):
    server.on("", answer)
    with pytest.raises(ModelError) as caught:
        ask(server.url)
    assert caught.value.kind is ErrorKind.TRANSIENT and len(server.asked) == 1


@pytest.mark.parametrize("answer", [hang, chunked(delta(content="a"), then="hang")])
def test_silence_ends_at_model_seconds(server, answer):
    server.on("", answer)
    with pytest.raises(ModelError, match=r"silent for 0.05 s; .*model_seconds"):
        ask(server.url, limits=Limits(model_seconds=0.05))


@pytest.mark.parametrize("answer", [hang, chunked(delta(content="a"), then="hang")])
def test_cancelling_drops_the_request_and_leaves_the_client_usable(server, answer):
    async def work(client):
        task = asyncio.create_task(client.reply(HELLO, Heard()))
        await asyncio.to_thread(server.hanging.wait)
        task.cancel()
        assert await asyncio.to_thread(server.abandoned.wait, 30)
        return await thrice(client)

    server.on("", answer, OK)
    assert drive(work, server.url) == ["ok"] * 3


def test_a_compressed_answer(server):
    server.on("", whole(gzip.compress(saying("ok")), headers={"Content-Encoding": "gzip"}))
    assert ask(server.url).text == "ok"


def test_a_server_that_refuses_stream_options_is_asked_without(server):
    server.on("", whole({"error": "unknown field stream_options"}, 400), OK)
    drive(thrice, server.url)
    assert ["stream_options" in asked.json for asked in server.asked] == [True, False, False, False]


def test_a_prompt_that_ollama_cut_is_reported(server):
    server.on("", chunked(delta("stop"), event({"usage": {"prompt_tokens": 512}}), DONE))
    ask(server.url, ModelRequest("m", "", [UserMessage("word " * 5000)]), heard := Heard(), provider="ollama")
    assert "read only 512 tokens" in heard.of("info")


@pytest.mark.parametrize(
    ("provider", "routes"),
    [
        ("", {"/v1/models": {"data": [{"id": "x"}, {"id": "m", "context_length": 77}]}}),
        ("", {"/v1/models": [{"id": "m", "max_model_len": 77}]}),
        (
            "",
            {
                "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp"}]},
                "/props": {"default_generation_settings": {"n_ctx": 77}},
            },
        ),
        ("lmstudio", {"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 77}]}}),
        ("ollama", {"/api/ps": {"models": [{"name": "m:latest", "context_length": 77}]}}),
    ],
)
def test_the_window_is_asked_for_once(server, provider, routes):
    async def twice(client):
        return await client.window("m"), await client.window("m")

    for path, body in routes.items():
        server.on(path, whole(body))
    assert drive(twice, f"{server.url}/v1", provider=provider) == (77, 77)
    assert [asked.path for asked in server.asked] == list(routes)


def test_the_window_of_a_model_that_loads_on_demand_is_known_after_a_reply(server):
    async def work(client):
        return await client.window("m"), await thrice(client), await client.window("m")

    server.on("/completions", OK)
    server.on("/api/ps", whole({"models": []}), whole({"models": [{"name": "m", "context_length": 77}]}))
    assert drive(work, server.url, provider="ollama") == (None, ["ok"] * 3, 77)


def test_a_configured_window_costs_no_request(server):
    assert drive(lambda client: client.window("m"), server.url, context=5) == 5
    assert not server.asked


@pytest.mark.parametrize("answer", [hang, drop, whole(b"<html>"), whole(b"", 401)])
def test_the_window_never_fails(server, monkeypatch, answer):
    monkeypatch.setattr(endpoint, "GLANCE_SECONDS", 0.05)
    server.on("", answer)
    assert drive(lambda client: client.window("m"), server.url) is None


def test_models_and_the_obvious_one(server):
    def default(provider, *names):
        server.on("/models", whole({"data": [{"id": name} for name in names]}))
        return drive(lambda client: client.default_model(), server.url, provider=provider)

    assert default("", "text-embedding-3", "only") == "only"
    assert default("openai", "dall-e", "gpt-4.1", "gpt-5") == "gpt-5"
    assert default("lmstudio", "a", "b") == "a"
    with pytest.raises(ConfigError, match=r"names no model; pass --model.* offers: a, b"):
        default("", "a", "b")
    assert drive(lambda client: client.models(), server.url) == [ModelInfo("a"), ModelInfo("b")]


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ({"key": "sk-1"}, "Bearer sk-1"),
        ({"key_env": "KEY"}, "Bearer sk-2"),
        ({"key_cmd": "echo $KEY; echo notes"}, "Bearer sk-2"),
        ({"login": "me:pw"}, "Basic bWU6cHc="),
        ({}, None),
    ],
)
def test_keys_come_from_the_callers_environment(server, monkeypatch, settings, header):
    monkeypatch.setenv("KEY", "the service's")
    server.on("", OK)
    ask(server.url, env={"KEY": "sk-2\n"}, **settings)
    assert server.asked[0].headers["Authorization"] == header


def test_an_unset_variable_is_a_missing_key(server, monkeypatch):
    monkeypatch.setenv("KEY", "the service's")
    for work in (thrice, lambda client: client.models()):
        with pytest.raises(MissingKeyError, match=r"\$KEY, which is not set"):
            drive(work, server.url, key_env="KEY")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"key_env": "BROKEN"}, r"in \$BROKEN has a line break at position 7"),
        ({"key": "secret\u201d"}, "not plain ASCII at position 7"),
        ({"key_cmd": "echo secret; echo locked >&2; exit 3"}, r"exited with 3 \(locked\)"),
        ({"key_cmd": "true"}, "printed nothing"),
    ],
)
def test_a_bad_key_is_explained_and_not_shown(server, settings, words):
    with pytest.raises(ConfigError, match=words) as caught:
        ask(server.url, env={"BROKEN": "secret\nmore"}, **settings)
    assert "secret" not in str(caught.value) and not server.asked


def test_a_key_command_that_hangs_is_ended(server, monkeypatch):
    monkeypatch.setattr(auth, "COMMAND_SECONDS", 0.05)
    with pytest.raises(ConfigError, match="did not end"):
        ask(server.url, key_cmd="sleep 600")


def test_a_slow_key_command_is_not_cut_short_by_the_look_at_the_window(server, monkeypatch, tmp_path):
    monkeypatch.setattr(endpoint, "GLANCE_SECONDS", 0.01)
    server.on("", OK)

    async def work(client):
        await client.window("m")
        return await client.reply(HELLO, Heard())

    drive(work, server.url, key_cmd=f"cd {tmp_path}; echo >> begun; sleep 0.3; echo >> ended; echo key")
    assert (tmp_path / "ended").read_text() == (tmp_path / "begun").read_text() == "\n"


def test_a_key_command_runs_again_only_when_its_key_is_refused(server, tmp_path):
    server.on("", OK, whole(b"expired", 401), OK)
    drive(thrice, server.url, key_cmd=f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs")
    assert [asked.headers["Authorization"][-1] for asked in server.asked] == list("1122")


@pytest.mark.parametrize("status", [200, 401])
def test_a_key_that_the_server_repeats_is_struck_out(server, status):
    server.on("", whole({"error": f"{'x' * 380} sk-very-secret-key-indeed is wrong"}, status))
    with pytest.raises(ModelError, match=r"\[key\]") as caught:
        ask(server.url, key="sk-very-secret-key-indeed")
    assert "sk-" not in str(caught.value)


AFTER_WARM_UP = """
import os, sys, threading, uvloop
from actors import backends
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from actors.backends.neutral import Query, User

async def main():
    bus = Bus("test", Limits(), print)
    client = backends.connect(Backend(api="openai", url=sys.argv[1]), {}, bus)
    before = set(sys.modules)
    await client.reply(Query("m", "", [User("hi")]), lambda *_: None)
    assert set(sys.modules) == before, set(sys.modules) - before

files = os.listdir("/proc/self/fd")
started = []
threading.setprofile(lambda *_: started.append(True))
backends.warm_up()
assert not started, "a thread ran"
assert os.listdir("/proc/self/fd") == files and len(os.listdir("/proc/self/task")) == 1
assert not {"rich", "click", "pygments", "numpy", "gguf", "xllamacpp"} & set(sys.modules)
uvloop.run(main())
"""


def test_warming_up_leaves_nothing_behind_and_nothing_to_import(server):
    server.on("", OK)
    done = subprocess.run([sys.executable, "-P", "-c", AFTER_WARM_UP, server.url], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
