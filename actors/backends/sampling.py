"""Fits a request's reasoning effort and output cap to what a model and an account allow. This module does no I/O.

Few servers list either, so both are learnt from the errors that reject them.
"""

import re
from collections.abc import Collection

from msgspec.structs import replace

from actors.backends.http.endpoint import EndpointError
from actors.backends.types import ErrorKind, Reply, Sampling
from protocol.config.backends import Backend

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
DEFAULT_CAP = 16_384
"""The output cap for a server whose own default is too low."""
MIN_CAP = 1024
"""A smaller cap leaves no room for a useful reply, so the server's error stands."""

_LOW_DEFAULT_PROVIDERS = ("groq",)
"""With no cap, these cut a reply at some 2,000 tokens, reasoning included."""
_OPTIONAL_CAP_APIS = ("openai", "responses")
"""The APIs with many servers, each with its own default cap."""
_CAP_MARGIN = 0.9
"""The share of a reported allowance that is asked for, since the next request has a longer prompt and less credit."""

_EFFORT = "|".join(EFFORTS)
_ABOUT_EFFORT = re.compile(r"effort|thinking.?level|think value|thinking.?budget|budget \d+ is", re.IGNORECASE)
_ABOUT_VALUE = re.compile(r"level|value|budget", re.IGNORECASE)
_REJECTED = re.compile(r"not (a )?(support|valid|allowed|available)|unsupported|invalid", re.IGNORECASE)
_EFFORT_LIST = re.compile(
    rf"\b(?:(?:supported|allowed|valid) (?:\w+ )?(?:values|levels|efforts)|one of|(?:should|must) be|supports only)"
    rf"((?:\W+(?:{_EFFORT}|are|and|or|default)\b)+)",
    re.IGNORECASE,
)
_ABOUT_CAP = re.compile(r"max_(completion_|output_|new_)?tokens", re.IGNORECASE)
_AFFORDABLE = re.compile(r"can only afford (\d[\d,]{0,12})", re.IGNORECASE)
"""OpenRouter reserves credit for the whole cap, or with none for the model's longest reply."""
_OVER_QUOTA = re.compile(r"too large.{0,300}limit:? (\d{1,9}), requested:? (\d{1,9})", re.IGNORECASE)
"""Groq counts the whole cap against the tokens of a minute."""


