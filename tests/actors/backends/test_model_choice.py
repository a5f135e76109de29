"""The model that is used when none is named."""

import pytest

from actors.backends.model_choice import choose_default
from actors.backends.types import ModelInfo
from protocol.config.backends import Backend
from protocol.errors import ConfigError
from support.replies import with_client
from support.scripted_http import whole


@pytest.mark.parametrize(
    ("provider", "best", "others"),
    [
        (
            "openrouter",
            "anthropic/claude-sonnet-5.5",
            "anthropic/claude-sonnet-4.6 anthropic/claude-sonnet-5.5:batch anthropic/claude-opus-6 openrouter/auto",
        ),
        ("openrouter", "anthropic/claude-sonnet-5.10", "anthropic/claude-sonnet-5.9 anthropic/claude-sonnet-5"),
        ("anthropic", "claude-sonnet-4-5-20250929", "claude-sonnet-4-20250514 claude-opus-5"),
        ("anthropic", "claude-sonnet-6", "claude-sonnet-5-6"),
        ("openai", "gpt-6.3-sol", "gpt-6.2-sol gpt-7-audio gpt-5.5"),
        ("openai", "gpt-5.5", "gpt-4-0613 gpt-5 gpt-5.5-2026-04-23 gpt-image-9"),
        ("gemini", "gemini-4-flash", "gemini-3.8-flash gemini-live-9-flash gemini-5-flash-tts gemini-flash-latest"),
        ("deepseek", "deepseek-v5-pro", "deepseek-v4-pro deepseek-chat"),
        ("copilot", "claude-sonnet-5", "claude-sonnet-4.5 gpt-6"),
        ("copilot", "gpt-5.4", "gpt-3.5-turbo gpt-4o gpt-4.1"),
    ],
)
def test_the_newest_usual_model_in_whatever_order_they_are_listed(provider, best, others):
    models = [ModelInfo(name) for name in (*others.split(), best)]
    backend = Backend(provider=provider)
    assert choose_default(backend, models) == choose_default(backend, models[::-1]) == best


def default_of(server, **settings):
    return with_client(lambda client: client.default_model(), server.url, **settings)


@pytest.mark.parametrize(
    "flaw",
    [
        {"policy": {"state": "unconfigured"}, "model_picker_enabled": False},
        {"policy": {"state": "unconfigured"}},
        {"policy": {"state": "disabled"}},
        {"model_picker_enabled": False},
        {"capabilities": {"supports": {"tool_calls": False}}},
    ],
)
def test_copilots_default_can_be_used(server, flaw):
    enabled = {"id": "claude-sonnet-4.5", "policy": {"state": "enabled"}, "model_picker_enabled": True}
    server.on("/models", whole({"data": [{"id": "claude-sonnet-5"} | flaw, enabled]}))
    assert default_of(server, api="copilot", provider="copilot", key="k") == "claude-sonnet-4.5"


def test_copilot_may_hide_every_model(server):
    server.on("/models", whole({"data": [{"id": "gpt-5", "model_picker_enabled": False}]}))
    assert default_of(server, api="copilot", provider="copilot", key="k") == "gpt-5"


@pytest.mark.parametrize("api", ["ollama", "openai", "anthropic"])
@pytest.mark.parametrize("remote", [{"name": "big", "remote_host": "https://far.test"}, {"name": "big:9b-cloud"}])
def test_ollamas_remote_model_is_used_only_by_name_and_has_its_own_window(server, api, remote):
    def install(*models):
        server.on("/api/tags", whole({"models": models}))
        server.on("/models", whole({"data": [{"id": model["name"]} for model in models]}))

    metadata = {"general.architecture": "x", "x.context_length": 262144}
    server.on("/api/show", whole(remote | {"capabilities": ["tools"], "model_info": metadata}))
    settings = {"api": api, "provider": "ollama"}
    assert with_client(lambda client: client.window(remote["name"]), server.url, **settings) == 262144
    install(remote, {"name": "local"})
    assert default_of(server, **settings) == "local"
    install(remote)
    with pytest.raises(ConfigError, match=r"`ollama pull qwen3`.* --model .* remote one: big"):
        default_of(server, **settings)
