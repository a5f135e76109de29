"""A parent's side of its sub-agents: creating them, waiting for them, limiting them and removing them.

A sub-agent belongs to the tool call that asked for it, and ends no later than that call. Every step is journalled first
and can be repeated, so a crash neither loses a reply nor spawns twice.

All the descendants of a top-level agent share its budget. Before each request to its model, a sub-agent reports running
totals to its parent, which does the same in turn. Since they are totals, a repeated report counts nothing twice.
"""

import asyncio
import contextlib
import os
from typing import NamedTuple

from msgspec.structs import replace

from actors import discovery, hosts
from actors.agent.blocks import PartialBlocks
from actors.agent.events import AgentEvents
from actors.agent.run_limits import RunLimiter
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfigLoader, checkpoint_key
from actors.agent.worktree import SubagentWorktrees
from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.context import cut_middle
from actors.journal.settings import Settings, apply_cfg, effective_profile
from protocol.bus import Bus, handles
from protocol.config import profiles
from protocol.config.profiles import Profile
from protocol.errors import NotFound, OllieError, StopNotStored
from protocol.messages import agent_address, session_address
from protocol.messages.agent import (
    AwaitTurn,
    ForwardBlock,
    Outcome,
    ReadTotals,
    ReportUsage,
    RunSubagent,
    StopTurn,
    Totals,
)
from protocol.messages.runs import Run
from protocol.messages.session import AgentInfo, CreateSubagent, KillAgent
from protocol.text import strip_ansi, truncate_line

_TASK_PROMPT_ID = "task"
"""The id of a sub-agent's one prompt."""
_TASK_PREFACE = (
    "<context>You are a sub-agent. Any conversation above is your parent's, for background only. Do just the "
    "task below, yourself. Your parent sees nothing but your last message, so put all that it needs there. "
    "You end with that message, and so do your background processes.</context>"
)
_RECOVERED_NOTE = "A restart interrupted this call, but the sub-agent that it had started went on to the end:"
_MAX_RECOVERED_CHARS = 8000
_ACTIVITY_BLOCK_NAME = "subagents"
_MAX_ACTIVITY_LINES = 50


class _SubagentTask(NamedTuple):
    """The task that runs one sub-agent, and the event that tells it to stop the sub-agent early."""

    task: asyncio.Task[Outcome]
    stop_requested: asyncio.Event


