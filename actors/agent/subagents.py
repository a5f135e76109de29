"""A parent's side of its sub-agents. Each belongs to the call that asked for it, and ends no later.

Every step is journalled first and can be repeated, so a crash neither loses a reply nor spawns twice.
"""

import asyncio
import contextlib
import os

import msgspec
from msgspec.structs import replace

from actors import hosts
from actors.agent.store import Ledger
from actors.agent.turn_config import Outfitter
from actors.backends.types import AssistantMessage, Message
from actors.journal import file as journal_file
from actors.journal import records, settings
from actors.journal.context import Context, shorten
from actors.journal.settings import Settings
from protocol.bus import Bus, handles
from protocol.config import profiles
from protocol.errors import NotFound, OllieError
from protocol.messages import agent as m
from protocol.messages import agent_address, session_address
from protocol.messages.session import AgentInfo, CreateSubagent, KillAgent
from protocol.text import strip_ansi, truncate_line

# What a sub-agent starts with. It never has more rights than its parent was given.


PREFACE = (
    "<context>You are a sub-agent. Any conversation above is your parent's, for background only. Do just the "
    "task below, yourself. Your parent sees nothing but your last message, so put all that it needs there. "
    "You end with that message, and so do your background processes.</context>"
)


def settings_for(
    parent: str, call: str, own: Settings, wanted: dict[str, str], environment: dict[str, str]
) -> Settings:
    """`wanted` may name a profile, a backend, a model and a `cwd` that is already resolved."""
    profile, name = settings.effective(own), wanted.get("agent", "").strip() or own.profile
    theirs = profile if name == own.profile else profiles.load(name)
    if name not in (allowed := [own.profile] if profile.spawn is None else profile.spawn):
        raise OllieError(
            f"permission denied: {own.profile} may not spawn {name}; it may spawn {', '.join(allowed) or 'none'}"
        )
    if profile.read_only and not theirs.read_only:
        raise OllieError(f"permission denied: a read-only agent cannot spawn {name}, which can write")
    if os.path.commonpath([own.cwd, wanted.get("cwd", own.cwd)]) != own.cwd:
        raise OllieError(f"permission denied: a sub-agent's cwd must lie inside its parent's, {own.cwd}")
    child = replace(own, parent=parent, call=call, depth=own.depth + 1, project=own.workspace.root)
    if name != own.profile:
        # A profile that names no model of its own runs on the parent's.
        model = {"backend": profile.backend, "model": profile.model}
        kept = (
            {} if theirs.backend else {key: value for key, value in model.items() if value and not getattr(theirs, key)}
        )
        child = replace(child, profile=name, overrides=kept, tools={}, system="")
    if profile.read_only:  # Even if the profile is edited while the child runs.
        child = replace(child, overrides=child.overrides | {"readOnly": True})
    return settings.changed(child, wanted | {"agent": name}, environment)


def history(context: Context) -> list[Message]:
    """Up to the message whose calls are still open, which the child could not answer."""
    if not context.open_calls:
        return context.messages
    last = max(index for index, message in enumerate(context.messages) if isinstance(message, AssistantMessage))
    return context.messages[:last]


TASK = "task"
"""The id of a sub-agent's one prompt."""
ACTIVITY = "subagents"
ACTIVITY_LINES = 50
_RESCUED = "A restart interrupted this call, but the sub-agent that it had started went on to the end:"


