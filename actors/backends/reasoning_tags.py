"""Separates the reasoning that a server leaves in a reply's text, between tags. This module does no I/O."""

import re
from typing import Literal

_XML_NAMES = ("think", "thinking", "thought", "thoughts", "reasoning", "scratchpad", "seed:think", "mm:think")
_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in _XML_NAMES},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
"""Each opening tag with its closing tag, in lower case. Case does not matter in a reply."""
_ANSWER_HEADERS = ("<|start|>assistant<|channel|>final<|message|>", "<|channel|>final<|message|>")
"""What gpt-oss writes before its answer."""
_LEADING_TAGS = (*_TAGS, *_ANSWER_HEADERS)
_LONGEST_TAG = max(map(len, _LEADING_TAGS))
_MAX_HELD_CHARACTERS = 100
"""How much leading whitespace is held back in case a tag follows."""
_MAX_LEADING_TAGS = 10

_CLOSING_PATTERNS = {tag: re.compile(re.escape(tag), re.IGNORECASE | re.ASCII) for tag in _TAGS.values()}
_OPENING_BY_CLOSING = {closing: opening for opening, closing in _TAGS.items() if closing != "<|end|>"}
"""The tags that close reasoning and nothing else."""
_ANY_CLOSING = re.compile("|".join(map(re.escape, _OPENING_BY_CLOSING)), re.IGNORECASE | re.ASCII)
_LEADS_TO_MENTION = re.compile(r"""(?:[\w,;] +|:\s*|[(\[]|(?:^|\s)["'“‘*]+)\Z""")
"""The end of a text in which the next tag is a part of the sentence."""


class ReasoningSplitter:
    """Splits streamed text into the reasoning in tags at its start, and the rest. A tag may be cut anywhere."""

    def __init__(self) -> None:
        self._state: Literal["start", "reasoning", "after_tag", "text"] = "start"
        self._closing_tag = ""
        self._tags_left = _MAX_LEADING_TAGS
        self._held = ""
        """Text that may be the start of a tag, held back until the next piece."""

    def feed(self, piece: str) -> tuple[str, str]:
        """Return the reasoning and the text that a piece adds."""
        rest = self._held + piece
        self._held = ""
        reasoning = []
        while rest and self._state != "text":
            if self._state == "reasoning":
                inside, rest = self._read_reasoning(rest)
                reasoning.append(inside)
            else:
                rest = self._read_leading_tag(rest)
        return "".join(reasoning), rest

    def end(self) -> tuple[str, str]:
        """Return the reasoning and the text that were still held back."""
        return (self._held, "") if self._state == "reasoning" else ("", self._held)

    def _read_leading_tag(self, text: str) -> str:
        """Consume a tag at the start of the text if there is one, and return what follows."""
        stripped = text.lstrip()
        start = stripped[:_LONGEST_TAG].lower()
        tag = next(filter(start.startswith, _LEADING_TAGS), "")
        if tag and self._tags_left:
            self._tags_left -= 1
            self._closing_tag = _TAGS.get(tag, "")
            self._state = "reasoning" if self._closing_tag else "after_tag"
            return stripped[len(tag) :]

        if self._state == "after_tag":
            text = stripped
        if len(text) < _MAX_HELD_CHARACTERS and any(tag.startswith(start) for tag in _LEADING_TAGS):
            self._held = text
            return ""
        self._state = "text"
        return text

    def _read_reasoning(self, text: str) -> tuple[str, str]:
        """Return the reasoning up to its closing tag, and what follows that."""
        tag = self._closing_tag
        if match := _CLOSING_PATTERNS[tag].search(text):
            self._state = "after_tag"
            return text[: match.start()], text[match.end() :]

        before, bracket, after = text.rpartition(tag[0])
        if bracket and tag.startswith(bracket + after.lower()):
            self._held = bracket + after
            return before, ""
        return text, ""


def split_at_closing_tag(text: str) -> tuple[str, str]:
    """Return the reasoning and the rest of a whole text whose opening tag the chat template put in the prompt.

    A closing tag in code, in the middle of a sentence or after its opening tag belongs to the answer.
    """
    match = _ANY_CLOSING.search(text)
    if not match:
        return "", text
    before = text[: match.start()]
    is_in_code = before.count("```") % 2 or before.rpartition("\n")[2].count("`") % 2
    is_mentioned = _LEADS_TO_MENTION.search(before[-20:])
    was_opened = _OPENING_BY_CLOSING[match[0].lower()].rstrip(">") in before.lower()
    if is_in_code or is_mentioned or was_opened:
        return "", text
    return before, text[match.end() :].lstrip()