class Subagents:
    """Runs one agent's sub-agents. When created, it takes up those that an earlier process left unfinished."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        partials: PartialBlocks,
        events: AgentEvents,
        config_loader: TurnConfigLoader,
        limiter: RunLimiter,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._partials = partials
        self._events = events
        self._config_loader = config_loader
        self._limiter = limiter
        self._worktrees = SubagentWorktrees(bus, store, config_loader)
        self._session_address = session_address(store.session_id)
        self._tasks: dict[str, _SubagentTask] = {}
        self._running_totals: dict[str, Totals] = {}
        """What each running sub-agent last reported that it and its descendants have used."""
        for child_id in self._state.subagents:
            self._start_task(child_id)

    @handles
    async def run_subagent(self, request: RunSubagent) -> Outcome:
        """Spawn a sub-agent, unless this request already has, and return its outcome."""
        if request.id not in self._state.subagents:
            spawned = await self._prepare_spawn(request)
            if request.id not in self._state.subagents:  # The same request may have come twice at once.
                if request.call not in self._state.context.open_calls and request.call not in self._state.procs:
                    raise OllieError("the call that asked for a sub-agent has ended")
                self._store.write(spawned, sync=True)
                self._start_task(request.id)
        return await asyncio.shield(self._tasks[request.id].task)

    @handles
    async def report_usage(self, request: ReportUsage) -> bool:
        """Note a sub-agent's totals, and answer as `check_budget` does."""
        if child := self._state.subagents.get(request.child):
            self._running_totals[request.child] = request.totals + Totals(agents=1)
            if run := child.spawned.task.run:
                await self.check_run(run)
        return await self.check_budget(request.spawning)

    @handles
    async def show_forwarded_block(self, request: ForwardBlock) -> None:
        """Show a descendant's tool call, or journal its approval or wait, since its own journal will be deleted."""
        child = self._state.subagents.get(request.child)
        if not child:
            return
        name = child.spawned.name or request.child[:8]
        sender = f"{name}/{request.block.sender}" if request.block.sender else name
        block = replace(request.block, sender=sender, turn=self._state.turn_count)

        if block.role == "call":
            line = f"{sender}: {block.name} {truncate_line(block.content, 160)}"
            self._partials.append_line(_ACTIVITY_BLOCK_NAME, line, _MAX_ACTIVITY_LINES)
            self._events.forward_to_parent(block)
        elif not self._state.has_block(block.id):
            await self._store.write_retrying(records.NoteAdded(blocks=[replace(block, call="")]))

    async def stop(self, *call_ids: str) -> None:
        """Stop the sub-agents of these calls, and wait until they are removed."""
        tasks = self._tasks_of(*call_ids)
        for entry in tasks:
            entry.stop_requested.set()
        await self._wait_for(tasks)

    async def recover_replies(self, call_id: str) -> str:
        """Wait for the sub-agents of a call that a restart interrupted, and return their replies, or "" if it had none.

        A sub-agent outlives the tool process that asked for it, so its reply need not be lost with that process.
        """
        outcomes = await self._wait_for(self._tasks_of(call_id))
        if not outcomes:
            return ""
        replies = "\n\n".join(outcome.reply or f"It failed: {outcome.error}" for outcome in outcomes)
        return f"{_RECOVERED_NOTE}\n\n{cut_middle(strip_ansi(replies), _MAX_RECOVERED_CHARS)}"

    async def check_run(self, run: Run) -> None:
        """Raise RunLimitError if a run, with its unfinished sub-agents, has reached a limit."""
        running = Totals()
        for child_id, child in self._state.subagents.items():
            child_run = child.spawned.task.run
            if child_run and child_run.id == run.id and not child.finished:
                running += self._running_totals.get(child_id, Totals())
        await self._limiter.check(run, running)

    async def check_budget(self, spawning: bool = False) -> bool:
        """Raise OllieError if the shared budget allows no further step or, with `spawning`, no further sub-agent.

        Return whether the budget has a `maxCost`.
        """
        parent_id = self._state.settings.parent
        running = sum(self._running_totals.values(), Totals())
        if parent_id:
            report = ReportUsage(self._store.agent_id, self._state.totals + running, spawning)
            return await self._bus.ask(agent_address(self._store.session_id, parent_id), report)
        if self._running_totals:
            self._enforce_budget(running, spawning)
        return effective_profile(self._state.settings).max_cost is not None

    def _enforce_budget(self, running: Totals, spawning: bool) -> None:
        """Check a top-level agent's limits, given what its running descendants have used."""
        profile = effective_profile(self._state.settings)
        used = self._state.subagent_totals + running
        max_subagents = self._bus.limits.subagents
        if spawning and used.agents > max_subagents:
            raise OllieError(
                f"this job has had {max_subagents} sub-agents (`subagents` in ollie.conf); do the task yourself"
            )
        if used.steps >= profile.max_steps:
            raise OllieError(f"the sub-agents of this job have used its maxSteps ({profile.max_steps}) between them")

        cost = self._state.totals.known_cost + running.known_cost
        if profile.max_cost is not None and cost and cost >= profile.max_cost:
            raise OllieError(f"this job has spent ${cost:.4f}, which reaches maxCost (${profile.max_cost:g})")

    async def _prepare_spawn(self, request: RunSubagent) -> records.SubagentSpawned:
        """Check that a sub-agent is allowed, count it against the budget, and return the record that spawns it."""
        parent = self._state.settings
        max_depth = self._bus.limits.subagent_depth
        if parent.depth >= max_depth:
            raise OllieError(
                f"sub-agents go only {max_depth} deep (`subagent_depth` in ollie.conf); do the task yourself"
            )

        session = await self._config_loader.fetch_environment()
        if request.worktree and (session.remote or effective_profile(parent).read_only):
            raise OllieError("a remote or read-only agent cannot give a sub-agent a worktree; leave that out")
        cfg = await hosts.resolve_cwd_setting(
            self._bus, session.remote, session.environment, request.settings, parent.cwd
        )
        detected_backend = await discovery.detect_default(session.environment)
        settings = _derive_settings(parent, cfg, session.environment, detected_backend)
        settings = replace(
            settings, parent=self._store.agent_id, call=request.call, checkpoint=checkpoint_key(self._store)
        )

        self._running_totals[request.id] = Totals(agents=1)
        try:
            await self.check_budget(spawning=True)
        except BaseException:
            del self._running_totals[request.id]
            raise

        run = self._state.find_run(request.call)
        task = records.PromptQueued(
            prompt=_TASK_PROMPT_ID,
            text=request.prompt,
            yolo=self._state.is_yolo(request.call),
            unattended=self._state.is_unattended(request.call),
            sender="parent",
            preface=_TASK_PREFACE,
            binding=self._state.binding,
            run=replace(run, wait=False) if run else None,  # A sub-agent's background processes end with it.
        )
        return records.SubagentSpawned(
            child=request.id,
            call=request.call,
            name=request.name,
            settings=settings,
            inherit=request.inherit,
            task=task,
            worktree=request.worktree,
        )

    def _start_task(self, child_id: str) -> None:
        stop_requested = asyncio.Event()
        task = self._bus.spawn(self._run_and_remove(child_id, stop_requested))
        self._tasks[child_id] = _SubagentTask(task, stop_requested)

    async def _run_and_remove(self, child_id: str, stop_requested: asyncio.Event) -> Outcome:
        """Run a sub-agent, journal its outcome, and remove it. After a restart, skip what is already journalled."""
        child = self._state.subagents[child_id]
        if not child.finished:
            finished = await self._run(child.spawned, stop_requested)
            await self._store.write_retrying(finished, sync=True)
            del self._running_totals[child_id]

        assert child.finished
        if child.finished.existed:
            with contextlib.suppress(OllieError):
                await self._bus.ask(self._session_address, KillAgent(child_id))
        if child.spawned.worktree:
            await self._worktrees.remove(child.spawned)
        return child.finished.outcome

    async def _run(self, spawned: records.SubagentSpawned, stop_requested: asyncio.Event) -> records.SubagentFinished:
        child_id = spawned.child
        totals = self._running_totals.setdefault(child_id, Totals(agents=1))
        try:
            await self._create(spawned)
        except OllieError as error:
            outcome = Outcome("failed", error=str(error))
            return records.SubagentFinished(child=child_id, outcome=outcome, totals=totals, existed=False)

        address = agent_address(self._store.session_id, child_id)
        outcome = await self._wait_for_outcome(address, stop_requested)
        if spawned.worktree:
            outcome = await self._worktrees.save(spawned, outcome)
        totals = self._running_totals[child_id]  # Its last report, in case it can no longer be asked.
        with contextlib.suppress(OllieError):
            totals = await self._bus.ask(address, ReadTotals()) + Totals(agents=1)
        return records.SubagentFinished(child=child_id, outcome=outcome, totals=totals, existed=True)

    async def _create(self, spawned: records.SubagentSpawned) -> None:
        """Have the session create the sub-agent, with its task already queued in its journal."""
        inherited = [records.ContextInherited(self._state.context.inheritable_messages())] if spawned.inherit else []
        settings = await self._worktrees.create(spawned) if spawned.worktree else spawned.settings
        journal = journal_file.encode_start(settings, *inherited, spawned.task)
        info = AgentInfo(id=spawned.child, name=spawned.name, parent=self._store.agent_id, depth=spawned.settings.depth)
        await self._bus.ask(self._session_address, CreateSubagent(info, journal))

    async def _wait_for_outcome(self, address: str, stop_requested: asyncio.Event) -> Outcome:
        async def stop_on_request() -> None:
            await stop_requested.wait()
            try:
                await self._bus.ask(address, StopTurn(id=os.urandom(8).hex(), prompt=_TASK_PROMPT_ID))
            except StopNotStored as error:
                self._store.fail_stops(error)
            except OllieError:
                pass  # Waiting for the outcome fails too, and reports it.

        stopper = self._bus.spawn(stop_on_request())
        try:
            return await self._bus.ask(address, AwaitTurn(_TASK_PROMPT_ID))
        except NotFound:
            return Outcome("failed", error="it was removed")
        except OllieError as error:
            return Outcome("failed", error=str(error))
        finally:
            stopper.cancel()

    def _tasks_of(self, *call_ids: str) -> list[_SubagentTask]:
        children = self._state.subagents
        return [self._tasks[child_id] for child_id, child in children.items() if child.spawned.call in call_ids]

    async def _wait_for(self, tasks: list[_SubagentTask]) -> list[Outcome]:
        """Return the outcomes of these tasks, and drop the tasks of sub-agents that have left the state."""
        outcomes = [await asyncio.shield(entry.task) for entry in tasks]
        self._tasks = {child_id: entry for child_id, entry in self._tasks.items() if child_id in self._state.subagents}
        return outcomes


