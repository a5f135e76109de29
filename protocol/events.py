"""Filters on the topics of events."""

import itertools
import re

from protocol.errors import OllieError
from protocol.text import truncate_line

MAX_FILTERS = 64
_FILTER = re.compile(r"(?:(?:[^.*>]+|\*)\.)*(?:[^.*>]+|[*>])")


def validate_filters(filters: list[str]) -> None:
    if len(filters) > MAX_FILTERS:
        raise OllieError(f"invalid request: a stream takes at most {MAX_FILTERS} filters; widen some with `*`")
    for pattern in filters:
        if len(pattern) > 256 or not _FILTER.fullmatch(pattern):
            raise OllieError(
                f"invalid filter {truncate_line(pattern, 40)!r}: join segments with dots; "
                "`*` and `>` stand for whole segments, and `>` goes last"
            )


def matches_any(filters: list[str], topic: str) -> bool:
    return not filters or any(_matches(pattern, topic) for pattern in filters)


def _matches(pattern: str, topic: str) -> bool:
    if pattern == "*":
        return True
    for want, segment in itertools.zip_longest(pattern.split("."), topic.split(".")):
        if want == ">" and segment is not None:
            return True
        if segment is None or want not in ("*", segment):
            return False
    return True
