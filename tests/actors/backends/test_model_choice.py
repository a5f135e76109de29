"""The model that is used when none is named."""

import pytest

from actors.backends.model_choice import choose_default
from actors.backends.types import ModelInfo
from protocol.config.backends import Backend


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
