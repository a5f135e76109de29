"""The task that runs an agent's queued prompts, in order and one turn each, and records how every turn ends."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Never

from actors.agent import worktree
from actors.agent.blocks import PartialBlocks, new_block, plan_blocks
from actors.agent.commands import CommandRunner, call_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.phase import Phase, PhaseTracker
from actors.agent.run_limits import RunLimiter
from actors.agent.store import DISK_RETRY_SECONDS, AgentStore
from actors.agent.tool_calls import ToolCallRunner
from actors.agent.turn import TurnLoop
from actors.agent.turn_config import TurnConfigLoader
from actors.agent.waits import TurnWaiter
from actors.backends.types import ModelError
from actors.journal import records
from actors.journal.state import TurnState
from protocol.bus import Bus
from protocol.errors import ConfigError, OllieError
from protocol.messages.agent import Status
from protocol.messages.runs import RunLimitError
from protocol.messages.undo import FileChanges
from protocol.system.disk import DiskError
from protocol.text import pluralize, truncate_line

log = logging.getLogger(__name__)

MAX_CRASHES = 8
"""A turn fails once the agent has died this often at the same point of it."""

_BACKGROUND_BLOCK_NAME = "background"
_MAX_NAMED_FILES = 8
_REFUSED_REMEDY = "This turn has left the model's context. If the next is refused too, `/clear` drops the rest."
_REFUSED_NOTE = (
    "The provider refused a request here, so it and your work on it were removed from this conversation. "
    "Files that you changed for it are still changed. Do not go on with it."
)


class TurnWorker:
    """Starts a turn for each prompt, runs the turn loop in a task that `stop_turn` can cancel, and ends the turn."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        partials: PartialBlocks,
        events: AgentEvents,
        changes: ChangeNotifier,
        phase: PhaseTracker,
        config_loader: TurnConfigLoader,
        tool_calls: ToolCallRunner,
        turn_loop: TurnLoop,
        waiter: TurnWaiter,
        limiter: RunLimiter,
        context_lock: asyncio.Lock,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._partials = partials
        self._events = events
        self._changes = changes
        self._phase = phase
        self._config_loader = config_loader
        self._tool_calls = tool_calls
        self._turn_loop = turn_loop
        self._commands = CommandRunner(store, phase=phase, config_loader=config_loader, tool_calls=tool_calls)
        self._waiter = waiter
        self._limiter = limiter
        self._context_lock = context_lock
        self._turn_task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        """Whether there is work that needs this process. Paused work does not, since it is all in the journal."""
        has_paused = self._phase.session_paused and self._phase.current == "paused"
        return not self._state.is_idle and not has_paused

    async def run(self) -> Never:
        """Finish any turn that an earlier process left, and then run prompts as they are queued."""
        await self._recover()
        await self._waiter.update_listing()
        while True:
            if self._state.turn:
                await self._run_turn(self._state.turn)
            elif self._state.queue and not self._phase.session_paused:
                async with self._context_lock:
                    if self._state.queue:
                        await self._start_turn(next(iter(self._state.queue)))
            else:
                self._phase.show("idle")
                await self._changes.wait_changed()

    async def stop_turn(self, request_id: str) -> None:
        """Stop the running turn, if there is one, and return when it and its tools have ended."""
        turn = self._state.turn
        if not turn:
            return
        if not turn.stopping:
            with contextlib.suppress(DiskError):  # A full disk is no reason to let the tools run on.
                self._store.write(records.StopRequested(request_id), sync=True)
            turn.stopping = True
            if self._turn_task:
                self._turn_task.cancel()
        while self._state.turn is turn:
            await self._changes.wait_changed()

    @contextlib.asynccontextmanager
    async def between_turns(self, verb: str) -> AsyncIterator[None]:
        """Hold off turns and compactions. If a turn is running, raise an error that names the command `verb`."""
        async with self._context_lock:
            if self._state.turn:
                raise OllieError(f"Device or resource busy: a turn is running; `stop` it, then {verb}")
            yield

    async def _recover(self) -> None:
        """Count a crash against the unfinished turn, if the turn could have caused it."""
        turn = self._state.turn
        if self._state.context.open_calls or (turn and turn.command):
            # Waiting for a tool cannot kill an agent, so this crash is not counted. But it may have come between the
            # write and the sync of the calls, which must be on disk before they run.
            with contextlib.suppress(DiskError):
                self._store.journal.sync()
        elif turn and not turn.wait and not self._phase.session_paused and await self._bus.was_restarted():
            await self._store.write_retrying(records.TurnResumed())

    async def _start_turn(self, prompt_id: str) -> None:
        try:
            self._store.write(self._build_start_record(self._store.read_prompt(prompt_id)))
        except DiskError as error:
            # `write_retrying` would be wrong here, since the prompt may be withdrawn during the wait.
            self._partials.show_status(f"waiting: {error}")
            await asyncio.sleep(DISK_RETRY_SECONDS)

    def _build_start_record(self, prompt: records.PromptQueued) -> records.Record:
        number = self._state.turn_count + 1
        if prompt.command_timeout is not None:
            block = call_block(self._state, prompt, turn=number)
            return records.CommandStarted(prompt.prompt, yolo=prompt.yolo, run=prompt.run, blocks=[block])

        blocks = plan_blocks(self._state, turn=number)
        if prompt.preface:
            blocks.append(new_block(self._state, "context", prompt.preface, turn=number))
        blocks.append(new_block(self._state, "user", prompt.text, turn=number, sender=prompt.sender))
        return records.TurnStarted(
            prompt=prompt.prompt,
            yolo=prompt.yolo,
            unattended=prompt.unattended,
            images=prompt.images,
            run=prompt.run,
            blocks=blocks,
        )

    async def _run_turn(self, turn: TurnState) -> None:
        """Run a turn that has started, and end it according to how its loop ended."""
        error = None
        if not turn.stopping:
            self._phase.show(turn.wait.state if turn.wait else self._next_phase())
            error = await self._run_in_task(turn)
        if turn.run and not turn.stopping:
            await self._limiter.end_turn(turn.run, error)

        # At a limit, the goal stops all its agents. This turn was first, and keeps its reason.
        if turn.stopping and not isinstance(error, RunLimitError):
            await self._end_turn(turn, "stopped", reason="stopped")
        elif isinstance(error, ModelError) and error.refused:
            await self._end_turn(turn, "failed", reason=f"{error}. {_REFUSED_REMEDY}", refused=True)
        elif isinstance(error, OllieError):
            await self._end_turn(turn, "failed", reason=str(error), misconfigured=isinstance(error, ConfigError))
        elif error:
            log.error("the turn failed", exc_info=error)
            reason = f"a fault in Ollie ({type(error).__name__}); `ollie logs` has the details"
            await self._end_turn(turn, "failed", reason=reason)
        else:
            await self._end_turn(turn, "done")

    async def _run_in_task(self, turn: TurnState) -> BaseException | None:
        """Run the turn loop in a task of its own, until the time limit at most. Return the error that ended it."""
        task = asyncio.create_task(self._run_loop(turn))
        self._turn_task = task
        overdue_error = None
        while not task.done():
            # A restart resumes the turn only if the journal changed within `resume_minutes`, so keep touching it.
            tenth_of_resume_seconds = self._bus.limits.resume_minutes * 6
            timeout = min(max(tenth_of_resume_seconds, 0.1), 60)
            if turn.run and not turn.run.is_overdue:
                timeout = min(timeout, turn.run.seconds_to_sleep)
            elif turn.run and not (turn.answered or turn.stopping or overdue_error):
                overdue_error = turn.run.overdue_error()
                task.cancel()
            await asyncio.wait([task], timeout=timeout)
            self._store.journal.touch()
        self._turn_task = None
        return overdue_error if task.cancelled() else task.exception()

    async def _run_loop(self, turn: TurnState) -> None:
        if turn.crashes >= MAX_CRASHES:
            raise OllieError(
                f"the agent died {turn.crashes} times at the same point of this turn, so the turn is set aside; "
                "`ollie logs` may say why, and `/clear` drops the context if that is the cause"
            )
        if turn.command:
            await self._commands.run(turn, turn.command)
            return
        await self._config_loader.close_old_clients()

        async def run_loop() -> None:
            await self._turn_loop.enter_phase(self._next_phase())
            await self._turn_loop.run(turn)

        await self._waiter.run(turn, run_loop)

    async def _end_turn(
        self, turn: TurnState, status: Status, reason: str = "", misconfigured: bool = False, refused: bool = False
    ) -> None:
        await self._tool_calls.stop_open_calls()
        if turn.command:
            await self._commands.stop(turn.command)
        await self._waiter.set_listing(None)
        if status == "stopped":
            await self._save_partial_reply()
        self._partials.clear()

        checkpoint = None
        changes = FileChanges()
        if turn.steps:
            checkpoint, changes = await self._tool_calls.finish_checkpoint(wait_for_host=not turn.stopping)

        blocks = []
        if checkpoint and (description := _describe_changes(changes)):
            blocks.append(new_block(self._state, "changes", description))
        if (turn.steps or turn.command) and (warning := await worktree.save(self._bus, self._store)):
            blocks.append(new_block(self._state, "info", warning))
        if refused and turn.steps:
            blocks.append(new_block(self._state, "context", _REFUSED_NOTE))
        if reason:  # It comes last, where an outcome looks for its error.
            blocks.append(new_block(self._state, "error" if status == "failed" else "info", reason))
        record = records.TurnEnded(
            prompt=turn.prompt.id,
            status=status,
            misconfigured=misconfigured,
            refused=refused,
            checkpoint=checkpoint,
            changes=changes,
            running=self._state.list_background_work(),
            blocks=blocks,
        )
        await self._store.write_retrying(record, sync=True)

        if turn.steps or turn.command:
            self._tool_calls.release_results()
        self._events.publish("turn", status)
        if self._state.background_waits and self._state.procs and record.running:
            commands = ", ".join(f"`{truncate_line(command)}`" for command in record.running)
            note = new_block(self._state, "info", f"Waiting for {commands} to end.", name=_BACKGROUND_BLOCK_NAME)
            await self._store.write_retrying(records.NoteAdded(blocks=[note]))

    async def _save_partial_reply(self) -> None:
        """Journal the text that the model had written before it was stopped, since the owner has seen it."""
        text = self._partials.text("assistant")
        if text.strip():
            block = self._partials.final_block("assistant", text)
            await self._store.write_retrying(records.ModelReplied(blocks=[block]))

    def _next_phase(self) -> Phase:
        runs_command = self._state.turn and self._state.turn.command
        return "calling" if self._state.context.open_calls or runs_command else "thinking"


def _describe_changes(changes: FileChanges) -> str:
    """Return a line such as `2 files changed: a.py, b.py`, or "" if none did."""
    if not changes.paths:
        return "Files may have changed" if changes.incomplete else ""
    names = ", ".join(truncate_line(path) for path in changes.paths[:_MAX_NAMED_FILES])
    ellipsis = ", …" if changes.paths[_MAX_NAMED_FILES:] else ""
    qualifier = "At least " if changes.incomplete else ""
    return f"{qualifier}{pluralize(len(changes.paths), 'file')} changed: {names}{ellipsis}"
