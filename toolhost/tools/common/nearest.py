"""Says what a file holds where an edit missed, so that the next try can hit without another read."""

import re

from toolhost.tools.common.diff import shared_start
from toolhost.tools.common.display import excerpt

_LINE_NUMBER = re.compile(r"(?m)^ *\d+\t")
_WORD = re.compile(r"\w+|[^\w\s]+")
_CLUES = 24  # each costs two passes over the file
_PLACES = 60
_ROWS = 20
_WIDTH = 240


def advice(text: str, old: str, new: str) -> str:
    bare = _LINE_NUMBER.sub("", old)
    if bare != old and bare.strip() and bare in text:
        return "Leave out the line numbers, which file_read adds and the file does not hold."
    wanted = old.strip("\n").split("\n")
    start = _likeliest(text, wanted)
    if start is None:
        return "Nothing in the file is like it; check the path, and read the file again."

    found = _lines_at(text, start, len(wanted))
    pairs = list(zip(found, wanted, strict=False))
    differs = next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), 0)
    top = max(0, min(differs - 3, len(found) - _ROWS))
    first = text.count("\n", 0, start) + 1
    rows = [
        f"{first + index}\t{excerpt(ours, _WIDTH, _focus(ours, theirs))}"
        for index, (ours, theirs) in enumerate(pairs[top : top + _ROWS], top)
    ]
    if len(new.strip()) > 10 and new in "\n".join(found):
        lead = "The edit may be made already, as new_string is there"
    elif "".join(old.split()) in "".join("".join(found).split()):
        lead = "This differs only in white space; copy it exactly"
    else:
        lead = "The nearest text is below; copy it exactly"
    return "\n".join([lead + ":", *rows])


def _likeliest(text: str, wanted: list[str]) -> int | None:
    """Where the most similar lines start. Only places near a rare piece of the wanted text are tried."""
    clues = {line.strip(): index for index, line in enumerate(wanted[:200]) if line.strip()}
    words = {word: index for line, index in clues.items() for word in _WORD.findall(line[:_WIDTH])}
    halves = {half: at for word, at in words.items() for half in (word[:4], word[-4:]) if len(word) > 4}
    longest = [
        clue
        for kind in (clues, words, halves)
        for clue in sorted(kind.items(), key=lambda clue: -len(clue[0]))[: _CLUES // 3]
    ]
    starts: list[int] = []
    for clue, index in sorted(longest, key=lambda clue: text.count(clue[0])):
        at = text.find(clue)
        while at >= 0 and len(starts) < _PLACES:
            starts.append(_line_start(text, at, index))
            end = text.find("\n", at)
            at = text.find(clue, end) if end >= 0 else -1
    goal = _triples(wanted)

    def likeness(start: int) -> float:
        here = _triples(_lines_at(text, start, min(len(wanted), _ROWS * 2)))
        return len(goal & here) / len(goal | here)

    return max(sorted(set(starts)), key=likeness, default=None)


def _line_start(text: str, at: int, lines_up: int) -> int:
    for _ in range(lines_up + 1):
        at = text.rfind("\n", 0, at)
        if at < 0:
            break
    return at + 1


def _lines_at(text: str, start: int, count: int) -> list[str]:
    end = start
    for _ in range(count):
        end = text.find("\n", end) + 1 or len(text)
    return text[start:end].removesuffix("\n").split("\n")


def _triples(lines: list[str]) -> set[str]:
    text = " ".join(" ".join(line[:_WIDTH] for line in lines[: _ROWS * 2]).split())
    return {text[at : at + 3] for at in range(len(text) + 1)}


def _focus(line: str, wanted: str) -> int:
    """The column to show of a long line: where it parts from the wanted text."""
    for word in (wanted.strip()[:16], *_WORD.findall(wanted[:_WIDTH])):
        if len(word) > 3 and (at := line.find(word)) >= 0:
            return at + shared_start(line[at:], wanted[wanted.find(word) :])
    return 0
