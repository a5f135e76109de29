"""The Chat Completions API: OpenAI's, and that of the many servers that copy it.

Its reply parser is in `openai_chat_parser`, and its list of models in `openai_models`.
"""

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from actors.backends.auth import ApiKey
from actors.backends.client import HttpModelClient
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup, split_last_groups
from actors.backends.http.endpoint import Endpoint, EndpointError
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder
from actors.backends.providers import openai_models
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.providers.openai_responses import ResponsesParser, ResponsesRequestBuilder
from actors.backends.request import (
    CACHE_MARKER,
    EMPTY_TEXT,
    MAX_CACHE_KEY_LENGTH,
    SKIP_SIGNATURE,
    Json,
    detach_result_images,
    function_tool,
    omit_unset,
    to_data_url,
)
from actors.backends.types import (
    AssistantMessage,
    Listener,
    Message,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config.backends import Backend

_WANTS_RESPONSES = re.compile(r"/responses\b|\bresponses (api|endpoint)", re.IGNORECASE)
_SHORT_ID_LENGTH = 9
_FILLER_REPLY = AssistantMessage("I have the results.")
_FILLER_PROMPT = UserMessage("Go on.")


class ChatDialect(NamedTuple):
    """How one provider's Chat Completions differs from the common form."""

    max_tokens_field: str = "max_tokens"
    echo_reasoning: Literal["as received", "never", "always"] = "as received"
    """Whether a model's reasoning is sent back to it."""
    takes_cache_key: bool = False
    cache_marker_models: tuple[str, ...] = ()
    """The name prefixes of the models that cache only up to a marker."""
    requires_call_signature: bool = False
    """The first call of a message is rejected without a signature."""
    short_call_ids: bool = False
    """A call's id must be nine letters or digits."""
    alternates_roles: bool = False
    """Prompts and answers must take turns. Tool calls and their results count as neither."""
    reports_usage: bool = True
    """It can be asked for the usage of a stream."""


_DIALECTS = {
    "openai": ChatDialect(max_tokens_field="max_completion_tokens", echo_reasoning="never", takes_cache_key=True),
    "openrouter": ChatDialect(cache_marker_models=("anthropic/",)),
    "deepseek": ChatDialect(echo_reasoning="always"),
    "groq": ChatDialect(max_tokens_field="max_completion_tokens", echo_reasoning="never"),
    "gemini": ChatDialect(requires_call_signature=True),
    "mistral": ChatDialect(echo_reasoning="never", short_call_ids=True, alternates_roles=True),
    "copilot": ChatDialect(max_tokens_field="max_completion_tokens", echo_reasoning="never"),
}

_REASONING_FIELD = r"\breasoning(_content|_details|_text)?\b"
_UNKNOWN_FIELD = r"extra (inputs|fields)|additional propert|(unknown|unrecognized|unexpected) (field|key|prop)"
_REQUIRED = r"(missing|required|must be (passed|sent|provided|included))"
_DIALECT_FIXES: dict[str, dict[str, Any]] = {
    r"stream_options": {"reports_usage": False},
    r"alternat|consecutive|successive|\broles\b|(unexpected|after) role": {"alternates_roles": True},
    r"tool.call.ids?\b.{0,80}\b9\b": {"short_call_ids": True},
    rf"{_REASONING_FIELD}.{{0,60}}{_REQUIRED}|{_REQUIRED}.{{0,20}}{_REASONING_FIELD}": {"echo_reasoning": "always"},
    rf"{_REASONING_FIELD}|{_UNKNOWN_FIELD}": {"echo_reasoning": "never"},
}
"""Patterns in a server's errors, each with the change of dialect that may satisfy it."""


class ChatProviderState(msgspec.Struct, omit_defaults=True):
    """The `data` of a ProviderState that `ChatParser` wrote. It is stored in journals."""

    reasoning_field: str = msgspec.field(default="", name="field")
    """The name of the field that the reasoning came in."""
    reasoning_details: list[Any] = msgspec.field(default_factory=list, name="details")
    """OpenRouter's blocks of reasoning."""
    extra_contents: list[Any] = msgspec.field(default_factory=list, name="extras")
    """Each call's `extra_content`, where Gemini puts its signature."""


_decode_state = LenientDecoder(ChatProviderState)


class ChatRequestBuilder:
    """Builds the Chat Completions requests of one backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend_name = backend.name
        self._usual_dialect = _DIALECTS.get(backend.provider, ChatDialect())
        self._dialect = self._usual_dialect
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)
        self._applied_fixes: set[str] = set()

    def build_body(self, request: ModelRequest) -> bytes:
        """Return the body of a request."""
        dialect = self._dialect
        sampling = request.sampling
        fields = omit_unset(
            model=request.model,
            stream=True,
            stream_options={"include_usage": True} if dialect.reports_usage else None,
            tools=[function_tool(tool) for tool in request.tools],
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop=sampling.stop,
            reasoning_effort=sampling.reasoning_effort,
            prompt_cache_key=request.cache_key[:MAX_CACHE_KEY_LENGTH] if dialect.takes_cache_key else None,
            **{dialect.max_tokens_field: sampling.max_tokens},
        )
        system = {"role": "system", "content": request.system} if request.system else None
        encoded_history = self._history_for(request.model)
        if not (request.history and self._needs_cache_markers(request.model)):
            return encoded_history.build_body(fields, request.history, first=system)

        if system:
            system = _with_cache_marker(_with_content_parts(system))
        older, (last_group,) = split_last_groups(request.history, 1)
        last = self._translate_group(request.model, last_group)
        last[-1] = _with_cache_marker(last[-1])
        return encoded_history.build_body(fields, older, first=system, last=last)

    def downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        """Adopt the dialect that the server's error asks for. Return whether that changes the request."""
        for pattern, changes in _DIALECT_FIXES.items():
            if pattern in self._applied_fixes or not re.search(pattern, error_detail, re.IGNORECASE):
                continue
            old_dialect = self._dialect
            old_body = self.build_body(request)
            self._set_dialect(old_dialect._replace(**changes))
            if self.build_body(request) != old_body:
                self._applied_fixes.add(pattern)
                return True
            self._set_dialect(old_dialect)
        return False

    def forget_downgrades(self) -> None:
        """Go back to the provider's usual dialect."""
        if self._applied_fixes:
            self._applied_fixes.clear()
            self._set_dialect(self._usual_dialect)

    def _set_dialect(self, dialect: ChatDialect) -> None:
        self._dialect = dialect
        self._history_for.cache_clear()

    def _needs_cache_markers(self, model: str) -> bool:
        return model.startswith(self._dialect.cache_marker_models)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(self._translate_group, model))

    def _translate_group(self, model: str, group: MessageGroup) -> list[Json]:
        sent = detach_result_images(group)
        if self._dialect.alternates_roles:
            sent = _alternate_roles(sent)
        messages = [self._translate_message(model, message) for message in sent]
        if self._needs_cache_markers(model) and not isinstance(group[0], AssistantMessage):
            return [_with_content_parts(message) for message in messages]
        return messages

    def _translate_message(self, model: str, message: Message) -> Json:
        match message:
            case UserMessage(text, images) if images:
                image_parts = [{"type": "image_url", "image_url": {"url": to_data_url(image)}} for image in images]
                return {"role": "user", "content": [*image_parts, {"type": "text", "text": text or EMPTY_TEXT}]}
            case UserMessage():
                return {"role": "user", "content": message.text}
            case ToolMessage():
                return {"role": "tool", "tool_call_id": self._call_id(message.call), "content": message.text}
            case AssistantMessage():
                state = self._load_state(model, message)
                return {
                    "role": "assistant",
                    "content": message.text or None,
                    **omit_unset(tool_calls=self._translate_calls(message, state)),
                    **self._reasoning_fields(message, state),
                }

    def _load_state(self, model: str, message: AssistantMessage) -> ChatProviderState:
        """Return the message's provider state if this model wrote it, and otherwise an empty one."""
        state = message.provider_state
        if not state or (state.backend, state.model) != (self._backend_name, model):
            return ChatProviderState()
        return _decode_state(state.data.encode()) or ChatProviderState()

    def _translate_calls(self, message: AssistantMessage, state: ChatProviderState) -> list[Json]:
        calls: list[Json] = []
        for call in message.calls:
            function = {"name": call.name, "arguments": call.arguments}
            calls.append({"id": self._call_id(call), "type": "function", "function": function})
        for translated, extra_content in zip(calls, state.extra_contents, strict=False):
            translated.update(omit_unset(extra_content=extra_content))
        if calls and self._dialect.requires_call_signature:
            calls[0].setdefault("extra_content", {"google": {"thought_signature": SKIP_SIGNATURE}})
        return calls

    def _reasoning_fields(self, message: AssistantMessage, state: ChatProviderState) -> Json:
        """Return the fields in which a message's reasoning goes back to the model."""
        if self._dialect.echo_reasoning == "always":
            return {"reasoning_content": message.reasoning if state.reasoning_field else ""}
        if self._dialect.echo_reasoning == "as received":
            if state.reasoning_details:
                return {"reasoning_details": state.reasoning_details}
            if state.reasoning_field and message.reasoning:
                return {state.reasoning_field: message.reasoning}
        return {}

    def _call_id(self, call: ToolCall) -> str:
        """Return a call's id, or a hash of it if the provider would reject the id."""
        if not self._dialect.short_call_ids or (len(call.id) == _SHORT_ID_LENGTH and call.id.isalnum()):
            return call.id
        return hashlib.sha256(call.id.encode()).hexdigest()[:_SHORT_ID_LENGTH]


