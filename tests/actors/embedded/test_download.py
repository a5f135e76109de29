"""The embedded backend's downloads, of a made-up model from a scripted hub."""

import asyncio
import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import uvloop

from actors import backends
from actors.backends import errors
from actors.backends.types import ModelError, ModelRequest, UserMessage
from actors.embedded import actor, catalogue, client
from actors.embedded.download import Download
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.messages.models import ModelEndpoint
from protocol.system import paths
from support.joined import joined
from support.replies import RecordingListener, saying
from support.scripted_http import ScriptedServer, chunked, whole

WEIGHTS = b"GGUF" + bytes(range(256)) * 8000
EMBEDDED = Backend(name="embedded", api="embedded")


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture(autouse=True)
def entry(own_home, monkeypatch):
    def describe(name):
        file = {"name": f"{name}.gguf", "size": len(WEIGHTS), "sha256": hashlib.sha256(WEIGHTS).hexdigest()}
        return {"name": name, "title": name.title(), "repository": f"maker/{name}", "files": [file]}

    models = [describe("big"), describe("small") | {"lessons": "smollm2.json"}]
    path = Path(paths.make_private_dir(paths.config("models")), "catalogue.json")
    path.write_text(json.dumps({"default": "big", "fallback": "small", "models": models}))
    monkeypatch.setattr(errors, "FIRST_SECONDS", 0)
    monkeypatch.setattr(client, "_PACKAGES", ())
    return catalogue.find("big")


@pytest.fixture
def loads(server, monkeypatch):
    """Puts the scripted server in llama.cpp's place, and lists what is loaded and stopped."""
    seen = []

    class FakeServer:
        def __init__(self, entry, context):
            seen.append(entry.name)
            self.endpoint = ModelEndpoint(f"{server.url}/{entry.name}", "key")

        def stop(self):
            seen.append("stop")

    monkeypatch.setattr(actor, "LlamaServer", FakeServer)
    server.on("/completions", chunked(saying("ok")))
    return seen


def fetch(entry, server, **env):
    uvloop.run(Download(entry, {"HF_ENDPOINT": server.url, **env}).run())
    return Path(entry.path).read_bytes()


def stage(entry, data):
    paths.make_private_dir(entry.staging_dir)
    Path(entry.staging_path(entry.files[0])).write_bytes(data)


def partial_response(start):
    return whole(WEIGHTS[start:], 206, {"Content-Range": f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}"})


def through_actor(work, url):
    async def run():
        async with joined(actor.main) as bus:
            return await work(lambda: backends.connect(EMBEDDED, {"HF_ENDPOINT": url}, bus))

    return uvloop.run(run())


def hello(model):
    return ModelRequest(model, "", [UserMessage("hello")])


def test_the_model_is_private_and_nothing_else_is_left(entry, server):
    server.on("/maker/big/resolve/main/big.gguf", whole(WEIGHTS))
    assert fetch(entry, server) == WEIGHTS
    folder = os.path.dirname(entry.path)
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (folder, entry.path)] == [0o700, 0o600]
    assert os.listdir(folder) == ["big.gguf"]


@pytest.mark.parametrize(
    "answer", [partial_response(1000), partial_response(400), whole(WEIGHTS)], ids=["range", "earlier", "all"]
)
def test_it_resumes_whatever_the_server_makes_of_the_range(entry, server, answer):
    stage(entry, WEIGHTS[:1000])
    server.on("", answer)
    assert fetch(entry, server) == WEIGHTS
    assert server.asked[0].headers["Range"] == "bytes=1000-"


def test_a_cut_download_goes_on_by_itself(entry, server):
    server.on("", chunked(WEIGHTS[:1000], then="drop"), whole(b"", 503), partial_response(1000))
    assert fetch(entry, server) == WEIGHTS


def test_a_server_that_always_breaks_off_is_given_up(entry, server):
    server.on("", chunked(WEIGHTS[:1000], then="drop"))
    with pytest.raises(ModelError, match="goes on where it stopped"):
        fetch(entry, server)
    assert entry.downloaded_bytes() == 1000


@pytest.mark.parametrize("data", [WEIGHTS[::-1], WEIGHTS * 2], ids=["other", "longer"])
def test_wrong_bytes_are_thrown_away(entry, server, data):
    server.on("", whole(data), whole(WEIGHTS))
    with pytest.raises(ModelError, match="does not match its checksum"):
        fetch(entry, server)
    assert not entry.is_installed and fetch(entry, server) == WEIGHTS


