"""Reads what a server says went wrong, and judges whether trying again can help. No I/O."""

import email.utils
import enum
import random
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from actors.backends import lenient_json
from actors.backends.types import ErrorKind, ModelError, Reply

_any_json: lenient_json.Decoder[Any] = lenient_json.Decoder(Any)
_MAX_CHARACTERS = 1 << 16
_LABELS = ("details", "reason", "__type", "type")
"""Where Google, Amazon and the rest name an error."""
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h)"


class ErrorCode(enum.Enum):
    """The causes that other code acts on. Code branches on these, never on an error's wording."""

    BAD_KEY = enum.auto()
    BAD_URL = enum.auto()
    UNKNOWN_MODEL = enum.auto()
    UNAVAILABLE = enum.auto()
    OTHER = enum.auto()


class Complaint(Exception):
    """A failure in the server's words, which may hold a key. The endpoint makes it fit to show."""

    def __init__(
        self,
        words: str,
        *,
        status: int = 0,
        labels: str = "",
        headers: Mapping[str, str] | None = None,
        trouble: ErrorKind | None = None,
        cure: str = "",
        code: ErrorCode = ErrorCode.OTHER,
    ) -> None:
        super().__init__(words)
        self.words, self.status = words, status
        headers = headers or {}
        verdict = Verdict(trouble, cure, code) if trouble else _judge(status, f"{labels} {words}".strip(), headers)
        self.trouble, self.cure, self.code = verdict
        self.wait = _wait(headers, f"{labels} {words}")


class Verdict(NamedTuple):
    trouble: ErrorKind
    cure: str
    code: ErrorCode = ErrorCode.OTHER


CHECK_KEY = "check the key"
CHECK_MODEL = "check the model's name"
CHECK_URL = "check the backend's url"
TRY_LATER = "try again later"

_TOO_LONG = Verdict(ErrorKind.OVERFLOW, "clear the conversation, or use a model with a larger window")
_NO_CREDIT = Verdict(ErrorKind.PERMANENT, "add credit to the account, or use another backend")
_SIGNS = {
    r"context_length_exceeded|exceed_context_size_error|reduce the length of the messages|no user query found"
    r"|(exceeds|greater than|longer than) (the )?(model's )?(available |maximum )?context (window|size|length)"
    r"|maximum (context|prompt) length is|context length is only|too large for model with"
    r"|(prompt|input) (is )?too long"
    r"|input token count.{0,80}exceeds the maximum|prompt token count of.{0,80}exceeds the limit"
    r"|model_max_prompt_tokens_exceeded|model_context_window_exceeded|exceed context limit"
    r"|content_length_exceeds_threshold": _TOO_LONG,
    r"request too large.{0,300}tokens per min": Verdict(
        ErrorKind.OVERFLOW, "this one request is over the quota: clear the conversation, or lower maxTokens"
    ),
    r"insufficient[_ ](quota|credits|balance)|billing_error|credit balance is too low": _NO_CREDIT,
    r"monthly_request_count|quotaId\W+\w*PerDay|, limit: 0\b|specified api usage limits": Verdict(
        ErrorKind.PERMANENT, "the plan's quota is used up: raise it, wait for it to renew, or use another backend"
    ),
    r"insufficient_model_capacity": Verdict(ErrorKind.TRANSIENT, TRY_LATER, ErrorCode.UNAVAILABLE),
    r"invalid_api_key|api_key_invalid|api key not valid|authentication_error": Verdict(
        ErrorKind.PERMANENT, CHECK_KEY, ErrorCode.BAD_KEY
    ),
    r"invalid_prompt|bio_policy|_policy_violation": Verdict(ErrorKind.PERMANENT, "reword the prompt"),
    r"--jinja": Verdict(ErrorKind.PERMANENT, "start llama.cpp's server with --jinja"),
    r"--enable-auto-tool-choice": Verdict(
        ErrorKind.PERMANENT, "start vLLM with --enable-auto-tool-choice and --tool-call-parser"
    ),
    r"tools with reasoning": Verdict(
        ErrorKind.PERMANENT, 'set `api = responses`, or "reasoningEffort": "none" in the profile'
    ),
    r"does not support thinking": Verdict(ErrorKind.PERMANENT, "take reasoningEffort out of the profile"),
    r"does not support tool|that support tool use|tool (calling|use)\W{1,3}is not supported": Verdict(
        ErrorKind.PERMANENT, "use a model that can call tools"
    ),
    r"use .max_completion_tokens": Verdict(ErrorKind.PERMANENT, "add `provider = openai` to the backend"),
    r"requires more system memory": Verdict(ErrorKind.PERMANENT, "set a smaller context, or use a smaller model"),
    r"model_not_(found|supported)|\bmodel\b.{0,200}\b(not found|not exist)|not a valid model"
    r"|(unknown|invalid|no such) model|not_found_error model:|models/\S+ is not found": Verdict(
        ErrorKind.PERMANENT, CHECK_MODEL, ErrorCode.UNKNOWN_MODEL
    ),
    # The model wrote a bad call, and may write a good one next time.
    r"tool_use_failed|error parsing tool call": Verdict(ErrorKind.TRANSIENT, "try again, or use another model"),
}
"""In order of precedence. They outrank the status, which servers choose carelessly."""


