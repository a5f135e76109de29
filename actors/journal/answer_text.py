"""Puts an answer together from the replies that it took, when the output limit cut it off. No I/O."""

from collections.abc import Iterable

from actors.journal.records import Record

_OVERLAP_CHARS = 40
_MIN_OVERLAP_CHARS = 8


def join_replies(replies: Iterable[Record | None]) -> str:
    """Return the text of some replies, each of which continues the one before. None stands for a damaged line."""
    answer = ""
    for reply in replies:
        blocks = reply.blocks if reply else []
        answer = join_parts(answer, "".join(block.content for block in blocks if block.role == "assistant"))
    return answer


def join_parts(start: str, continuation: str) -> str:
    """Join a text that was cut off to its continuation, without what that repeats."""
    for repeated in (start.lstrip(), last_words(start), start.rpartition("\n")[2].lstrip()):
        words = repeated.rstrip()
        if len(words) >= min(_MIN_OVERLAP_CHARS, len(start.strip())) > 0 and continuation.lstrip().startswith(words):
            rest = continuation.lstrip().removeprefix(words)
            return start.rstrip() + rest
    return start + continuation


def last_words(text: str) -> str:
    """Return the end of a text, from the start of a word if one is near."""
    end = text.rstrip()[-_OVERLAP_CHARS:]
    if len(end) < _OVERLAP_CHARS:
        return end.lstrip()
    whole_words = end.split(maxsplit=1)[-1]
    return whole_words if len(whole_words) >= _MIN_OVERLAP_CHARS else end.lstrip()
