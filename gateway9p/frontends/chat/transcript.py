"""Turns blocks into lines for the scrollback, and keeps what is still under way. There is no I/O here."""

import re
from collections import Counter, deque
from typing import TYPE_CHECKING

from gateway9p.client.follow import Block
from gateway9p.client.formatting import DIFF_LINES, gist
from gateway9p.frontends.chat import markdown
from gateway9p.frontends.chat.lines import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    INDENT,
    RED,
    YELLOW,
    Line,
    fit,
    hang,
    length,
    note,
    safe,
    wrap,
)
from protocol.text import pluralize, truncate_line

if TYPE_CHECKING:
    from gateway9p.frontends.chat.markdown import Reply

PROMPT_LINES, RUNNING_LINES, KEPT_CALLS = 12, 6, 200
_NOTES = {"error": (RED, "✗ "), "retry": (YELLOW, "! "), "stalled": (YELLOW, "! "), "info": (DIM, "  ")}


class Transcript:
    def __init__(self) -> None:
        self.last = ""
        """The id of the newest finished block."""
        self.last_reply = self.aside = ""
        self.results: deque[tuple[str, str, str]] = deque(maxlen=KEPT_CALLS)
        """The ids of a call and of its result, and its title."""
        self._running: dict[str, Block] = {}
        self._asked: list[Block] = []
        self._helpers, self._notice = "", ("", "")
        self._reply: tuple[str, Reply] | None = None
        self._unsettled: list[Line] = []
        self._opened = self._after_call = False

    def take(self, block: Block, width: int) -> list[Line]:
        role, text = block["role"], block["content"]
        if block.get("partial"):
            if role == "assistant":
                return self._answer(block, width)
            if block.get("name") == "subagents":
                self._helpers = text
            else:
                self.aside = truncate_line(text[-2000:].strip().rpartition("\n")[2], 200)
            return []
        self.last, self.aside = block["id"], ""
        if role == "assistant":
            return self._answer(block, width)
        if role == "call":
            self._running[block["id"]] = {**block, "content": gist(text)}
        elif role == "tool":
            return self._result(block, width)
        elif role == "bypass":
            self._asked.append(block)
        elif role == "bypass-resolved":
            return self.spaced(self._verdict(block, width), call=True)
        elif role == "user":
            return self.spaced(_prompt(block, width))
        elif role in _NOTES and self.is_news("block", text):
            if role != "info":  # The text so far was of an attempt that failed.
                self._unsettled = []
            return self.spaced(note("Stopped." if text == "stopped" else text, width, *_NOTES[role]))
        return []

    def is_news(self, source: str, text: str) -> bool:
        """A verb such as undo says the same in its answer and in a block, and either may come first."""
        repeated = self._notice[0] != source and self._notice[1] == text.strip()
        self._notice = ("", "") if repeated else (source, text.strip())
        return not repeated

    def under_way(self, width: int) -> list[Line]:
        lines = list(self._unsettled)
        if self._running and not self._after_call:
            lines.append([])
        for call in list(self._running.values())[:RUNNING_LINES]:
            lines.append(fit(_title((DIM, "○ "), call), width))
        if len(self._running) > RUNNING_LINES:
            lines.append([(DIM, f"  and {len(self._running) - RUNNING_LINES} more")])
        return lines + [fit(line, width) for line in self._helper_lines()[-RUNNING_LINES:]]

    def _helper_lines(self) -> list[Line]:
        calls = re.findall(r"^(\S+): (\S+) (.*)", self._helpers if self._running else "", re.MULTILINE)
        counts, lines = Counter(who for who, *_ in calls), dict[str, Line]()
        for who, name, arguments in calls:
            # Long arguments come cut off, mostly inside a string.
            step = name + " " + gist(arguments + '"}' * arguments.endswith("…"))
            lines[who] = [
                (DIM, "  ↳ "),
                (CYAN, safe(who)),
                (DIM, safe(f" · {pluralize(counts[who], 'call')} · {step}")),
            ]
        return list(lines.values())

    def spaced(self, lines: list[Line], call: bool = False) -> list[Line]:
        """A blank line goes between things, but not between calls."""
        together, self._after_call = call and self._after_call, call and len(lines) == 1
        return lines if together else [[], *lines]

    def _answer(self, block: Block, width: int) -> list[Line]:
        from gateway9p.frontends.chat.markdown import Reply

        if not self._reply or self._reply[0] != block["id"]:
            self._reply, self._opened = (block["id"], Reply()), False
        finished = not block.get("partial")
        final, open_end = self._reply[1].advance(block["content"], width - 2, finished)
        if self._opened:
            lines = [line and INDENT + line for line in final + open_end]
        else:
            lines = [[], *hang(("", "• "), final + open_end)] if final or open_end else []
        cut = len(lines) - len(open_end) if final else 0
        self._unsettled, self._opened, self.aside = lines[cut:], self._opened or bool(final), ""
        self._after_call &= not final
        if finished:
            self._reply, self.last_reply = None, block["content"]
        return lines[:cut]

    def _result(self, block: Block, width: int) -> list[Line]:
        call = self._running.pop(block["call"], {"name": block["name"], "content": ""})
        self._helpers = self._helpers if self._running else ""
        self.results.append((block["call"], block["id"], f"{call['name']} {call['content']}"))
        failed, text = block.get("isError"), safe(block["content"]).strip("\n")
        title = _title((RED, "✗ ") if failed else (GREEN, "● "), call)
        if block.get("format") == "diff" and not failed and "\n@@" in text:
            changes = markdown.diff(re.sub(r"\A--- .*\n\+\+\+ .*\n", "", text))
            if len(changes) > DIFF_LINES + 1:
                changes[DIFF_LINES:] = [[(DIM, f"… {len(changes) - DIFF_LINES} more lines (Ctrl-O)")]]
            lines = [fit(title, width), *(INDENT + line for line in changes)]
        else:
            ending = [(RED if failed else DIM, f" · {_outcome(text, bool(failed))}")] if text else []
            ending = fit(ending, max(width - length(title), width // 3))
            lines = [fit(title, width - length(ending)) + ending]
        return self.spaced(lines, call=True)

    def _verdict(self, block: Block, width: int) -> list[Line]:
        def origin(each: Block) -> tuple[object, object]:
            return each.get("call"), each.get("from")

        asked = next((each for each in self._asked if origin(each) == origin(block)), None)
        self._asked = [each for each in self._asked if each is not asked]
        command = f" · {truncate_line(asked['content'], width)}" if asked else ""
        return [
            fit([(YELLOW, f"! Outside the sandbox, {truncate_line(block['content'], width)}"), (DIM, command)], width)
        ]


def _title(mark: tuple[str, str], call: Block) -> Line:
    return [mark, (BOLD, truncate_line(call["name"], 40)), ("", f" {safe(call['content'])}".rstrip())]


def _outcome(text: str, failed: bool) -> str:
    """A failure is told by its last line. If that is only the tool host's verdict, the one before says why."""
    rest, _, last = text.rpartition("\n")
    if failed and (verdict := re.fullmatch(r"\[([^;\]]+).*\]", last)):
        return truncate_line(": ".join(filter(None, [verdict[1], rest.strip().rpartition("\n")[2]])))
    return truncate_line(last) if failed or not rest else pluralize(text.count("\n") + 1, "line")


def _prompt(block: Block, width: int) -> list[Line]:
    text, sender = block["content"].strip("\n"), block.get("from")
    start = text[: PROMPT_LINES * width * 2]
    spans = [(CYAN, f"{truncate_line(sender)}: "), (DIM, safe(start))] if sender else [(BOLD, safe(start))]
    lines = wrap(spans, width - 2)
    if len(lines) > PROMPT_LINES or start != text:
        size = pluralize(text.count("\n") + 1, "line"), pluralize(len(text), "character")
        lines[PROMPT_LINES - 1 :] = [[(DIM, "… {}, {} in all".format(*size))]]
    return hang((f"{BOLD} {CYAN}", "› "), lines)


def in_full(call: Block, result: Block, width: int) -> list[Line]:
    """A call and its result, with nothing left out."""
    text = safe(result["content"]).rstrip("\n")
    output = markdown.diff(text) if result.get("format") == "diff" else [[("", line)] for line in text.split("\n")]
    head = wrap([(BOLD, safe(call["name"])), (DIM, " " + safe(call["content"]))], width - 2)
    return hang((CYAN, "▾ "), head + output)


# The agent's plan, as a checklist.


Steps = list[tuple[str, str]]
ROWS = 5
_LOOKS = {"completed": (GREEN, "✓", DIM), "in_progress": (CYAN, "▸", BOLD), "pending": (DIM, "□", "")}


def whole(steps: Steps) -> list[Line]:
    return [_heading(steps), *map(_step, steps)]


def at_a_glance(steps: Steps, working: bool, width: int) -> list[Line]:
    """The steps around the present one while the agent works. At rest, one line, and none once all is done."""
    states = [state for state, _ in steps]
    present = next((states.index(state) for state in ("in_progress", "pending") if state in states), None)
    if present is None:
        return []
    if not working:
        return [[], fit([*_heading(steps), (DIM, f" · next: {truncate_line(steps[present][1], 300)}")], width)]
    top = max(min(present - 1, len(steps) - ROWS), 0)
    return [[], *(fit(line, width) for line in (_heading(steps), *map(_step, steps[top : top + ROWS])))]


def _heading(steps: Steps) -> Line:
    done = sum(state == "completed" for state, _ in steps)
    return [(BOLD, "  Plan"), (DIM, f" {done} of {len(steps)}")]


def _step(step: tuple[str, str]) -> Line:
    colour, mark, style = _LOOKS[step[0]]
    return [(colour, f"  {mark} "), (style, truncate_line(step[1], 300))]
