"""Anthropic's Messages API."""

import functools
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from actors.backends import errors, lenient_json
from actors.backends.auth import AUTHORIZATION, ApiKey
from actors.backends.client import MAX_PAGES, HttpModelClient
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup, split_last_groups
from actors.backends.http.endpoint import Endpoint, Headers
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.part_order import ModelIdentity, ordered_parts
from actors.backends.reply_parser import OrderedReplyParser, decode_or_raise, make_tool_call
from actors.backends.request import (
    CACHE_MARKER,
    EMPTY_TEXT,
    Json,
    detach_result_images,
    omit_unset,
    parse_arguments,
    to_base64,
    tool_schema,
)
from actors.backends.types import (
    AssistantMessage,
    Image,
    Listener,
    Message,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config import providers
from protocol.config.backends import Backend

_VERSION_HEADER = {"anthropic-version": "2023-06-01"}
"""Not the newest version, which rejects every sampling setting, and which servers that copy the API may not know."""
_BINDING_BETA_HEADER = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_DEFAULT_MAX_TOKENS = 32_000
_HIGHEST_EFFORTS = ("xhigh", "max")
_HIGHEST_EFFORT_MAX_TOKENS = 64_000
"""What Anthropic advises for those efforts, since reasoning counts against the limit."""
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_MIN_THINKING_BUDGET = 1024
_MAX_THINKING_BUDGET = 16_000


class _AnthropicContent(Struct):
    """The start of a content block, a delta of one, or the delta that ends the message."""

    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _AnthropicMessage(Struct):
    """The message in a `message_start` event."""

    usage: Json | None = None


class _AnthropicEvent(Struct):
    """Any event of a streamed reply."""

    index: int = 0
    content_block: _AnthropicContent | None = None
    delta: _AnthropicContent | None = None
    message: _AnthropicMessage | None = None
    usage: Json | None = None


class _AnthropicModel(Struct):
    """A model's description."""

    id: str
    max_input_tokens: Any = None
    max_tokens: Any = None
    capabilities: Any = None

    def supports(self, *path: str) -> bool | None:
        """Return whether the model has the capability at this path, or None if the description does not say."""
        value = self.capabilities
        for name in (*path, "supported"):
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, bool) else None

    def to_info(self) -> ModelInfo:
        """Convert to Ollie's description of a model."""
        window = token_count(self.max_input_tokens) or None
        return ModelInfo(fix_surrogates(self.id), window, self.supports("image_input"))


class _AnthropicModelPage(Struct):
    """One page of the list of models."""

    data: list[_AnthropicModel] | None = None
    has_more: bool | None = None


_decode_event = LenientDecoder(_AnthropicEvent)
_decode_model = LenientDecoder(_AnthropicModel)
_decode_model_page = LenientDecoder(_AnthropicModelPage)


