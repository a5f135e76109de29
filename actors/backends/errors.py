"""Provider errors: reading what a server says went wrong, classifying it, and deciding when to retry.

This module does no I/O.
"""

import enum
import random
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from actors.backends import retry_hints
from actors.backends.lenient_json import LenientDecoder
from actors.backends.types import ErrorKind, ModelError, Outage, Reply, Usage

FIRST_SECONDS = 0.5
"""The delay before the first retry. It doubles with each later one."""
MAX_BACKOFF_SECONDS = 8.0
MAX_RETRY_AFTER_SECONDS = 120.0
"""If a provider asks for a longer wait than this, the request is not retried."""
_MAX_DOUBLINGS = 16
"""Keeps the power of two from overflowing, however many retries are allowed."""

_MAX_CHARACTERS = 1 << 16
_LABEL_FIELDS = ("details", "reason", "__type", "type")
"""The fields in which Google, Amazon and the rest name an error."""
_BUSY_STATUSES = (429, 502, 503, 504, 529)
_BUSY_TEXT = re.compile(
    r"overload|rate.?limit|too.?many.?requests|throttl|unavailable|resource.exhausted|capacity|server.busy|slow.down",
    re.IGNORECASE,
)
"""How providers name those statuses in the middle of a stream, where an error has none."""
_SHOULD_RETRY = {"true": ErrorKind.TRANSIENT, "false": ErrorKind.PERMANENT}
"""The values of the `x-should-retry` header."""
_decode_any: LenientDecoder[Any] = LenientDecoder(Any)


class ErrorCode(enum.Enum):
    """The causes that other code acts on. Code branches on these, never on an error's wording."""

    BAD_KEY = enum.auto()
    BAD_URL = enum.auto()
    UNKNOWN_MODEL = enum.auto()
    UNAVAILABLE = enum.auto()
    """The server is busy, or failed in a way that waiting may fix."""
    REFUSED = enum.auto()
    """The provider's content policy forbids the request or its reply."""
    TEMPLATE = enum.auto()
    """The model's chat template refuses the form of the conversation."""
    UNEXPLAINED = enum.auto()
    """The request was refused, in words that are not known here."""
    OTHER = enum.auto()


class Diagnosis(NamedTuple):
    """The classification of an error, with what the user can do about it."""

    kind: ErrorKind
    remedy: str
    code: ErrorCode = ErrorCode.OTHER


BAD_KEY = Diagnosis(ErrorKind.PERMANENT, "check the key", ErrorCode.BAD_KEY)
BAD_URL = Diagnosis(ErrorKind.PERMANENT, "check the backend's url", ErrorCode.BAD_URL)
UNAVAILABLE = Diagnosis(ErrorKind.TRANSIENT, "try again later", ErrorCode.UNAVAILABLE)
SILENT = Diagnosis(ErrorKind.TRANSIENT, "if the model is that slow, raise model_seconds in ollie.conf")
_UNKNOWN_MODEL = Diagnosis(ErrorKind.PERMANENT, "check the model's name", ErrorCode.UNKNOWN_MODEL)
_TOO_LONG = Diagnosis(ErrorKind.OVERFLOW, "clear the conversation, or use a model with a larger window")
_NO_CREDIT = Diagnosis(ErrorKind.PERMANENT, "add credit to the account, or use another backend")
_REFUSED = Diagnosis(ErrorKind.PERMANENT, "reword the prompt, or use another model", ErrorCode.REFUSED)

