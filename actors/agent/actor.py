"""Puts an agent together, and answers the requests about its work."""

import asyncio
from typing import Any

import msgspec

from actors import hosts
from actors.agent import turn_config
from actors.agent.approvals import Approvals
from actors.agent.compaction import Compactor
from actors.agent.instructions import Guide
from actors.agent.store import Ledger
from actors.agent.subagents import Subagents
from actors.agent.tool_calls import Background, Calls
from actors.agent.transcript import Transcript
from actors.agent.turn_config import Outfitter
from actors.agent.undo import Undo
from actors.agent.worker import Worker
from actors.journal import records, settings
from protocol.bus import Bus, handles
from protocol.config import backends
from protocol.errors import OllieError, did_you_mean
from protocol.messages import agent as m
from protocol.messages import host_address, session_address
from protocol.messages.session import GetSessionStatus, OwnerPrompted
from protocol.messages.toolhost import Tool
from protocol.text import truncate_line

# The owner's view of an agent's settings, and changes to them.


class Controls:
    def __init__(self, bus: Bus, ledger: Ledger, outfitter: Outfitter) -> None:
        self._bus, self._ledger, self._state, self._outfitter = bus, ledger, ledger.state, outfitter

    def _adopt(self, new: settings.Settings, **fields: Any) -> None:
        new = msgspec.structs.replace(new, **fields)
        if new != self._state.settings:
            self._ledger.write(records.Configured(new), sync=True)

    @handles
    async def read(self, request: m.ReadSettings) -> dict[str, str]:
        environment = (await self._outfitter.brief()).environment
        return settings.shown(self._state.settings, environment)

    @handles
    async def configure(self, request: m.Configure) -> None:
        session, here = await self._outfitter.brief(), self._state.settings.cwd
        wanted = await hosts.with_real_cwd(self._bus, session.remote, session.environment, request.settings, here)
        self._adopt(settings.changed(self._state.settings, wanted, session.environment))

    @handles
    async def system_prompt(self, request: m.SystemPrompt) -> str:
        offer = await self._outfitter.offer(await self._outfitter.brief())
        if request.text:
            self._adopt(self._state.settings, system=request.text)
        profile = settings.effective(self._state.settings)
        return turn_config.system_prompt(self._state.settings, profile, turn_config.loaded(profile, offer))

    @handles
    async def load_tools(self, request: m.LoadTools) -> list[Tool]:
        offer = await self._outfitter.offer(await self._outfitter.brief())
        known = {*offer.tools, *offer.broken, *settings.effective(self._state.settings).auto_load}
        for name in (*request.load, *request.unload):
            if name in offer.broken and name in request.load:
                raise OllieError(f"cannot load {name}: {offer.broken[name]}")
            if name not in (offer.tools if name in request.load else known):
                raise OllieError(f"invalid tool {truncate_line(name, 64)!r}; {did_you_mean(name, list(offer.tools))}")
        changes = dict.fromkeys(request.load, True) | dict.fromkeys(request.unload, False)
        self._adopt(self._state.settings, tools=self._state.settings.tools | changes)
        return list(turn_config.loaded(settings.effective(self._state.settings), offer).values())

    @handles
    async def list_models(self, request: m.ListModels) -> list[tuple[str, str, int | None]]:
        session = await self._outfitter.brief()
        backend = backends.choose(settings.effective(self._state.settings).backend, session.environment)
        client = self._outfitter.client(backend, session)
        return [(model.name, backend.name, model.window) for model in await client.models()]


