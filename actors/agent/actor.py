"""The agent actor's entry point, and its handlers for the requests about prompts, turns and settings."""

import asyncio

import msgspec

from actors import discovery, hosts
from actors.agent.approvals import Approvals
from actors.agent.background import BackgroundWatcher
from actors.agent.blocks import PartialBlocks, new_block
from actors.agent.compaction import Compactor
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.fork import ForkHandler
from actors.agent.installation import InstallationGuard
from actors.agent.instructions import InstructionInjector
from actors.agent.live_output import LiveOutput
from actors.agent.lock_waits import LockWaitReporter
from actors.agent.model import ModelCaller
from actors.agent.move import MoveHandler
from actors.agent.outages import OutageTracker
from actors.agent.phase import PhaseTracker
from actors.agent.questions import Questions
from actors.agent.run_limits import RunLimiter
from actors.agent.store import AgentStore
from actors.agent.subagents import Subagents
from actors.agent.tool_calls import ToolCallRunner
from actors.agent.transcript import TranscriptReader
from actors.agent.turn import TurnLoop
from actors.agent.turn_config import TurnConfigLoader, build_system_prompt, select_tools
from actors.agent.undo import UndoHandler
from actors.agent.waits import TurnWaiter
from actors.agent.worker import TurnWorker
from actors.journal import records
from actors.journal.settings import Settings, apply_cfg, effective_profile, to_cfg
from actors.journal.state import PROC_SENDER, AgentState
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError, did_you_mean
from protocol.messages import host_address, session_address
from protocol.messages.agent import (
    Clear,
    Compact,
    Configure,
    HasPrompt,
    ListModels,
    ListOfferedTools,
    LoadTools,
    QueuePrompt,
    ReadPlan,
    ReadSettings,
    ReadState,
    ReadStats,
    ReadTotals,
    RequestTools,
    SessionChanged,
    StopTurn,
    SystemPrompt,
    Totals,
    WithdrawPrompt,
    WritePlan,
)
from protocol.messages.session import GetBinding, GetSessionStatus, OwnerPrompted
from protocol.messages.toolhost import ReleaseCalls, Tool
from protocol.text import truncate_line


async def main(bus: Bus) -> None:
    """Load the agent's journal, build its parts, start its tasks, and serve requests."""
    _, session_id, agent_id = bus.address.split("/")

    # The state, and what writes and announces its changes.
    state = AgentState()
    changes = ChangeNotifier()
    events = AgentEvents(bus, session_id, agent_id, state=state)
    partials = PartialBlocks(state, changes)
    store = AgentStore(session_id, agent_id, state=state, partials=partials, events=events, changes=changes)
    store.load()

    session = await bus.ask(session_address(session_id), GetSessionStatus())
    if not state.settings.cwd:  # The line with the settings is damaged.
        state.settings = msgspec.structs.replace(state.settings, cwd=session.cwd)
    host = host_address(session.remote)

    # The parts of a turn.
    context_lock = asyncio.Lock()  # Held to start a turn, and to compact, clear or rewind the context.
    phase = PhaseTracker(events, changes, session.paused)
    outages = OutageTracker()
    config_loader = TurnConfigLoader(bus, store, outages)
    instructions = InstructionInjector(bus, store, config_loader)
    model = ModelCaller(store, partials, outages)
    compactor = Compactor(bus, store, model=model, context_lock=context_lock)
    approvals = Approvals(bus, store, events=events, changes=changes)
    questions = Questions(bus, store, events=events, changes=changes)
    limiter = RunLimiter(bus, store, changes=changes, host=host)
    subagents = Subagents(bus, store, partials=partials, events=events, config_loader=config_loader, limiter=limiter)
    waiter = TurnWaiter(
        bus,
        store,
        partials=partials,
        events=events,
        changes=changes,
        phase=phase,
        config_loader=config_loader,
        tracker=outages,
        listed=session.waits.get(agent_id),
    )
    lock_waits = LockWaitReporter(bus, store, partials=partials, waiter=waiter, host=host)
    live_output = LiveOutput(bus, partials, agent_id=agent_id, host=host)
    tool_calls = ToolCallRunner(
        bus,
        store,
        approvals=approvals,
        questions=questions,
        subagents=subagents,
        lock_waits=lock_waits,
        live_output=live_output,
        host=host,
    )
    turn_loop = TurnLoop(
        bus,
        store,
        phase=phase,
        config_loader=config_loader,
        installation=InstallationGuard(partials),
        instructions=instructions,
        compactor=compactor,
        model=model,
        tool_calls=tool_calls,
        subagents=subagents,
        limiter=limiter,
    )

    # The tasks that run for as long as the process does.
    worker = TurnWorker(
        bus,
        store,
        partials=partials,
        events=events,
        changes=changes,
        phase=phase,
        config_loader=config_loader,
        tool_calls=tool_calls,
        turn_loop=turn_loop,
        waiter=waiter,
        limiter=limiter,
        context_lock=context_lock,
    )
    background = BackgroundWatcher(
        bus, store, events=events, changes=changes, subagents=subagents, context_lock=context_lock, host=host
    )
    bus.spawn(worker.run())
    bus.spawn(_announce_job_after_crash(bus, events))
    bus.spawn(background.run())
    bus.spawn(limiter.end_overdue_procs())
    bus.spawn(_exit_if_journal_is_lost(bus, store, session.remote))

    agent = AgentHandler(
        bus,
        store,
        phase=phase,
        config_loader=config_loader,
        compactor=compactor,
        subagents=subagents,
        worker=worker,
        waiter=waiter,
    )
    await bus.serve(
        agent,
        approvals,
        questions,
        subagents,
        instructions,
        background,
        waiter,
        SettingsHandler(bus, store, config_loader),
        TranscriptReader(store, partials, changes),
        UndoHandler(bus, store, config_loader=config_loader, worker=worker),
        MoveHandler(store, worker, is_remote=bool(session.remote)),
        ForkHandler(store, config_loader),
        busy=lambda: worker.busy or bool(approvals.pending),
        short_lived=lambda: session.has_caller,
    )