_KNOWN_ERRORS = {
    r"context_length_exceeded|exceed_context_size_error|reduce the length of the messages|no user query found"
    r"|(exceeds|greater than|longer than) (the )?(model's )?(available |maximum )?context (window|size|length)"
    r"|maximum (context|prompt) length is|context length is only|too large for model with"
    r"|(prompt|input) (is )?too long"
    r"|input token count.{0,80}exceeds the maximum|prompt token count of.{0,80}exceeds the limit"
    r"|model_max_prompt_tokens_exceeded|model_context_window_exceeded|exceed context limit"
    r"|content_length_exceeds_threshold": _TOO_LONG,
    r"request too large.{0,300}tokens per min": Diagnosis(
        ErrorKind.OVERFLOW, "this one request is over the quota: clear the conversation, or lower maxTokens"
    ),
    r"insufficient[_ ](quota|credits|balance)|billing_error|credit balance is too low": _NO_CREDIT,
    r"monthly_request_count|quotaId\W+\w*PerDay|, limit: 0\b|specified api usage limits": Diagnosis(
        ErrorKind.PERMANENT, "the plan's quota is used up: raise it, wait for it to renew, or use another backend"
    ),
    r"insufficient_model_capacity": UNAVAILABLE,
    r"invalid_api_key|api_key_invalid|api key not valid|authentication_error": BAD_KEY,
    r"invalid_prompt|(bio|cyber)_policy|_policy_violation|\bcontent_filter\b|content (filtering|management) policy"
    r"|requires moderation.{0,200}flagged|content exists risk|data_inspection_failed": _REFUSED,
    r"--jinja": Diagnosis(ErrorKind.PERMANENT, "start llama.cpp's server with --jinja"),
    r"--enable-auto-tool-choice": Diagnosis(
        ErrorKind.PERMANENT, "start vLLM with --enable-auto-tool-choice and --tool-call-parser"
    ),
    r"tools with reasoning": Diagnosis(
        ErrorKind.PERMANENT, 'set `api = responses`, or "reasoningEffort": "none" in the profile'
    ),
    r"does not support thinking": Diagnosis(ErrorKind.PERMANENT, "take reasoningEffort out of the profile"),
    r"does not support tool|that support tool use|tool (calling|use)\W{1,3}is not supported": Diagnosis(
        ErrorKind.PERMANENT, "use a model that can call tools"
    ),
    r"use .max_completion_tokens": Diagnosis(ErrorKind.PERMANENT, "add `provider = openai` to the backend"),
    r"requires more system memory": Diagnosis(ErrorKind.PERMANENT, "set a smaller context, or use a smaller model"),
    r"model_not_(found|supported)|\bmodel\b.{0,200}\b(not found|not exist)|not a valid model"
    r"|(unknown|invalid|no such) model|not_found_error model:|models/\S+ is not found": _UNKNOWN_MODEL,
    r"roles? .{0,40}alternat|alternat.{0,40}(role|user|assistant)|(consecutive|successive) \W?(user|assistant)"
    r"|unexpected role|tool call ids? .{0,60}length (of )?9": Diagnosis(
        ErrorKind.PERMANENT, "give the server a chat template that takes tools' results", ErrorCode.TEMPLATE
    ),
    # The model wrote a bad call, and may write a good one next time.
    r"tool_use_failed|error parsing tool call": Diagnosis(ErrorKind.TRANSIENT, "try again, or use another model"),
}
"""Patterns in providers' error texts, in order of precedence. They outrank the HTTP status, which servers choose
carelessly."""

_INPUT = (
    r"(context|input|prompt|sequence|messages?|conversation)[ _-](window|length|size|limit|tokens?)"
    r"|token[ _](limit|count)|\bprompt\b|(input|total) tokens"
)
_EXCESS = r"exceed|overflow|too[ _](long|large|big|many)|(longer|larger|greater) than|range of|out of range|is full"
_OVERFLOW_TEXT = re.compile(rf"({_INPUT}).{{0,60}}({_EXCESS})|({_EXCESS}).{{0,60}}({_INPUT})", re.IGNORECASE)
"""An overflow in words that are not listed above: the input and an excess, in either order."""
_OTHER_LIMIT_TEXT = re.compile(
    r"\bper[ _-]?(sec|min|hour|day|month)|\btp[md]\b|rate.?limit|throttl|quota|budget|daily|image"
    r"|max_\w*tokens|output|completion",
    re.IGNORECASE,
)
_OVERFLOW_STATUSES = (0, 400, 422, 500)


