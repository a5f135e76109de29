"""The embedded actor with llama.cpp and a real model in it."""

import json

import httpx
import pytest
import uvloop

from actors import backends
from actors.backends.types import ModelRequest, Sampling, UserMessage
from actors.embedded import actor, client
from protocol.config.backends import Backend
from protocol.errors import ConfigError
from protocol.messages import EMBEDDED
from protocol.messages.models import LoadModel
from protocol.messages.toolhost import Tool
from support.joined import joined
from support.replies import RecordingListener
from support.small_model import NAME, install, small_model  # noqa: F401

pytestmark = pytest.mark.timeout(900)
STRING = {"type": "string", "description": "Many words."}
WRITE = Tool(
    "file_write",
    "Many words.",
    {"properties": {"path": STRING, "content": STRING, "mode": STRING}, "required": ["path", "content"]},
)


def with_actor(work, **settings):
    async def run():
        async with joined(actor.main) as bus:
            return await work(backends.connect(Backend(api="embedded", **settings), {}, bus), bus)

    return uvloop.run(run())


def test_it_makes_a_call_and_rejects_requests_without_the_key(small_model, tmp_path):  # noqa: F811
    install(small_model, tmp_path / ".local/share")

    async def work(client, bus):
        query = ModelRequest(NAME, "", [UserMessage("Create a file named hello.txt that contains: hi there")], [WRITE])
        (call,) = (await client.reply(query, RecordingListener())).calls
        assert json.loads(call.arguments) == {"path": "hello.txt", "content": "hi there\n"}

        served = await bus.ask(EMBEDDED, LoadModel(NAME, 1024))
        async with httpx.AsyncClient(base_url=served.url.removesuffix("/v1"), trust_env=False) as http:
            key = {"Authorization": f"Bearer {served.key}"}
            assert (await http.post("/v1/chat/completions", json={})).status_code == 401
            assert not (await http.get("/slots", headers=key)).is_success
            assert not (await http.get("/", headers=key)).is_success
            asked = await http.options("/v1/chat/completions", headers={"Origin": "https://page.test"})
            assert asked.headers.get("access-control-allow-origin") not in ("*", "https://page.test")

    with_actor(work, context=1024)


def test_a_file_of_ones_own_after_a_damaged_one_and_then_with_another_window(small_model, tmp_path):  # noqa: F811
    damaged = tmp_path / "damaged.gguf"
    with small_model.open("rb") as file:
        damaged.write_bytes(file.read(5000))

    async def work(client, bus):
        def query(path):
            return ModelRequest(str(path), "", [UserMessage("Hello")], sampling=Sampling(max_tokens=2))

        with pytest.raises(ConfigError, match="cannot load"):
            await client.reply(query(damaged), RecordingListener())
        narrow = backends.connect(Backend(api="embedded", context=512), {}, bus)
        for each, window in ((client, 8192), (narrow, 512)):
            assert (await each.reply(query(small_model), RecordingListener())).text
            assert await each.window(str(small_model)) == window

    with_actor(work)


def test_the_few_shot_prompt_teaches_only_the_tools_on_offer():
    asked = ModelRequest(NAME, "A long prompt.", [UserMessage("go")], [WRITE, Tool("file_grep", "", {})])
    simple = client.simplify_request(asked, "smollm2.json")
    assert [list(tool.args["properties"]) for tool in simple.tools] == [["path", "content"]]
    assert {call.name for message in simple.history for call in getattr(message, "calls", ())} == {"file_write"}
    assert simple.history[-1] == UserMessage("go") and simple.system != asked.system
    assert (
        client.simplify_request(ModelRequest(NAME, "Summarise.", [UserMessage("go")]), "smollm2.json").system
        == "Summarise."
    )
