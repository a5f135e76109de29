"""Sends the model's tool calls to the tool host, and journals their results."""

import asyncio
import contextlib

import msgspec

from actors.agent.approvals import Approvals, needs_approval
from actors.agent.blocks import new_block
from actors.agent.live_output import LiveOutput
from actors.agent.lock_waits import LockWaitReporter
from actors.agent.model import MALFORMED_KEY
from actors.agent.questions import Questions
from actors.agent.store import AgentStore
from actors.agent.subagents import Subagents
from actors.agent.turn_config import TurnConfig, checkpoint_key
from actors.backends.types import ToolCall
from actors.journal import records
from protocol.bus import Bus
from protocol.errors import ActorDied, ConfigError, OllieError, did_you_mean
from protocol.messages.toolhost import INTERRUPTED, ReleaseCalls, RunTool, StopTools, ToolResult
from protocol.messages.undo import Checkpoint, FileChanges, FinishCheckpoint
from protocol.text import truncate_line
from protocol.wire import EnvelopeKind

APPROVED_VARIABLES = (
    "SSH_AUTH_SOCK",
    "SUDO_ASKPASS",
    "DOCKER_HOST",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
)
"""Extra environment variables for an approved call. They lead to the owner's sockets, which it usually needs."""

_HOST_TIMEOUT_SECONDS = 15
"""How long the end of a turn waits for the tool host. A remote one may be out of reach."""