class AnthropicTraits(NamedTuple):
    """What a request depends on about one model. It is learnt from the model's description and from its errors."""

    max_tokens: int = _HIGHEST_EFFORT_MAX_TOKENS
    """The highest output limit to send if the user set none, since the API has no default."""
    adaptive_thinking: bool = True
    """The model takes an effort level. Older models take a budget of tokens."""
    binds_thinking: bool = False
    """The model has rejected its earlier reasoning because something before that reasoning had changed."""

    @classmethod
    def from_limits(cls, *, max_output: int, window: int, adaptive_thinking: bool) -> "AnthropicTraits":
        """Return the traits of a model with these limits, where 0 is unknown."""
        # Some servers count the output limit against the window, so it takes at most a quarter.
        limits = (_HIGHEST_EFFORT_MAX_TOKENS, max_output, window // 4)
        return cls(min(limit for limit in limits if limit), adaptive_thinking)

    def default_max_tokens(self, effort: str) -> int:
        """Return the output limit to send at an effort, if the user set none."""
        thinks_at_length = self.adaptive_thinking and effort in _HIGHEST_EFFORTS
        return self.max_tokens if thinks_at_length else min(self.max_tokens, _DEFAULT_MAX_TOKENS)


class AnthropicRequestBuilder:
    """Builds the Messages requests of one backend."""

    def __init__(self, backend_name: str) -> None:
        self.traits: dict[str, AnthropicTraits] = {}
        """By model, as its description gives them."""
        self._corrected_traits: dict[str, AnthropicTraits] = {}
        self._backend_name = backend_name
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)

    def identity(self, model: str) -> ModelIdentity:
        """Return the identity under which a model's provider state is kept."""
        return ModelIdentity(self._backend_name, model, "anthropic")

    def build_headers(self, model: str) -> Headers:
        """Return the headers that a request for this model needs."""
        if self._traits_of(model).binds_thinking:
            return _VERSION_HEADER | _BINDING_BETA_HEADER
        return _VERSION_HEADER

    def build_body(self, request: ModelRequest) -> bytes:
        """Return the body of a request, with cache markers after the system prompt and the last two user messages."""
        sampling = request.sampling
        traits = self._traits_of(request.model)
        max_tokens = sampling.max_tokens or traits.default_max_tokens(sampling.reasoning_effort)
        system = _text_blocks(request.system)
        _add_cache_marker(system)
        fields = omit_unset(
            model=request.model,
            stream=True,
            max_tokens=max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop_sequences=sampling.stop,
            **self._thinking_fields(request, traits, max_tokens),
            tools=[
                {"name": tool.name, "description": tool.description, "input_schema": tool_schema(tool)}
                for tool in request.tools
            ],
            system=system,
        )

        # A marker looks back only some twenty blocks, so the end of the previous request gets one too.
        older, recent_groups = split_last_groups(request.history, 3)
        reader = self.identity(request.model)
        recent = [message for group in recent_groups for message in _translate_group(reader, group)]
        for message in recent:
            if message["role"] == "user":
                _add_cache_marker(message["content"])
        return self._history_for(request.model).build_body(fields, older, last=recent)

    def downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        """Correct the model's traits from the server's error, and return whether they changed."""
        old = self._traits_of(request.model)
        if "bound to a different conversation" in error_detail and old.adaptive_thinking:
            new = old._replace(binds_thinking=True)
        elif re.search(r"adaptive(?! mode)|support the effort", error_detail):
            new = old._replace(adaptive_thinking=False, binds_thinking=False)
        elif limit := re.search(r"max_tokens: \d+ > (\d{1,9})", error_detail):
            new = old._replace(max_tokens=int(limit[1]))
        else:
            new = old
        if new == old:
            return False
        self._corrected_traits[request.model] = new
        return True

    def forget_downgrades(self, model: str) -> None:
        """Go back to the traits in the model's description."""
        self._corrected_traits.pop(model, None)

    def _traits_of(self, model: str) -> AnthropicTraits:
        return self._corrected_traits.get(model) or self.traits.get(model, AnthropicTraits())

    def _thinking_fields(self, request: ModelRequest, traits: AnthropicTraits, max_tokens: int) -> Json:
        # For `none` nothing is sent, since some models reject `disabled`.
        effort = request.sampling.reasoning_effort.replace("none", "")
        if traits.adaptive_thinking and (effort or traits.binds_thinking):
            binding = {"prefix_mismatch_behavior": "drop_block"} if traits.binds_thinking else None
            return {
                "thinking": omit_unset(type="adaptive", display="summarized", block_binding=binding),
                "output_config": omit_unset(effort=effort.replace("minimal", "low")),
            }

        if not effort or max_tokens <= _MIN_THINKING_BUDGET:
            return {}
        # With a budget, thinking cannot start in the middle of a turn's tool calls, as after a change of model.
        if _turn_began_without_thinking(self.identity(request.model), request.history):
            return {}
        budget = min(_THINKING_BUDGETS.get(effort, _MAX_THINKING_BUDGET), max_tokens // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _MIN_THINKING_BUDGET)}}

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate_group, self.identity(model)))


