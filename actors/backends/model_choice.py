"""Which model to use when none is named, and which to suggest when the named one does not exist."""

import difflib
import fnmatch
import re

from actors.backends.types import ModelError, ModelInfo
from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.config.providers import PROVIDERS
from protocol.errors import ConfigError

_NOT_FOR_CHAT = re.compile(r"embed|rerank|minilm|whisper|\bbge-", re.IGNORECASE)
_MAX_NAMES_SHOWN = 8


def choose_default(backend: Backend, models: list[ModelInfo]) -> str:
    """Return the obvious model among those listed, or raise ConfigError if there is none.

    That is the provider's usual model, or the only one, or the first of a local server, which lists few models and the
    latest first.
    """
    provider = PROVIDERS.get(backend.provider)
    names = [model.name for model in models if not _NOT_FOR_CHAT.search(model.name)]
    for pattern in provider.models if provider else ():
        if matches := fnmatch.filter(names, pattern):
            return matches[0]

    is_keyless = provider is not None and not provider.key_env
    if len(names) == 1 or (names and is_keyless):
        return names[0]

    if not names and backend.provider == "ollama":
        raise ConfigError(
            f"backend {backend.name} has no model to chat with; get one that calls tools, "
            "as with `ollama pull qwen3`, or pass --backend embedded"
        )
    raise ConfigError(
        f"backend {backend.name} names no model; pass --model, or set model in {backends.path()}. "
        f"It offers: {_format_names(names)}"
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
