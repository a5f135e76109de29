"""Reads the word with which a server ends a reply. This module does no I/O.

Servers invent their own words, both for a normal end (`eos`, `end`) and for a failure (`network_error`, `sensitive`).
A reason is therefore judged by its parts, and one that names nothing bad is a normal end.
"""

import re

from actors.backends import errors

_OVERFLOW = re.compile(r"context.*(exceed|overflow)")
_REFUSED = re.compile(r"filter|sensitive|safety|recitation|prohibit|block|guardrail|moderat|censor|policy|refus")
_CUT_OFF = re.compile(r"length|max.*tokens|token.?limit|output.?limit|truncat")
_FAILED = re.compile(
    r"err(or|\b)|fail|\bfault|abort|cancel|interrupt|time.?out|timed.?out|deadline|exception|crash|kill|disconnect"
    r"|overload|busy|unavailable|insufficient|exhaust|exceed|quota|rate.?limit|throttl|memory|\boom\b"
    r"|malformed|invalid|unexpected|incomplete|repetition"
)


def raise_if_failed(reason: str) -> None:
    """Raise ProviderError if a finish reason says that the server could not complete the reply."""
    words = _normalize(reason)
    if _OVERFLOW.search(words):
        raise errors.overflowed(reason)
    if _FAILED.search(words) and not (is_cut_off(reason) or is_refusal(reason)):
        raise errors.aborted(reason)


def is_refusal(reason: str) -> bool:
    """Return whether a finish reason says that a content filter stopped the reply."""
    return bool(_REFUSED.search(_normalize(reason)))


def is_cut_off(reason: str) -> bool:
    """Return whether a finish reason says that the reply reached the output limit."""
    return bool(_CUT_OFF.search(_normalize(reason)))


def _normalize(reason: str) -> str:
    return reason[:100].lower().replace("_", " ")
