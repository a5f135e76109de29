"""Kiro's API, which is not published. Its sign-in is in `kiro_auth`."""

import functools
import io
import uuid
from typing import Any

from msgspec import Struct

from actors.backends import errors, finish_reasons, lenient_json
from actors.backends.auth import ApiKey, has_key
from actors.backends.client import MAX_PAGES, HttpModelClient
from actors.backends.errors import ProviderError
from actors.backends.history import CACHED_MODELS, EncodedHistory, MessageGroup, split_last_groups
from actors.backends.http.aws_events import AwsFrame, AwsFrameSplitter
from actors.backends.http.endpoint import Endpoint, EndpointError
from actors.backends.http.session import HttpSession
from actors.backends.lenient_json import LenientDecoder, fix_surrogates, token_count
from actors.backends.providers.kiro_auth import KiroSignIn
from actors.backends.reply_buffer import ReplyBuffer
from actors.backends.reply_parser import decode_or_raise, make_tool_call
from actors.backends.request import (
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
    Listener,
    ModelInfo,
    ModelRequest,
    Reply,
    ToolMessage,
    Usage,
    UserMessage,
)
from protocol.bus import Bus
from protocol.config.backends import Backend
from protocol.config.providers import KIRO
from protocol.messages.toolhost import Tool

_ORIGIN = "CLI"
"""In Amazon's SDK this means any command-line caller, whereas KIRO_CLI would name Kiro's own program."""
_NO_LIST_STATUSES = (400, 404)
"""How a host says that it does not know an operation."""
_COMMON_HEADERS = {
    "Content-Type": "application/x-amz-json-1.0",
    "X-Amzn-Codewhisperer-Optout": "true",  # Declines to have the user's code used to improve the service.
}
# Every request goes to the same path, and a header names the operation.
_GENERATE_HEADERS = {"X-Amz-Target": "AmazonCodeWhispererStreamingService.GenerateAssistantResponse"}
_LIST_MODELS_HEADERS = {"X-Amz-Target": "AmazonCodeWhispererService.ListAvailableModels"}
_EXCEPTION_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}
"""The HTTP status that an exception inside a stream stands for."""


class _KiroEvent(Struct, rename="camel"):
    """The payload of any frame of a reply."""

    content: str | None = None
    text: str | None = None
    tool_use_id: str | None = None
    name: str | None = None
    input: Any = None
    stop: bool | None = None
    token_usage: Json | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    message: str | None = None
    reason: str | None = None


class _KiroModel(Struct, rename="camel"):
    """A model's description."""

    model_id: str
    token_limits: Json | None = None
    supported_input_types: list[str] | None = None

    def to_info(self) -> ModelInfo:
        """Convert to Ollie's description of a model."""
        window = token_count((self.token_limits or {}).get("maxInputTokens")) or None
        takes_images = "IMAGE" in self.supported_input_types if self.supported_input_types else None
        return ModelInfo(fix_surrogates(self.model_id), window, takes_images)


class _KiroModelPage(Struct, rename="camel"):
    """One page of the list of models."""

    models: list[_KiroModel]
    next_token: str | None = None


_decode_event = LenientDecoder(_KiroEvent)
_decode_model_page = LenientDecoder(_KiroModelPage)


class KiroRequestBuilder:
    """Builds the GenerateAssistantResponse requests of one backend."""

    def __init__(self) -> None:
        self._history_for = functools.lru_cache(CACHED_MODELS)(self._new_history)

    def build_body(self, request: ModelRequest, profile_arn: str) -> bytes:
        """Return the body of a request. The newest user message stands apart from the history, and holds the tools."""
        history, last_groups = split_last_groups(request.history, 1)
        if last_groups and not isinstance(last_groups[0][0], AssistantMessage):
            current_group = last_groups[0]
        else:
            history = request.history
            current_group = [UserMessage("Go on.")]
        if request.system:
            history = [*_system_exchange(request.system), *history]

        tools = [_tool_specification(tool) for tool in (*request.tools, *_placeholder_tools(request))]
        current_message = lenient_json.encode(_user_input(request.model, current_group, tools))

        conversation_id = uuid.uuid5(uuid.NAMESPACE_OID, request.cache_key) if request.cache_key else uuid.uuid4()
        fields = {"conversationId": str(conversation_id), "chatTriggerType": "MANUAL", "agentTaskType": "vibe"}
        # The state loses its closing brace, so that the current message can go inside it.
        open_state = self._history_for(request.model).build_body(fields, history)[:-1]
        profile = b'"profileArn":%s,' % lenient_json.encode(profile_arn) if profile_arn else b""
        return b'{%s"conversationState":%s,"currentMessage":%s}}' % (profile, open_state, current_message)

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate_group, model), field="history")