def test_the_token_does_not_follow_a_redirect_to_another_host(entry, server):
    with ScriptedServer() as store:
        store.on("", whole(WEIGHTS))
        server.on("/moved", whole(b"", 302, {"Location": store.url}))
        server.on(".gguf", whole(b"", 307, {"Location": "/moved"}))
        fetch(entry, server, HF_TOKEN="hf_1")
    sent = [asked.headers["Authorization"] for asked in server.asked + store.asked]
    assert sent == ["Bearer hf_1", "Bearer hf_1", None]


def test_a_full_disk_is_noticed_first(entry, server, monkeypatch):
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    with pytest.raises(OllieError, match=r"needs 102 MB .* has 1 MB free"):
        fetch(entry, server)
    assert not server.asked


def test_the_size_is_said_before_a_byte_is_asked_for(server, loads):
    notices = []
    server.on(".gguf", whole(WEIGHTS))

    def listen(role, text):
        notices.append((role, text, len(server.asked)))

    assert through_actor(lambda connect: connect().reply(hello("big"), listen), server.url).text == "ok"
    role, text, requests = notices[0]
    assert (role, requests) == ("info", 0) and text.startswith("Downloading Big: 2 MB, from maker/big")


def test_agents_share_one_download_and_one_server(server, loads):
    server.on(".gguf", whole(WEIGHTS))

    async def work(connect):
        await asyncio.gather(*(connect().reply(hello("big"), RecordingListener()) for _ in range(3)))

    through_actor(work, server.url)
    assert loads == ["big"] and [asked.method for asked in server.asked].count("GET") == 1


def test_a_download_shows_progress_and_stops_with_the_last_who_wants_it(entry, server, monkeypatch):
    monkeypatch.setattr(actor, "_PROGRESS_SECONDS", 0.01)
    server.on("", chunked(WEIGHTS[: len(WEIGHTS) // 2 + 1], then="hang"))

    async def work(connect):
        def listen(role, text):
            if role == "progress" and "1 MB of 2 MB (50%)" in text:
                task.cancel()

        task = asyncio.create_task(connect().reply(hello("big"), listen))
        return await asyncio.to_thread(server.abandoned.wait, 30)

    assert through_actor(work, server.url) and entry.downloaded_bytes() >= len(WEIGHTS) // 2


def test_another_model_waits_for_the_reply_under_way(server, loads):
    server.on(".gguf", whole(WEIGHTS))
    server.on("/completions", chunked(then="hang"), chunked(saying("ok")))

    async def work(connect):
        first = asyncio.create_task(connect().reply(hello("big"), RecordingListener()))
        await asyncio.to_thread(server.hanging.wait)
        waiting = asyncio.Event()
        second = asyncio.create_task(
            connect().reply(hello("small"), lambda _, text: text == "loading small" and waiting.set())
        )
        await waiting.wait()
        await asyncio.wait([second], timeout=0.05)
        assert loads == ["big"]
        first.cancel()
        await second

    through_actor(work, server.url)
    assert loads == ["big", "stop", "small"]


@pytest.mark.parametrize(("status", "model"), [(200, "big"), (503, "big"), (403, "small"), (404, "small")])
def test_the_demo_model_stands_in_only_for_one_that_is_refused(server, loads, status, model):
    server.on("big.gguf", whole(b"", status), whole(WEIGHTS))
    server.on("small.gguf", whole(WEIGHTS))
    heard = RecordingListener()

    async def work(connect):
        embedded = connect()
        assert await embedded.default_model() == model
        await embedded.reply(hello(model), heard)

    through_actor(work, server.url)
    assert (f"refuses it (HTTP {status}). small is only a demo" in heard.of("info")) == (model == "small")


def test_a_model_that_was_asked_for_is_never_swapped(server):
    server.on("", whole(b"", 403))
    with pytest.raises(ModelError, match=r"cannot download maker/big: HTTP 403 Forbidden; check HF_TOKEN"):
        through_actor(lambda connect: connect().reply(hello("big"), RecordingListener()), server.url)


@pytest.mark.parametrize(
    ("model", "message"), [("bigg", "did you mean big"), ("/none.gguf", "does not exist"), (__file__, "not a GGUF")]
)
def test_a_wrong_model(server, model, message):
    with pytest.raises(ConfigError, match=message):
        through_actor(lambda connect: connect().reply(hello(model), RecordingListener()), server.url)


def test_without_the_extra_it_says_how_to_install_it(server, monkeypatch):
    monkeypatch.setattr(client, "_PACKAGES", ("not_installed",))
    with pytest.raises(ConfigError, match=r"`local` extra; run .* -m pip install"):
        through_actor(lambda connect: connect().default_model(), server.url)
    assert not server.asked
