"""The progress display of `ollie run`, on stderr. Colour and the status line are used only on a terminal."""

import os
import re
import sys
import time

from gateway9p.client.formatting import CHECK_SENDER, DIFF_LINES, STOPPED_NOTICE, summarize_arguments
from protocol.text import pluralize, strip_ansi, truncate_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gateway9p.client.follow import BlockDict, OutcomeDict

# Styles, as parameters of the terminal's SGR sequence.
BOLD = "1"
DIM = "2"
RED = "31"
GREEN = "32"
YELLOW = "33"
CYAN = "36"
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}

_ERASE_LINE = "\r\x1b[K"
_WRAP_OFF = "\x1b[?7l"
_WRAP_ON = "\x1b[?7h"

_CUT_OFF_NOTICE = "The answer was cut off"
"""A block has no code, so this leading phrase, which docs/tree.md fixes, serves as one."""
_MAX_OUTPUT_LINES = 6
_MAX_LINE_WIDTH = 200
_LOGGED_STATUS_SECONDS = 10
"""The least time between two updates of one status, when stderr is not a terminal."""


class ActivityPrinter:
    """Prints a turn's blocks as they arrive, apart from the final answer."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._use_colour = self._is_terminal and not os.environ.get("NO_COLOR")
        self._status = ""
        self._next_status_time = 0.0
        self._held_reply = ""
        """The model's latest text. It is printed only once it is clear that it is not the answer."""
        self._wait_was_printed = False
        self._last_call_id = ""
        self._call_titles: dict[str, str] = {}
        self._subagent_lines_printed: dict[str, int] = {}

    def show_block(self, block: "BlockDict") -> None:
        """Show a finished block as lines, or a partial one as the status."""
        role = block["role"]
        text = block["content"]
        prefix = f"{block['agent']}: " if "agent" in block else ""
        if not block.get("partial"):
            self._wait_was_printed = role == "retry"
        if block.get("name") == "subagents":
            self._show_subagent_progress(block)
        elif block.get("name") == "wait":
            self._show_wait(text)
        elif role == "output":
            self._show_status(role, text.rpartition("\n")[2])
        elif block.get("partial"):
            self._show_status(role, text)
        elif role == "user" and block.get("from", "").startswith("proc/"):
            self._flush_held_reply()
            self.print_line(f"{prefix}A background process has ended.", DIM)
        elif block.get("from") == CHECK_SENDER:
            self._show_check(block)
        elif role == "assistant":
            self._flush_held_reply()
            self._held_reply = prefix + text  # If no call follows, this is the answer, and belongs on stdout alone.
        elif role == "call":
            self._flush_held_reply()
            title = f"{prefix}{block['name']} {summarize_arguments(text)}".rstrip()
            self._last_call_id = block["id"]
            self._call_titles[block["id"]] = title
            self.print_line(f"● {title}", BOLD)
        elif role == "tool":
            self._show_result(block)
        elif role == "bypass":
            command = "".join(f"\n    {line}" for line in text.split("\n"))
            self.print_line(f"Outside the sandbox:{command}", YELLOW)
        elif role == "bypass-resolved":
            self.print_line(text, YELLOW)
        elif role == "question":
            asker = f"{block['from']}: " if "from" in block else prefix
            self.print_line("? " + (asker + text).replace("\n", "\n  "), f"{BOLD};{CYAN}")
        elif role == "answer" and "from" in block:  # The agent's own is shown as its call's result.
            self.print_line(f"    {block['from']}: {text}", DIM)
        elif role == "error" and prefix:  # A lone agent's error is reported with the outcome.
            self.print_line(prefix + text, RED)
        elif role in ("info", "retry", "stalled") and text != STOPPED_NOTICE:
            work_goes_on = role == "retry" or block.get("name") == "background" or text.startswith(_CUT_OFF_NOTICE)
            if work_goes_on:
                self._flush_held_reply()
            self.print_line(text, DIM if role == "info" else YELLOW)

    def show_outcome(self, outcome: "OutcomeDict", seconds: float) -> None:
        """Print the closing line, with what was done, the tokens, the cost and the time."""
        if outcome["status"] != "done":
            self._flush_held_reply()
        cost = f", ${outcome['cost']:.4f}" if outcome.get("cost") else ""
        tokens = f"{outcome['input_tokens']:,} tokens in, {outcome['output_tokens']:,} out"
        status: str = outcome["status"]
        if running := outcome.get("running"):
            self._show_running(running)
            status += f", with {len(running)} background {'process' if len(running) == 1 else 'processes'} left"
        self.print_line(f"{status}: {_describe_work(outcome)}{tokens}{cost}, {seconds:.1f} s", DIM)

    def show_stopped(self, outcome: "OutcomeDict | None") -> None:
        """Print the closing line after Ctrl-C."""
        self._status = "^C"  # The terminal has echoed this, and it is erased like a status line.
        self._flush_held_reply()
        if outcome and (running := outcome.get("running")):
            self._show_running(running)
        self.print_line("stopped")

    def print_line(self, text: str, style: str = "") -> None:
        """Print text in place of the status line, without any control sequences of its own."""
        self.clear_status()
        text = strip_ansi(text)
        if style and self._use_colour:
            text = f"\x1b[{style}m{text}\x1b[0m"
        print(text, file=sys.stderr, flush=True)

    def clear_status(self) -> None:
        """Erase the status line, if there is one."""
        if self._status and self._is_terminal:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
        self._status = ""

    def _flush_held_reply(self) -> None:
        if self._held_reply:
            self.print_line(self._held_reply.strip())
        self._held_reply = ""

    def _show_running(self, commands: list[str]) -> None:
        for command in commands:
            self.print_line(f"Left in the background: {truncate_line(command, _MAX_LINE_WIDTH)}", YELLOW)
        self.print_line("When a process ends, the agent goes on and may change files. --wait waits for that.", YELLOW)

    def _show_subagent_progress(self, block: "BlockDict") -> None:
        """Print the new lines of a block that lists what the sub-agents have done so far."""
        printed = self._subagent_lines_printed.get(block["id"], 0)
        for line in block["content"].splitlines()[printed:]:
            self.print_line(f"  │ {line}", DIM)
        self._subagent_lines_printed[block["id"]] = block["content"].count("\n")

    def _show_check(self, block: "BlockDict") -> None:
        """Show a step of the job's check. The model's last text stays held, since it is the answer if that passes."""
        if block["role"] == "call":
            self.print_line(f"● check {summarize_arguments(block['content'])}", BOLD)
        elif block["role"] == "tool":
            self._show_result(block)
            if not block.get("isError"):
                self.print_line("The check passed.", GREEN)
        else:
            self._flush_held_reply()
            self.print_line(re.split(r"\. |\n", block["content"], maxsplit=1)[0] + ".", YELLOW)

    def _show_wait(self, text: str) -> None:
        """Print what the agent waits for once, in full. Later changes to it are only a status."""
        if not self._wait_was_printed:
            self._wait_was_printed = True
            self.print_line(text, YELLOW)
        elif self._is_terminal:
            self._show_status("info", text)

    def _show_status(self, role: str, text: str) -> None:
        if self._is_terminal:
            columns = os.get_terminal_size(2).columns or 80
            width = max(columns, 10) - 3
            # Show the start of a notice, and the end of what the model is writing.
            excerpt = truncate_line(text, width) if role == "info" else " ".join(strip_ansi(text[-width:]).split())
            self._status = f"… {excerpt}"
            # Wrapping is off while the status is drawn, so that one carriage return always erases it.
            print(f"{_ERASE_LINE}{_WRAP_OFF}{self._status}{_WRAP_ON}", end="", file=sys.stderr, flush=True)
        elif role == "info" and self._should_log_status(text):
            self.print_line(text)
            self._status = text
            self._next_status_time = time.monotonic() + _LOGGED_STATUS_SECONDS

    def _should_log_status(self, status: str) -> bool:
        """Limit the rate of a status that only counts upwards, since a file keeps every line."""
        is_new_step = status.split()[:1] != self._status.split()[:1]
        return is_new_step or (status != self._status and time.monotonic() >= self._next_status_time)

    def _show_result(self, block: "BlockDict") -> None:
        # Repeat the call's title to mark a failure, or if it is not the line just above.
        title = self._call_titles.pop(block["call"], "")
        failed = block.get("isError")
        if failed:
            self.print_line(f"✗ {title or block['name']}", RED)
        elif title and block["call"] != self._last_call_id:
            self.print_line(f"  ↳ {title}", DIM)
        self._last_call_id = ""

        is_diff = block.get("format") == "diff" and not failed
        lines = block["content"].rstrip().split("\n")
        if is_diff:
            lines = _elide(lines, head=DIFF_LINES, tail=0)
        else:
            lines = _elide(lines, head=_MAX_OUTPUT_LINES // 2, tail=_MAX_OUTPUT_LINES // 2)

        plain_style = RED if failed else DIM
        for line in lines:
            style = _DIFF_STYLES.get(line[:1], DIM) if is_diff else plain_style
            if len(line) > _MAX_LINE_WIDTH:
                line = line[:_MAX_LINE_WIDTH] + "…"
            self.print_line(f"    {line}", style)


def _describe_work(outcome: "OutcomeDict") -> str:
    """Return the start of the closing line: how many tools ran, and how many files changed."""
    if "tools" not in outcome:
        return ""
    if not outcome["tools"]:
        return "no tool ran, no file changed; "

    count = len(outcome["changed"])
    if outcome["changed_incomplete"]:
        files = f"at least {pluralize(count, 'file')} changed" if count else "files may have changed"
    else:
        files = f"{pluralize(count, 'file')} changed" if count else "no file changed"
    return f"{pluralize(outcome['tools'], 'tool')} ran, {files}; "


def _elide(lines: list[str], head: int, tail: int) -> list[str]:
    """Replace all but the first `head` and the last `tail` lines with their count, if that saves space."""
    omitted = len(lines) - head - tail
    if omitted <= 1:
        return lines
    return [*lines[:head], f"… {omitted} more lines", *lines[head + omitted :]]
