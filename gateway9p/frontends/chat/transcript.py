"""Renders an agent's blocks as lines. There is no I/O here."""

import re
from collections import Counter, deque
from typing import TYPE_CHECKING, NamedTuple

from gateway9p.client import process_end
from gateway9p.client.follow import BlockDict
from gateway9p.client.formatting import STOPPED_NOTICE, summarize_arguments
from gateway9p.frontends.chat.calls import (
    CallTitle,
    render_finished_call,
    render_output_tail,
    render_process_end,
    render_running_call,
)
from gateway9p.frontends.chat.lines import (
    BOLD,
    BOLD_CYAN,
    CYAN,
    DIM,
    RED,
    YELLOW,
    Line,
    clip,
    format_notice,
    hang,
    indent,
    sanitize,
    wrap,
)
from gateway9p.frontends.chat.question import render_answer
from protocol.text import pluralize, truncate_line

if TYPE_CHECKING:
    from gateway9p.frontends.chat.markdown import MarkdownStream

MAX_PROMPT_LINES = 12
MAX_RUNNING_LINES = 6
MAX_FINISHED_CALLS = 200
LIVE_OUTPUT_ROWS = 6

_NOTICE_MARKERS = {"error": (RED, "✗ "), "retry": (YELLOW, "! "), "stalled": (YELLOW, "! "), "info": (DIM, "  ")}
_SUBAGENT_CALL = re.compile(r"^(\S+): (\S+) (.*)", re.MULTILINE)


class FinishedCall(NamedTuple):
    """A tool call whose whole output can be fetched again, by the ids of its two blocks."""

    call_id: str
    result_id: str
    title: str


