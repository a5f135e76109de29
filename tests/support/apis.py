"""One answer, and each failure, as each API sends it. `test_sdks` holds these to the vendors' own readers."""

import json
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from actors.backends.part_order import ModelIdentity
from actors.backends.providers.anthropic import AnthropicParser
from actors.backends.providers.gemini import GeminiParser
from actors.backends.providers.kiro import KiroParser
from actors.backends.providers.ollama import OllamaParser
from actors.backends.providers.openai_chat_parser import ChatParser
from actors.backends.providers.openai_responses import ResponsesParser
from actors.backends.types import ToolCall, Usage
from support.scripted_http import whole

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBtb2RlbA=="


class Answer(NamedTuple):
    """A reply to be encoded in any wire format."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False


RICH = Answer(
    "Caf\u00e9\u2028\U0001f600 first.",
    "Two at once.",
    (ToolCall("call_a", "shell", '{"cmd":"echo \u00e9"}'), ToolCall("call_b", "shell", '{"cmd":"true"}')),
)
USAGE = Usage(100, 20, 60, cache_write_tokens=30)


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def dumps(value):
    return json.dumps(value, ensure_ascii=False).encode()


def sse(*events):
    names = (b"event: %s\n" % event["type"].encode() if "type" in event else b"" for event in events)
    return b"".join(b"%sdata: %s\n\n" % (name, dumps(event)) for name, event in zip(names, events, strict=True))


def chat(answer):
    deltas = [{"role": "assistant"}]
    deltas += [{"reasoning_content": half} for half in halves(answer.reasoning)]
    deltas += [{"content": half} for half in halves(answer.text)]
    for index, call in enumerate(answer.calls):
        head = {"index": index, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": half}} for half in halves(call.arguments)]
        deltas += [{"tool_calls": [piece]} for piece in (head, *rest)]
    finish = "length" if answer.cut_off else "tool_calls" if answer.calls else "stop"
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120, "prompt_tokens_details": details}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [chunk | {"choices": [{"index": 0} | choice]} for choice in choices]
    return sse(*chunks, chunk | {"choices": [], "usage": usage}) + b"data: [DONE]\n\n"


def responses(answer):
    events, items = [], []

    def item(whole, blank, opening, kind, text, **place):
        place |= {"output_index": len(items), "item_id": whole["id"]}
        events.append({"type": "response.output_item.added", "output_index": len(items), "item": whole | blank})
        events.extend([opening | place] if opening else [])
        events.extend({"type": f"response.{kind}.delta", "delta": half} | place for half in halves(text))
        events.append({"type": "response.output_item.done", "output_index": len(items), "item": whole})
        items.append(whole)

    if answer.reasoning:
        part = {"type": "summary_text", "text": answer.reasoning}
        thought = {"type": "reasoning", "id": "rs_1", "summary": [part], "encrypted_content": SIGNATURE}
        opening = {"type": "response.reasoning_summary_part.added", "part": part | {"text": ""}}
        blank = {"summary": [], "encrypted_content": SIGNATURE[:4]}
        item(thought, blank, opening, "reasoning_summary_text", answer.reasoning, summary_index=0)
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
        opening = {"type": "response.content_part.added", "part": part | {"text": ""}}
        message["phase"] = "commentary" if answer.calls else "final_answer"
        item(message, {"content": []}, opening, "output_text", answer.text, content_index=0, logprobs=[])
    for call in answer.calls:
        made = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        item(made | {"arguments": call.arguments}, {"arguments": ""}, None, "function_call_arguments", call.arguments)
    status = "incomplete" if answer.cut_off else "completed"
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    last = {
        "id": "resp_1",
        "status": status,
        "output": items,
        "usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": details},
        "incomplete_details": {"reason": "max_output_tokens"} if answer.cut_off else None,
    }
    first = {"type": "response.created", "response": {"id": "resp_1", "output": []}}
    return sse(first, *events, {"type": f"response.{status}", "response": last})


def anthropic(answer):
    def deltas(kind, field, text):
        return [{"type": f"{kind}_delta", field: half} for half in halves(text)]

    blocks = []
    if answer.reasoning:
        signed = [
            *deltas("thinking", "thinking", answer.reasoning),
            {"type": "signature_delta", "signature": SIGNATURE},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, signed))
    if answer.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text", "text", answer.text)))
    for call in answer.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((start, deltas("input_json", "partial_json", call.arguments)))
    usage = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (start, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "max_tokens" if answer.cut_off else "tool_use" if answer.calls else "end_turn"}
    last = {"type": "message_delta", "delta": stop, "usage": {"input_tokens": None, "output_tokens": 20}}
    return sse(*events, last, {"type": "message_stop"})


def gemini(answer):
    parts = [{"text": half, "thought": True} for half in halves(answer.reasoning)]
    parts += [{"text": half} for half in halves(answer.text)]
    calls = [
        {"functionCall": {"id": c.id, "name": c.name, "args": json.loads(c.arguments or "{}")}} for c in answer.calls
    ]
    parts += (signed := calls or [{"text": ""}])
    if answer.reasoning:
        signed[0]["thoughtSignature"] = SIGNATURE
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if answer.cut_off else "STOP"
    counts = {"prompt": 100, "cachedContent": 60, "candidates": 15, "thoughts": 5}
    chunks[-1]["usageMetadata"] = {f"{name}TokenCount": count for name, count in counts.items()}
    return sse(*chunks).replace(b"\n", b"\r\n")


def ollama(answer):
    messages = [{"thinking": half} for half in halves(answer.reasoning)]
    messages += [{"content": half} for half in halves(answer.text)]
    for call in answer.calls:
        function = {"name": call.name, "arguments": json.loads(call.arguments or "{}")}
        messages.append({"tool_calls": [{"id": call.id, "function": function}]})
    reason = "length" if answer.cut_off else "stop"
    last = {"done": True, "done_reason": reason, "prompt_eval_count": 100, "eval_count": 20}
    return b"".join(dumps(line) + b"\n" for line in (*({"message": each} for each in messages), last))


def frame(payload, other_headers=b"", **headers):
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        other_headers += struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value.encode()
    body = other_headers + dumps(payload)
    prelude = struct.pack(">II", len(body) + 16, len(other_headers))
    start = prelude + zlib.crc32(prelude).to_bytes(4) + body
    return start + zlib.crc32(start).to_bytes(4)


def kiro(answer):
    events = [("reasoningContent", {"text": half}) for half in halves(answer.reasoning)]
    events += [("assistantResponse", {"content": half}) for half in halves(answer.text)]
    for call in answer.calls:
        pieces = [{}, *({"input": half} for half in halves(call.arguments)), {"stop": True}]
        events += [("toolUse", {"toolUseId": call.id, "name": call.name} | piece) for piece in pieces]
    counts = {"uncachedInput": 10, "cacheReadInput": 60, "cacheWriteInput": 30, "output": 20}
    usage = {f"{name}Tokens": count for name, count in counts.items()}
    events.append(("metadata", {"tokenUsage": usage, "stopReason": "MAX_TOKENS" if answer.cut_off else "END_TURN"}))
    events.append(("metering", {"usage": 0.25, "unit": "credit"}))
    return b"".join(frame(body, message_type="event", event_type=f"{kind}Event") for kind, body in events)


def _openai_error(status, code, message):
    return whole({"error": {"message": message, "code": code}}, status, {"Retry-After": 7} if status == 429 else {})


def _anthropic_error(status, kind, message):
    body = {"type": "error", "error": {"type": f"{kind}_error", "message": message}}
    return whole(body, status, {"Retry-After": 7} if status == 429 else {})


def _google_error(status, message, *details):
    return whole([{"error": {"code": status, "message": message, "details": details}}], status)


def _amazon_error(status, kind, message, reason=None):
    return whole({"message": message, "reason": reason}, status, {"X-Amzn-Errortype": kind, "Retry-After": 7})


KEY = "sk-the-very-secret-key"
_OPENAI = {
    "key": _openai_error(401, "invalid_api_key", f"Incorrect API key provided: {KEY}"),
    "model": _openai_error(404, "model_not_found", "The model `m` does not exist"),
    "credit": _openai_error(429, "insufficient_quota", "You exceeded your current quota"),
    "rate": _openai_error(429, "rate_limit_exceeded", "Rate limit reached"),
    "overflow": _openai_error(400, "context_length_exceeded", "Your input exceeds the context window"),
}
_COPILOT = {
    "key": whole(f"unauthorized: bad token {KEY}\n".encode(), 401),
    "model": _openai_error(400, "model_not_supported", "The requested model is not supported."),
    "credit": _openai_error(402, "quota_exceeded", "You have no quota"),
    "rate": _OPENAI["rate"],
    "overflow": _openai_error(400, None, "prompt token count of 9 exceeds the limit of 8"),
}
_ANTHROPIC = {
    "key": _anthropic_error(401, "authentication", f"invalid x-api-key {KEY}"),
    "model": _anthropic_error(404, "not_found", "model: m"),
    "credit": _anthropic_error(400, "invalid_request", "Your credit balance is too low"),
    "rate": _anthropic_error(429, "rate_limit", "This request would exceed the rate limit"),
    "overflow": _anthropic_error(400, "invalid_request", "prompt is too long: 9 tokens > 8 maximum"),
}
_GEMINI = {
    "key": _google_error(400, f"API key not valid: {KEY}"),
    "model": _google_error(404, "models/m is not found for API version v1beta"),
    "credit": _google_error(
        429, "You exceeded your current quota", {"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}
    ),
    "rate": _google_error(429, "You exceeded your current quota", {"retryDelay": "7s"}),
    "overflow": _google_error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)"),
}
_OLLAMA = {
    "key": whole({"error": f"unauthorized {KEY}"}, 401),
    "model": whole({"error": "model 'm' not found"}, 404),
    "credit": whole({"error": "payment required"}, 402),
    "rate": whole({"error": "server busy"}, 503, {"Retry-After": 7}),
    "overflow": whole({"error": "the input length exceeds the context length"}, 400),
}
_KIRO = {
    "key": _amazon_error(403, "AccessDeniedException", f"The bearer token {KEY} is invalid"),
    "model": _amazon_error(400, "ValidationException", "Invalid model.", "INVALID_MODEL_ID"),
    "credit": _amazon_error(429, "ThrottlingException", "Limit reached", "MONTHLY_REQUEST_COUNT"),
    "rate": _amazon_error(429, "ThrottlingException", "High load", "INSUFFICIENT_MODEL_CAPACITY"),
    "overflow": _amazon_error(400, "ValidationException", "Too much", "CONTENT_LENGTH_EXCEEDS_THRESHOLD"),
}


class Wire(NamedTuple):
    """A wire format: how to build a reply in it, and how Ollie parses one."""

    build: Callable
    parser: Callable
    """Makes a parser from a listener."""
    failure: bytes
    """An error that says `Overloaded`, inside a stream."""
    usage: Usage = USAGE


def _signing(kind, api):
    return lambda listener: kind(ModelIdentity("test", "m", api), listener)


_BUSY = {"message": "Overloaded"}
WIRES = {
    "openai": Wire(chat, lambda listener: ChatParser("test", "m", listener), sse({"error": _BUSY})),
    "responses": Wire(
        responses,
        _signing(ResponsesParser, "responses"),
        sse({"type": "response.failed", "response": {"error": _BUSY | {"code": "server_error"}}}),
    ),
    "anthropic": Wire(
        anthropic,
        _signing(AnthropicParser, "anthropic"),
        sse({"type": "error", "error": _BUSY | {"type": "overloaded_error"}}),
    ),
    "gemini": Wire(
        gemini, _signing(GeminiParser, "gemini"), dumps({"error": _BUSY | {"code": 503}}), Usage(100, 20, 60)
    ),
    "ollama": Wire(
        ollama, lambda listener: OllamaParser("test", "m", listener), b'{"error":"Overloaded"}\n', Usage(100, 20)
    ),
    "kiro": Wire(kiro, KiroParser, frame(_BUSY, message_type="exception", exception_type="InternalServerException")),
}


class Api(NamedTuple):
    """A backend's API as a scripted server plays it."""

    name: str
    form: str
    """Its entry in WIRES."""
    path: str
    errors: dict
    listing: object
    """It offers `m` and `other`."""

    @property
    def wire(self):
        return WIRES[self.form]

    @property
    def settings(self):
        return {"api": self.name, "key": KEY, "provider": "copilot" if self.name == "copilot" else ""}

    def serve(self, server, *answers):
        """Give these answers in turn, repeating the last. Return the list that will hold the requests."""
        asked, waiting = [], [each if callable(each) else whole(self.wire.build(each)) for each in answers]

        def answer(http):
            request = server.asked[-1]
            if request.path != self.path or "ListAvailableModels" in request.headers.get("X-Amz-Target", ""):
                return whole(self.listing)(http)
            asked.append(request)
            return (waiting.pop(0) if waiting[1:] else waiting[0])(http)

        server.on("", answer)
        return asked