class Agent:
    def __init__(self, bus: Bus, ledger: Ledger, outfitter: Outfitter, calls: Calls, paused: bool) -> None:
        self._bus, self._ledger, self._state = bus, ledger, ledger.state
        self.outfitter, self._subagents = outfitter, calls.subagents
        self._compactor = Compactor(bus, ledger)
        self._compactions: set[asyncio.Task[str]] = set()
        self.worker = Worker(bus, ledger, self.outfitter, self._compactor, calls, paused)

    @handles
    async def queue(self, request: m.QueuePrompt) -> None:
        if request.id in self._state.prompts:
            self._ledger.file.sync()  # An earlier life may have died between its write and its sync.
            return
        if len(self._state.queue) >= self._bus.limits.queued_prompts:
            raise OllieError(
                f"too many prompts are waiting ({len(self._state.queue)}); let some run, "
                "or raise `queued_prompts` in ollie.conf"
            )
        fields = msgspec.structs.asdict(request)
        self._ledger.write(records.Queued(fields.pop("id"), **fields), sync=True)
        if not request.sender:
            self._bus.tell(session_address(self._ledger.session), OwnerPrompted(self._ledger.agent))

    @handles
    async def withdraw(self, request: m.WithdrawPrompt) -> str:
        if request.id not in self._state.requests:
            if not self._state.queue:
                return ""
            self._ledger.write(records.Withdrawn(next(iter(self._state.queue)), request.id), sync=True)
        return self._ledger.queued(self._state.requests[request.id]).text

    @handles
    async def stop(self, request: m.StopTurn) -> None:
        wanted, turn = self._state.requests.get(request.id, request.prompt), self._state.turn
        if wanted and wanted not in self._state.prompts:
            raise OllieError("invalid use of stop: no prompt has that id; plain `stop` ends the running turn")
        if not request.prompt:
            for compaction in self._compactions:
                compaction.cancel()
        if wanted in self._state.queue:
            self._ledger.write(records.Withdrawn(wanted, request.id), sync=True)
        elif turn and wanted in ("", turn.prompt.id):
            await self.worker.stop(request.id)
        if not wanted:  # Those of background calls are still there.
            await self._subagents.settle(*self._state.procs)

    @handles
    async def read_totals(self, request: m.ReadTotals) -> m.Totals:
        return self._state.totals

    @handles
    async def clear(self, request: m.Clear) -> None:
        async with self.worker.between_turns("clear"):
            note = self._ledger.block("info", "The model's context was cleared.")
            self._ledger.write(records.Compacted(blocks=[note]), sync=True)

    @handles
    async def compact(self, request: m.Compact) -> str:
        """Prompts wait for this, so `stop` must reach it."""
        self._compactions.add(work := asyncio.create_task(self._compactor.on_request(await self.outfitter.gather())))
        try:
            await asyncio.wait([work])
        finally:
            self._compactions.remove(work)
            work.cancel()
        if work.cancelled():
            raise OllieError("the compaction was stopped")
        return work.result()

    @handles
    async def refresh(self, request: m.SessionChanged) -> None:
        if request.verb == "save":
            self._ledger.file.sync()
        elif request.verb == "invalidate":
            self.outfitter.invalidate()
        self.worker.paused = (await self._bus.ask(session_address(self._ledger.session), GetSessionStatus())).paused
        self._ledger.announce()
        await asyncio.sleep(0)  # The worker shows its new state before this is answered.

    @handles
    async def read_plan(self, request: m.ReadPlan) -> str:
        return self._state.plan

    @handles
    async def write_plan(self, request: m.WritePlan) -> None:
        self._ledger.write(records.Planned(request.text), sync=True)

    @handles
    async def read_state(self, request: m.ReadState) -> str:
        return self.worker.shown

    @handles
    async def read_stats(self, request: m.ReadStats) -> dict[str, str]:
        state, totals = self._state, self._state.totals
        stats = {
            **totals.as_pairs(),
            "ctxsz": state.context.size,
            "window": self._compactor.window or state.window or "unknown",
            "turns": state.turns,
            "subagents": totals.agents,
            "queued": len(state.queue),
        }
        return {key: str(value) for key, value in stats.items()}


async def main(bus: Bus) -> None:
    _, session, id = bus.address.split("/")
    ledger = Ledger(bus, session, id)
    standing = await bus.ask(session_address(session), GetSessionStatus())
    if not ledger.state.settings.cwd:  # The line with the settings is damaged.
        ledger.state.settings = msgspec.structs.replace(ledger.state.settings, cwd=standing.cwd)
    host, approvals = host_address(standing.remote), Approvals(bus, ledger)
    outfitter = Outfitter(bus, ledger)
    subagents = Subagents(bus, ledger, outfitter)
    agent = Agent(bus, ledger, outfitter, Calls(bus, ledger, approvals, subagents, host), standing.paused)
    bus.spawn(agent.worker.work())
    bus.spawn(Background(bus, ledger, subagents, host).watch())
    files = Controls(bus, ledger, outfitter), Transcript(ledger), Guide(bus, ledger, outfitter)
    parts = agent, approvals, subagents, *files, Undo(bus, ledger, outfitter, agent.worker)
    await bus.serve(
        *parts, busy=lambda: agent.worker.busy or bool(approvals.waiting), short_lived=lambda: standing.has_caller
    )
