"""Ollama's native API, which unlike its Chat Completions lets a client set the context window."""

import functools
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from actors.backends import errors, finish_reasons, lenient_json
from actors.backends.auth import ApiKey
from actors.backends.client import HttpModelClient
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import HttpSession
from actors.backends.http.sse import LineSplitter
from actors.backends.lenient_json import LenientDecoder, token_count
from actors.backends.model_choice import choose_default
from actors.backends.ollama_compat import fetch_model_details, is_remote, list_models
from actors.backends.reply_buffer import ReplyBuffer
from actors.backends.reply_parser import make_tool_call
from actors.backends.request import Json, detach_result_images, function_tool, omit_unset, parse_arguments, to_base64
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

DEFAULT_WINDOW = 32768
"""Ollama's own default is 4,096 tokens on most machines, which a system prompt and one file fill."""
_THINK_VALUES = {"none": False, "minimal": "low", "xhigh": "high"}
"""The nearest value of `think` for each effort that Ollama lacks."""


class _OllamaFunction(Struct):
    """The name and the arguments of a tool call."""

    name: str | None = None
    arguments: Any = None


class _OllamaCall(Struct):
    """A tool call, which always comes whole."""

    id: str | None = None
    function: _OllamaFunction | None = None

    def to_tool_call(self) -> ToolCall:
        """Convert to Ollie's form, in which the arguments are text."""
        function = self.function or _OllamaFunction()
        arguments = "{}" if function.arguments is None else lenient_json.as_text(function.arguments)
        return make_tool_call(self.id, function.name, arguments)


class _OllamaMessage(Struct):
    """What one line adds to a reply."""

    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_OllamaCall] | None = None


class _OllamaChunk(Struct):
    """One line of a streamed reply. The last has `done` and the token counts."""

    message: _OllamaMessage | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Any = None
    eval_count: Any = None
    error: Any = None


_decode_chunk = LenientDecoder(_OllamaChunk)


class OllamaRequestBuilder:
    """Builds the /api/chat requests of one backend."""

    def __init__(self, backend_name: str) -> None:
        self._backend_name = backend_name
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)

    def build_body(self, request: ModelRequest, window: int) -> bytes:
        """Return the body of a request that loads the model with this context window."""
        sampling = request.sampling
        fields = omit_unset(
            model=request.model,
            stream=True,
            tools=[function_tool(tool) for tool in request.tools],
            think=_THINK_VALUES.get(sampling.reasoning_effort, sampling.reasoning_effort),
            # Without these two, a prompt that is too long silently loses its start.
            truncate=False,
            shift=False,
            options=omit_unset(
                num_ctx=window,
                num_predict=sampling.max_tokens,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                stop=sampling.stop,
            ),
        )
        system = {"role": "system", "content": request.system} if request.system else None
        return self._history_for(request.model).build_body(fields, request.history, first=system)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(self._translate_group, model))

    def _translate_group(self, model: str, group: MessageGroup) -> list[Json]:
        return [self._translate_message(model, message) for message in detach_result_images(group)]

    def _translate_message(self, model: str, message: Message) -> Json:
        match message:
            case UserMessage():
                images = [to_base64(image) for image in message.images]
                return {"role": "user", "content": message.text, **omit_unset(images=images)}
            case ToolMessage(call):
                return {"role": "tool", "content": message.text, "tool_name": call.name, "tool_call_id": call.id}
            case AssistantMessage(provider_state=state):
                is_own = state is not None and (state.backend, state.model) == (self._backend_name, model)
                calls = [
                    {"id": call.id, "function": {"name": call.name, "arguments": parse_arguments(call)}}
                    for call in message.calls
                ]
                optional = omit_unset(thinking=message.reasoning if is_own else "", tool_calls=calls)
                return {"role": "assistant", "content": message.text, **optional}


