"""Kiro, with the sign-in of its command-line program. Its API is not published."""

import functools
import io
import uuid
from typing import Any

import msgspec
from msgspec import Struct

from actors.backends import auth, errors, lenient_json, request
from actors.backends.client import MOST_PAGES, HttpClient
from actors.backends.errors import Complaint
from actors.backends.http.aws_events import Frame, Frames
from actors.backends.http.endpoint import Endpoint
from actors.backends.http.session import Web
from actors.backends.providers.kiro_auth import KiroSignIn
from actors.backends.request import EncodedHistory, Json, Turn, given, split
from actors.backends.stream import Draft, parsed
from actors.backends.types import (
    AssistantMessage,
    Listener,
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
from protocol.messages.toolhost import Tool

# Turns a query into the body of a GenerateAssistantResponse request. No I/O.


ORIGIN = "KIRO_CLI"


class Requests:
    def __init__(self) -> None:
        self._history = functools.lru_cache(2)(self._new_history)

    def body(self, query: ModelRequest, profile: str) -> bytes:
        earlier, last = split(query.history, 1)
        if not last or isinstance(last[0][0], AssistantMessage):
            earlier, last = query.history, [[UserMessage("Go on.")]]
        tools = [
            {
                "name": tool.name,
                "description": tool.description or tool.name,
                "inputSchema": {"json": request.schema(tool)},
            }
            for tool in (*query.tools, *_withdrawn(query))
        ]
        current = _asked(query.model, last[0], [{"toolSpecification": tool} for tool in tools])
        conversation = uuid.uuid5(uuid.NAMESPACE_OID, query.cache_key) if query.cache_key else uuid.uuid4()
        fields = {"conversationId": str(conversation), "chatTriggerType": "MANUAL", "agentTaskType": "vibe"}
        if query.system:
            earlier = [*_briefing(query.system), *earlier]
        state = self._history(query.model).body(fields, None, earlier)
        account = b'"profileArn":%s,' % lenient_json.encode(profile) if profile else b""
        return b'{%s"conversationState":%s,"currentMessage":%s}}' % (account, state[:-1], lenient_json.encode(current))

    def _new_history(self, model: str) -> EncodedHistory:
        return EncodedHistory(functools.partial(_translate, model), "history")


def _withdrawn(query: ModelRequest) -> list[Tool]:
    """A history is refused if it has a call of a tool that is not declared."""
    called = {message.call.name for message in query.history if isinstance(message, ToolMessage)}
    missing = called - {tool.name for tool in query.tools}
    return [Tool(name, "Not available. Do not call it.", {}) for name in sorted(missing)]


@functools.lru_cache(2)
def _briefing(system: str) -> tuple[UserMessage, AssistantMessage]:
    """There is no system role. The same objects each time keep the encoded history good."""
    return UserMessage(system), AssistantMessage("I will follow these instructions.")


def _translate(model: str, turn: Turn) -> list[Json]:
    """The two sides must alternate, so each turn is one message."""
    if not isinstance(turn[0], AssistantMessage):
        return [_asked(model, turn, [])]
    uses = [
        {"toolUseId": call.id, "name": call.name, "input": request.arguments(call)}
        for message in turn
        if isinstance(message, AssistantMessage)
        for call in message.calls
    ]
    content = "\n\n".join(message.text for message in turn if message.text)
    return [{"assistantResponseMessage": {"content": content, **given(toolUses=uses)}}]


def _asked(model: str, turn: Turn, tools: list[Json]) -> Json:
    results = [
        {
            "toolUseId": message.call.id,
            "content": [{"text": message.text or request.NOTHING}],
            "status": "error" if message.is_error else "success",
        }
        for message in turn
        if isinstance(message, ToolMessage)
    ]
    prompts = [message for message in request.with_text_results(turn) if isinstance(message, UserMessage)]
    images = [
        {"format": image.media_type.removeprefix("image/"), "source": {"bytes": request.encoded(image)}}
        for prompt in prompts
        for image in prompt.images
    ]
    content = "\n\n".join(prompt.text for prompt in prompts if prompt.text)
    message = given(
        content=content or ("Here are the results." if results else request.NOTHING),
        origin=ORIGIN,
        modelId=model,
        images=images,
        userInputMessageContext=given(toolResults=results, tools=tools),
    )
    return {"userInputMessage": message}


# Parses Kiro's reply, which has no last marker: the end of the body is the end. No I/O.


_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}


class _Event(Struct, rename="camel"):
    content: str | None = None
    text: str | None = None
    tool_use_id: str | None = None
    name: str | None = None
    input: Any = None
    stop: bool | None = None
    token_usage: Json | None = None
    stop_reason: str | None = None
    message: str | None = None
    reason: str | None = None


_event = lenient_json.Decoder(_Event)


class _Call:
    def __init__(self) -> None:
        self.name = ""
        self.arguments = io.StringIO()
        self.stopped = False


