"""Clients for the servers that run models.

`types` is the interface that the rest of Ollie uses, and `connect` returns an implementation of it. There are three
layers, and each imports only those below it:

- `providers`: one module for each API, with its request format and its reply parser.
- `client`: what every HTTP client does alike, such as resending a request without the part that was rejected.
- `http`: connections, proxies and the framing of streams.
"""

import importlib
import sys

from actors.backends.types import ModelClient
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.errors import ConfigError

# httpx imports its command-line program, and with it rich, click and pygments, wherever those are
# installed. None in sys.modules makes that import fail, which httpx expects.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

_PROVIDER_MODULES = {
    "openai": "actors.backends.providers.openai_chat",
    "responses": "actors.backends.providers.openai_responses",
    "anthropic": "actors.backends.providers.anthropic",
    "gemini": "actors.backends.providers.gemini",
    "copilot": "actors.backends.providers.copilot",
    "kiro": "actors.backends.providers.kiro",
    "ollama": "actors.backends.providers.ollama",
    "embedded": "actors.embedded.client",
}
"""The module for each value of `api`, with a `connect` like the one here. They are imported on demand, so that a
process which needs only `types` does not load httpx."""


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ModelClient:
    """Return a client for a backend, without doing any I/O.

    Keys, proxies and certificates come only from `env`, the caller's environment, and never from this process's.
    """
    if backend.error:
        raise ConfigError(backend.error)
    module = importlib.import_module(_PROVIDER_MODULES[backend.api])
    client: ModelClient = module.connect(backend, env, bus)
    return client


def warm_up() -> None:
    """Do once, before forking, what each process would otherwise do at its first request."""
    for module in _PROVIDER_MODULES.values():
        importlib.import_module(module)
    importlib.import_module("actors.backends.http.session").warm_up()
