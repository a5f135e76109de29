"""Tells the model when one of its background processes ends, by queueing a prompt with the process's output.

An end that the model has learnt of by polling the process queues none. A process that a restart took starts no turn
in a conversation that has ended, and nor does one that a time limit ended, unless its run waits for it. The model is
told at the next prompt.
"""

import asyncio
import collections
from typing import Never

from actors.agent.blocks import new_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.store import AgentStore
from actors.agent.subagents import Subagents
from actors.journal import records
from actors.journal.state import PROC_SENDER
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages.toolhost import AwaitProc, PollProc, ProcInfo
from protocol.text import escape_xml, truncate_line

_TAG = "system-proc-interrupt"
_LOST_OUTPUT = "Ollie was restarted while this ran, so it was ended and its output is lost."
_RECONNECT_SECONDS = 10


class BackgroundWatcher:
    """Waits for the end of each background process in the agent's state.

    The agent asks the tool host, and the tool host never calls the agent. That way a process that was lost in a restart
    is noticed, and a remote tool host needs no right to send prompts.
    """

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        events: AgentEvents,
        changes: ChangeNotifier,
        subagents: Subagents,
        context_lock: asyncio.Lock,
        host: str,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._events = events
        self._changes = changes
        self._subagents = subagents
        self._context_lock = context_lock
        self._host = host
        self._watched: set[str] = set()
        self._polls = collections.Counter[str]()
        """How many polls are waiting for each process."""

    async def run(self) -> Never:
        """Start a task for each background process, as it appears in the state."""
        while True:
            for proc_id in self._state.procs.keys() - self._watched:
                self._watched.add(proc_id)
                self._bus.spawn(self._watch(proc_id, self._state.procs[proc_id].command))
            await self._changes.wait_changed()

    @handles
    async def poll(self, request: PollProc) -> tuple[ProcInfo, str]:
        """Pass a poll on to the tool host. If its answer shows the model how the process ended, drop the prompt."""
        polled = collections.Counter([request.id])
        self._polls += polled
        try:
            proc, output = await self._bus.ask(self._host, request)
            if proc.status in ("exited", "killed"):
                await self._drop_report(request.id, request.request)
            return proc, output
        finally:
            self._polls -= polled
            self._changes.notify()

    async def _drop_report(self, proc_id: str, request_id: str) -> None:
        if _prompt_id(proc_id) in self._state.queue:
            self._store.write(records.PromptWithdrawn(_prompt_id(proc_id), request_id))
        elif proc_id in self._state.procs:
            await self._store.write_retrying(records.ProcDismissed(proc_id))

    async def _watch(self, proc_id: str, command: str) -> None:
        proc, output = await self._wait_for_exit(proc_id, command)
        replies = ""
        if proc.status == "interrupted":
            replies = await self._subagents.recover_replies(proc_id)
        else:
            await self._subagents.stop(proc_id)

        exit_code = "" if proc.exit is None else str(proc.exit)
        start_tag = f'<{_TAG} id="{proc_id}" cmd="{escape_xml(command)}" status="{proc.status}" exit="{exit_code}">'
        body = (replies or output).rstrip("\n").replace(f"</{_TAG}", f"&lt;/{_TAG}")  # It must not close the tag.
        report = f"{start_tag}\n{body}\n</{_TAG}>"
        while self._polls[proc_id]:
            await self._changes.wait_changed()
        run = self._state.procs[proc_id].run if proc_id in self._state.procs else None
        is_awaited = bool(run and run.wait)
        if proc.status == "dismissed":
            await self._store.write_retrying(records.ProcDismissed(proc_id))
        elif run and run.is_overdue and not is_awaited:
            notice = f"The time limit ended the background process `{truncate_line(command)}`."
            while not await self._note_between_turns(proc_id, notice, report):
                await self._changes.wait_changed()
        elif proc.status == "interrupted" and not (replies or is_awaited):
            await self._report_loss(proc_id, command, report)
        elif proc_id in self._state.procs:  # Otherwise a poll has told the model.
            await self._queue_report(proc_id, report)

        self._watched.discard(proc_id)
        self._events.publish("proc.exit", proc_id, exit_code)

    async def _queue_report(self, proc_id: str, report: str) -> None:
        prompt = records.PromptQueued(
            prompt=_prompt_id(proc_id),
            text=report,
            unattended=self._state.is_unattended(proc_id),
            sender=PROC_SENDER + proc_id,
            run=self._state.find_run(proc_id),
        )
        await self._store.write_retrying(prompt, sync=True)

    async def _report_loss(self, proc_id: str, command: str, report: str) -> None:
        """Queue the report if a turn is running, and otherwise only add it to the model's context."""
        while self._state.turn and self._state.turn.stopping:
            await self._changes.wait_changed()
        notice = f"A restart ended the background process `{truncate_line(command)}`."
        if not await self._note_between_turns(proc_id, notice, report):
            await self._queue_report(proc_id, report)

    async def _note_between_turns(self, proc_id: str, notice: str, report: str) -> bool:
        """Add a report to the model's context without starting a turn. Return False if one is running."""
        async with self._context_lock:
            if self._state.turn:
                return False
            blocks = [new_block(self._state, "info", notice), new_block(self._state, "context", report)]
            await self._store.write_retrying(records.ProcDismissed(proc_id, blocks=blocks))
            return True

    async def _wait_for_exit(self, proc_id: str, command: str) -> tuple[ProcInfo, str]:
        """Return a process's final status and its output."""
        while True:
            try:
                return await self._bus.ask(self._host, AwaitProc(self._store.agent_id, proc_id))
            except NotFound:
                return ProcInfo(id=proc_id, command=command, started=0, status="interrupted"), _LOST_OUTPUT
            except OllieError:  # Its tool host cannot be reached just now.
                await asyncio.sleep(_RECONNECT_SECONDS)


def _prompt_id(proc_id: str) -> str:
    return f"proc-{proc_id}"
