"""What every HTTP client does: giving up options, finding the window, and choosing a model."""

import pytest

from actors.backends.http import endpoint
from actors.backends.types import ModelInfo, ModelRequest, UserMessage
from protocol.errors import ConfigError
from support.replies import DONE, OK, RecordingListener, ask, delta, event, reply_three_times, with_client
from support.scripted_http import chunked, drop, hang, whole


def test_a_server_that_refuses_stream_options_is_asked_without(server):
    server.on("", whole({"error": "unknown field stream_options"}, 400), OK)
    with_client(reply_three_times, server.url)
    assert ["stream_options" in asked.json for asked in server.asked] == [True, False, False, False]


def test_a_prompt_that_ollama_cut_is_reported(server):
    server.on("", chunked(delta("stop"), event({"usage": {"prompt_tokens": 512}}), DONE))
    ask(
        server.url,
        ModelRequest("m", "", [UserMessage("word " * 5000)]),
        listener := RecordingListener(),
        provider="ollama",
    )
    assert "read only 512 tokens" in listener.of("info")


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
    assert with_client(twice, f"{server.url}/v1", provider=provider) == (77, 77)
    assert [asked.path for asked in server.asked] == list(routes)


def test_the_window_of_a_model_that_loads_on_demand_is_known_after_a_reply(server):
    async def work(client):
        return await client.window("m"), await reply_three_times(client), await client.window("m")

    server.on("/completions", OK)
    server.on("/api/ps", whole({"models": []}), whole({"models": [{"name": "m", "context_length": 77}]}))
    assert with_client(work, server.url, provider="ollama") == (None, ["ok"] * 3, 77)


def test_a_configured_window_costs_no_request(server):
    assert with_client(lambda client: client.window("m"), server.url, context=5) == 5
    assert not server.asked


@pytest.mark.parametrize("answer", [hang, drop, whole(b"<html>"), whole(b"", 401)])
def test_the_window_never_fails(server, monkeypatch, answer):
    monkeypatch.setattr(endpoint, "BEST_EFFORT_SECONDS", 0.05)
    server.on("", answer)
    assert with_client(lambda client: client.window("m"), server.url) is None


def test_models_and_the_obvious_one(server):
    def default(provider, *names):
        server.on("/models", whole({"data": [{"id": name} for name in names]}))
        return with_client(lambda client: client.default_model(), server.url, provider=provider)

    assert default("", "text-embedding-3", "only") == "only"
    assert default("openai", "dall-e", "gpt-4.1", "gpt-5") == "gpt-5"
    assert default("lmstudio", "a", "b") == "a"
    with pytest.raises(ConfigError, match=r"names no model; pass --model.* offers: a, b"):
        default("", "a", "b")
    assert with_client(lambda client: client.models(), server.url) == [ModelInfo("a"), ModelInfo("b")]
