"""Safeguards for an Ollama server that is reached through its copy of another provider's API.

Under /v1, Ollama silently drops the start of a long prompt, and the images of a model that has no vision. Any client
may be talking to such a server, which is why this module is below `providers`.
"""

from typing import Any

import msgspec

from actors.backends import lenient_json
from actors.backends.http.endpoint import Endpoint
from actors.backends.lenient_json import LenientDecoder
from actors.backends.types import Listener, ModelRequest, Reply

_MAX_CHARACTERS_PER_TOKEN = 12
"""Three times what is usual, so a prompt with fewer tokens than this implies was not read whole."""


class OllamaModelDetails(msgspec.Struct):
    """The response of Ollama's /api/show."""

    model_info: dict[str, Any] | None = None
    parameters: str | None = None
    capabilities: list[str] | None = None

    @property
    def takes_images(self) -> bool | None:
        """Whether the model has vision, or None if the server lists no capabilities."""
        return "vision" in self.capabilities if self.capabilities else None


_decode_details = LenientDecoder(OllamaModelDetails)


async def fetch_model_details(endpoint: Endpoint, model: str) -> OllamaModelDetails:
    """Ask Ollama about a model. Only its native API has this information."""
    return await endpoint.fetch("../api/show", _decode_details, lenient_json.encode({"model": model}))


class OllamaCompat:
    """Detects what one Ollama server drops without an error, so that the user can be told."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._takes_images: dict[str, bool | None] = {}
        self._has_warned = False

    async def takes_images(self, model: str) -> bool | None:
        """Return whether a model has vision, or None if unknown. The server is asked once."""
        if model not in self._takes_images:
            details = await self._endpoint.best_effort(lambda: fetch_model_details(self._endpoint, model))
            self._takes_images[model] = details.takes_images if details else None
        return self._takes_images[model]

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
