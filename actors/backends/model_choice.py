"""Which model to use when none is named, and which to suggest when the named one does not exist."""

import difflib
import re

from actors.backends.types import ModelError, ModelInfo
from protocol import text
from protocol.config import backends, providers
from protocol.config.backends import Backend
from protocol.config.providers import PROVIDERS
from protocol.errors import ConfigError

_NOT_FOR_CHAT = re.compile(r"embed|rerank|minilm|whisper|\bbge-", re.IGNORECASE)
_MAX_NAMES_SHOWN = 8


def choose_default(backend: Backend, models: list[ModelInfo]) -> str:
    """Return the obvious model among those listed, or raise ConfigError if there is none.

    That is the newest of the provider's usual models, or the only one, or the first of a local server, which lists few
    models and the latest first. One that is used only by name is never chosen.
    """
    provider = PROVIDERS.get(backend.provider)
    chat_models = [model for model in models if not _NOT_FOR_CHAT.search(model.name)]
    names = [model.name for model in chat_models if not model.by_name_only]
    if usual := [name for name in names if provider and providers.is_usual_model(provider, name)]:
        return min(usual, key=lambda name: providers.rank_model(provider, name))

    is_keyless = provider is not None and not provider.key_env
    if len(names) == 1 or (names and is_keyless):
        return names[0]

    offered = [model.name for model in chat_models]
    if not names and backend.provider == "ollama":
        remote = f". With --model it can send your prompts to a remote one: {_format_names(offered)}" if offered else ""
        raise ConfigError(
            f"backend {backend.name} has no model to chat with on its own machine; get one that calls tools, "
            f"as with `ollama pull qwen3`, or pass --backend embedded{remote}"
        )
    raise ConfigError(
        f"backend {backend.name} names no model; pass --model, or set model in {backends.path()}. "
        f"It offers: {_format_names(offered)}"
    )


def add_suggestions(error: ModelError, backend: Backend, unknown_name: str, models: list[ModelInfo]) -> ModelError:
    """Return an error about an unknown model, extended with the names that exist, the most similar first."""
    message = str(error)
    if backend.provider == "ollama":
        message += f", or run `ollama pull {text.truncate_line(unknown_name)}`"
    if names := [model.name for model in models]:
        similar = difflib.get_close_matches(unknown_name[:200], names, n=_MAX_NAMES_SHOWN, cutoff=0.5)
        ranked = list(dict.fromkeys(similar + names))
        message += f". It offers: {_format_names(ranked)}"
    return ModelError(message, error.kind)


def _format_names(names: list[str]) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(text.truncate_line(name) for name in names[:_MAX_NAMES_SHOWN]) or "none"
    remaining = len(names) - _MAX_NAMES_SHOWN
    return f"{listed} and {remaining} more" if remaining > 0 else listed