class ChatTranscript:
    """Turns blocks into final lines for the scrollback, and remembers what is still in progress."""

    def __init__(self) -> None:
        self.last_block_id = ""
        """The id of the newest finished block."""
        self.last_reply = ""
        self.activity_detail = ""
        """The last line of a partial block that is not printed, such as the model's reasoning."""
        self.finished_calls: deque[FinishedCall] = deque(maxlen=MAX_FINISHED_CALLS)

        self._running_calls: dict[str, CallTitle] = {}
        self._live_output: dict[str, str] = {}
        """The latest lines of running calls, by the call's id."""
        self._bypass_requests: list[BlockDict] = []
        self._questions: dict[str, BlockDict] = {}
        self._answered_calls: set[str] = set()
        """The calls whose result has been shown already, as a question's answer."""
        self._subagent_log = ""
        self._last_notice_source = ""
        self._last_notice = ""
        self._after_one_line_call = False

        self._reply: MarkdownStream | None = None
        self._reply_id = ""
        self._reply_printed = False
        """Whether the reply's first line, which has the bullet, is in the scrollback."""
        self._reply_tail: list[Line] = []
        """The lines of the reply that may still change."""

    def add(self, block: BlockDict, width: int) -> list[Line]:
        """Take the next block, partial or finished, and return the lines that are now final."""
        role = block["role"]
        text = block["content"]
        if block.get("partial"):
            if role == "assistant":
                return self._add_reply(block, width)
            if role == "output":
                self._live_output[block["call"]] = text
            elif block.get("name") == "subagents":
                self._subagent_log = text
            else:
                self.activity_detail = truncate_line(_last_line(text[-2000:]), 200)
            return []

        self.last_block_id = block["id"]
        self.activity_detail = ""
        if role == "assistant":
            return self._add_reply(block, width)
        if role == "call":
            self._running_calls[block["id"]] = CallTitle(block["name"], summarize_arguments(text))
        elif role == "tool":
            return self._add_result(block, width)
        elif role == "bypass":
            self._bypass_requests.append(block)
        elif role == "bypass-resolved":
            return self._add_bypass_decision(block, width)
        elif role == "question":
            self._questions[block["id"]] = block
        elif role == "answer":
            return self._add_answer(block, width)
        elif role == "user":
            return self._add_prompt(block, width)
        elif role == "changes":
            return self.separate(format_notice(text, width, DIM, "± "))
        elif role in _NOTICE_MARKERS:
            return self._add_notice(role, text, width)
        return []

    def register_notice(self, source: str, text: str) -> bool:
        """Record a notice, and return whether to print it: not if another source has just said the same.

        A verb such as `undo` says the same in its answer and in a block, and either may arrive first.
        """
        text = text.strip()
        is_repeat = source != self._last_notice_source and text == self._last_notice
        self._last_notice_source = "" if is_repeat else source
        self._last_notice = "" if is_repeat else text
        return not is_repeat

    def separate(self, lines: list[Line], is_call: bool = False) -> list[Line]:
        """Put a blank line before an entry, unless it is a call that follows a one-line call."""
        joined = is_call and self._after_one_line_call
        self._after_one_line_call = is_call and len(lines) == 1
        return lines if joined else [[], *lines]

    def render_in_progress(self, width: int) -> list[Line]:
        """Render what is not final yet: the end of the reply, the running calls, their output and sub-agents."""
        lines = list(self._reply_tail)
        calls = list(self._running_calls.items())
        if not calls:
            return lines

        if not self._after_one_line_call:
            lines.append([])
        for call_id, title in calls[:MAX_RUNNING_LINES]:
            lines.append(render_running_call(title, width))
            lines += render_output_tail(self._live_output.get(call_id, ""), LIVE_OUTPUT_ROWS, width)
        if len(calls) > MAX_RUNNING_LINES:
            lines.append([(DIM, f"  and {len(calls) - MAX_RUNNING_LINES} more")])
        for line in _render_subagents(self._subagent_log)[-MAX_RUNNING_LINES:]:
            lines.append(clip(line, width))
        return lines

    def _add_reply(self, block: BlockDict, width: int) -> list[Line]:
        # The Markdown parser is slow to import, and the first frame does not need it.
        from gateway9p.frontends.chat.markdown import MarkdownStream

        if not self._reply or self._reply_id != block["id"]:
            self._reply = MarkdownStream()
            self._reply_id = block["id"]
            self._reply_printed = False

        finished = not block.get("partial")
        final, tail = self._reply.advance(block["content"], width - 2, finished)
        if self._reply_printed:
            lines = indent(final + tail)
        elif final or tail:
            lines = [[], *hang(("", "• "), final + tail)]
        else:
            lines = []

        final_count = 0
        if final:
            final_count = len(lines) - len(tail)
            self._reply_printed = True
            self._after_one_line_call = False
        self._reply_tail = lines[final_count:]
        self.activity_detail = ""
        if finished:
            self._reply = None
            self.last_reply = block["content"]
        return lines[:final_count]

    def _add_prompt(self, block: BlockDict, width: int) -> list[Line]:
        end = process_end.parse(block)
        if not end:
            return self.separate(_render_prompt(block, width))
        self.finished_calls.append(FinishedCall(end.id, block["id"], f"background {end.command}"))
        return self.separate(render_process_end(end, width))

    def _add_result(self, result: BlockDict, width: int) -> list[Line]:
        title = self._running_calls.pop(result["call"], CallTitle(result["name"]))
        self._live_output.pop(result["call"], None)
        if not self._running_calls:
            self._subagent_log = ""
        self.finished_calls.append(FinishedCall(result["call"], result["id"], f"{title.name} {title.summary}"))
        if result["call"] in self._answered_calls:
            self._answered_calls.remove(result["call"])
            return []
        return self.separate(render_finished_call(title, result, width), is_call=True)

    def _add_bypass_decision(self, decision: BlockDict, width: int) -> list[Line]:
        command = ""
        for request in self._bypass_requests:
            if request.get("call") == decision.get("call") and request.get("from") == decision.get("from"):
                self._bypass_requests.remove(request)
                command = f" · {truncate_line(request['content'], width)}"
                break
        line = [(YELLOW, f"! Outside the sandbox, {truncate_line(decision['content'], width)}"), (DIM, command)]
        return self.separate([clip(line, width)], is_call=True)

    def _add_answer(self, answer: BlockDict, width: int) -> list[Line]:
        if "call" in answer:
            self._answered_calls.add(answer["call"])
        question = self._questions.pop(answer["question"], None)
        return self.separate(render_answer(question, answer, width))

    def _add_notice(self, role: str, text: str, width: int) -> list[Line]:
        if not self.register_notice("block", text):
            return []
        if role != "info":  # The reply so far came from an attempt that has failed.
            self._reply_tail = []
        style, marker = _NOTICE_MARKERS[role]
        return self.separate(format_notice("Stopped." if text == STOPPED_NOTICE else text, width, style, marker))


def _render_prompt(block: BlockDict, width: int) -> list[Line]:
    text = block["content"].strip("\n")
    start = text[: MAX_PROMPT_LINES * width * 2]  # A huge prompt would be slow to wrap.
    if sender := block.get("from"):
        spans = [(CYAN, f"{truncate_line(sender)}: "), (DIM, sanitize(start))]
    else:
        spans = [(BOLD, sanitize(start))]

    lines = wrap(spans, width - 2)
    if len(lines) > MAX_PROMPT_LINES or start != text:
        line_count = pluralize(text.count("\n") + 1, "line")
        character_count = pluralize(len(text), "character")
        lines[MAX_PROMPT_LINES - 1 :] = [[(DIM, f"… {line_count}, {character_count} in all")]]
    return hang((BOLD_CYAN, "› "), lines)


def _render_subagents(log: str) -> list[Line]:
    """Render a line for each sub-agent, with its latest call. The log has a line `AGENT: TOOL ARGUMENTS` per call."""
    calls = _SUBAGENT_CALL.findall(log)
    call_counts = Counter(agent for agent, _, _ in calls)
    lines: dict[str, Line] = {}
    for agent, tool, arguments in calls:
        if arguments.endswith("…"):  # Long arguments arrive cut off, mostly inside a string.
            arguments += '"}'
        detail = f" · {pluralize(call_counts[agent], 'call')} · {tool} {summarize_arguments(arguments)}"
        lines[agent] = [(DIM, "  ↳ "), (CYAN, sanitize(agent)), (DIM, sanitize(detail))]
    return list(lines.values())


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
