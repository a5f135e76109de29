"""The models of a server that lists them as OpenAI does, with whatever else that server reports about them.

The Chat Completions and Responses clients share this.
"""

from msgspec import Struct

from actors.backends.http.endpoint import Endpoint
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.request import Json
from actors.backends.types import ModelInfo

LOADED_MODELS_PATHS = {"lmstudio": "../api/v0/models", "ollama": "../api/ps"}
"""Where a provider reports the window that it loaded a model with, which is often far below the model's own."""
_WINDOW_FIELDS = ("loaded_context_length", "context_length", "context_window", "max_model_len")


class _OpenAiModelList(Struct):
    """A list of models, under either of the names that servers give it."""

    data: list[Json] | None = None
    models: list[Json] | None = None


class _LlamaCppProperties(Struct):
    """The response of llama.cpp's /props."""

    default_generation_settings: Json = {}
    modalities: Json = {}


_decode_list: LenientDecoder[_OpenAiModelList | list[Json]]
_decode_list = LenientDecoder(_OpenAiModelList | list[Json])  # type: ignore[arg-type]
_decode_properties = LenientDecoder(_LlamaCppProperties)


async def list_models(endpoint: Endpoint) -> list[ModelInfo]:
    """Return the models that the server lists."""
    return [model for model, _ in await _fetch_list(endpoint, "models")]


async def fetch_model_info(endpoint: Endpoint, provider: str, name: str) -> ModelInfo:
    """Ask the server about one model, wherever this provider reports the most."""
    listed = await _fetch_list(endpoint, LOADED_MODELS_PATHS.get(provider, "models"))
    if provider == "llama.cpp" or any(owner == "llamacpp" for _, owner in listed):
        properties = await endpoint.fetch("../props", _decode_properties)
        window = token_count(properties.default_generation_settings.get("n_ctx")) or None
        takes_images = False if properties.modalities.get("vision") is False else None
        return ModelInfo(name, window, takes_images)
    return next((model for model, _ in listed if model.name in (name, f"{name}:latest")), ModelInfo(name))


async def _fetch_list(endpoint: Endpoint, path: str) -> list[tuple[ModelInfo, object]]:
    """Return each listed model with its `owned_by` field."""
    listing = await endpoint.fetch(path, _decode_list)
    entries = listing if isinstance(listing, list) else listing.data or listing.models or []
    models: list[tuple[ModelInfo, object]] = []
    for entry in entries:
        name = entry.get("id") or entry.get("name")
        if isinstance(name, str):
            info = ModelInfo(fix_surrogates(name), _read_window(entry), _read_takes_images(entry))
            models.append((info, entry.get("owned_by")))
    return models


def _read_window(entry: Json) -> int | None:
    for field in _WINDOW_FIELDS:
        if window := token_count(entry.get(field)):
            return window
    # Mistral's window is max_context_length. LM Studio, recognised by `state`, means by it the most that it could load.
    if "state" in entry:
        return None
    return token_count(entry.get("max_context_length")) or None


def _read_takes_images(entry: Json) -> bool | None:
    match entry:
        case {"architecture": {"input_modalities": list(modalities)}}:  # OpenRouter
            return "image" in modalities
        case {"capabilities": {"vision": bool(vision)}}:  # Mistral
            return vision
    return None
