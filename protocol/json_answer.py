"""Finds the JSON in a model's answer. Whoever judges an answer and whoever prints it must find the same text."""

import re

_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_UNPRINTABLE = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What JSON allows as it is in a string, and what Ollie leaves out of anything that it prints."""


def extract(answer: str) -> str:
    """Return the content of the answer's code fence if it has exactly one, and otherwise all of it."""
    parts = _FENCE.split(answer, maxsplit=3)
    text = parts[1] if len(parts) == 3 else answer
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.strip())
