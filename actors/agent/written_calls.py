"""Tells a tool call that the model wrote as text, meaning to make it, from one that an answer quotes. No I/O.

Neither is ever run. The evidence is the call's place in the reply, the sentence that leads to it, what the user asked
for, and what the model has read. The words that it looks for are English, so in another language more cases are left
in doubt, and the model is asked which it meant.
"""

import collections
import enum
import functools
import re
from collections.abc import Mapping, Sequence

from actors.agent.call_syntax import CallSite, find_calls
from actors.backends.types import Message, ToolMessage
from actors.journal.context import cut_middle
from protocol.messages.toolhost import Tool

_MAX_JUDGED_CALLS = 50
_MAX_PROMPT_CHARS = 6000
_LEAD_CHARS = 400
_EXCERPT_CHARS = 120
_MIN_EXCERPT_CHARS = 20

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!e\.g\.)\s+|\n")
_CALL_OPENING = re.compile(r"""(?:(?<!\S)[{\[][^\n]*|[\s`"'{\[(]+)\Z""")
"""The start of a call, such as its brackets, ahead of the part by which it was found."""
_INTENT = (
    r"\b(?:(?:I|we)(?:['’]ll| will| shall| need to| must| should|(?: am| are|['’]m|['’]re) going to)"
    r"|let(?: me| us|['’]s))\b"
)
_ANNOUNCES = re.compile(
    rf"{_INTENT}(?! (?:not|never|show|explain|quote)\b)|^(?:now )?(?:running|calling|executing)\b", re.IGNORECASE
)
_ANNOUNCES_COMMAND = re.compile(rf"{_INTENT}(?: now| first)? (?:run|execute)\b", re.IGNORECASE)
_INTRODUCES = re.compile(
    r"\b(?:example|e\.g|for instance|such as|looks?(?: \w+)? like|would (?:be|look)|(?:never|not|n['’]t) (?:run|call)"
    r"|(?:format|form|syntax|shape) (?:is|of)|(?:this|following) (?:format|form|syntax|shape)"
    r"|(?:hold|contain|show|found|record|emit|expect|accept|wrote|write|send)\w{0,3}"
    r"(?=:|(?: \w+){0,3} (?:calls?|entry|entries|requests?)\b))",
    re.IGNORECASE,
)
_REPORTS = re.compile(r"\bI(?: have|['’]ve)? (?:ran|run|called|used|sent|made|tried)\b", re.IGNORECASE)

_ASKS_FOR_CALL = re.compile(
    r"\b(?:show|print|example|write|give|reply|answer|respond|output|repeat|quote|what)\b[^.\n]{0,80}"
    r"\b(?:tool|function|json|xml)[ _-]?calls?(?:[.,:?]|$| (?:that|which|for|to|of|as|in|looks?|would)\b)",
    re.IGNORECASE | re.MULTILINE,
)
_MAY_ASK_FOR_CALL = re.compile(r"(?<![.\w])(?:json|xml|yaml|calls?|example|verbatim|exactly)\b", re.IGNORECASE)
_USUAL_TOOL_WORDS = {"bash", "terminal", "run", "exec", "execute", "command", "editor", "python"}
"""Words in the names of other agents' tools, which a model may have been trained on."""


class Verdict(enum.IntEnum):
    """Whether a reply tried to make a call by writing it."""

    NO = 0
    PERHAPS = 1
    YES = 2


def judge(text: str, tools: Mapping[str, Tool], prompt: str = "", history: Sequence[Message] = ()) -> Verdict:
    """Return whether a reply to `prompt`, which has made no real call, was meant to make one."""
    sites = collections.deque(find_calls(text, tools), _MAX_JUDGED_CALLS)
    evidence = _CallEvidence(text, tools, prompt, history)
    return max(map(evidence.judge, sites), default=Verdict.NO)


class _CallEvidence:
    """A reply, and the conversation that led to it."""

    def __init__(self, text: str, tools: Mapping[str, Tool], prompt: str, history: Sequence[Message]) -> None:
        self._text = text
        self._tools = tools
        self._prompt = cut_middle(prompt, _MAX_PROMPT_CHARS)
        self._history = history

    def judge(self, site: CallSite) -> Verdict:
        """Return whether one call of the reply was meant to be made."""
        lead = self._lead(site)
        kind = site.form.kind
        if kind == "command":
            return Verdict.PERHAPS if _ANNOUNCES_COMMAND.search(lead) else Verdict.NO

        is_announced = bool(_ANNOUNCES.search(lead))
        is_raw_markup = kind == "markup" and site.setting == "plain"
        is_alone = not lead and (site.setting == "plain" or not self._text[site.end :].strip("`. \n"))
        if kind == "unknown tool" and not (is_announced or self._resembles_tool(site.form.name)):
            return Verdict.NO

        is_quoted = (
            (site.setting == "inline" and not is_alone)
            or self._is_introduced(site, lead)
            or (not is_raw_markup and _ASKS_FOR_CALL.search(self._prompt))
            or self._is_copied(site, self._read_text)
            or (not is_alone and self._is_copied(site, _remove_whitespace(self._prompt)))
        )
        if is_quoted:
            return Verdict.PERHAPS if is_announced else Verdict.NO
        if kind == "unknown tool" or _MAY_ASK_FOR_CALL.search(self._prompt):
            return Verdict.PERHAPS
        return Verdict.YES if is_announced or is_raw_markup or is_alone else Verdict.PERHAPS

    def _lead(self, site: CallSite) -> str:
        """Return the last sentence before a call, which may run into it."""
        before = self._text[max(site.start - _LEAD_CHARS, 0) : site.start]
        while opening := _CALL_OPENING.search(before):
            before = before[: opening.start()]
        return _SENTENCE_BREAK.split(before)[-1]

    def _is_introduced(self, site: CallSite, lead: str) -> bool:
        """Return whether a sentence presents the call as a specimen, or reports one that was really made."""
        if lead.endswith((".", "!", "?")) and site.setting == "plain":
            return False  # It is about something else.
        if _INTRODUCES.search(lead):
            return True
        called = (message.call.name for message in self._history if isinstance(message, ToolMessage))
        return bool(_REPORTS.search(lead)) and site.form.name in called

    def _is_copied(self, site: CallSite, source: str) -> bool:
        start = site.form.start
        excerpt = _remove_whitespace(self._text[start : min(start + _EXCERPT_CHARS, site.end)])
        last_bracket = max(map(excerpt.rfind, "}])>"))
        excerpt = excerpt[: last_bracket + 1] if last_bracket >= _MIN_EXCERPT_CHARS else excerpt
        return len(excerpt) >= _MIN_EXCERPT_CHARS and excerpt in source

    def _resembles_tool(self, name: str) -> bool:
        known_words = _USUAL_TOOL_WORDS.union(*(tool.split("_") for tool in self._tools))
        return not known_words.isdisjoint(re.findall("[a-z]+", re.sub("(?=[A-Z])", "_", name).lower()))

    @functools.cached_property
    def _read_text(self) -> str:
        """All the output of tools that the model has been shown, without whitespace."""
        results = (message.text for message in self._history if isinstance(message, ToolMessage))
        return "".join(map(_remove_whitespace, results))


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
