"""Google's Gemini API."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from actors.backends import errors, lenient_json
from actors.backends.auth import ApiKey
from actors.backends.client import MAX_PAGES, HttpModelClient
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.part_order import ModelIdentity, ordered_parts
from actors.backends.reply_parser import OrderedReplyParser, decode_or_raise, make_tool_call
from actors.backends.request import (
    EMPTY_TEXT,
    SKIP_SIGNATURE,
    Json,
    detach_result_images,
    omit_unset,
    parse_arguments,
    to_base64,
    tool_schema,
)
from actors.backends.sampling import nearest_effort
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
from protocol.config.backends import Backend

_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_MAX_THINKING_BUDGET = 24_576
_THINKING_LEVELS = ("minimal", "low", "medium", "high", "xhigh")
"""The levels that the API has. A model that lacks one says so, and is then sent the nearest."""
_BASIC_THINKING_LEVELS = ("low", "medium", "high")
_HAS_BASIC_LEVELS = re.compile(r"gemini-3\.[78]-flash(?!-lite)")
_GEMINI_3_OR_LATER = re.compile(r"gemini-(?![12]\b)")
"""Aliases such as `gemini-flash-latest` count."""
_CUT_OFF_REASONS = ("MAX_TOKENS", "CONTINUATION")
_BLOCKED_REASONS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")


class _GeminiCall(Struct):
    """A tool call, which always comes whole."""

    id: str | None = None
    name: str | None = None
    args: Any = None


class _GeminiPart(Struct, rename="camel"):
    """A piece of text or reasoning, or a tool call. Any of them may be signed."""

    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _GeminiCall | None = None


class _GeminiContent(Struct):
    """The parts that one chunk adds to a reply."""

    parts: list[_GeminiPart] | None = None


class _GeminiCandidate(Struct, rename="camel"):
    """One of a response's alternative replies. Ollie asks for only one."""

    content: _GeminiContent | None = None
    finish_reason: str | None = None
    safety_ratings: list[Json] | None = None


class _GeminiFeedback(Struct, rename="camel"):
    """Why a prompt was blocked, if it was."""

    block_reason: str | None = None
    safety_ratings: list[Json] | None = None


class _GeminiChunk(Struct, rename="camel"):
    """One event of a streamed reply."""

    candidates: list[_GeminiCandidate] | None = None
    prompt_feedback: _GeminiFeedback | None = None
    usage_metadata: Json | None = None


class _GeminiModel(Struct, rename="camel"):
    """A model's description."""

    name: str
    input_token_limit: Any = None
    supported_generation_methods: tuple[str, ...] = ("generateContent",)

    def to_info(self) -> ModelInfo:
        """Convert to Ollie's description of a model."""
        name = fix_surrogates(self.name).removeprefix("models/")
        return ModelInfo(name, token_count(self.input_token_limit) or None)


class _GeminiModelPage(Struct, rename="camel"):
    """One page of the list of models."""

    models: list[_GeminiModel] = []
    next_page_token: str | None = None


_decode_chunk = LenientDecoder(_GeminiChunk)
_decode_model = LenientDecoder(_GeminiModel)
_decode_model_page = LenientDecoder(_GeminiModelPage)


class GeminiRequestBuilder:
    """Builds the generateContent requests of one backend."""

    def __init__(self, backend_name: str) -> None:
        self._backend_name = backend_name
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)
        self._models_without_thinking: set[str] = set()

    def identity(self, model: str) -> ModelIdentity:
        """Return the identity under which a model's provider state is kept."""
        return ModelIdentity(self._backend_name, model, "gemini")

    def build_body(self, request: ModelRequest) -> bytes:
        """Return the body of a request."""
        sampling = request.sampling
        generation_config = omit_unset(
            maxOutputTokens=sampling.max_tokens,
            temperature=sampling.temperature,
            topP=sampling.top_p,
            stopSequences=sampling.stop,
            thinkingConfig=None if request.model in self._models_without_thinking else _thinking_config(request),
        )
        fields: Json = {"generationConfig": generation_config}
        if request.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool_schema(tool)}
                for tool in request.tools
            ]
            fields["tools"] = [{"functionDeclarations": declarations}]
        if request.system:
            fields["systemInstruction"] = {"parts": [{"text": request.system}]}
        return self._history_for(request.model).build_body(fields, request.history)

    def downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        """Stop asking for thinking if the server rejects it and the user set no effort. Return whether that is new."""
        if request.sampling.reasoning_effort or request.model in self._models_without_thinking:
            return False
        if "thinking" not in error_detail.lower():
            return False
        self._models_without_thinking.add(request.model)
        return True

    def forget_downgrades(self, model: str) -> None:
        """Go back to asking a model for its thinking."""
        self._models_without_thinking.discard(model)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate_group, self.identity(model)), field="contents")


def _thinking_config(request: ModelRequest) -> Json:
    """Return the thinking settings. Gemini 2 takes a budget of tokens, and later models take a level."""
    effort = request.sampling.reasoning_effort
    if effort and "gemini-2" in request.model:
        budget = _THINKING_BUDGETS.get(effort, _MAX_THINKING_BUDGET)
        return {"includeThoughts": effort != "none", "thinkingBudget": budget}
    levels = _BASIC_THINKING_LEVELS if _HAS_BASIC_LEVELS.search(request.model) else _THINKING_LEVELS
    return omit_unset(includeThoughts=True, thinkingLevel=nearest_effort(effort, levels).upper())


def _translate_group(reader: ModelIdentity, group: MessageGroup) -> list[Json]:
    """Return one content for each run of messages of one type, since tool results must be alone in theirs."""
    if not _GEMINI_3_OR_LATER.search(reader.model):  # Earlier models take no image inside a result.
        group = detach_result_images(group)
    contents: list[Json] = []
    for message_type, messages in itertools.groupby(group, type):
        role = "model" if message_type is AssistantMessage else "user"
        parts = [part for message in messages for part in _translate_message(reader, message)]
        contents.append({"role": role, "parts": parts})
    return contents