async def _announce_job_after_crash(bus: Bus, events: AgentEvents) -> None:
    """Tell the catalog of the job's state, in case the last process died between ending its work and saying so."""
    if await bus.was_restarted():
        events.announce_job()


async def _exit_if_journal_is_lost(bus: Bus, store: AgentStore, remote: str) -> None:
    """Raise once the journal has been deleted or replaced. That ends the process, and every request gets the error."""
    error = await store.journal_lost
    if error.was_replaced:  # The next process loads the new file, and may still want the running calls.
        raise OllieError(str(error))
    await hosts.notify(bus, remote, ReleaseCalls(store.agent_id, gone=True))
    raise NotFound(str(error))


class AgentHandler:
    """Answers the requests about an agent's work: its queue, its turn, its context, its plan and its statistics."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        phase: PhaseTracker,
        config_loader: TurnConfigLoader,
        compactor: Compactor,
        subagents: Subagents,
        worker: TurnWorker,
        waiter: TurnWaiter,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._phase = phase
        self._config_loader = config_loader
        self._compactor = compactor
        self._subagents = subagents
        self._worker = worker
        self._waiter = waiter
        self._compactions: set[asyncio.Task[str]] = set()

    @handles
    async def queue_prompt(self, request: QueuePrompt) -> None:
        """Add a prompt to the queue, and return once it is on disk. The worker takes it from there."""
        session = await self._bus.ask(session_address(self._store.session_id), GetSessionStatus())
        binding = request.binding
        keeps_binding = request.command_timeout is not None or (request.sender and self._state.binding)
        if not binding and not keeps_binding:
            binding = await self._bus.ask(session_address(self._store.session_id), GetBinding())

        if request.id in self._state.prompts:
            self._store.journal.sync()  # An earlier process may have died between its write and its sync.
            return
        if len(self._state.queue) >= self._bus.limits.queued_prompts:
            raise OllieError(
                f"too many prompts are waiting ({len(self._state.queue)}); let some run, "
                "or raise `queued_prompts` in ollie.conf"
            )

        record = records.PromptQueued(
            prompt=request.id,
            text=request.text,
            yolo=request.yolo,
            steer=request.steer,
            unattended=request.unattended,
            sender=request.sender,
            preface=request.preface,
            images=request.images,
            binding=binding,
            run=request.run or session.goal_run,
            command_timeout=request.command_timeout,
        )
        if request.follows:
            record = self._follow(record, request.follows)
        self._store.write(record, sync=True)
        if not request.sender:
            self._bus.tell(session_address(self._store.session_id), OwnerPrompted(self._store.agent_id))

    def _follow(self, record: records.PromptQueued, earlier_id: str) -> records.PromptQueued:
        """Return a prompt with the rights and the limits of an earlier one."""
        if earlier_id not in self._state.prompts:
            raise OllieError("invalid request: `follows` must be the id of a prompt that this agent has had")
        earlier = self._store.read_prompt(earlier_id)
        inherited = {"yolo": earlier.yolo, "unattended": earlier.unattended, "run": earlier.run}
        return msgspec.structs.replace(record, follows=earlier.follows or earlier_id, **inherited)

    @handles
    async def has_prompt(self, request: HasPrompt) -> bool:
        """Return whether a prompt is on disk."""
        if request.id not in self._state.prompts:
            return False
        self._store.journal.sync()
        return True

    @handles
    async def withdraw_prompt(self, request: WithdrawPrompt) -> str:
        """Take the oldest prompt out of the queue and return its text, or "" if the queue is empty."""
        if request.id not in self._state.handled_requests:
            if not self._state.queue:
                return ""
            oldest = next(iter(self._state.queue))
            self._store.write(records.PromptWithdrawn(oldest, request.id), sync=True)
        prompt_id = self._state.handled_requests[request.id]
        return self._store.read_prompt(prompt_id).text

    @handles
    async def stop_turn(self, request: StopTurn) -> None:
        """Stop one prompt, running or queued. With none named, stop the turn, compactions and all sub-agents."""
        # A request that is delivered again applies to the same prompt, and so cannot stop the next turn.
        prompt_id = self._state.handled_requests.get(request.id, self._find_follower(request.prompt))
        if prompt_id and prompt_id not in self._state.prompts:
            raise OllieError("invalid use of stop: no prompt has that id; plain `stop` ends the running turn")

        if not request.prompt:
            for compaction in self._compactions:
                compaction.cancel()

        turn = self._state.turn
        if prompt_id in self._state.queue:
            self._store.write(records.PromptWithdrawn(prompt_id, request.id), sync=True)
            return

        waiting_ids = [waiting_id for waiting_id in self._state.background_waits if prompt_id in ("", waiting_id)]
        is_awaited_turn = turn and waiting_ids and turn.sender.startswith(PROC_SENDER)
        async with self._store.stopping():
            if turn and (prompt_id in ("", turn.prompt.id) or is_awaited_turn):
                await self._worker.stop_turn(request.id)
            else:
                for waiting_id in waiting_ids:
                    self._store.write(records.StopRequested(request.id, waiting_prompt=waiting_id), sync=True)
            if not prompt_id:  # The sub-agents of background calls have outlived the turn.
                await self._subagents.stop(*self._state.procs)

    def _find_follower(self, prompt_id: str) -> str:
        """Return the id of the unfinished prompt that goes on with a prompt's work, or else of that prompt itself."""
        state = self._state
        running = [state.turn.prompt.id] if state.turn else []
        unfinished = [*running, *state.background_waits, *state.queue]
        followers = [other_id for other_id in unfinished if state.prompts[other_id].follows == prompt_id]
        return followers[0] if prompt_id and followers else prompt_id

    @handles
    async def clear(self, request: Clear) -> None:
        """Empty the model's context. The transcript stays."""
        async with self._worker.between_turns("clear"):
            note = new_block(self._state, "info", "The model's context was cleared.")
            self._store.write(records.ContextCompacted(blocks=[note]), sync=True)

    @handles
    async def compact(self, request: Compact) -> str:
        """Compact the context now. Prompts wait for this, so it runs in a task that `stop` can cancel."""
        config = await self._config_loader.load(for_turn=False)
        compaction = asyncio.create_task(self._compactor.compact_now(config))
        self._compactions.add(compaction)
        try:
            await asyncio.wait([compaction])
        finally:
            self._compactions.remove(compaction)
            compaction.cancel()
        if compaction.cancelled():
            raise OllieError("the compaction was stopped")
        return compaction.result()

    @handles
    async def on_session_changed(self, request: SessionChanged) -> None:
        """Carry out a command that was given to the whole session, and follow its pausing and resuming."""
        if request.verb == "save":
            self._store.journal.sync()
        elif request.verb == "invalidate":
            self._config_loader.invalidate_client()

        session = await self._bus.ask(session_address(self._store.session_id), GetSessionStatus())
        self._phase.set_session_paused(session.paused)
        self._waiter.on_session_changed(reload=request.verb == "invalidate")
        await asyncio.sleep(0)  # Let the worker show its new phase before this request is answered.

    @handles
    async def read_plan(self, request: ReadPlan) -> str:
        """Return the agent's plan."""
        return self._state.plan

    @handles
    async def write_plan(self, request: WritePlan) -> None:
        """Replace the agent's plan. The model is shown it at the next turn or compaction."""
        self._store.write(records.PlanWritten(request.text), sync=True)

    @handles
    async def read_state(self, request: ReadState) -> str:
        """Return the word in the `state` file."""
        return self._phase.current

    @handles
    async def read_totals(self, request: ReadTotals) -> Totals:
        """Return what the agent and its finished sub-agents have used."""
        return self._state.totals

    @handles
    async def read_stats(self, request: ReadStats) -> dict[str, str]:
        """Return the keys and values of the `stats` file."""
        state = self._state
        stats = {
            **state.totals.as_pairs(),
            "ctxsz": state.context.request_tokens,
            "window": self._compactor.model_window or state.window or "unknown",
            "turns": state.turn_count,
            "subagents": state.totals.agents,
            "queued": len(state.queue),
            "procs": len(state.procs),
        }
        return {key: str(value) for key, value in stats.items()}