class KiroStream:
    whole = over = False

    def __init__(self, listener: Listener) -> None:
        self._frames = Frames()
        self._draft = Draft(listener)
        self._calls: dict[str, _Call] = {}
        self._usage = Usage()
        self._cut_off = False

    def feed(self, data: bytes) -> None:
        for frame in self._frames.feed(data):
            if frame.headers.get(":message-type") != "event":
                raise _complaint(frame)
            self._take(frame)

    def end(self) -> Reply:
        self._frames.end()
        if not (self._cut_off or all(call.stopped for call in self._calls.values())):
            raise errors.broken("the stream ended in the middle of a call")
        text, reasoning = self._draft.end()
        calls = tuple(
            ToolCall(*map(lenient_json.mend, (id, call.name, call.arguments.getvalue())))
            for id, call in self._calls.items()
        )
        return Reply(text, reasoning, calls, None, self._usage, self._cut_off)

    def _take(self, frame: Frame) -> None:
        match frame.headers.get(":event-type"):
            case "assistantResponseEvent":
                self._draft.say(parsed(_event, frame.payload).content or "")
            case "reasoningContentEvent":
                self._draft.think(parsed(_event, frame.payload).text or "")
            case "toolUseEvent":
                self._draft.count(len(frame.payload))
                self._fragment(parsed(_event, frame.payload))
            case "metadataEvent":
                self._account(parsed(_event, frame.payload))
            case "invalidStateEvent":
                raise _complaint(frame)

    def _fragment(self, event: _Event) -> None:
        call = self._calls.setdefault(event.tool_use_id or "", _Call())
        if not call.stopped:
            piece = event.input or ""
            call.arguments.write(piece if isinstance(piece, str) else lenient_json.encode(piece).decode())
            call.name, call.stopped = call.name or event.name or "", bool(event.stop)

    def _account(self, event: _Event) -> None:
        self._cut_off |= event.stop_reason == "MAX_TOKENS"
        if usage := event.token_usage:
            fresh, read, written, output = (
                lenient_json.count(usage.get(f"{name}Tokens"))
                for name in ("uncachedInput", "cacheReadInput", "cacheWriteInput", "output")
            )
            self._usage = Usage(fresh + read + written, output, read, cache_write_tokens=written)


def _complaint(frame: Frame) -> Complaint:
    headers, said = frame.headers, _event(frame.payload) or _Event()
    name = headers.get(":exception-type") or headers.get(":error-code") or ""
    words = said.message or headers.get(":error-message") or name
    return Complaint(words, status=_STATUSES.get(name.lower(), 0), labels=f"{name} {said.reason or ''}")


_HEADERS = {"Content-Type": "application/x-amz-json-1.0", "X-Amzn-Codewhisperer-Optout": "true"}
"""The second declines to have the user's code used to improve the service."""
_ANSWER = {"X-Amz-Target": "AmazonCodeWhispererStreamingService.GenerateAssistantResponse"}
_LIST = {"X-Amz-Target": "AmazonCodeWhispererService.ListAvailableModels"}


class _Card(msgspec.Struct, rename="camel"):
    model_id: str
    token_limits: Json | None = None
    supported_input_types: list[str] | None = None

    def model(self) -> ModelInfo:
        window = lenient_json.count((self.token_limits or {}).get("maxInputTokens")) or None
        sees = "IMAGE" in self.supported_input_types if self.supported_input_types else None
        return ModelInfo(lenient_json.mend(self.model_id), window, sees)


class _Page(msgspec.Struct, rename="camel"):
    models: list[_Card]
    next_token: str | None = None


_page = lenient_json.Decoder(_Page)


class KiroClient(HttpClient):
    def __init__(self, backend: Backend, env: dict[str, str], silence: float) -> None:
        self._account = None if auth.is_set(backend) else KiroSignIn(backend, env)
        key = self._account or auth.Key(backend, env)
        super().__init__(backend, Endpoint(backend, key, Web(env, silence), _HEADERS))
        self._requests = Requests()

    async def models(self) -> list[ModelInfo]:
        found: dict[str, ModelInfo] = {}
        after = None
        for _ in range(MOST_PAGES):
            wish = given(origin=ORIGIN, profileArn=await self._profile(), nextToken=after)
            page = await self._endpoint.fetch("", _page, lenient_json.encode(wish), _LIST)
            found |= {card.model_id: card.model() for card in page.models}
            if not (after := page.next_token):
                break
        return list(found.values())

    async def _ask(self, query: ModelRequest, listener: Listener) -> Reply:
        body = self._requests.body(query, await self._profile())
        return await self._endpoint.stream("", body, KiroStream(listener), _ANSWER)

    async def _profile(self) -> str:
        if not self._account:
            return ""
        await self._account.headers()
        return self._account.profile


def connect(backend: Backend, env: dict[str, str], bus: Bus) -> KiroClient:
    return KiroClient(backend, env, bus.limits.model_seconds)