def _turn_began_without_thinking(reader: ModelIdentity, history: Sequence[Message]) -> bool:
    """Return whether there is a reply since the last prompt, and the first such has no reasoning for this reader."""
    first_reply = None
    for message in reversed(history):
        if isinstance(message, UserMessage):
            break
        if isinstance(message, AssistantMessage):
            first_reply = message
    return first_reply is not None and all(part for part, _ in ordered_parts(first_reply, reader))


def _translate_group(reader: ModelIdentity, group: MessageGroup) -> list[Json]:
    """Return a group as a single message, since the two roles must alternate."""
    role = "assistant" if isinstance(group[0], AssistantMessage) else "user"
    messages = detach_result_images(group, only_errors=True)  # A result with `is_error` may hold only text.
    blocks = [block for message in messages for block in _content_blocks(reader, message)]
    return [{"role": role, "content": blocks or _text_blocks(EMPTY_TEXT)}]


def _content_blocks(reader: ModelIdentity, message: Message) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield from map(_image_block, message.images)
            yield from _text_blocks(message.text)
        case ToolMessage():
            content = [*_text_blocks(message.text), *map(_image_block, message.images)] or _text_blocks(EMPTY_TEXT)
            error_flag = {"is_error": True} if message.is_error else {}
            yield {"type": "tool_result", "tool_use_id": message.call.id, "content": content, **error_flag}
        case AssistantMessage():
            for part, fields in ordered_parts(message, reader):
                if part is None:
                    yield fields
                elif isinstance(part, ToolCall):
                    yield {"type": "tool_use", "id": part.id, "name": part.name, "input": parse_arguments(part)}
                else:
                    yield from _text_blocks(part)


def _text_blocks(text: str) -> list[Json]:
    """Return one text block, or none for a blank text, which the API rejects."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _image_block(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": to_base64(image)}}


def _add_cache_marker(blocks: list[Json]) -> None:
    if blocks:
        blocks[-1]["cache_control"] = CACHE_MARKER


class _AnthropicPendingBlock:
    """A content block whose deltas are still arriving."""

    def __init__(self, start: _AnthropicContent) -> None:
        self.start = start
        self.content = io.StringIO()
        self.signature = io.StringIO()


class AnthropicParser(OrderedReplyParser):
    """Parses a streamed Messages reply."""

    def __init__(self, author: ModelIdentity, listener: Listener) -> None:
        super().__init__(author, listener)
        self._blocks: dict[int, _AnthropicPendingBlock] = {}
        self._token_counts: dict[str, int] = {}

    def _on_json_event(self, event_type: str, data: bytes) -> None:
        match event_type:
            case "content_block_delta":
                event = decode_or_raise(_decode_event, data)
                block = self._blocks.get(event.index)
                if event.delta and block:
                    self._extend_block(block, event.delta)
            case "content_block_start":
                event = decode_or_raise(_decode_event, data)
                self._buffer.add_size(len(data))
                block = _AnthropicPendingBlock(event.content_block or _AnthropicContent())
                self._blocks[event.index] = block
                self._extend_block(block, block.start)
            case "message_start" | "message_delta":
                event = decode_or_raise(_decode_event, data)
                self._update_usage((event.message or event).usage or {})
                if event.delta and event.delta.stop_reason:
                    self._on_stop_reason(event.delta.stop_reason, event.delta.stop_details or {})
            case "message_stop":
                for block in self._blocks.values():
                    self._record_block(block)
                self.reply_complete = True
                self.stream_ended = True

    def _extend_block(self, block: _AnthropicPendingBlock, delta: _AnthropicContent) -> None:
        if delta.text:
            self._buffer.add_text(delta.text)
        if delta.thinking:
            self._buffer.add_reasoning(delta.thinking)
        block.content.write(delta.text or delta.thinking or delta.partial_json or "")
        block.signature.write(delta.signature or "")
        self._buffer.add_size(len(delta.partial_json or "") + len(delta.signature or ""))

    def _record_block(self, block: _AnthropicPendingBlock) -> None:
        """Add a finished block to the reply. Reasoning with no signature is not recorded, since it cannot go back."""
        start = block.start
        content = block.content.getvalue()
        signature = block.signature.getvalue()
        match start.type:
            case "text":
                self._order.add_text(len(fix_surrogates(content)))
            case "thinking" if signature:
                thinking = fix_surrogates(content)
                self._order.add_reasoning({"type": "thinking", "thinking": thinking, "signature": signature})
            case "redacted_thinking" if start.data:
                self._order.add_reasoning({"type": "redacted_thinking", "data": start.data})
            case "tool_use":
                if not content and start.input:  # Some servers send the whole input at the start, with no deltas.
                    content = lenient_json.encode(start.input).decode()
                self._calls.append(make_tool_call(start.id, start.name, content))
                self._order.add_call()

    def _update_usage(self, usage: Json) -> None:
        """Merge in new running totals. Anthropic's `input_tokens` leaves out what the cache read or wrote."""
        self._token_counts |= {name: token_count(value) for name, value in usage.items() if value is not None}
        cache_read = self._token_counts.get("cache_read_input_tokens", 0)
        cache_write = self._token_counts.get("cache_creation_input_tokens", 0)
        self._usage = Usage(
            input_tokens=self._token_counts.get("input_tokens", 0) + cache_read + cache_write,
            output_tokens=self._token_counts.get("output_tokens", 0),
            cached_tokens=cache_read,
            cache_write_tokens=cache_write,
        )

    def _on_stop_reason(self, reason: str, details: Json) -> None:
        if reason == "refusal":
            raise errors.blocked(errors.describe_refusal(details) or reason, self._usage)
        self._apply_finish_reason(reason)