def _tool_specification(tool: Tool) -> Json:
    description = tool.description or tool.name
    specification = {"name": tool.name, "description": description, "inputSchema": {"json": tool_schema(tool)}}
    return {"toolSpecification": specification}


def _placeholder_tools(request: ModelRequest) -> list[Tool]:
    """Return a tool for each that the history calls and the request lacks. Kiro rejects a call of an undeclared one."""
    called = {message.call.name for message in request.history if isinstance(message, ToolMessage)}
    missing = called - {tool.name for tool in request.tools}
    return [Tool(name, "Not available. Do not call it.", args={}) for name in sorted(missing)]


@functools.lru_cache(CACHED_MODELS)
def _system_exchange(system: str) -> tuple[UserMessage, AssistantMessage]:
    """Return the system prompt as an opening exchange, since Kiro has no system role.

    It is cached because the encoded history stays valid only while it is given the same objects.
    """
    return UserMessage(system), AssistantMessage("I will follow these instructions.")


def _translate_group(model: str, group: MessageGroup) -> list[Json]:
    """Return a group as a single message, since the two sides must alternate."""
    if not isinstance(group[0], AssistantMessage):
        return [_user_input(model, group, tools=[])]
    tool_uses = [
        {"toolUseId": call.id, "name": call.name, "input": parse_arguments(call)}
        for message in group
        if isinstance(message, AssistantMessage)
        for call in message.calls
    ]
    content = "\n\n".join(message.text for message in group if message.text)
    return [{"assistantResponseMessage": {"content": content, **omit_unset(toolUses=tool_uses)}}]


def _user_input(model: str, group: MessageGroup, tools: list[Json]) -> Json:
    """Return a group of prompts and tool results as one `userInputMessage`."""
    results = [
        {
            "toolUseId": message.call.id,
            "content": [{"text": message.text or EMPTY_TEXT}],
            "status": "error" if message.is_error else "success",
        }
        for message in group
        if isinstance(message, ToolMessage)
    ]
    prompts = [message for message in detach_result_images(group) if isinstance(message, UserMessage)]
    images = [
        {"format": image.media_type.removeprefix("image/"), "source": {"bytes": to_base64(image)}}
        for prompt in prompts
        for image in prompt.images
    ]
    content = "\n\n".join(prompt.text for prompt in prompts if prompt.text)
    if not content:
        content = "Here are the results." if results else EMPTY_TEXT

    user_input = omit_unset(
        content=content,
        origin=_ORIGIN,
        modelId=model,
        images=images,
        userInputMessageContext=omit_unset(toolResults=results, tools=tools),
    )
    return {"userInputMessage": user_input}


class _KiroPendingCall:
    """A tool call whose fragments are still arriving."""

    def __init__(self) -> None:
        self.name = ""
        self.arguments = io.StringIO()
        self.is_complete = False