class OllamaParser:
    """Parses a reply of /api/chat, which has one JSON object on each line."""

    def __init__(self, backend_name: str, model: str, listener: Listener) -> None:
        self.reply_complete = False
        self.stream_ended = False
        self._authorship = ProviderState(backend_name, model, data="{}")
        """A state with no data. It records only whose reasoning this is, so that it goes back to that model alone."""
        self._lines = LineSplitter()
        self._buffer = ReplyBuffer(listener)
        self._calls: list[ToolCall] = []
        self._last_chunk = _OllamaChunk()
        self._has_thinking = False

    @property
    def reply_size(self) -> int:
        """How much the model has written so far."""
        return self._buffer.size

    def feed(self, data: bytes) -> None:
        """Parse the next bytes of the response."""
        for line in self._lines.feed(data):
            if self.stream_ended or not line.strip():
                continue
            if chunk := _decode_chunk(line):
                self._on_chunk(chunk, line)
            elif line.startswith(b"{"):
                raise errors.transient(f"a line of the answer is malformed: {line.decode('utf-8', 'replace')}")
            else:
                raise errors.not_a_reply(line)

    def end(self) -> Reply:
        """Return the reply, or raise ProviderError if the response ended before it was complete."""
        for line in self._lines.end():
            if not self.stream_ended and (chunk := _decode_chunk(line)):
                self._on_chunk(chunk, line)
        if not self.stream_ended:
            raise errors.incomplete_stream()

        text, reasoning = self._buffer.end()
        last = self._last_chunk
        reason = last.done_reason or ""
        finish_reasons.raise_if_failed(reason)
        return Reply(
            text=text,
            reasoning=reasoning,
            calls=tuple(self._calls),
            provider_state=self._authorship if self._has_thinking else None,
            usage=Usage(input_tokens=token_count(last.prompt_eval_count), output_tokens=token_count(last.eval_count)),
            cut_off=finish_reasons.is_cut_off(reason),
        )

    def _on_chunk(self, chunk: _OllamaChunk, line: bytes) -> None:
        if chunk.error:
            raise errors.from_body(line)
        if message := chunk.message:
            if message.thinking:
                self._has_thinking = True
                self._buffer.add_reasoning(message.thinking)
            if message.content:
                self._buffer.add_text(message.content)
            if message.tool_calls:
                self._buffer.add_size(len(line))
                self._calls += [call.to_tool_call() for call in message.tool_calls]
        if chunk.done:
            self._last_chunk = chunk
            self.reply_complete = True
            self.stream_ended = True


class OllamaClient(HttpModelClient):
    """The client for Ollama's native API."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        super().__init__(backend, Endpoint(backend, ApiKey(backend, env), HttpSession(env, read_timeout)))
        self._builder = OllamaRequestBuilder(backend.name)

    async def models(self) -> list[ModelInfo]:
        """Return the installed models. The list has only names, so the rest is known only for models in use."""
        models = await list_models(self._endpoint)
        return [replace(self._model_info.get(model.name, model), by_name_only=model.by_name_only) for model in models]

    async def default_model(self) -> str:
        """Return the configured model, or else the newest local one that can call tools."""
        if not self._default_model:
            models = await self.models()
            with_tools = await self._endpoint.best_effort(lambda: self._find_first_with_tools(models))
            self._default_model = choose_default(self._backend, [with_tools] if with_tools else models)
        return self._default_model

    async def window(self, model: str) -> int:
        """Return the window that requests ask for. It never changes, since Ollama would load the model again."""
        return await super().window(model) or DEFAULT_WINDOW

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        body = self._builder.build_body(request, await self.window(request.model))
        parser = OllamaParser(self._backend.name, request.model, listener)
        return await self._endpoint.stream("api/chat", body, parser)

    async def _find_first_with_tools(self, models: list[ModelInfo]) -> ModelInfo | None:
        for model in models:
            if model.by_name_only:
                continue
            details = await fetch_model_details(self._endpoint, model.name)
            if "tools" in (details.capabilities or ()):
                return model
        return None

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        """Describe a model. Its window is the larger of ours and its own `num_ctx`, up to what it was trained for.

        A remote model takes none of this machine's memory, so it has its whole window.
        """
        details = await fetch_model_details(self._endpoint, name)
        if details.trained_window and is_remote(name, details.remote_host):
            return ModelInfo(name, details.trained_window, details.takes_images)

        window = DEFAULT_WINDOW
        if own_setting := re.search(r"(?m)^num_ctx\s+(\d{1,9})", details.parameters or ""):
            window = max(window, int(own_setting[1]))
        return ModelInfo(name, min(window, details.trained_window or window), details.takes_images)


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> OllamaClient:
    """Return a client for a backend with `api = ollama`."""
    return OllamaClient(backend, env, bus.limits.model_seconds)
