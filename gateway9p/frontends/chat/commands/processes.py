"""The command that lists and ends the agent's background processes."""

import contextlib
import time
from typing import NamedTuple

from gateway9p.client import aio, formatting, process_end
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.chat.calls import render_output_tail
from gateway9p.frontends.chat.commands.table import SlashCommand
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor, MenuItem
from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, Line, clip
from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.errors import NotFound, OllieError
from protocol.text import truncate_line

_CTL_VERBS = {"stop": "term", "kill": "kill"}
_LISTED_OUTPUT_ROWS = 3
_MAX_OUTPUT_ROWS = 20


class ProcessRow(NamedTuple):
    """A background process, as its directory in `proc/` shows it."""

    id: str
    command: str
    is_running: bool
    status: str
    """In words, such as `running for 3m`."""
    tail: str


class ProcessCommands:
    """`/ps`."""

    def __init__(self, current: CurrentAgent, scrollback: Scrollback, editor: DraftEditor) -> None:
        self._current = current
        self._scrollback = scrollback
        self._editor = editor

    def commands(self) -> list[SlashCommand]:
        """Return this group's entries for the command table."""
        return [SlashCommand("ps [stop|kill] [ID]", "background processes and their output; or end one", self._ps)]

    async def _ps(self, argument: str) -> None:
        words = argument.lower().split()
        verb = words.pop(0) if words and words[0] in _CTL_VERBS else ""
        id_prefix = " ".join(words)

        ref = self._current.agent.ref
        processes = await aio.call_retrying(lambda tree: _list_processes(tree, ref)) if ref.agent else []
        processes = [process for process in processes if process.id.startswith(id_prefix)]
        if id_prefix and not processes:
            raise OllieError(f"there is no background process {truncate_line(id_prefix, 40)}; /ps alone lists them")

        if verb:
            await self._end(ref, verb, [process for process in processes if process.is_running])
        elif processes:
            rows = _MAX_OUTPUT_ROWS if id_prefix else _LISTED_OUTPUT_ROWS
            self._scrollback.print([line for process in processes for line in self._render(process, rows)])
        else:
            self._scrollback.print_notice("There is no background process.")

    async def _end(self, ref: AgentRef, verb: str, running: list[ProcessRow]) -> None:
        if not running:
            raise OllieError(f"there is no running process to {verb}; /ps lists them")
        process_id: str | None = running[0].id
        if running[1:]:
            choices = [MenuItem(process.id, note=process.status, label=process.command) for process in running]
            process_id = await self._editor.ask(f"{verb.capitalize()} which process?", choices)
        if process_id:
            await aio.call_once(lambda tree: tree.write(f"{ref.path}proc/{process_id}/ctl", _CTL_VERBS[verb] + "\n"))
            advice = " If it does not, /ps kill ends it." if verb == "stop" else ""
            self._scrollback.print_notice(f"Told {process_id} to end.{advice}")

    def _render(self, process: ProcessRow, output_rows: int) -> list[Line]:
        width = self._scrollback.width
        title = [
            (CYAN if process.is_running else DIM, f"  {truncate_line(process.id)} "),
            (DIM, f"{process.status} · "),
            (BOLD if process.is_running else "", truncate_line(process.command, 500)),
        ]
        return [clip(title, width), *render_output_tail(process.tail, output_rows, width)]


def _list_processes(tree: NinePClient, agent: AgentRef) -> list[ProcessRow]:
    """List an agent's processes, those that run last."""
    processes = []
    for entry in tree.entries(f"{agent.path}proc"):
        with contextlib.suppress(NotFound):  # It has just been dismissed, or has expired.
            stat = agent.read_pairs(tree, f"proc/{entry.name}/stat")
            process = ProcessRow(
                id=entry.name,
                command=stat["cmd"],
                is_running=stat["status"] == "running",
                status=_describe_status(stat),
                tail=tree.read(f"{agent.path}proc/{entry.name}/tail"),
            )
            processes.append(process)
    return sorted(processes, key=lambda process: process.is_running)


def _describe_status(stat: dict[str, str]) -> str:
    if stat["status"] != "running":
        return process_end.describe_status(stat["status"], stat["exit"])
    seconds = max(time.time() - float(stat["started"]), 1)
    return f"running for {formatting.format_age(seconds)}"
