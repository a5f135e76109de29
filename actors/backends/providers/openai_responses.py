"""OpenAI's Responses API, used statelessly: the server stores nothing, and each request holds the whole history."""

import functools
import re
from typing import Any

from msgspec import Struct

from actors.backends import errors, lenient_json
from actors.backends.auth import ApiKey
from actors.backends.client import HttpModelClient
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.part_order import ModelIdentity, ordered_parts
from actors.backends.providers import openai_models
from actors.backends.reply_parser import OrderedReplyParser, decode_or_raise, make_tool_call
from actors.backends.request import (
    EMPTY_TEXT,
    MAX_CACHE_KEY_LENGTH,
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
    Usage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config.backends import Backend

_OPTION_REJECTIONS = {
    "include": r"(?i)encrypted content is not supported|\binclude\b",
    "summary": r"(?i)summar|'reasoning",
}
"""The options that Ollie adds by itself, and the errors with which a model that does not reason, or an unverified
account, rejects each."""
_MAX_ITEM_ID_LENGTH = 64


class _ResponsesItem(Struct):
    """An output item: a message, a function call, or reasoning."""

    type: str = ""
    id: str | None = None
    phase: str | None = None
    content: list[Json] | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _ResponsesUsage(Struct):
    """The token counts of a request."""

    input_tokens: Any = None
    output_tokens: Any = None
    input_tokens_details: Json | None = None


class _ResponsesResult(Struct):
    """The whole response, as the last event reports it."""

    output: list[_ResponsesItem] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _ResponsesEvent(Struct):
    """Any event of a streamed reply."""

    delta: str = ""
    item: _ResponsesItem | None = None
    response: _ResponsesResult | None = None


_decode_event = LenientDecoder(_ResponsesEvent)


class ResponsesRequestBuilder:
    """Builds the Responses requests of one backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend_name = backend.name
        self._has_full_api = backend.provider in ("openai", "copilot")
        """Other servers copy only part of the API."""
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)
        self._rejected_options: set[tuple[str, str]] = set()
        """Pairs of a model and a key of _OPTION_REJECTIONS."""

    def identity(self, model: str) -> ModelIdentity:
        """Return the identity under which a model's provider state is kept."""
        return ModelIdentity(self._backend_name, model, "responses")

    def build_body(self, request: ModelRequest) -> bytes:
        """Return the body of a request."""
        model = request.model
        sampling = request.sampling
        effort = sampling.reasoning_effort
        may_reason = effort != "none" if effort else self._has_full_api
        wants_summary = may_reason and (model, "summary") not in self._rejected_options
        fields = omit_unset(
            model=model,
            stream=True,
            store=False,
            include=None if (model, "include") in self._rejected_options else ["reasoning.encrypted_content"],
            reasoning=omit_unset(effort=effort, summary="auto" if wants_summary else None),
            max_output_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            prompt_cache_key=request.cache_key[:MAX_CACHE_KEY_LENGTH],
            tools=[{"type": "function", **function_tool(tool)["function"], "strict": False} for tool in request.tools],
        )

        # The system prompt is a message and not `instructions`, which some models leave out of the cached prefix.
        system_role = "developer" if self._has_full_api else "system"
        system = _message_item(system_role, request.system) if request.system else None
        return self._history_for(model).build_body(fields, request.history, first=system)

    def downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        """Stop sending the options that the server's error rejects. Return whether anything changed."""
        rejected = {
            (request.model, option)
            for option, pattern in _OPTION_REJECTIONS.items()
            if re.search(pattern, error_detail)
        }
        newly_rejected = rejected - self._rejected_options
        self._rejected_options |= newly_rejected
        return bool(newly_rejected)

    def forget_downgrades(self, model: str) -> None:
        """Go back to sending a model every option."""
        self._rejected_options -= {(model, option) for option in _OPTION_REJECTIONS}

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(self._translate_group, self.identity(model)), field="input")

    def _translate_group(self, reader: ModelIdentity, group: MessageGroup) -> list[Json]:
        messages = group if self._has_full_api else detach_result_images(group)
        return [item for message in messages for item in _translate_message(reader, message)]


def _translate_message(reader: ModelIdentity, message: Message) -> list[Json]:
    match message:
        case UserMessage():
            return [_message_item("user", _input_content(message))]
        case ToolMessage():
            return [{"type": "function_call_output", "call_id": message.call.id, "output": _input_content(message)}]
        case AssistantMessage():
            return _assistant_items(reader, message)