def _copilot(form, path):
    cards = [{"id": "m", "supported_endpoints": ["/chat/completions", path]}, {"id": "other"}]
    return Api("copilot", form, path, _COPILOT, {"data": cards})


_IDS = {"data": [{"id": "m"}, {"id": "other"}]}
_NAMES = {"models": [{"name": "m"}, {"name": "other"}]}
APIS = {
    "openai": Api("openai", "openai", "/chat/completions", _OPENAI, _IDS),
    "responses": Api("responses", "responses", "/responses", _OPENAI, _IDS),
    "anthropic": Api("anthropic", "anthropic", "/messages", _ANTHROPIC, _IDS),
    "gemini": Api("gemini", "gemini", "/models/m:streamGenerateContent?alt=sse", _GEMINI, _NAMES),
    "ollama": Api("ollama", "ollama", "/api/chat", _OLLAMA, _NAMES),
    "kiro": Api("kiro", "kiro", "/", _KIRO, {"models": [{"modelId": "m"}, {"modelId": "other"}]}),
    "copilot-chat": _copilot("openai", "/chat/completions"),
    "copilot-responses": _copilot("responses", "/responses"),
    "copilot-messages": _copilot("anthropic", "/v1/messages"),
}


def parse(form, *pieces, listener=lambda role, text: None):
    """Feed these pieces to the parser of a wire format, and return the reply."""
    stream = WIRES[form].parser(listener)
    for piece in pieces:
        stream.feed(piece)
    return stream.end()
