"""The Chat Completions API: OpenAI's, and that of the many servers that copy it."""

import functools
import hashlib
from typing import Any, Literal, NamedTuple

import msgspec

from actors.backends import lenient_json, request
from actors.backends.auth import Key
from actors.backends.client import HttpClient
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.providers.openai_chat_stream import ChatStream
from actors.backends.request import EncodedHistory, Json, Turn, function, given, split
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

# Turns a query into the body of a Chat Completions request. No I/O.


class Dialect(NamedTuple):
    cap: str = "max_tokens"
    reasoning: Literal["as it came", "never", "always"] = "as it came"
    """When a model's reasoning is sent back to it."""
    cache_key: bool = False
    marks_cache: tuple[str, ...] = ()
    """The start of the names of models that cache only up to a marker."""
    signs_calls: bool = False
    """The first call of a message is refused without a signature."""
    strict: bool = False
    """Ids are nine letters or digits, and the user may not speak straight after a result."""


DIALECTS = {
    "openai": Dialect("max_completion_tokens", "never", cache_key=True),
    "openrouter": Dialect(marks_cache=("anthropic/",)),
    "deepseek": Dialect(reasoning="always"),
    "groq": Dialect("max_completion_tokens", "never"),
    "gemini": Dialect(signs_calls=True),
    "mistral": Dialect(reasoning="never", strict=True),
    "copilot": Dialect("max_completion_tokens", "never"),
}


class Keepsakes(msgspec.Struct, omit_defaults=True):
    """The data of a Memo."""

    field: str = ""
    """The field that the reasoning came in."""
    details: list[Any] = []
    """OpenRouter's `reasoning_details`."""
    extras: list[Any] = []
    """Each call's `extra_content`, where Gemini signs it."""


_keepsakes = lenient_json.Decoder(Keepsakes)