class SettingsHandler:
    """Answers the requests that read and change an agent's settings, system prompt and tools."""

    def __init__(self, bus: Bus, store: AgentStore, config_loader: TurnConfigLoader) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._config_loader = config_loader

    @handles
    async def read_settings(self, request: ReadSettings) -> dict[str, str]:
        """Return the keys and values of the `cfg` file."""
        session = await self._config_loader.fetch_environment()
        detected_backend = await discovery.detect_default(session.environment)
        return to_cfg(self._state.settings, session.environment, detected_backend)

    @handles
    async def configure(self, request: Configure) -> None:
        """Apply a write to the `cfg` file, wholly or not at all."""
        session = await self._config_loader.fetch_environment()
        cwd = self._state.settings.cwd
        cfg = await hosts.resolve_cwd_setting(self._bus, session.remote, session.environment, request.settings, cwd)
        detected_backend = await discovery.detect_default(session.environment)
        self._save(apply_cfg(self._state.settings, cfg, session.environment, detected_backend))

    @handles
    async def system_prompt(self, request: SystemPrompt) -> str:
        """Replace the system prompt if a text is given, and return the whole of it as the model gets it."""
        _, offer = await self._config_loader.preview_offer()
        if request.text:
            self._save(msgspec.structs.replace(self._state.settings, system=request.text))
        profile = effective_profile(self._state.settings)
        return build_system_prompt(self._state.settings, profile, offer.offered)

    @handles
    async def load_tools(self, request: LoadTools) -> list[Tool]:
        """Load and unload tools, and return those that the agent then has."""
        session = await self._config_loader.fetch_environment()
        tool_list = await self._config_loader.fetch_tools(session)

        # A tool can be unloaded even if it is broken or no longer exists.
        unloadable = {*tool_list.tools, *tool_list.broken, *effective_profile(self._state.settings).auto_load}
        for name in (*request.load, *request.unload):
            if name in request.load and name in tool_list.broken:
                raise OllieError(f"cannot load {name}: {tool_list.broken[name]}")
            valid_names = tool_list.tools if name in request.load else unloadable
            if name not in valid_names:
                suggestion = did_you_mean(name, list(tool_list.tools))
                raise OllieError(f"invalid tool {truncate_line(name, 64)!r}; {suggestion}")

        changes = dict.fromkeys(request.load, True) | dict.fromkeys(request.unload, False)
        self._save(msgspec.structs.replace(self._state.settings, tools=self._state.settings.tools | changes))
        return list(select_tools(effective_profile(self._state.settings), tool_list).values())

    @handles
    async def list_offered_tools(self, request: ListOfferedTools) -> list[tuple[Tool, bool]]:
        """List the tools that the agent can call, each with whether its next request offers it."""
        tools, offer = await self._config_loader.preview_offer()
        offered_names = {tool.name for tool in offer.offered}
        return [(tool, name in offered_names) for name, tool in tools.items()]

    @handles
    async def request_tools(self, request: RequestTools) -> list[Tool]:
        """Offer loaded tools to the model from its next request on, and return them."""
        session = await self._config_loader.fetch_environment()
        tool_list = await self._config_loader.fetch_tools(session)
        settings = self._state.settings
        tools = select_tools(effective_profile(settings), tool_list)
        for name in request.names:
            if name not in tools:
                suggestion = did_you_mean(name, list(tools))
                raise OllieError(f"invalid tool {truncate_line(name, 64)!r}: this agent does not have it; {suggestion}")

        requested = list(dict.fromkeys([*settings.requested_tools, *request.names]))
        self._save(msgspec.structs.replace(settings, requested_tools=requested))
        return [tools[name] for name in request.names]

    @handles
    async def list_models(self, request: ListModels) -> list[tuple[str, str, int | None]]:
        """List the models of the agent's backend."""
        session = await self._config_loader.fetch_environment()
        backend = await self._config_loader.choose_backend(effective_profile(self._state.settings), session)
        client = self._config_loader.get_client(backend, session)
        return [(model.name, backend.name, model.window) for model in await client.models()]

    def _save(self, settings: Settings) -> None:
        if settings != self._state.settings:
            self._store.write(records.SettingsChanged(settings), sync=True)