class KiroParser:
    """Parses Kiro's reply, an AWS event stream. No event marks its end, so it is complete only when the body ends."""

    reply_complete = False
    stream_ended = False

    def __init__(self, listener: Listener) -> None:
        self._frames = AwsFrameSplitter()
        self._buffer = ReplyBuffer(listener)
        self._calls: dict[str, _KiroPendingCall] = {}
        self._usage = Usage()
        self._cut_off = False
        self._refusal = ""

    @property
    def reply_size(self) -> int:
        """How much the model has written so far."""
        return self._buffer.size

    def feed(self, data: bytes) -> None:
        """Parse the next bytes of the response."""
        for frame in self._frames.feed(data):
            if frame.headers.get(":message-type") != "event":
                raise _error_from_frame(frame)
            self._on_event(frame)

    def end(self) -> Reply:
        """Return the reply, or raise ProviderError if the response ended inside a frame or a tool call."""
        if self._refusal:
            raise errors.blocked(self._refusal, self._usage)
        self._frames.end()
        if not (self._cut_off or all(call.is_complete for call in self._calls.values())):
            raise errors.transient("the stream ended in the middle of a call")

        text, reasoning = self._buffer.end()
        calls = [make_tool_call(call_id, call.name, call.arguments.getvalue()) for call_id, call in self._calls.items()]
        return Reply(text=text, reasoning=reasoning, calls=tuple(calls), usage=self._usage, cut_off=self._cut_off)

    def _on_event(self, frame: AwsFrame) -> None:
        match frame.headers.get(":event-type"):
            case "assistantResponseEvent":
                self._buffer.add_text(decode_or_raise(_decode_event, frame.payload).content or "")
            case "reasoningContentEvent":
                self._buffer.add_reasoning(decode_or_raise(_decode_event, frame.payload).text or "")
            case "toolUseEvent":
                self._buffer.add_size(len(frame.payload))
                self._extend_call(decode_or_raise(_decode_event, frame.payload))
            case "metadataEvent":
                self._on_metadata(decode_or_raise(_decode_event, frame.payload))
            case "invalidStateEvent":
                raise _error_from_frame(frame)

    def _extend_call(self, event: _KiroEvent) -> None:
        call = self._calls.setdefault(event.tool_use_id or "", _KiroPendingCall())
        if not call.is_complete:
            call.arguments.write(lenient_json.as_text(event.input or ""))
            call.name = call.name or event.name or ""
            call.is_complete = bool(event.stop)

    def _on_metadata(self, event: _KiroEvent) -> None:
        reason = event.stop_reason or ""
        finish_reasons.raise_if_failed(reason)
        self._cut_off |= finish_reasons.is_cut_off(reason)
        if finish_reasons.is_refusal(reason):
            self._refusal = errors.describe_refusal((event.stop_details or {}).get("refusal")) or reason
        if usage := event.token_usage:
            cache_read = token_count(usage.get("cacheReadInputTokens"))
            cache_write = token_count(usage.get("cacheWriteInputTokens"))
            self._usage = Usage(
                input_tokens=token_count(usage.get("uncachedInputTokens")) + cache_read + cache_write,
                output_tokens=token_count(usage.get("outputTokens")),
                cached_tokens=cache_read,
                cache_write_tokens=cache_write,
            )


def _error_from_frame(frame: AwsFrame) -> ProviderError:
    headers = frame.headers
    event = _decode_event(frame.payload) or _KiroEvent()
    name = headers.get(":exception-type") or headers.get(":error-code") or ""
    message = event.message or headers.get(":error-message") or name
    status = _EXCEPTION_STATUSES.get(name.lower(), 0)
    return ProviderError(message, status=status, labels=f"{name} {event.reason or ''}")


class KiroClient(HttpModelClient):
    """The client for Kiro. It uses the backend's key if there is one, and otherwise the Kiro CLI's sign-in."""

    def __init__(self, backend: Backend, env: dict[str, str], read_timeout: float) -> None:
        self._sign_in = None if has_key(backend) else KiroSignIn(backend, env)
        credentials = self._sign_in or ApiKey(backend, env)
        endpoint = Endpoint(backend, credentials, HttpSession(env, read_timeout), headers=_COMMON_HEADERS)
        super().__init__(backend, endpoint)
        self._builder = KiroRequestBuilder()

    async def models(self) -> list[ModelInfo]:
        """Return the server's list of models. Kiro's usual host has none, and then only the default is known."""
        try:
            return await self._fetch_models()
        except EndpointError as error:
            if error.status not in _NO_LIST_STATUSES:
                raise
            return [ModelInfo(name) for name in dict.fromkeys((*KIRO.models, self._backend.model)) if name]

    async def _fetch_models(self) -> list[ModelInfo]:
        by_id: dict[str, ModelInfo] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            fields = omit_unset(origin=_ORIGIN, profileArn=await self._get_profile_arn(), nextToken=cursor)
            page = await self._endpoint.fetch("", _decode_model_page, lenient_json.encode(fields), _LIST_MODELS_HEADERS)
            by_id |= {model.model_id: model.to_info() for model in page.models}
            cursor = page.next_token
            if not cursor:
                break
        return list(by_id.values())

    async def _send(self, request: ModelRequest, listener: Listener) -> Reply:
        body = self._builder.build_body(request, await self._get_profile_arn())
        return await self._endpoint.stream("", body, KiroParser(listener), _GENERATE_HEADERS)

    async def _get_profile_arn(self) -> str:
        if not self._sign_in:
            return ""
        await self._sign_in.headers()  # The profile is read along with the token.
        return self._sign_in.profile_arn


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> KiroClient:
    """Return a client for a backend with `api = kiro`."""
    return KiroClient(backend, env, bus.limits.model_seconds)