class Requests:
    def __init__(self, backend: Backend) -> None:
        self._name = backend.name
        self._dialect = DIALECTS.get(backend.provider, Dialect())
        self._history = functools.lru_cache(2)(self._new_history)
        self._asks_usage = True

    def body(self, query: ModelRequest) -> bytes:
        dialect, sampling, history = self._dialect, query.sampling, query.history
        fields = given(
            model=query.model,
            stream=True,
            stream_options={"include_usage": True} if self._asks_usage else None,
            tools=[function(tool) for tool in query.tools],
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop=sampling.stop,
            reasoning_effort=sampling.reasoning_effort,
            prompt_cache_key=query.cache_key[:64] if dialect.cache_key else None,
            **{dialect.cap: sampling.max_tokens},
        )
        system = {"role": "system", "content": query.system} if query.system else None
        last: list[Json] = []
        if history and query.model.startswith(dialect.marks_cache):
            system = system and _marked(_in_parts(system))
            history, (turn,) = split(history, 1)
            last = self._turn(query.model, turn)
            last[-1] = _marked(last[-1])
        return self._history(query.model).body(fields, system, history, last)

    def relent(self, words: str, query: ModelRequest) -> bool:
        if refused := self._asks_usage and "stream_options" in words:
            self._asks_usage = False
        return refused

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(self._turn, model))

    def _turn(self, model: str, turn: Turn) -> list[Json]:
        said = [self._translate(model, message) for message in request.with_text_results(turn)]
        results = sum(message["role"] == "tool" for message in said)
        if self._dialect.strict and 0 < results < len(said):
            said.insert(results, {"role": "assistant", "content": "I have the results."})
        if model.startswith(self._dialect.marks_cache) and not isinstance(turn[0], AssistantMessage):
            return [_in_parts(message) for message in said]
        return said

    def _id(self, call: ToolCall) -> str:
        if not self._dialect.strict or (len(call.id) == 9 and call.id.isalnum()):
            return call.id
        return hashlib.sha256(call.id.encode()).hexdigest()[:9]

    def _translate(self, model: str, message: Message) -> Json:
        match message:
            case UserMessage(text, images) if images:
                shown = [{"type": "image_url", "image_url": {"url": request.data_url(each)}} for each in images]
                return {"role": "user", "content": [*shown, {"type": "text", "text": text or request.NOTHING}]}
            case UserMessage():
                return {"role": "user", "content": message.text}
            case ToolMessage():
                return {"role": "tool", "tool_call_id": self._id(message.call), "content": message.text}
            case AssistantMessage():
                return self._assistant(model, message)

    def _assistant(self, model: str, message: AssistantMessage) -> Json:
        kept = Keepsakes()
        if (memo := message.provider_state) and (memo.backend, memo.model) == (self._name, model):
            kept = _keepsakes(memo.data.encode()) or kept
        calls: list[Json] = [
            {"id": self._id(call), "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        for call, extra in zip(calls, kept.extras, strict=False):
            call |= given(extra_content=extra)
        if calls and self._dialect.signs_calls:
            calls[0].setdefault("extra_content", {"google": {"thought_signature": request.UNSIGNED}})
        said = {"role": "assistant", "content": message.text or None, **given(tool_calls=calls)}
        if self._dialect.reasoning == "always":
            said["reasoning_content"] = message.reasoning if kept.field else ""
        elif self._dialect.reasoning == "as it came":
            if kept.details:
                said["reasoning_details"] = kept.details
            elif kept.field and message.reasoning:
                said[kept.field] = message.reasoning
        return said


def _in_parts(message: Json) -> Json:
    """Only a part can hold a marker, and a message must keep its form when the marker moves on."""
    if isinstance(content := message["content"], str) and content:
        return message | {"content": [{"type": "text", "text": content}]}
    return message


def _marked(message: Json) -> Json:
    if not isinstance(message["content"], list):
        return message
    *others, last = message["content"]
    return message | {"content": [*others, last | {"cache_control": request.EPHEMERAL}]}


# The models of a server that lists them as OpenAI does, with whatever more it tells.


LOADED = {"lmstudio": "../api/v0/models", "ollama": "../api/ps"}
"""Where a server tells the window that it loaded a model with, which is often far below the model's own."""
_WINDOW_FIELDS = ("loaded_context_length", "context_length", "context_window", "max_model_len", "max_context_length")


class _Listing(msgspec.Struct):
    data: list[Json] | None = None
    models: list[Json] | None = None


class _Properties(msgspec.Struct):
    default_generation_settings: Json = {}
    modalities: Json = {}


_listing: lenient_json.Decoder[_Listing | list[Json]]
_listing = lenient_json.Decoder(_Listing | list[Json])  # type: ignore[arg-type]
_properties = lenient_json.Decoder(_Properties)


async def models(endpoint: Endpoint) -> list[ModelInfo]:
    return [model for model, _ in await _list(endpoint, "models")]


async def describe(endpoint: Endpoint, provider: str, name: str) -> ModelInfo:
    listed = await _list(endpoint, LOADED.get(provider, "models"))
    if provider == "llama.cpp" or any(owner == "llamacpp" for _, owner in listed):
        properties = await endpoint.fetch("../props", _properties)
        window = lenient_json.count(properties.default_generation_settings.get("n_ctx")) or None
        return ModelInfo(name, window, False if properties.modalities.get("vision") is False else None)
    return next((model for model, _ in listed if model.name in (name, f"{name}:latest")), ModelInfo(name))


async def _list(endpoint: Endpoint, path: str) -> list[tuple[ModelInfo, object]]:
    """Each model, and who the server says owns it."""
    listing = await endpoint.fetch(path, _listing)
    entries = listing if isinstance(listing, list) else listing.data or listing.models or []
    return [
        (ModelInfo(lenient_json.mend(name), _window(entry), _sees(entry)), entry.get("owned_by"))
        for entry in entries
        if isinstance(name := entry.get("id") or entry.get("name"), str)
    ]


def _window(entry: Json) -> int | None:
    # Mistral's window is max_context_length. LM Studio, known by `state`, means the model's ceiling by it.
    fields = _WINDOW_FIELDS[:-1] if "state" in entry else _WINDOW_FIELDS
    return next(filter(None, (lenient_json.count(entry.get(field)) for field in fields)), None)


def _sees(entry: Json) -> bool | None:
    match entry:
        case {"architecture": {"input_modalities": list(modalities)}}:  # OpenRouter
            return "image" in modalities
        case {"capabilities": {"vision": bool(sees)}}:  # Mistral
            return sees
    return None


class ChatClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        super().__init__(backend, Endpoint(backend, Key(backend, env), Web(env, silence)))
        self._requests = Requests(backend)
        self._loaded: set[str] = set()

    async def models(self) -> list[ModelInfo]:
        return await models(self._endpoint)

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        body = self._requests.body(query)
        stream = ChatStream(self._backend.name, query.model, listener)
        reply = await self._endpoint.stream("chat/completions", body, stream)
        if self._backend.provider in LOADED and query.model not in self._loaded:
            self._loaded.add(query.model)
            self._described.pop(query.model, None)  # This request may have been what loaded it.
        return reply

    def _relent(self, words: str, query: ModelRequest) -> bool:
        return self._requests.relent(words, query)

    async def _describe(self, name: str) -> ModelInfo:
        return await describe(self._endpoint, self._backend.provider, name)


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ChatClient:
    return ChatClient(backend, env, bus.limits.model_seconds)