class Subagents:
    def __init__(self, bus: Bus, ledger: Ledger, outfitter: Outfitter) -> None:
        self._bus, self._ledger, self._state, self._outfitter = bus, ledger, ledger.state, outfitter
        self._session = session_address(ledger.session)
        self._tasks: dict[str, tuple[asyncio.Task[m.Outcome], asyncio.Event]] = {}
        self._live: dict[str, m.Totals] = {}
        """What each running child last said that it and its own children have used."""
        for id in self._state.children:
            self._follow(id)

    @handles
    async def delegate(self, request: m.RunSubagent) -> m.Outcome:
        if request.id not in self._state.children:
            spawned = await self._admit(request)
            if request.id not in self._state.children:  # The same request may have come twice at once.
                if request.call not in self._state.context.open_calls and request.call not in self._state.procs:
                    raise OllieError("the call that asked for a sub-agent has ended")
                self._ledger.write(spawned, sync=True)
                self._follow(request.id)
        return await asyncio.shield(self._tasks[request.id][0])

    async def _admit(self, request: m.RunSubagent) -> records.Spawned:
        own, most = self._state.settings, self._bus.limits.subagent_depth
        if own.depth >= most:
            raise OllieError(f"sub-agents go only {most} deep (`subagent_depth` in ollie.conf); do the task yourself")
        session = await self._outfitter.brief()
        wanted = await hosts.with_real_cwd(self._bus, session.remote, session.environment, request.settings, own.cwd)
        child = settings_for(self._ledger.agent, request.call, own, wanted, session.environment)
        child = msgspec.structs.replace(child, checkpoint=self._ledger.checkpoint)
        self._live[request.id] = m.Totals(agents=1)
        try:
            await self.check_in(spawning=True)
        except BaseException:
            del self._live[request.id]
            raise
        yolo, unattended = self._state.yolo(request.call), self._state.unattended(request.call)
        task = records.Queued(TASK, request.prompt, yolo, False, unattended, "parent", PREFACE)
        return records.Spawned(request.id, request.call, request.name, child, request.inherit, task)

    def _follow(self, id: str) -> None:
        unwanted = asyncio.Event()
        self._tasks[id] = self._bus.spawn(self._see_through(id, unwanted)), unwanted

    async def _see_through(self, id: str, unwanted: asyncio.Event) -> m.Outcome:
        child, address = self._state.children[id], agent_address(self._ledger.session, id)
        if not child.collected:
            totals = self._live.setdefault(id, m.Totals(agents=1))
            try:
                await self._create(child.spawned)
            except OllieError as error:
                outcome, ours = m.Outcome("failed", error=str(error)), False
            else:
                outcome, ours = await self._outcome(address, unwanted), True
                totals = self._live[id]
                with contextlib.suppress(OllieError):
                    totals = await self._bus.ask(address, m.ReadTotals()) + m.Totals(agents=1)
            await self._ledger.commit(records.Collected(id, outcome, totals, ours), sync=True)
            del self._live[id]
        assert child.collected
        if child.collected.existed:
            with contextlib.suppress(OllieError):
                await self._bus.ask(self._session, KillAgent(id))
        return child.collected.outcome

    async def _create(self, spawned: records.Spawned) -> None:
        inherited = [records.Inherited(history(self._state.context))] * spawned.inherit
        seed = journal_file.opening(spawned.settings, *inherited, spawned.task)
        member = AgentInfo(spawned.child, spawned.name, self._ledger.agent, spawned.settings.depth)
        await self._bus.ask(self._session, CreateSubagent(member, seed))

    async def _outcome(self, address: str, unwanted: asyncio.Event) -> m.Outcome:
        async def stop_when_unwanted() -> None:
            await unwanted.wait()
            with contextlib.suppress(OllieError):
                await self._bus.ask(address, m.StopTurn(os.urandom(8).hex(), TASK))

        stopper = self._bus.spawn(stop_when_unwanted())
        try:
            return await self._bus.ask(address, m.AwaitTurn(TASK))
        except OllieError as error:
            return m.Outcome("failed", error="it was removed" if isinstance(error, NotFound) else str(error))
        finally:
            stopper.cancel()

    async def rescue(self, call: str) -> str:
        """A sub-agent outlives the process that asked for it, so its reply need not be lost with that."""
        outcomes = await self.settle(call, stop=False)
        replies = "\n\n".join(outcome.reply or f"It failed: {outcome.error}" for outcome in outcomes)
        return replies and f"{_RESCUED}\n\n{shorten(strip_ansi(replies), 8000)}"

    async def settle(self, *calls: str, stop: bool = True) -> list[m.Outcome]:
        """Wait until the children of these calls are gone."""
        tasks = [self._tasks[id] for id, child in self._state.children.items() if child.spawned.call in calls]
        for _, unwanted in tasks if stop else ():
            unwanted.set()
        outcomes = [await asyncio.shield(task) for task, _ in tasks]
        self._tasks = {id: task for id, task in self._tasks.items() if id in self._state.children}
        return outcomes

    # One budget for the tree. Each agent reports running totals to its parent, so a repeat counts nothing twice.

    async def check_in(self, spawning: bool = False) -> None:
        """Raises a Refusal if the tree that this agent is in may take no further step."""
        own, below = self._state.settings, sum(self._live.values(), m.Totals())
        if own.parent:
            report = m.ReportUsage(self._ledger.agent, self._state.totals + below, spawning)
            await self._bus.ask(agent_address(self._ledger.session, own.parent), report)
        elif self._live:
            self._judge(self._state.delegated + below, self._state.totals.known_cost + below.known_cost, spawning)

    @handles
    async def report(self, request: m.ReportUsage) -> None:
        if request.child in self._state.children:
            self._live[request.child] = request.totals + m.Totals(agents=1)
        await self.check_in(request.spawning)

    def _judge(self, used: m.Totals, cost: float, spawning: bool) -> None:
        profile, most = settings.effective(self._state.settings), self._bus.limits.subagents
        if spawning and used.agents > most:
            raise OllieError(f"this job has had {most} sub-agents (`subagents` in ollie.conf); do the task yourself")
        if used.steps >= profile.max_steps:
            raise OllieError(f"the sub-agents of this job have used its maxSteps ({profile.max_steps}) between them")
        if profile.max_cost is not None and cost and cost >= profile.max_cost:
            raise OllieError(f"this job has spent ${cost:.4f}, which reaches maxCost (${profile.max_cost:g})")

    @handles
    async def forward(self, request: m.ForwardBlock) -> None:
        """A descendant's doings are shown and not kept. Its bypasses are kept, since its own journal will go."""
        if not (child := self._state.children.get(request.child)):
            return
        name = child.spawned.name or request.child[:8]
        sender = f"{name}/{request.block.sender}" if request.block.sender else name
        block = msgspec.structs.replace(request.block, sender=sender, turn=self._state.turns)
        if block.role == "call":
            self._ledger.add_line(
                ACTIVITY, f"{sender}: {block.name} {truncate_line(block.content, 160)}", ACTIVITY_LINES
            )
            self._ledger.pass_up(block)
        elif not self._state.knows(block.id):
            await self._ledger.commit(records.Noted(blocks=[msgspec.structs.replace(block, call="")]))