def _derive_settings(
    parent: Settings, cfg: dict[str, str], environment: dict[str, str], detected_backend: str
) -> Settings:
    """Return a sub-agent's settings, or raise OllieError if it would get rights that its parent was not given.

    `cfg` may name a profile, a backend, a model, and a `cwd` that is already resolved.
    """
    parent_profile = effective_profile(parent)
    profile_name = cfg.get("agent", "").strip() or parent.profile
    profile = parent_profile if profile_name == parent.profile else profiles.load(profile_name)

    allowed = [parent.profile] if parent_profile.spawn is None else parent_profile.spawn
    if profile_name not in allowed:
        choices = ", ".join(allowed) or "none"
        raise OllieError(f"permission denied: {parent.profile} may not spawn {profile_name}; it may spawn {choices}")
    if parent_profile.read_only and not profile.read_only:
        raise OllieError(f"permission denied: a read-only agent cannot spawn {profile_name}, which can write")
    if os.path.commonpath([parent.cwd, cfg.get("cwd", parent.cwd)]) != parent.cwd:
        raise OllieError(f"permission denied: a sub-agent's cwd must lie inside its parent's, {parent.cwd}")

    child = replace(parent, depth=parent.depth + 1, project=parent.workspace.root)
    if profile_name != parent.profile:
        overrides = _inherit_model(parent_profile, profile)
        child = replace(child, profile=profile_name, overrides=overrides, tools={}, requested_tools=[], system="")
    if parent_profile.read_only:  # An override holds even if the profile is edited while the sub-agent runs.
        child = replace(child, overrides=child.overrides | {"readOnly": True})
    return apply_cfg(child, cfg | {"agent": profile_name}, environment, detected_backend)


def _inherit_model(parent: Profile, child: Profile) -> dict[str, str]:
    """Return the overrides that run a profile on the parent's backend and model, where it names none of its own."""
    overrides: dict[str, str] = {}
    if child.backend:
        return overrides
    if parent.backend:
        overrides["backend"] = parent.backend
    if parent.model and not child.model:
        overrides["model"] = parent.model
    return overrides
