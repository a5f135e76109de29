"""A session's actor: its plan, policy and environment, and what its agents need to know of it."""

import asyncio
import contextlib
import time

from actors.session import store
from actors.session.agents import Roster
from actors.session.goal import Goals
from actors.session.store import Keeper
from protocol.bus import Bus, handles
from protocol.config import backends
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import CATALOG, SUPERVISOR, agent_address, session
from protocol.messages.agent import ReadPlan, SessionChanged, WritePlan
from protocol.messages.session import SessionInfoChanged
from protocol.messages.supervisor import ListActors, LoadEnvironment, StoreEnvironment


class Session:
    def __init__(self, bus: Bus, keeper: Keeper, roster: Roster) -> None:
        self._bus, self._keeper, self._roster, self._id = bus, keeper, roster, keeper.id
        self._keys_lost = False

    async def recall(self) -> None:
        self._bus.tell(CATALOG, SessionInfoChanged(self._keeper.card))  # An earlier life may have died before telling.
        kept = await self._bus.ask(SUPERVISOR, LoadEnvironment(self._id))
        if kept is None:
            kept = (await self._bus.ask(SUPERVISOR, LoadEnvironment()) or {}) | (self._keeper.stored.handed or {})
            self._keys_lost = self._keeper.stored.handed is not None
        self._keeper.environment = kept

    async def catch_up(self) -> None:
        """Finish what an earlier life stored but never told its agents. Whoever asked may have died too."""
        if await self._bus.was_restarted():
            for awake in await self._bus.ask(SUPERVISOR, ListActors(f"agent/{self._id}/")):
                agent = awake.address.rpartition("/")[2]
                if all(member.id != agent for member in self._keeper.stored.agents):
                    await self._roster.clear_away([agent])
                else:
                    self._bus.tell(awake.address, SessionChanged())
            self._wake_unfinished()

    def _wake_unfinished(self) -> None:
        for agent in () if self._keeper.card.paused else store.unfinished(self._id):
            self._bus.tell(agent_address(self._id, agent), SessionChanged())

    async def _refresh_agents(self, verb: str = "") -> None:
        awake = await self._bus.ask(SUPERVISOR, ListActors(f"agent/{self._id}/"))
        asks = (self._bus.ask(agent.address, SessionChanged(verb)) for agent in awake)
        for answer in await asyncio.gather(*asks, return_exceptions=True):
            if verb == "save" and isinstance(answer, OllieError) and not isinstance(answer, NotFound):
                raise answer

    @handles
    async def take_name(self, request: session.SetSessionName) -> None:
        self._keeper.change_card(name=request.name)

    @handles
    async def read_plan(self, request: ReadPlan) -> str:
        return self._keeper.stored.plan

    @handles
    async def write_plan(self, request: WritePlan) -> None:
        self._keeper.change(plan=request.text)

    @handles
    async def pause(self, request: session.Pause) -> None:
        if request.paused != self._keeper.card.paused:
            self._keeper.change_card(paused=request.paused)
            self._keeper.publish("pause" if request.paused else "resume")
        await self._refresh_agents()
        self._wake_unfinished()

    @handles
    async def relay(self, request: session.Broadcast) -> None:
        await self._refresh_agents(request.verb)

    @handles
    async def read_environment(self, request: session.ReadEnvironment) -> dict[str, str]:
        return self._for_tools(self._keeper.card.cwd)

    def _for_tools(self, cwd: str) -> dict[str, str]:
        if self._keeper.card.remote:  # This machine's PATH and the like mean nothing there.
            return store.for_tools({}, self._keeper.stored.changed)
        return store.for_tools(self._keeper.environment, self._keeper.stored.changed, cwd or None)

    @handles
    async def read_policy(self, request: session.ReadPolicy) -> str:
        return self._keeper.stored.policy

    @handles
    async def write_policy(self, request: session.WritePolicy) -> None:
        self._keeper.change(policy=request.text)

    @handles
    async def change_environment(self, request: session.ChangeEnvironment) -> None:
        store.check(request.variables)
        keys = {name: request.variables[name] for name in backends.key_variables() & request.variables.keys()}
        others = {name: value for name, value in request.variables.items() if name not in keys}
        self._keeper.change(changed=self._keeper.stored.changed | others)
        if keys:
            await self._adopt(self._keeper.environment | keys)

    @handles
    async def hand_over(self, request: session.SetCallerEnvironment) -> None:
        store.check(request.environment)
        self._keeper.change(handed=store.storable(request.environment))
        await self._adopt(request.environment)

    async def _adopt(self, variables: dict[str, str]) -> None:
        self._bus.tell(SUPERVISOR, StoreEnvironment(self._id, variables))
        self._keeper.environment, were_lost, self._keys_lost = variables, self._keys_lost, False
        if were_lost:
            await self._refresh_agents()

    @handles
    async def standing(self, request: session.GetSessionStatus) -> session.SessionStatus:
        card = self._keeper.card
        return session.SessionStatus(card.cwd, card.paused, card.remote, self._keeper.stored.handed is not None)

    @handles
    async def brief(self, request: session.GetTurnEnvironment) -> session.TurnEnvironment:
        if request.title:
            self._keeper.card.used = time.time()
            with contextlib.suppress(OllieError):  # A full disk can cost a title, but not a turn.
                self._keeper.change_card(title=self._keeper.card.title or request.title)
        try:
            for_tools = self._for_tools(request.cwd)
        except ConfigError:
            for_tools = {}  # The tool host reports the broken file, to turns that need a tool.
        card = self._keeper.card
        return session.TurnEnvironment(
            self._keeper.environment, for_tools, self._keys_lost, card.yolo, card.remote, card.ephemeral
        )


async def main(bus: Bus) -> None:
    keeper = Keeper(bus, bus.address.partition("/")[2])
    roster = Roster(bus, keeper)
    session = Session(bus, keeper, roster)
    await session.recall()
    goals = Goals(bus, keeper)
    bus.spawn(session.catch_up())
    await bus.serve(
        session, roster, goals, busy=lambda: goals.busy, short_lived=lambda: keeper.stored.handed is not None
    )