def _alternate_roles(group: Sequence[Message]) -> list[Message]:
    """Return a group in which no prompt follows a prompt or a result, and no reply follows a reply.

    A stop, a failure, a compaction and a notice from Ollie each leave a prompt without an answer before the next.
    """
    messages: list[Message] = []
    for message in group:
        match messages[-1:], message:
            case [UserMessage() as previous], UserMessage():
                messages[-1] = UserMessage(f"{previous.text}\n\n{message.text}", previous.images + message.images)
            case [ToolMessage()], UserMessage():
                messages += [_FILLER_REPLY, message]
            case [AssistantMessage()], AssistantMessage():
                messages += [_FILLER_PROMPT, message]
            case _:
                messages.append(message)
    return messages


def _with_content_parts(message: Json) -> Json:
    """Return a message with its text as a list of parts.

    Only a part can hold a cache marker, and a message must keep its form when the marker moves on.
    """
    content = message["content"]
    if content and isinstance(content, str):
        return message | {"content": [{"type": "text", "text": content}]}
    return message


def _with_cache_marker(message: Json) -> Json:
    """Return a message with a cache marker on its last part, if it has parts."""
    if not isinstance(message["content"], list):
        return message
    *others, last = message["content"]
    return message | {"content": [*others, last | {"cache_control": CACHE_MARKER}]}