class SamplingFitter:
    """What has been learnt of one model's efforts and output cap."""

    def __init__(self, backend: Backend) -> None:
        self._may_add_cap = backend.api in _OPTIONAL_CAP_APIS
        self._initial_cap = DEFAULT_CAP if backend.provider in _LOW_DEFAULT_PROVIDERS else None
        self._default_cap = self._initial_cap
        """The cap to send if the user set none."""
        self._allowance: int | None = None
        """The largest cap that the account's credit or quota allows."""
        self._efforts = set(EFFORTS)
        """The efforts that the model is not known to lack."""
        self._reported: set[str] = set()

    def apply(self, wanted: Sampling) -> Sampling:
        """Return the settings to send in place of those that the user asked for."""
        caps = [cap for cap in (wanted.max_tokens or self._default_cap, self._allowance) if cap]
        effort = nearest_effort(wanted.reasoning_effort, self._efforts)
        return replace(wanted, max_tokens=min(caps, default=None), reasoning_effort=effort)

    def learn_from_error(self, error: EndpointError, wanted: Sampling) -> bool:
        """Learn from an error, and return whether the request would now be sent with other settings."""
        sent = self.apply(wanted)
        if (allowance := _read_allowance(error, sent.max_tokens)) is not None:
            if MIN_CAP <= allowance < (sent.max_tokens or allowance + 1):
                self._allowance = allowance
        elif error.status in (400, 422):
            self._learn_efforts(error.detail, sent.reasoning_effort)
            if sent.max_tokens and not wanted.max_tokens:
                self._lower_default_cap(error, sent.max_tokens)
        return self.apply(wanted) != sent

    def learn_from_reply(self, reply: Reply, wanted: Sampling) -> None:
        """Allow longer replies after one that was cut off at a limit which the user did not set."""
        if not reply.cut_off:
            return
        sent_no_cap = self.apply(wanted).max_tokens is None
        if sent_no_cap and self._may_add_cap and reply.usage.output_tokens < DEFAULT_CAP:
            self._default_cap = DEFAULT_CAP
        self._allowance = None  # Credit may have been added.

    def forget(self) -> None:
        """Forget what errors have taught."""
        self._default_cap = self._initial_cap
        self._allowance = None
        self._efforts = set(EFFORTS)

    def take_notices(self, model: str, wanted: Sampling) -> list[str]:
        """Return a line for each change to the user's settings that the user has not been told of."""
        sent = self.apply(wanted)
        notices = {}
        if sent.reasoning_effort != wanted.reasoning_effort:
            substitute = f"`{sent.reasoning_effort}`" if sent.reasoning_effort else "its default"
            notice = f"{model} has no reasoning effort `{wanted.reasoning_effort}`, so it uses {substitute}"
            notices[wanted.reasoning_effort] = notice
        if self._allowance and sent.max_tokens == self._allowance:
            notices["cap"] = f"the account's credit or quota limits a reply of {model} to {self._allowance:,} tokens"

        unreported = [notice for subject, notice in notices.items() if subject not in self._reported]
        self._reported.update(notices)
        return unreported

    def _learn_efforts(self, detail: str, sent_effort: str) -> None:
        """Strike out the efforts that an error says the model lacks."""
        if sent_effort not in EFFORTS:
            return
        is_quoted = re.search(rf"['\"`]{sent_effort}['\"`]", detail, re.IGNORECASE)
        if not (is_quoted or _ABOUT_EFFORT.search(detail)):
            return

        listed = {name for names in _EFFORT_LIST.findall(detail) for name in re.findall(_EFFORT, names.lower())}
        if listed:
            self._efforts &= listed
        elif _REJECTED.search(detail):
            if is_quoted or _ABOUT_VALUE.search(detail):
                self._efforts.discard(sent_effort)
            elif sent_effort == "none":  # The model has no such setting, and so does not reason.
                self._efforts.clear()

    def _lower_default_cap(self, error: EndpointError, sent_cap: int) -> None:
        """Lower our own cap to the limit that an error names, or stop sending it."""
        if error.kind is ErrorKind.OVERFLOW:  # Some servers count the cap against the window.
            self._default_cap = None
        elif _ABOUT_CAP.search(error.detail):
            numbers = map(int, re.findall(r"\b\d{4,9}\b", error.detail))
            self._default_cap = max((number for number in numbers if MIN_CAP <= number < sent_cap), default=None)


def nearest_effort(effort: str, available: Collection[str]) -> str:
    """Return the available effort that is nearest to `effort`. Of two, that is the one nearer to `high`.

    An effort with an unknown name is left for the server to judge. So is any but `none` if none is available.
    """
    if effort in available or effort not in EFFORTS:
        return effort

    def distance(candidate: str) -> tuple[int, int]:
        rank = EFFORTS.index(candidate)
        return abs(rank - EFFORTS.index(effort)), abs(rank - EFFORTS.index("high"))

    candidates = [name for name in EFFORTS if name in available]
    return min(candidates, key=distance, default="" if effort == "none" else effort)


def _read_allowance(error: EndpointError, sent_cap: int | None) -> int | None:
    """Return a cap that fits the credit or the quota that an error reports, or None if it reports neither."""
    if affordable := _AFFORDABLE.search(error.detail):
        return int(int(affordable[1].replace(",", "")) * _CAP_MARGIN)
    if sent_cap and (quota := _OVER_QUOTA.search(error.detail)):
        excess = int(quota[2]) - int(quota[1])
        return int((sent_cap - excess) * _CAP_MARGIN)
    return None
