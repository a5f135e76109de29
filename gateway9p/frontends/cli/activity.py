"""Shows a turn on stderr as it goes. Colour and the status line are for a terminal only."""

import os
import sys
import time

from gateway9p.client.formatting import DIFF_LINES, gist
from protocol.text import strip_ansi, truncate_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
OUTPUT_LINES, LINE_WIDTH = 6, 200
STATUS_SECONDS = 10


class Activity:
    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self._terminal and not os.environ.get("NO_COLOR")
        self._status = self._held = self._last_call = ""
        self._next_status = 0.0
        self._listed: dict[str, int] = {}
        self._calls: dict[str, str] = {}

    def block(self, block: "dict[str, Any]") -> None:
        role, text = block["role"], block["content"]
        who = f"{block['agent']}: " if "agent" in block else ""
        if block.get("name") == "subagents":
            for line in text.splitlines()[self._listed.get(block["id"], 0) :]:
                self.line(f"  │ {line}", DIM)
            self._listed[block["id"]] = text.count("\n")
        elif block.get("partial"):
            self._progress(role, text)
        elif role == "assistant":
            self._release()
            self._held = who + text  # If no call follows, it is the answer, and belongs on stdout alone.
        elif role == "call":
            self._release()
            self._last_call = block["id"]
            self._calls[block["id"]] = title = f"{who}{block['name']} {gist(text)}".rstrip()
            self.line(f"● {title}", BOLD)
        elif role == "tool":
            self._result(block)
        elif role == "bypass":
            self.line("Outside the sandbox:" + "".join(f"\n    {line}" for line in text.split("\n")), YELLOW)
        elif role == "bypass-resolved":
            self.line(text, YELLOW)
        elif role == "error" and who:
            self.line(who + text, RED)
        elif role in ("info", "retry", "stalled") and text != "stopped":
            self.line(text, DIM if role == "info" else YELLOW)

    def finish(self, outcome: "dict[str, Any]", seconds: float) -> None:
        if outcome["status"] != "done":
            self._release()
        cost = f", ${outcome['cost']:.4f}" if outcome.get("cost") else ""
        tokens = f"{outcome['input_tokens']:,} tokens in, {outcome['output_tokens']:,} out"
        self.line(f"{outcome['status']}: {tokens}{cost}, {seconds:.1f} s", DIM)

    def stopped(self) -> None:
        self._status = "^C"  # The terminal has echoed that, and it is erased like a status line.
        self._release()
        self.line("stopped")

    def line(self, text: str, style: str = "") -> None:
        self.clear()
        text = strip_ansi(text)
        print(f"\x1b[{style}m{text}\x1b[0m" if style and self._colour else text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._status and self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._status = ""

    def _release(self) -> None:
        if self._held:
            self.line(self._held.strip())
        self._held = ""

    def _progress(self, role: str, text: str) -> None:
        if self._terminal:
            # Wrapping is off while it is drawn, so that one carriage return always erases it.
            width = max(os.get_terminal_size(2).columns or 80, 10) - 3
            latest = truncate_line(text, width) if role == "info" else " ".join(strip_ansi(text[-width:]).split())
            self._status = f"… {latest}"
            print(f"\r\x1b[K\x1b[?7l{self._status}\x1b[?7h", end="", file=sys.stderr, flush=True)
        elif role == "info" and self._worth_a_line(text):
            self.line(text)
            self._status, self._next_status = text, time.monotonic() + STATUS_SECONDS

    def _worth_a_line(self, status: str) -> bool:
        """A file keeps every line, so a status that only counts upwards is written seldom."""
        new_step = status.split()[:1] != self._status.split()[:1]
        return new_step or (status != self._status and time.monotonic() >= self._next_status)

    def _result(self, block: "dict[str, Any]") -> None:
        title = self._calls.pop(block["call"], "")
        if title and block["call"] != self._last_call:
            self.line(f"  ↳ {title}", DIM)
        self._last_call = ""
        failed, lines = block.get("isError"), block["content"].rstrip().split("\n")
        diff = block.get("format") == "diff" and not failed
        most = DIFF_LINES if diff else OUTPUT_LINES
        if len(lines) > most + 1:
            head = most if diff else most // 2
            lines[head : len(lines) - (most - head)] = [f"… {len(lines) - most} more lines"]
        for line in lines:
            style = {"+": GREEN, "-": RED, "@": CYAN}.get(line[:1], DIM) if diff else RED if failed else DIM
            self.line("    " + (line if len(line) <= LINE_WIDTH else line[:LINE_WIDTH] + "…"), style)