class ProviderError(Exception):
    """A failure as the server reported it. Its message may hold a key, so it must not be shown as it is.

    `Endpoint` redacts it and raises a `ModelError` in its place. Unless the caller gives the error's kind, it is
    diagnosed from the message, the HTTP status and headers, and `labels`, the provider's own names for the error.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int = 0,
        labels: str = "",
        headers: Mapping[str, str] | None = None,
        kind: ErrorKind | None = None,
        remedy: str = "",
        code: ErrorCode = ErrorCode.OTHER,
    ) -> None:
        super().__init__(message)
        headers = headers or {}
        error_text = f"{labels} {message}"
        if kind:
            diagnosis = Diagnosis(kind, remedy, code)
        else:
            diagnosis = _diagnose(status, error_text.strip(), headers)

        self.message = message
        self.status = status
        """The HTTP status, or 0 for an error that has none, such as one in the middle of a stream."""
        self.kind = diagnosis.kind
        self.remedy = diagnosis.remedy
        self.code = diagnosis.code
        self.usage = Usage()
        """What the failed request used, as far as the provider told."""
        self.retry_after = retry_hints.parse_retry_after(headers, error_text)
        """The seconds that the provider asked us to wait, if it did."""
        self.reset_after = retry_hints.parse_reset(headers) if status == 429 else None

        is_busy = not kind and self.kind is ErrorKind.TRANSIENT and _says_busy(status, error_text)
        self.outage = Outage.BUSY if is_busy else None

    @classmethod
    def diagnosed(cls, message: str, diagnosis: Diagnosis) -> Self:
        """Return an error whose diagnosis is already known."""
        return cls(message, kind=diagnosis.kind, remedy=diagnosis.remedy, code=diagnosis.code)


def from_body(body: bytes, status: int = 0, headers: Mapping[str, str] | None = None) -> ProviderError:
    """Return the error that a body describes. The body may be JSON of many shapes, plain text, HTML or empty."""
    error = _decode_any(body)
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        message = error if isinstance(error, str) else _readable_text(body)
        return ProviderError(message[:_MAX_CHARACTERS], status=status, headers=headers)

    message = str(error.get("message") or error.get("detail") or _readable_text(body))
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        message += f" ({metadata['raw']})"  # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata, dict) and isinstance(metadata.get("headers"), dict):  # OpenRouter's rate limits.
        headers = {name.lower(): str(value) for name, value in metadata["headers"].items()} | dict(headers or {})

    provider_code = str(error.get("code") or "")
    if not status and re.fullmatch(r"[45]\d\d", provider_code):
        status = int(provider_code)

    names = [provider_code, *(error.get(field) for field in _LABEL_FIELDS), (headers or {}).get("x-amzn-errortype")]
    labels = " ".join(str(name) for name in names if name)
    return ProviderError(message[:_MAX_CHARACTERS], status=status, labels=labels[:_MAX_CHARACTERS], headers=headers)


def transient(message: str) -> ProviderError:
    """Return an error that is worth a retry."""
    return ProviderError.diagnosed(message, UNAVAILABLE)


def incomplete_stream() -> ProviderError:
    """Return the error for a response that ended in the middle of the reply."""
    return transient("the stream ended before the answer did")


def malformed(data: bytes) -> ProviderError:
    """Return the error for a piece of a stream that cannot be decoded."""
    return transient(f"a piece of the answer is malformed: {data[:_MAX_CHARACTERS].decode('utf-8', 'replace')}")


def aborted(reason: str) -> ProviderError:
    """Return the error for a reply whose finish reason says that the server failed."""
    return transient(f"the server gave up on the answer ({reason})")


def overflowed(reason: str) -> ProviderError:
    """Return the error for a reply that ended because the model's window was full."""
    return ProviderError.diagnosed(f"the answer was stopped ({reason})", _TOO_LONG)