class ChatClient(HttpModelClient):
    """The client for any server that speaks Chat Completions.

    OpenAI's newer models take tools only through Responses, so a model that asks for that API is sent it.
    """

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        url_hint = "" if "/v1" in backend.url else ", which for most servers ends in /v1"
        endpoint = Endpoint(backend, ApiKey(backend, env), HttpSession(env, read_timeout), url_hint=url_hint)
        super().__init__(backend, endpoint)
        self._builder = ChatRequestBuilder(backend)
        self._loaded_models: set[str] = set()
        self._responses_builder = ResponsesRequestBuilder(backend)
        self._responses_models: set[str] = set()

    async def models(self) -> list[ModelInfo]:
        """Return the models that the server lists."""
        return await openai_models.list_models(self._endpoint)

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        if request.model in self._responses_models:
            return await self._send_responses(request, listener)
        try:
            return await self._send_chat(request, listener)
        except EndpointError as chat_error:
            if chat_error.status not in (400, 404, 422) or not _WANTS_RESPONSES.search(chat_error.detail):
                raise
            self._responses_models.add(request.model)
            try:
                return await self._send_responses(request, listener)
            except EndpointError as error:
                if error.status in (404, 405):  # The gateway passed on its provider's advice, but lacks that API.
                    raise chat_error from None
                raise

    async def _send_responses(self, request: ModelRequest, listener: Listener) -> Reply:
        builder = self._responses_builder
        parser = ResponsesParser(builder.identity(request.model), listener, request.sampling.max_tokens)
        return await self._endpoint.stream("responses", builder.build_body(request), parser)

    async def _send_chat(self, request: ModelRequest, listener: Listener) -> Reply:
        body = self._builder.build_body(request)
        parser = ChatParser(self._backend.name, request.model, listener)
        reply = await self._endpoint.stream("chat/completions", body, parser)

        # These servers report a model's window only once it is loaded, which this request may have caused.
        loads_on_demand = self._backend.provider in openai_models.LOADED_MODELS_PATHS
        if loads_on_demand and request.model not in self._loaded_models:
            self._loaded_models.add(request.model)
            self._model_info.pop(request.model, None)
        return reply

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        builder = self._responses_builder if request.model in self._responses_models else self._builder
        return builder.downgrade(error_detail, request)

    def _forget_downgrades(self, model: str) -> None:
        self._builder.forget_downgrades()
        self._responses_models.discard(model)
        self._responses_builder.forget_downgrades(model)

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        return await openai_models.fetch_model_info(self._endpoint, self._backend.provider, name)


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ChatClient:
    """Return a client for a backend with `api = openai`."""
    return ChatClient(backend, env, bus.limits.model_seconds)
