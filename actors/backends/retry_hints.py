"""Reads when a provider wants to be asked again, from its headers and its words. This module does no I/O."""

import datetime
import email.utils
import re
import time
from collections.abc import Mapping

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h)"
_NUMBER = re.compile(r"\d+(\.\d*)?")
_RESET_HEADER = re.compile(r"(x-|anthropic-)?ratelimit-([a-z-]+-)?reset(-[a-z_-]+)?")
"""Such as `x-ratelimit-reset-tokens: 2m59.56s` (OpenAI, Groq), `x-ratelimit-reset-tokens-minute: 11.5` (Cerebras),
`anthropic-ratelimit-tokens-reset` with an RFC 3339 time, and `x-ratelimit-reset` with a Unix time (OpenRouter)."""
_MIN_UNIX_SECONDS = 1e9
"""A smaller number is a duration. One that is a thousand times larger is a Unix time in milliseconds."""


def parse_retry_after(headers: Mapping[str, str], error_text: str) -> float | None:
    """Return the seconds that a provider asks us to wait, from a header or from a phrase like "try again in 1m2s"."""
    for name, unit_seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if _NUMBER.fullmatch(value):
            return float(value) * unit_seconds

    if date := email.utils.parsedate_tz(headers.get("retry-after")):
        try:
            return _seconds_until(email.utils.mktime_tz(date))
        except (ValueError, OverflowError):
            return None

    if hint := re.search(rf"(?i)(?:(?:try again|retry) (?:in|after) |retryDelay\W+)((?:{_DURATION})+)", error_text):
        return _parse_duration(hint[1].lower())
    return None


def parse_reset(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until the rate limits that are used up have been reset.

    Providers report all their limits with every response. If none is down to zero, the nearest reset counts.
    """
    resets = []
    exhausted_resets = []
    for name, value in headers.items():
        seconds = _parse_reset_value(value.strip()) if _RESET_HEADER.fullmatch(name) else None
        if seconds is None:
            continue
        resets.append(seconds)
        if headers.get(name.replace("reset", "remaining"), "").strip() == "0":
            exhausted_resets.append(seconds)
    return max(exhausted_resets) if exhausted_resets else min(resets, default=None)


def _parse_reset_value(value: str) -> float | None:
    """Read a number of seconds, a Unix time, a duration such as `6m0s`, or an RFC 3339 time."""
    if _NUMBER.fullmatch(value):
        number = float(value)
        if number < _MIN_UNIX_SECONDS:
            return number
        return _seconds_until(number / 1000 if number >= _MIN_UNIX_SECONDS * 1000 else number)
    if re.fullmatch(f"(?:{_DURATION})+", value):
        return _parse_duration(value)
    try:
        return _seconds_until(datetime.datetime.fromisoformat(value).timestamp())
    except (ValueError, OverflowError):
        return None


def _parse_duration(text: str) -> float:
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION, text))


def _seconds_until(unix_time: float) -> float:
    return max(unix_time - time.time(), 0)
