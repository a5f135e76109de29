"""Filters on the topics of events.

A topic is segments joined by dots. In a filter, `*` matches one segment, a final `>` matches one or more, and a lone
`*` matches every topic.
"""

import itertools
import re

from protocol.errors import OllieError
from protocol.text import truncate_line

MAX_FILTERS = 64
_MAX_FILTER_CHARS = 256
_FILTER = re.compile(r"(?:(?:[^.*>]+|\*)\.)*(?:[^.*>]+|[*>])")


def validate_filters(filters: list[str]) -> None:
    """Raise OllieError if there are too many filters, or one is malformed."""
    if len(filters) > MAX_FILTERS:
        raise OllieError(f"invalid request: a stream takes at most {MAX_FILTERS} filters; widen some with `*`")
    for pattern in filters:
        if len(pattern) > _MAX_FILTER_CHARS or not _FILTER.fullmatch(pattern):
            raise OllieError(
                f"invalid filter {truncate_line(pattern, 40)!r}: join segments with dots; "
                "`*` and `>` stand for whole segments, and `>` goes last"
            )


def matches_any(filters: list[str], topic: str) -> bool:
    """Return whether the topic passes one of the filters. With no filters, every topic passes."""
    return not filters or any(_matches(pattern, topic) for pattern in filters)


def _matches(pattern: str, topic: str) -> bool:
    if pattern == "*":
        return True
    for expected, segment in itertools.zip_longest(pattern.split("."), topic.split(".")):
        if segment is None:
            return False
        if expected == ">":
            return True
        if expected not in ("*", segment):
            return False
    return True
