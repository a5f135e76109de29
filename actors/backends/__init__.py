"""Clients for the servers that run models. `neutral` is their interface."""

import importlib
import sys

from actors.backends.types import ModelClient
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.errors import ConfigError

# httpx imports its command-line program, and with it rich, click and pygments, wherever those are
# installed. None in sys.modules makes that import fail, which httpx expects.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

_MODULES = {
    "openai": "actors.backends.providers.openai_chat",
    "responses": "actors.backends.providers.openai_responses",
    "anthropic": "actors.backends.providers.anthropic",
    "gemini": "actors.backends.providers.gemini",
    "copilot": "actors.backends.providers.copilot",
    "kiro": "actors.backends.providers.kiro",
    "ollama": "actors.backends.providers.ollama",
    "embedded": "actors.backends.providers.embedded",
}
"""Each api's module, which has a `connect` like the one here."""


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ModelClient:
    """Does no I/O. Keys, proxies and certificates come from `env`, the caller's environment, alone."""
    if backend.error:
        raise ConfigError(backend.error)
    client: ModelClient = importlib.import_module(_MODULES[backend.api]).connect(backend, env, bus)
    return client


def warm_up() -> None:
    """Do once, before forking, what each process would otherwise do at its first request."""
    for module in _MODULES.values():
        importlib.import_module(module)
    importlib.import_module("actors.backends.http.session").warm_up()