def _translate_message(reader: ModelIdentity, message: Message) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield from map(_image_part, message.images)
            yield {"text": message.text or EMPTY_TEXT}
        case ToolMessage(call):
            response = {"error" if message.is_error else "output": message.text}
            images = omit_unset(parts=[_image_part(image) for image in message.images])
            yield {"functionResponse": {"id": call.id, "name": call.name, "response": response, **images}}
        case AssistantMessage():
            yield from _assistant_parts(reader, message)


def _image_part(image: Image) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": to_base64(image)}}


def _assistant_parts(reader: ModelIdentity, message: AssistantMessage) -> Iterator[Json]:
    for part, fields in ordered_parts(message, reader):
        if isinstance(part, ToolCall):
            if not fields and part is message.calls[0]:  # A message's first call is rejected without a signature.
                fields = {"thoughtSignature": SKIP_SIGNATURE}
            yield {"functionCall": {"id": part.id, "name": part.name, "args": parse_arguments(part)}} | fields
        elif part or fields:
            yield fields if part is None else {"text": part} | fields


class GeminiParser(OrderedReplyParser):
    """Parses a streamed generateContent reply. Its events have no type, and none marks the end of the stream."""

    def _on_json_event(self, event_type: str, data: bytes) -> None:
        chunk = decode_or_raise(_decode_chunk, data)
        if chunk.usage_metadata:
            self._usage = _convert_usage(chunk.usage_metadata)
        feedback = chunk.prompt_feedback or _GeminiFeedback()
        if feedback.block_reason:
            raise errors.blocked(_describe_block(feedback.block_reason, feedback.safety_ratings), self._usage)
        if not chunk.candidates:
            return

        candidate = chunk.candidates[0]
        parts = (candidate.content or _GeminiContent()).parts or []
        if any(part.function_call or part.thought_signature for part in parts):
            self._buffer.add_size(len(data))
        for part in parts:
            self._add_part(part)
        if candidate.finish_reason:
            self._on_finish_reason(candidate.finish_reason, candidate.safety_ratings)

    def _add_part(self, part: _GeminiPart) -> None:
        text = part.text or ""
        signature = omit_unset(thoughtSignature=part.thought_signature)
        if call := part.function_call:
            self._calls.append(make_tool_call(call.id, call.name, lenient_json.encode(call.args or {}).decode()))
            self._order.add_call(signature)
        elif part.thought:
            self._buffer.add_reasoning(text)
            if signature:
                self._order.add_reasoning({"text": text, "thought": True} | signature)
        else:
            self._buffer.add_text(text)
            self._order.add_text(len(text), signature)

    def _on_finish_reason(self, reason: str, safety_ratings: list[Json] | None) -> None:
        if reason.endswith(_BLOCKED_REASONS):
            raise errors.blocked(_describe_block(reason, safety_ratings), self._usage)
        if reason != "STOP" and reason not in _CUT_OFF_REASONS:  # Usually a malformed call, and the next may be good.
            raise errors.aborted(reason)
        self._cut_off = reason in _CUT_OFF_REASONS
        self.reply_complete = True


def _describe_block(reason: str, safety_ratings: list[Json] | None) -> str:
    """Return the reason for a block, with the categories of harm that caused it."""
    categories = [str(rating.get("category")) for rating in safety_ratings or () if rating.get("blocked")]
    return f"{reason}: {', '.join(categories)}" if categories else reason


def _convert_usage(usage: Json) -> Usage:
    return Usage(
        input_tokens=token_count(usage.get("promptTokenCount")),
        output_tokens=token_count(usage.get("candidatesTokenCount")) + token_count(usage.get("thoughtsTokenCount")),
        cached_tokens=token_count(usage.get("cachedContentTokenCount")),
    )


class GeminiClient(HttpModelClient):
    """The client for Gemini's own API."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        key = ApiKey(backend, env, header_names=("x-goog-api-key",))
        super().__init__(backend, Endpoint(backend, key, HttpSession(env, read_timeout)))
        self._builder = GeminiRequestBuilder(backend.name)

    async def models(self) -> list[ModelInfo]:
        """Return the models that can generate content, from every page of the server's list."""
        by_name: dict[str, ModelInfo] = {}
        cursor = ""
        for _ in range(MAX_PAGES):
            page = await self._endpoint.fetch(f"models?pageSize=1000{cursor}", _decode_model_page)
            for model in page.models:
                if "generateContent" in model.supported_generation_methods:
                    by_name[model.name] = model.to_info()
            if not page.next_page_token:
                break
            cursor = f"&pageToken={quote(fix_surrogates(page.next_page_token), safe='')}"
        return list(by_name.values())

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        path = f"{_model_path(request.model)}:streamGenerateContent?alt=sse"
        parser = GeminiParser(self._builder.identity(request.model), listener)
        return await self._endpoint.stream(path, self._builder.build_body(request), parser)

    def _downgrade(self, error_detail: str, request: ModelRequest) -> bool:
        return self._builder.downgrade(error_detail, request)

    def _forget_downgrades(self, model: str) -> None:
        self._builder.forget_downgrades(model)

    async def _fetch_model_info(self, name: str) -> ModelInfo:
        model = await self._endpoint.fetch(_model_path(name), _decode_model)
        return model.to_info()


def _model_path(model: str) -> str:
    return f"models/{quote(model.removeprefix('models/'), safe='')}"


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> GeminiClient:
    """Return a client for a backend with `api = gemini`."""
    return GeminiClient(backend, env, bus.limits.model_seconds)