def read(body: bytes, status: int = 0, headers: Mapping[str, str] | None = None) -> Complaint:
    """From an error's body, which may be JSON of many shapes, plain text, HTML or nothing."""
    error = _any_json(body)
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        words = error if isinstance(error, str) else _prose(body)
        return Complaint(words[:_MAX_CHARACTERS], status=status, headers=headers)
    words = str(error.get("message") or error.get("detail") or _prose(body))
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        words += f" ({metadata['raw']})"  # OpenRouter's own words are only "Provider returned error".
    code = str(error.get("code") or "")
    if not status and re.fullmatch(r"[45]\d\d", code):
        status = int(code)
    names = (code, *map(error.get, _LABELS), (headers or {}).get("x-amzn-errortype"))
    labels = " ".join(str(name) for name in names if name)[:_MAX_CHARACTERS]
    return Complaint(words[:_MAX_CHARACTERS], status=status, labels=labels, headers=headers)


def foreign(body: bytes) -> Complaint:
    """For a success that is no model's answer, such as a sign-in page."""
    words = f"this is not a model's answer: {_prose(body)}"
    return Complaint(words, trouble=ErrorKind.PERMANENT, cure=CHECK_URL, code=ErrorCode.BAD_URL)


def broken(words: str) -> Complaint:
    return Complaint(words, trouble=ErrorKind.TRANSIENT, cure=TRY_LATER, code=ErrorCode.UNAVAILABLE)


def malformed(data: bytes) -> Complaint:
    return broken(f"a piece of the answer is malformed: {data[:_MAX_CHARACTERS].decode('utf-8', 'replace')}")


def blocked(reason: str) -> Complaint:
    words = f"the provider's content filter stopped the answer ({reason})"
    return Complaint(words, trouble=ErrorKind.PERMANENT, cure="reword the prompt")


def _prose(body: bytes) -> str:
    text = body[:_MAX_CHARACTERS].decode("utf-8", "replace").strip()
    if not text.startswith("<"):
        return text
    title = re.search(r"(?i)<title>([^<]+)", text)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", text)


def _judge(status: int, said: str, headers: Mapping[str, str]) -> Verdict:
    for signs, verdict in _SIGNS.items():
        if re.search(signs, said, re.IGNORECASE | re.DOTALL):
            return verdict
    verdict = _by_status(status, said)
    told = {"true": ErrorKind.TRANSIENT, "false": ErrorKind.PERMANENT}.get(headers.get("x-should-retry", ""))
    return verdict._replace(trouble=told) if told and verdict is not _TOO_LONG else verdict


def _by_status(status: int, said: str) -> Verdict:
    if status == 413 or (status == 400 and not said):
        return _TOO_LONG
    if status == 402:
        return _NO_CREDIT
    if status in (408, 409, 429) or status >= 500 or (not status and "invalid_request" not in said):
        return Verdict(ErrorKind.TRANSIENT, TRY_LATER, ErrorCode.UNAVAILABLE)
    if status in (401, 403):
        return Verdict(ErrorKind.PERMANENT, CHECK_KEY, ErrorCode.BAD_KEY)
    if status == 407:
        return Verdict(ErrorKind.PERMANENT, "put the proxy's user and password in its URL")
    if status in (404, 405) or 300 <= status < 400:
        return Verdict(ErrorKind.PERMANENT, CHECK_URL, ErrorCode.BAD_URL)
    return Verdict(ErrorKind.PERMANENT, "check the backend's model and the profile's settings")


def _wait(headers: Mapping[str, str], words: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if date := email.utils.parsedate_tz(headers.get("retry-after")):
        try:
            return max(email.utils.mktime_tz(date) - time.time(), 0)
        except (ValueError, OverflowError):
            return None
    if hint := re.search(rf"(?i)(?:(?:try again|retry) (?:in|after) |retryDelay\W+)((?:{_SPAN})+)", words):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, hint[1].lower()))
    return None


# Whether to try a failed request again, and when.


FIRST_SECONDS = 0.5
LONGEST_SECONDS = 8.0
PATIENCE_SECONDS = 120.0
"""A provider that asks for a longer wait is not waited for."""


def delay(error: ModelError, attempt: int, retries: int) -> float | None:
    """Seconds to wait after try number `attempt`, counted from 1, has failed. None is to give up."""
    if error.kind is not ErrorKind.TRANSIENT or attempt > retries:
        return None
    if error.wait is not None:
        return error.wait if error.wait <= PATIENCE_SECONDS else None
    # The jitter keeps agents that failed together from coming back together.
    return min(FIRST_SECONDS * 2.0 ** min(attempt - 1, 16), LONGEST_SECONDS) * random.uniform(0.75, 1)


def empty(model: str, reply: Reply, if_cut_off: str) -> ModelError:
    """The failure of a reply that has no text and no call."""
    if reply.cut_off:
        return ModelError(f"{model} used up its output limit before it answered; {if_cut_off}", ErrorKind.PERMANENT)
    return ModelError(f"{model} answered with nothing; reword the prompt, or try another model", ErrorKind.TRANSIENT)
