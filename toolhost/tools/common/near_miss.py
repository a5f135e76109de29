"""Explains an edit whose `old_string` is not in the file, by showing the most similar text that is.

The model can then correct the edit without reading the file again.
"""

import re

from toolhost.tools.common.diff import common_prefix_length
from toolhost.tools.common.display import excerpt

_LINE_NUMBER = re.compile(r"(?m)^ *\d+\t")
_WORD = re.compile(r"\w+|[^\w\s]+")
_MAX_ANCHOR_LINES = 200
_ANCHORS_PER_KIND = 8  # Each anchor costs two passes over the file.
_FRAGMENT_LENGTH = 4
_MAX_CANDIDATES = 60
_MAX_COMPARED_LINES = 40
_MAX_SHOWN_LINES = 20
_CONTEXT_LINES = 3
_MAX_LINE_WIDTH = 240
_MAX_TRIVIAL_LENGTH = 10  # A `new_string` this short could be in the file by chance.


def describe(text: str, old: str, new: str) -> str:
    """Return advice for an edit from `old` to `new` that failed because `old` is not in `text`."""
    unnumbered = _LINE_NUMBER.sub("", old)
    if unnumbered != old and unnumbered.strip() and unnumbered in text:
        return "Leave out the line numbers, which file_read adds and the file does not hold."

    expected = old.strip("\n").split("\n")
    start = _find_most_similar(text, expected)
    if start is None:
        return "Nothing in the file is like it; check the path, and read the file again."

    actual = _lines_at(text, start, len(expected))
    actual_text = "\n".join(actual)
    if len(new.strip()) > _MAX_TRIVIAL_LENGTH and new in actual_text:
        heading = "The edit may be made already, as new_string is there:"
    elif "".join(old.split()) in "".join(actual_text.split()):
        heading = "This differs only in white space; copy it exactly:"
    else:
        heading = "The nearest text is below; copy it exactly:"
    first_number = text.count("\n", 0, start) + 1
    return "\n".join([heading, *_format_lines(actual, expected, first_number)])


def _find_most_similar(text: str, expected: list[str]) -> int | None:
    """Return the offset of the lines most like `expected`. Only the places around its rarest anchors are compared."""
    candidates: list[int] = []
    for anchor, line_index in sorted(_anchors(expected), key=lambda pair: text.count(pair[0])):
        position = text.find(anchor)
        while position >= 0 and len(candidates) < _MAX_CANDIDATES:
            candidates.append(_line_start(text, position, lines_up=line_index))
            line_end = text.find("\n", position)
            position = text.find(anchor, line_end) if line_end >= 0 else -1

    expected_trigrams = _trigrams(expected)

    def similarity(start: int) -> float:
        trigrams = _trigrams(_lines_at(text, start, min(len(expected), _MAX_COMPARED_LINES)))
        return len(expected_trigrams & trigrams) / len(expected_trigrams | trigrams)

    return max(sorted(set(candidates)), key=similarity, default=None)


def _anchors(expected: list[str]) -> list[tuple[str, int]]:
    """Return strings to search for, each with the index of its line: the longest lines, words and ends of words."""
    lines = {line.strip(): index for index, line in enumerate(expected[:_MAX_ANCHOR_LINES]) if line.strip()}
    words = {word: index for line, index in lines.items() for word in _WORD.findall(line[:_MAX_LINE_WIDTH])}
    fragments = {}
    for word, index in words.items():
        if len(word) > _FRAGMENT_LENGTH:
            fragments[word[:_FRAGMENT_LENGTH]] = index
            fragments[word[-_FRAGMENT_LENGTH:]] = index

    anchors = []
    for kind in (lines, words, fragments):
        longest_first = sorted(kind.items(), key=lambda pair: -len(pair[0]))
        anchors += longest_first[:_ANCHORS_PER_KIND]
    return anchors


def _line_start(text: str, position: int, lines_up: int) -> int:
    """Return the offset of the line that is `lines_up` lines above the one at `position`."""
    for _ in range(lines_up + 1):
        position = text.rfind("\n", 0, position)
        if position < 0:
            break
    return position + 1


def _lines_at(text: str, start: int, count: int) -> list[str]:
    end = start
    for _ in range(count):
        end = text.find("\n", end) + 1 or len(text)
    return text[start:end].removesuffix("\n").split("\n")


def _trigrams(lines: list[str]) -> set[str]:
    """Return the three-character substrings of some lines, with white space collapsed. The set is never empty."""
    joined = " ".join(line[:_MAX_LINE_WIDTH] for line in lines[:_MAX_COMPARED_LINES])
    text = " ".join(joined.split())
    return {text[start : start + 3] for start in range(len(text) + 1)}


def _format_lines(actual: list[str], expected: list[str], first_number: int) -> list[str]:
    """Number the file's lines as `file_read` does. If there are too many, start just above the first that differs."""
    first_mismatch = next((index for index, line in enumerate(actual) if line != expected[index]), 0)
    top = max(0, min(first_mismatch - _CONTEXT_LINES, len(actual) - _MAX_SHOWN_LINES))
    rows = []
    for index, line in enumerate(actual[top : top + _MAX_SHOWN_LINES], top):
        focus = _mismatch_column(line, expected[index])
        rows.append(f"{first_number + index}\t{excerpt(line, _MAX_LINE_WIDTH, focus)}")
    return rows


def _mismatch_column(line: str, expected: str) -> int:
    """Return the column at which a line stops matching the expected text, which is the part of a long line to show."""
    for anchor in (expected.strip()[:16], *_WORD.findall(expected[:_MAX_LINE_WIDTH])):
        if len(anchor) < _FRAGMENT_LENGTH:
            continue
        position = line.find(anchor)
        if position >= 0:
            return position + common_prefix_length(line[position:], expected[expected.find(anchor) :])
    return 0
