"""Ollama's own API, which unlike its Chat Completions lets a client set the window."""

import functools
import re
from typing import Any

import msgspec
from msgspec import Struct

from actors.backends import client, errors, lenient_json, request
from actors.backends.auth import Key
from actors.backends.client import HttpClient
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.http.sse import Lines
from actors.backends.providers.ollama_show import show
from actors.backends.request import EncodedHistory, Json, function, given
from actors.backends.stream import Draft
from actors.backends.types import (
    AssistantMessage,
    Listener,
    Message,
    ModelInfo,
    ModelRequest,
    ProviderState,
    Reply,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config.backends import Backend

# Parses the reply of Ollama's /api/chat: a JSON object to a line. No I/O.


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Call(Struct):
    id: str | None = None
    function: _Function | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Chunk(Struct):
    message: _Message | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Any = None
    eval_count: Any = None
    error: Any = None


_decode = lenient_json.Decoder(_Chunk)


class OllamaStream:
    def __init__(self, backend: str, model: str, listener: Listener) -> None:
        self._author = ProviderState(backend, model, "{}")
        self._lines = Lines()
        self._draft = Draft(listener)
        self._calls: list[ToolCall] = []
        self._last = _Chunk()
        self._thought = self.whole = self.over = False

    def feed(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if self.over or not line.strip():
                continue
            if chunk := _decode(line):
                self._take(chunk, line)
            elif line.startswith(b"{"):
                raise errors.broken(f"a line of the answer is malformed: {line.decode('utf-8', 'replace')}")
            else:
                raise errors.foreign(line)

    def end(self) -> Reply:
        for line in self._lines.end():
            if not self.over and (chunk := _decode(line)):
                self._take(chunk, line)
        if not self.over:
            raise errors.broken("the stream ended before the answer did")
        text, reasoning = self._draft.end()
        usage = Usage(lenient_json.count(self._last.prompt_eval_count), lenient_json.count(self._last.eval_count))
        memo = self._author if self._thought else None
        return Reply(text, reasoning, tuple(self._calls), memo, usage, self._last.done_reason == "length")

    def _take(self, chunk: _Chunk, line: bytes) -> None:
        if chunk.error:
            raise errors.read(line)
        if message := chunk.message:
            if message.thinking:
                self._thought = True
                self._draft.think(message.thinking)
            if message.content:
                self._draft.say(message.content)
            if message.tool_calls:
                self._draft.count(len(line))
                self._calls += map(_neutral, message.tool_calls)
        if chunk.done:
            self._last, self.whole, self.over = chunk, True, True


def _neutral(call: _Call) -> ToolCall:
    function = call.function or _Function()
    arguments = {} if function.arguments is None else function.arguments
    written = arguments if isinstance(arguments, str) else lenient_json.encode(arguments).decode()
    return ToolCall(*map(lenient_json.mend, (call.id or "", function.name or "", written)))


WINDOW = 32768
"""Ollama's own default is 4,096 on most machines, which a system prompt and one file fill."""
_THINK = {"none": False, "minimal": "low", "xhigh": "high"}


class _Tag(msgspec.Struct):
    name: str


class _Tags(msgspec.Struct):
    models: list[_Tag] | None = None


_tags = lenient_json.Decoder(_Tags)


class OllamaClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        super().__init__(backend, Endpoint(backend, Key(backend, env), Web(env, silence)))
        self._history = functools.lru_cache(2)(self._new_history)

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        sampling = query.sampling
        fields = given(
            model=query.model,
            stream=True,
            tools=[function(tool) for tool in query.tools],
            think=_THINK.get(sampling.reasoning_effort, sampling.reasoning_effort),
            # Or a prompt that is too long loses its start, with no word of it.
            truncate=False,
            shift=False,
            options=given(
                num_ctx=await self.window(query.model),
                num_predict=sampling.max_tokens,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                stop=sampling.stop,
            ),
        )
        system = {"role": "system", "content": query.system} if query.system else None
        body = self._history(query.model).body(fields, system, query.history)
        stream = OllamaStream(self._backend.name, query.model, listener)
        return await self._endpoint.stream("api/chat", body, stream)

    async def models(self) -> list[ModelInfo]:
        tags = await self._endpoint.fetch("api/tags", _tags)
        return [self._described.get(tag.name) or ModelInfo(lenient_json.mend(tag.name)) for tag in tags.models or ()]

    async def default_model(self) -> str:
        """The newest model that can call tools."""
        if not self._default:
            models = await self.models()
            able = await self._endpoint.glance(lambda: self._first_with_tools(models))
            self._default = client.obvious(self._backend, [able] if able else models)
        return self._default

    async def _first_with_tools(self, models: list[ModelInfo]) -> ModelInfo | None:
        for model in models:
            if "tools" in ((await show(self._endpoint, model.name)).capabilities or ()):
                return model
        return None

    async def window(self, model: str) -> int:
        """The window that is asked for. It never changes, since Ollama would load the model again."""
        return await super().window(model) or WINDOW

    async def _describe(self, name: str) -> ModelInfo:
        card = await show(self._endpoint, name)
        info = card.model_info or {}
        ceiling = lenient_json.count(info.get(f"{info.get('general.architecture')}.context_length"))
        own = re.search(r"(?m)^num_ctx\s+(\d{1,9})", card.parameters or "")
        wanted = max(WINDOW, int(own[1]) if own else 0)
        return ModelInfo(name, min(wanted, ceiling or wanted), card.sees)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(lambda turn: [self._translate(model, each) for each in request.with_text_results(turn)])

    def _translate(self, model: str, message: Message) -> Json:
        match message:
            case UserMessage():
                images = [request.encoded(image) for image in message.images]
                return {"role": "user", "content": message.text, **given(images=images)}
            case ToolMessage(call):
                return {"role": "tool", "content": message.text, "tool_name": call.name, "tool_call_id": call.id}
            case AssistantMessage(provider_state=memo):
                own = memo and (memo.backend, memo.model) == (self._backend.name, model)
                calls = [
                    {"id": call.id, "function": {"name": call.name, "arguments": request.arguments(call)}}
                    for call in message.calls
                ]
                extras = given(thinking=message.reasoning if own else "", tool_calls=calls)
                return {"role": "assistant", "content": message.text, **extras}


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> OllamaClient:
    return OllamaClient(backend, env, bus.limits.model_seconds)