class AnthropicClient(HttpModelClient):
    """The client for Anthropic, and for servers that copy its API."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        # The copies differ on which header they want the key in.
        is_bearer_token = backend.key_env == providers.ANTHROPIC_TOKEN_ENV
        key = ApiKey(backend, env, (AUTHORIZATION, "x-api-key") if is_bearer_token else ("x-api-key", AUTHORIZATION))
        endpoint = Endpoint(backend, key, HttpSession(env, read_timeout), headers=_VERSION_HEADER)
        super().__init__(backend, endpoint)
        self._builder = AnthropicRequestBuilder(backend.name)

    async def models(self) -> list[ModelInfo]:
        """Return the models on every page of the server's list."""
        by_id: dict[str, ModelInfo] = {}
        cursor = ""
        for _ in range(MAX_PAGES):
            page = await self._endpoint.fetch(f"models?limit=1000{cursor}", _decode_model_page)
            by_id |= {model.id: model.to_info() for model in page.data or ()}
            if not (page.has_more and page.data):
                break
            cursor = f"&after_id={quote(fix_surrogates(page.data[-1].id), safe='')}"
        return list(by_id.values())

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        await self._get_model_info(request.model)  # This sets the model's traits.
        parser = AnthropicParser(self._builder.identity(request.model), listener)
        body = self._builder.build_body(request)
        return await self._endpoint.stream("messages", body, parser, self._builder.build_headers(request.model))

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        return self._builder.downgrade(error_detail, request)

    def _forget_downgrades(self, model: str) -> None:
        self._builder.forget_downgrades(model)

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        """Ask for a model by name, since the list lacks aliases, and set its traits."""
        configured_window = self._backend.context or 0
        # These traits stay if the request fails.
        self._builder.traits[name] = AnthropicTraits.from_limits(
            max_output=0, window=configured_window, adaptive_thinking=True
        )
        model = await self._endpoint.fetch(f"models/{quote(name, safe='')}", _decode_model)
        info = model.to_info()
        self._builder.traits[name] = AnthropicTraits.from_limits(
            max_output=token_count(model.max_tokens),
            window=info.window or configured_window,
            adaptive_thinking=model.supports("thinking", "types", "adaptive") is not False,
        )
        return info


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> AnthropicClient:
    """Return a client for a backend with `api = anthropic`."""
    return AnthropicClient(backend, env, bus.limits.model_seconds)
