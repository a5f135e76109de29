"""The base class of every `ModelClient` that talks to an HTTP server, whatever its API."""

import abc
import functools
import re

from msgspec.structs import replace

from actors.backends.content_filter import ContentFilter
from actors.backends.errors import ErrorCode
from actors.backends.history import CACHED_MODELS
from actors.backends.http.endpoint import Endpoint, EndpointError
from actors.backends.model_choice import add_suggestions, choose_default
from actors.backends.ollama_compat import OllamaCompat
from actors.backends.sampling import SamplingFitter
from actors.backends.types import ErrorKind, Listener, ModelInfo, ModelRequest, Reply, Sampling
from protocol.config.backends import Backend

MAX_PAGES = 50
"""The limit on the pages of a model list, in case a server always says that there is another."""

_TEMPERATURE = re.compile(r"temperature", re.IGNORECASE)
_TOP_P = re.compile(r"top_?p\b", re.IGNORECASE)


class HttpModelClient(abc.ABC):
    """A `ModelClient` for an HTTP server. A provider's subclass implements `_send` and `models`.

    When the server rejects something that a request can do without, such as an optional field or an image, this class
    sends the request again without it. Later requests do without it too, unless this one is rejected all the same.
    """

    def __init__(self, backend: Backend, endpoint: Endpoint) -> None:
        self._backend = backend
        self._endpoint = endpoint
        self._default_model = backend.model
        self._model_info: dict[str, ModelInfo] = {}
        self._content_filter_for = functools.lru_cache(CACHED_MODELS)(lambda model: ContentFilter())
        self._sampling_fitter_for = functools.lru_cache(CACHED_MODELS)(lambda model: SamplingFitter(backend))
        uses_ollama_compat = backend.provider == "ollama" and backend.api != "ollama"
        self._ollama_compat = OllamaCompat(endpoint) if uses_ollama_compat else None

    async def reply(self, request: ModelRequest, listener: Listener) -> Reply:
        """Ask the model for a reply, leaving out whatever it is known or found not to accept."""
        model = request.model
        content_filter = self._content_filter_for(model)
        images = content_filter.shown_images(request.history)
        if images and await self._takes_images(model) is False:
            content_filter.hide_images(images)
            listener("info", f"{model} cannot see images, so it goes on without; use a model that can see")

        fitter = self._sampling_fitter_for(model)
        reply = await self._send_until_accepted(request, content_filter, fitter, listener)

        for notice in fitter.take_notices(model, request.sampling):
            listener("info", notice)
        fitter.learn_from_reply(reply, request.sampling)
        if self._ollama_compat:
            self._ollama_compat.warn_if_truncated(request, reply, listener)
        return _drop_unstarted_call(reply)

    @abc.abstractmethod
    async def models(self) -> list[ModelInfo]:
        """Return the models that the server lists."""

    async def default_model(self) -> str:
        """Return the configured model, or else choose one from the server's list."""
        if not self._default_model:
            models = await self.models()
            if self._ollama_compat:
                models = await self._ollama_compat.mark_remote(models)
            self._default_model = choose_default(self._backend, models)
        return self._default_model

    async def window(self, model: str) -> int | None:
        """Return the configured context window, or else the one that the server reports."""
        window = self._backend.context or (await self._get_model_info(model)).window
        if not window and self._ollama_compat:
            return await self._ollama_compat.remote_window(model)
        return window

    async def close(self) -> None:
        """Close the connections to the server."""
        await self._endpoint.close()

    @abc.abstractmethod
    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        """Send one request in the provider's format, and parse the reply."""

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        """Stop sending an option that the server's error rejects, and return whether anything changed.

        Only options that the user did not ask for may be given up. Each must give True at most once, or the request
        would be resent for ever.
        """
        return False

    def _forget_downgrades(self, model: str) -> None:  # noqa: B027
        """Go back to sending a model the options that `_downgrade` gave up."""

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        """Ask the server about one model. By default it is looked up in the list of all models."""
        return next((model for model in await self.models() if model.name == name), ModelInfo(name))

    async def _get_model_info(self, name: str) -> ModelInfo:
        """Return what is known of a model. The server is asked once, with a short timeout, and may fail to answer."""
        if name not in self._model_info:
            info = await self._endpoint.best_effort(lambda: self._fetch_model_info(name))
            self._model_info[name] = info or ModelInfo(name)
        return self._model_info[name]

    async def _takes_images(self, model: str) -> bool | None:
        if self._ollama_compat:
            return await self._ollama_compat.takes_images(model)
        return (await self._get_model_info(model)).takes_images

    async def _send_until_accepted(
        self, request: ModelRequest, content_filter: ContentFilter, fitter: SamplingFitter, listener: Listener
    ) -> Reply:
        """Send the request, and send it again each time that the server rejects a part that can be changed."""
        model = request.model
        content_filter.start_request()
        while True:
            history = content_filter.apply(request.history)
            sampling = fitter.apply(request.sampling)
            try:
                return await self._send(replace(request, history=history, sampling=sampling), listener)
            except EndpointError as error:
                if self._adapt(error, request, content_filter, fitter, listener):
                    continue
                if error.status and error.kind is not ErrorKind.TRANSIENT:
                    # What was given up did not help, so an earlier error may have been misread.
                    content_filter.roll_back()
                    fitter.forget()
                    self._forget_downgrades(model)
                if error.code is ErrorCode.UNKNOWN_MODEL:
                    self._model_info.pop(model, None)  # The model may be there next time.
                    available = await self._endpoint.best_effort(self.models) or []
                    raise add_suggestions(error, self._backend, model, available) from None
                raise

    def _adapt(
        self,
        error: EndpointError,
        request: ModelRequest,
        content_filter: ContentFilter,
        fitter: SamplingFitter,
        listener: Listener,
    ) -> bool:
        """Change the part of a request that an error rejects. Return whether there is such a part."""
        if error.code is ErrorCode.REFUSED or _blames_user_setting(error.detail, request.sampling):
            return False
        if fitter.learn_from_error(error, request.sampling):
            return True
        is_about_form = error.status in (400, 422) or error.code is ErrorCode.TEMPLATE
        if is_about_form and self._downgrade(error.detail, request):
            return True
        hidden = content_filter.hide_rejected(error, request.history)
        if hidden:
            cause = error.detail or f"HTTP {error.status}"
            listener("info", f"{request.model} cannot take {hidden} ({cause}), so it goes on without")
        return bool(hidden)


def _blames_user_setting(error_detail: str, sampling: Sampling) -> bool:
    """Return whether an error names a setting that only the user may give up, whatever else it mentions."""
    settings = ((sampling.temperature, _TEMPERATURE), (sampling.top_p, _TOP_P))
    return any(value is not None and name.search(error_detail) for value, name in settings)


def _drop_unstarted_call(reply: Reply) -> Reply:
    """Remove a last call that was cut off before its arguments began. It would pass for a call that has none."""
    if reply.cut_off and reply.calls and not reply.calls[-1].arguments.strip():
        return replace(reply, calls=reply.calls[:-1])
    return reply