def blocked(reason: str, usage: Usage) -> ProviderError:
    """Return the error for a reply that the provider stopped under its content policy."""
    error = ProviderError.diagnosed(f"the provider's content filter stopped the answer ({reason})", _REFUSED)
    error.usage = usage
    return error


def describe_refusal(details: object) -> str:
    """Return the category and the explanation in the details of a refusal by Claude, or "" if it has neither."""
    if not isinstance(details, dict):
        return ""
    return ": ".join(str(details[field]) for field in ("category", "explanation") if details.get(field))


def not_a_reply(body: bytes) -> ProviderError:
    """Return the error for a successful response that is not from a model server, such as a sign-in page."""
    return ProviderError.diagnosed(f"this is not a model's answer: {_readable_text(body)}", BAD_URL)


def empty_reply(model: str, reply: Reply, remedy_if_cut_off: str) -> ModelError:
    """Return the error for a reply that has no text and no tool call."""
    if reply.cut_off:
        message = f"{model} used up its output limit before it answered; {remedy_if_cut_off}"
        return ModelError(message, ErrorKind.PERMANENT)
    return ModelError(f"{model} answered with nothing; reword the prompt, or try another model", ErrorKind.TRANSIENT)


def retry_delay(error: ModelError, attempt: int, retries: int) -> float | None:
    """Return the seconds to wait after attempt number `attempt`, counted from 1, has failed, or None to give up."""
    if error.kind is not ErrorKind.TRANSIENT or attempt > retries:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= MAX_RETRY_AFTER_SECONDS else None

    doublings = min(attempt - 1, _MAX_DOUBLINGS)
    backoff = min(FIRST_SECONDS * 2.0**doublings, MAX_BACKOFF_SECONDS)
    # The jitter keeps agents that failed together from retrying together.
    return backoff * random.uniform(0.75, 1)


def _readable_text(body: bytes) -> str:
    """Return a body as text. An HTML page is reduced to its title, or else stripped of its tags."""
    text = body[:_MAX_CHARACTERS].decode("utf-8", "replace").strip()
    if not text.startswith("<"):
        return text
    title = re.search(r"(?i)<title>([^<]+)", text)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", text)


def _diagnose(status: int, error_text: str, headers: Mapping[str, str]) -> Diagnosis:
    """Classify a provider's error by its text if that is known, and otherwise by its status and headers."""
    for pattern, diagnosis in _KNOWN_ERRORS.items():
        if re.search(pattern, error_text, re.IGNORECASE | re.DOTALL):
            return diagnosis
    if status in _OVERFLOW_STATUSES and _OVERFLOW_TEXT.search(error_text) and not _OTHER_LIMIT_TEXT.search(error_text):
        return _TOO_LONG

    diagnosis = _diagnose_status(status, error_text)
    advised_kind = _SHOULD_RETRY.get(headers.get("x-should-retry", ""))
    if advised_kind and diagnosis.kind is not ErrorKind.OVERFLOW:
        return diagnosis._replace(kind=advised_kind)
    return diagnosis


def _diagnose_status(status: int, error_text: str) -> Diagnosis:
    if status == 413 or (status == 400 and not error_text):
        return _TOO_LONG
    if status == 402:
        return _NO_CREDIT
    if status in (408, 409, 429) or status >= 500 or (not status and "invalid_request" not in error_text):
        return UNAVAILABLE
    if status in (401, 403):
        return BAD_KEY
    if status == 407:
        return Diagnosis(ErrorKind.PERMANENT, "put the proxy's user and password in its URL")
    if status in (404, 405) or 300 <= status < 400:
        return BAD_URL
    return Diagnosis(ErrorKind.PERMANENT, "check the backend's model and the profile's settings", ErrorCode.UNEXPLAINED)


def _says_busy(status: int, error_text: str) -> bool:
    """Return whether an error is a rate limit or an overload."""
    if status:
        return status in _BUSY_STATUSES or "insufficient_model_capacity" in error_text.lower()
    return bool(_BUSY_TEXT.search(error_text))
