"""GitHub Copilot, which serves each model through one of three other APIs. Its sign-in is in `copilot_auth`."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from actors.backends.auth import ApiKey, has_key
from actors.backends.client import HttpModelClient
from actors.backends.http.endpoint import Endpoint, EndpointError, Headers, ReplyParser
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.providers.anthropic import AnthropicParser, AnthropicRequestBuilder, AnthropicTraits
from actors.backends.providers.copilot_auth import IDENTITY_HEADERS, CopilotSignIn
from actors.backends.providers.openai_chat import ChatRequestBuilder
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.providers.openai_responses import ResponsesParser, ResponsesRequestBuilder
from actors.backends.request import Json
from actors.backends.types import AssistantMessage, Listener, ModelInfo, ModelRequest, Reply, UserMessage
from protocol.bus import Bus
from protocol.config.backends import Backend

ApiPath = Literal["v1/messages", "responses", "chat/completions"]

_API_PATHS: tuple[ApiPath, ...] = ("v1/messages", "responses", "chat/completions")
"""In order of preference. Chat Completions is last because it keeps no reasoning from one step to the next."""


class _CopilotCapabilities(Struct):
    """What a model is for, with its token limits and its features."""

    type: str | None = None
    limits: Json | None = None
    supports: Json | None = None


class _CopilotModel(Struct):
    """A model's description."""

    id: str
    capabilities: _CopilotCapabilities | None = None
    supported_endpoints: list[Any] | None = None
    policy: Json | None = None
    model_picker_enabled: bool | None = None

    @property
    def state(self) -> object:
        """`enabled`, `disabled`, or `unconfigured` until the account has accepted the model's terms."""
        return (self.policy or {}).get("state") or "enabled"

    @property
    def is_ready(self) -> bool:
        """Whether an agent can use it as the account stands."""
        supports = (self.capabilities and self.capabilities.supports) or {}
        return self.state == "enabled" and supports.get("tool_calls") is not False


class _CopilotModelList(Struct):
    """The list of models."""

    data: list[_CopilotModel]


_decode_model_list = LenientDecoder(_CopilotModelList)


class CopilotClient(HttpModelClient):
    """The client for Copilot. The list of models says which API to use for each."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        credentials = ApiKey(backend, env) if has_key(backend) else CopilotSignIn(backend, env)
        endpoint = Endpoint(backend, credentials, HttpSession(env, read_timeout), headers=IDENTITY_HEADERS)
        super().__init__(backend, endpoint)
        self._anthropic = AnthropicRequestBuilder(backend.name)
        self._responses = ResponsesRequestBuilder(backend)
        self._chat = ChatRequestBuilder(backend)
        self._api_paths: dict[str, ApiPath] = {}
        """By model."""

    async def models(self) -> list[ModelInfo]:
        """Return the chat models that the account may use, and record each one's API and limits."""
        listing = await self._endpoint.fetch("models", _decode_model_list)
        # A hidden model is old or internal. Some accounts have no others, though.
        has_shown_model = any(model.is_ready and model.model_picker_enabled for model in listing.data)
        models = []
        for model in listing.data:
            capabilities = model.capabilities or _CopilotCapabilities()
            if capabilities.type in ("chat", None) and model.state != "disabled":
                is_hidden = has_shown_model and model.model_picker_enabled is False
                info = self._register_model(model, capabilities)
                models.append(replace(info, by_name_only=is_hidden or not model.is_ready))
        return models

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        model = request.model
        headers = _build_headers(request)
        path = await self._get_api_path(model)
        parser: ReplyParser
        match path:
            case "v1/messages":
                body = self._anthropic.build_body(request)
                parser = AnthropicParser(self._anthropic.identity(model), listener)
                headers |= self._anthropic.build_headers(model)
            case "responses":
                body = self._responses.build_body(request)
                parser = ResponsesParser(self._responses.identity(model), listener)
            case "chat/completions":
                body = self._chat.build_body(request)
                parser = ChatParser(self._backend.name, model, listener)
        return await self._endpoint.stream(path, body, parser, headers)

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        match self._api_paths.get(request.model):
            case "v1/messages":
                return self._anthropic.downgrade(error_detail, request)
            case "responses":
                return self._responses.downgrade(error_detail, request)
        return self._chat.downgrade(error_detail, request)

    def _forget_downgrades(self, model: str) -> None:
        self._anthropic.forget_downgrades(model)
        self._responses.forget_downgrades(model)
        self._chat.forget_downgrades()

    async def _get_api_path(self, model: str) -> ApiPath:
        """Return the API for a model. One that is not listed gets Chat Completions."""
        if model not in self._api_paths:
            try:
                await self.models()
            except EndpointError as error:
                if error.status != 404:  # A gateway may have no list.
                    raise
        return self._api_paths.setdefault(model, "chat/completions")

    def _register_model(self, model: _CopilotModel, capabilities: _CopilotCapabilities) -> ModelInfo:
        """Record a listed model's API and limits, and return its description."""
        name = fix_surrogates(model.id)
        limits = capabilities.limits or {}
        supports = capabilities.supports or {}
        window = token_count(limits.get("max_prompt_tokens"))

        endpoints = model.supported_endpoints or ()
        self._api_paths[name] = next((path for path in _API_PATHS if f"/{path}" in endpoints), "chat/completions")
        if self._api_paths[name] == "v1/messages":
            traits = AnthropicTraits.from_limits(
                max_output=token_count(limits.get("max_output_tokens")),
                window=window,
                adaptive_thinking=supports.get("adaptive_thinking") is not False,  # An error corrects this guess.
            )
            self._anthropic.traits.setdefault(name, traits)

        takes_images = bool(supports.get("vision")) if supports else None
        self._model_info[name] = ModelInfo(name, window or None, takes_images)
        return self._model_info[name]


def _build_headers(request: ModelRequest) -> Headers:
    """Return Copilot's headers. Only a request that the user initiated counts against the plan's premium requests."""
    is_from_user = not request.history or isinstance(request.history[-1], UserMessage)
    headers = {"Openai-Intent": "conversation-edits", "X-Initiator": "user" if is_from_user else "agent"}
    if any(not isinstance(message, AssistantMessage) and message.images for message in request.history):
        headers["Copilot-Vision-Request"] = "true"
    return headers


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> CopilotClient:
    """Return a client for a backend with `api = copilot`."""
    return CopilotClient(backend, env, bus.limits.model_seconds)