class ToolCallRunner:
    """Runs the open tool calls of the model's last reply. A `call_id` here is the id of a call's block."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        approvals: Approvals,
        questions: Questions,
        subagents: Subagents,
        lock_waits: LockWaitReporter,
        live_output: LiveOutput,
        host: str,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._approvals = approvals
        self._questions = questions
        self._subagents = subagents
        self._lock_waits = lock_waits
        self._live_output = live_output
        self._host = host
        self._takes_snapshots = False
        """Whether this process has run calls whose changes are recorded. Those of an ephemeral session are not."""

    async def run_open_calls(self, config: TurnConfig, previous_epoch: str | None) -> None:
        """Send the open calls in order, without waiting for results, and journal the results in the same order.

        `previous_epoch` identifies the tool host that an earlier process of this agent may have sent the calls to.
        """
        self._takes_snapshots = bool(config.caller.checkpoint)
        calls = dict(self._state.context.open_calls)
        known_results = {call_id: await self._prepare(call_id, call, config) for call_id, call in calls.items()}

        sent: asyncio.Queue[asyncio.Task[ToolResult]] = asyncio.Queue()
        fatal_error = None
        async with asyncio.TaskGroup() as group:
            group.create_task(self._dispatch(calls, known_results, config, previous_epoch, group, sent))
            for call_id in calls:
                task = await sent.get()
                with self._lock_waits.watch(call_id, calls[call_id].name), self._live_output.watch(call_id):
                    result = await task
                if result.fatal and not fatal_error:
                    fatal_error = result.text
                if result.text == INTERRUPTED:
                    result = await self._recover_result(call_id)
                await self._save_result(call_id, result)
        if fatal_error:
            raise ConfigError(truncate_line(fatal_error, 1000))

    async def run_command(self, request: RunTool, name: str, epoch: str) -> ToolResult:
        """Return the result of a call that the owner makes. `epoch` is that of the tool host as it is now."""
        with self._lock_waits.watch(request.id, name), self._live_output.watch(request.id):
            return await self._ask_host(request, epoch)

    async def stop_open_calls(self) -> None:
        """End the open calls. Each still gets a result, or the next request to the model would be invalid."""
        if not self._state.context.open_calls:
            await self._approvals.deny_pending()
            return

        stopping = self._bus.spawn(self.stop_tools())  # In a task, since a denial may have to wait for the disk.
        await self._approvals.deny_pending()
        answers = await self._questions.close()
        results = (await stopping) | answers
        no_result = ToolResult("interrupted: the turn ended before this call had a result", is_error=True)
        for call_id in list(self._state.context.open_calls):
            await self._save_result(call_id, results.get(call_id, no_result))

    async def finish_checkpoint(self, wait_for_host: bool) -> tuple[Checkpoint | None, FileChanges]:
        """Have the tool host record the turn's changes for undo. Return their checkpoint, if any, and their files."""
        settings = self._state.settings
        if settings.parent:
            return None, FileChanges(incomplete=True)  # A sub-agent's changes are part of its parent's checkpoint.

        checkpoint = Checkpoint(checkpoint_key(self._store), settings.workspace.root)
        request = FinishCheckpoint(self._store.session_id, checkpoint, wait_for_host)
        try:
            finished = await asyncio.wait_for(self._bus.ask(self._host, request), _HOST_TIMEOUT_SECONDS)
        except (OllieError, TimeoutError) as error:
            cause = str(error) or "its tool host did not answer in time"
            return msgspec.structs.replace(checkpoint, error=cause), FileChanges(incomplete=True)
        if finished:
            return finished.checkpoint, finished.changes
        return None, FileChanges(incomplete=not self._takes_snapshots)

    def release_results(self) -> None:
        """Tell the tool host that the results are safely journalled, so it need not keep them."""
        self._bus.tell(self._host, ReleaseCalls(self._store.agent_id))

    async def stop_tools(self) -> dict[str, ToolResult]:
        """End the agent's tools and return their results, or none if the tool host does not answer."""
        with contextlib.suppress(OllieError, TimeoutError):
            request = StopTools(self._store.agent_id)
            return await asyncio.wait_for(self._bus.ask(self._host, request), _HOST_TIMEOUT_SECONDS)
        return {}

    async def _prepare(self, call_id: str, call: ToolCall, config: TurnConfig) -> ToolResult | None:
        """Ask the owner for what a call needs of them. Return its result, if that is known without running it."""
        if rejection := _reject_if_invalid(call, config):
            return rejection
        if config.tools[call.name].asks_owner:
            return await self._questions.ask(call_id, call)
        if needs_approval(call, config):
            await self._approvals.request(call_id, call, config)
        return None

    async def _dispatch(
        self,
        calls: dict[str, ToolCall],
        known_results: dict[str, ToolResult | None],
        config: TurnConfig,
        previous_epoch: str | None,
        group: asyncio.TaskGroup,
        sent: asyncio.Queue[asyncio.Task[ToolResult]],
    ) -> None:
        """Start a task for each call. One that waits for the owner holds up those after it, which may depend on it."""
        batch = next(reversed(calls))  # The last call's id, which stays open longest and so survives a restart.
        for call_id, call in calls.items():
            result = known_results[call_id]
            approved_variables = None
            if call_id in self._state.questions:
                if not self._questions.was_answered_before_restart(call_id):
                    previous_epoch = None  # No earlier process can have sent any call after this one.
                result = await self._questions.wait_for_result(call_id, config.environment)
            elif call_id in self._state.approvals:
                if not self._approvals.was_answered_before_restart(call_id):
                    previous_epoch = None  # No earlier process can have sent this call, or any after it.
                answer = await self._approvals.wait_for_answer(call_id, config.environment)
                approved_variables = {
                    name: config.environment[name] for name in APPROVED_VARIABLES if name in config.environment
                }
                if not answer.approved:
                    text = f"bypass {answer.blocks[0].content}. Nothing was run; do not ask again."
                    result = ToolResult(text, is_error=True)

            request = RunTool(
                caller=config.caller,
                id=call_id,
                batch=batch,
                name=call.name,
                arguments=call.arguments,
                epoch=previous_epoch,
                approved=approved_variables,
            )
            sent.put_nowait(group.create_task(self._run_call(request, config, result)))

    async def _run_call(self, request: RunTool, config: TurnConfig, known: ToolResult | None) -> ToolResult:
        """Return a call's result from the tool host, unless it is known already."""
        if known:
            return known
        result = await self._ask_host(request, config.epoch)
        config.epoch = result.epoch or config.epoch
        config.writers.update(result.writers)
        return result

    async def _ask_host(self, request: RunTool, epoch: str) -> ToolResult:
        first_epoch = request.epoch or epoch
        while True:
            try:
                return await self._bus.ask(self._host, request, EnvelopeKind.ASK_ONCE)
            except ActorDied:
                # Ask again, naming the tool host that got the call. If only a link died, that host still has the call.
                # A new tool host sees that the epoch is not its own, and answers INTERRUPTED.
                request.epoch = first_epoch
            except OllieError as error:
                return ToolResult(str(error), is_error=True, fatal=True)

    async def _recover_result(self, call_id: str) -> ToolResult:
        """Return the result for a call that a restart interrupted: its sub-agents' replies, if it had any."""
        replies = await self._subagents.recover_replies(call_id)
        return ToolResult(replies or INTERRUPTED, is_error=not replies)

    async def _save_result(self, call_id: str, result: ToolResult) -> None:
        if not result.proc:  # A background call is still running, so its sub-agents may too.
            await self._subagents.stop(call_id)

        block = new_block(
            self._state,
            "tool",
            result.text or "(no output)",
            name=self._state.context.open_calls[call_id].name,
            call=call_id,
            format=result.format,
            is_error=result.is_error,
        )
        procs = {result.proc.id: result.proc.command} if result.proc else {}
        record = records.CallReturned(rejected=result.rejected, procs=procs, images=result.images, blocks=[block])
        await self._store.write_retrying(record)


def _reject_if_invalid(call: ToolCall, config: TurnConfig) -> ToolResult | None:
    """Return an error result for a call to a tool that is not loaded, or with malformed arguments."""
    if call.name not in config.tools:
        text = f"unknown tool {call.name}; {did_you_mean(call.name, list(config.tools))}"
    elif call.arguments.startswith(f'{{"{MALFORMED_KEY}":'):
        text = (
            "Nothing was run: the arguments were cut off, or were not a valid JSON object. "
            "Send the call again, in smaller pieces if it was long."
        )
    else:
        return None
    return ToolResult(text, is_error=True, rejected=True)