def _assistant_items(reader: ModelIdentity, message: AssistantMessage) -> list[Json]:
    """Return the items of an earlier reply.

    The server rejects reasoning without the item that followed it, and that item's id without the reasoning.
    """
    items: list[Json] = []
    follows_reasoning = False
    for part, fields in ordered_parts(message, reader):
        if part is None:
            items.append(fields)
            follows_reasoning = True
            continue

        may_send_id = follows_reasoning and len(fields.get("id", "")) <= _MAX_ITEM_ID_LENGTH
        item_id = fields.get("id") if may_send_id else None
        if isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            items.append({"type": "function_call", **omit_unset(id=item_id), **call})
        elif item_id:
            content = [{"type": "output_text", "text": part, "annotations": []}]
            items.append(_message_item("assistant", content) | fields | {"status": "completed"})
        elif part:
            items.append(_message_item("assistant", part) | omit_unset(phase=fields.get("phase")))

    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _message_item(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _input_content(message: UserMessage | ToolMessage) -> str | list[Json]:
    if not message.images:
        return message.text
    images = [{"type": "input_image", "image_url": to_data_url(image), "detail": "auto"} for image in message.images]
    return [{"type": "input_text", "text": message.text or EMPTY_TEXT}, *images]


class ResponsesParser(OrderedReplyParser):
    """Parses a streamed Responses reply. `max_tokens` is the output limit that the request set, if any.

    Deltas supply only the text and the reasoning. Calls and provider state come from each finished item, so no item
    index is needed, which llama.cpp does not send.
    """

    def __init__(self, author: ModelIdentity, listener: Listener, max_tokens: int | None = None) -> None:
        super().__init__(author, listener)
        self._max_tokens = max_tokens
        self._item_count = 0
        self._text_was_streamed = False
        """The current message's text came in deltas, so it must not be added again from the finished item."""
        self._has_reasoning = False
        self._needs_paragraph_break = False
        self._lost_reasoning = False
        """Some reasoning cannot be sent back, so neither can the ids of the items after it."""

    def _on_json_event(self, event_type: str, data: bytes) -> None:
        match event_type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._text_was_streamed = True
                self._buffer.add_text(decode_or_raise(_decode_event, data).delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                separator = "\n\n" if self._needs_paragraph_break else ""
                self._buffer.add_reasoning(separator + decode_or_raise(_decode_event, data).delta)
                self._has_reasoning = True
                self._needs_paragraph_break = False
            case "function_call_arguments.delta":  # The call is taken from its item, but this shows that it is coming.
                self._buffer.add_size(len(decode_or_raise(_decode_event, data).delta))
            case "reasoning_summary_part.added":
                self._needs_paragraph_break = self._has_reasoning
            case "output_item.done":
                self._buffer.add_size(len(data))
                self._record_item(decode_or_raise(_decode_event, data).item or _ResponsesItem())
            case "completed" | "incomplete":
                self._on_result(decode_or_raise(_decode_event, data).response or _ResponsesResult())
            case "failed":
                result = decode_or_raise(_decode_event, data).response or _ResponsesResult()
                error = errors.from_body(lenient_json.encode(result.error or "the server gave up on the answer"))
                error.usage = _convert_usage(result.usage or _ResponsesUsage())
                raise error

    def _record_item(self, item: _ResponsesItem) -> None:
        self._item_count += 1
        item_id = None if self._lost_reasoning else item.id
        match item.type:
            case "message":
                text = "".join(str(part.get("text") or part.get("refusal") or "") for part in item.content or ())
                if not self._text_was_streamed:
                    self._buffer.add_text(text)
                self._text_was_streamed = False
                self._order.add_text(len(fix_surrogates(text)), omit_unset(id=item_id, phase=item.phase))
            case "function_call":
                arguments = lenient_json.as_text(item.arguments or "")
                self._calls.append(make_tool_call(item.call_id, item.name, arguments))
                self._order.add_call(omit_unset(id=item_id))
            case "reasoning" if item.encrypted_content or item.content:
                fields = omit_unset(id=item.id, content=item.content, encrypted_content=item.encrypted_content)
                self._order.add_reasoning({"type": "reasoning", "summary": item.summary or [], **fields})
            case "reasoning":
                self._lost_reasoning = True

    def _on_result(self, result: _ResponsesResult) -> None:
        incomplete_reason = (result.incomplete_details or {}).get("reason")
        for item in (result.output or [])[self._item_count :]:  # The items that had no event of their own.
            self._record_item(item)

        self._usage = _convert_usage(result.usage or _ResponsesUsage())
        if incomplete_reason == "content_filter":
            raise errors.blocked(incomplete_reason, self._usage)

        # Ollama and llama.cpp call a reply complete even when they cut it off.
        reached_limit = self._max_tokens and self._usage.output_tokens >= self._max_tokens
        self._cut_off = bool(incomplete_reason or reached_limit)
        self.reply_complete = True
        self.stream_ended = True


def _convert_usage(usage: _ResponsesUsage) -> Usage:
    details = usage.input_tokens_details or {}
    return Usage(
        input_tokens=token_count(usage.input_tokens),
        output_tokens=token_count(usage.output_tokens),
        cached_tokens=token_count(details.get("cached_tokens")),
        cache_write_tokens=token_count(details.get("cache_write_tokens")),
    )


class ResponsesClient(HttpModelClient):
    """The client for any server that speaks the Responses API."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        super().__init__(backend, Endpoint(backend, ApiKey(backend, env), HttpSession(env, read_timeout)))
        self._builder = ResponsesRequestBuilder(backend)

    async def models(self) -> list[ModelInfo]:
        """Return the models that the server lists."""
        return await openai_models.list_models(self._endpoint)

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        parser = ResponsesParser(self._builder.identity(request.model), listener, request.sampling.max_tokens)
        return await self._endpoint.stream("responses", self._builder.build_body(request), parser)

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        return self._builder.downgrade(error_detail, request)

    def _forget_downgrades(self, model: str) -> None:
        self._builder.forget_downgrades(model)

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        return await openai_models.fetch_model_info(self._endpoint, self._backend.provider, name)


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> ResponsesClient:
    """Return a client for a backend with `api = responses`."""
    return ResponsesClient(backend, env, bus.limits.model_seconds)
