"""Safeguards for an Ollama server that is reached through its copy of another provider's API.

Under /v1, Ollama silently drops the start of a long prompt, and the images of a model that has no vision. Any client
may be talking to such a server, which is why this module is below `providers`.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from actors.backends import lenient_json
from actors.backends.http.endpoint import Endpoint
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.types import Listener, ModelInfo, ModelRequest, Reply

_MAX_CHARACTERS_PER_TOKEN = 12
"""Three times what is usual, so a prompt with fewer tokens than this implies was not read whole."""
_CLOUD_SUFFIXES = (":cloud", "-cloud")
"""Ollama passes on whatever concerns a name that ends so, and then its answer does not say that the model is remote."""


class OllamaModelDetails(msgspec.Struct):
    """The response of Ollama's /api/show."""

    model_info: dict[str, Any] | None = None
    parameters: str | None = None
    capabilities: list[str] | None = None
    remote_host: str | None = None

    @property
    def trained_window(self) -> int:
        """The largest window that the model has, or 0 if unknown."""
        metadata = self.model_info or {}
        architecture = metadata.get("general.architecture")
        return token_count(metadata.get(f"{architecture}.context_length"))

    @property
    def takes_images(self) -> bool | None:
        """Whether the model has vision, or None if the server lists no capabilities."""
        return "vision" in self.capabilities if self.capabilities else None


class _OllamaModel(msgspec.Struct):
    """An entry of the list of models."""

    name: str
    remote_host: str | None = None


class _OllamaModelList(msgspec.Struct):
    """The response of /api/tags, with the newest model first."""

    models: list[_OllamaModel] | None = None


_decode_details = LenientDecoder(OllamaModelDetails)
_decode_model_list = LenientDecoder(_OllamaModelList)


def is_remote(model: str, remote_host: str | None = None) -> bool:
    """Return whether Ollama sends a model's prompts on to another machine."""
    return bool(remote_host) or model.endswith(_CLOUD_SUFFIXES)


async def list_models(endpoint: Endpoint) -> list[ModelInfo]:
    """Return the installed models, from the native API. It has only their names, and which are remote."""
    listing = await endpoint.fetch("../api/tags", _decode_model_list)
    return [
        ModelInfo(fix_surrogates(model.name), by_name_only=is_remote(model.name, model.remote_host))
        for model in listing.models or ()
    ]


async def fetch_model_details(endpoint: Endpoint, model: str) -> OllamaModelDetails:
    """Ask Ollama about a model. Only its native API has this information."""
    return await endpoint.fetch("../api/show", _decode_details, lenient_json.encode({"model": model}))


class OllamaCompat:
    """Detects what one Ollama server drops without an error, so that the user can be told."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._details: dict[str, OllamaModelDetails] = {}
        self._has_warned = False

    async def takes_images(self, model: str) -> bool | None:
        """Return whether a model has vision, or None if unknown."""
        return (await self._get_details(model)).takes_images

    async def remote_window(self, model: str) -> int | None:
        """Return the window of a remote model. A local one's depends on how it is loaded, so it gives None."""
        details = await self._get_details(model)
        return (details.trained_window or None) if is_remote(model, details.remote_host) else None

    async def mark_remote(self, models: list[ModelInfo]) -> list[ModelInfo]:
        """Return a list from /v1 with the remote models marked, which only the native list tells."""
        native = await self._endpoint.best_effort(lambda: list_models(self._endpoint)) or []
        remote = {model.name for model in native if model.by_name_only}
        return [replace(model, by_name_only=model.name in remote or is_remote(model.name)) for model in models]

    def warn_if_truncated(self, request: ModelRequest, reply: Reply, listener: Listener) -> None:
        """Tell the user, once, if the server counted too few tokens to have read the whole prompt."""
        if self._has_warned:
            return
        characters = len(request.system) + sum(len(message.text) for message in request.history)
        tokens_read = reply.usage.input_tokens
        if 0 < tokens_read < characters / _MAX_CHARACTERS_PER_TOKEN:
            self._has_warned = True
            remedy = "set `api = ollama`, with which Ollie chooses the window"
            listener("info", f"Ollama read only {tokens_read} tokens, so it has probably cut the prompt; {remedy}")

    async def _get_details(self, model: str) -> OllamaModelDetails:
        """Return what the server says of a model, which is nothing if it fails. It is asked once."""
        if model not in self._details:
            details = await self._endpoint.best_effort(lambda: fetch_model_details(self._endpoint, model))
            self._details[model] = details or OllamaModelDetails()
        return self._details[model]
