"""The session actor's entry point, and the requests about the session as a whole."""

import asyncio
import contextlib
import logging
import time

from actors import hosts
from actors.session import environment, store
from actors.session.agents import SessionAgents
from actors.session.callers import CallerEnvironments
from actors.session.changes import JobChanges
from actors.session.check import CheckedPrompts
from actors.session.goal import GoalRunner
from actors.session.job_notices import JobNotifier
from actors.session.store import SessionStore
from protocol.bus import Bus, handles
from protocol.config import backends
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.messages import CATALOG, SUPERVISOR, agent_address
from protocol.messages.agent import Binding, FollowMove, ReadPlan, RebindTurn, SessionChanged, WritePlan
from protocol.messages.session import (
    Broadcast,
    ChangeEnvironment,
    GetBinding,
    GetSessionStatus,
    GetTurnEnvironment,
    MoveSession,
    Pause,
    ReadEnvironment,
    ReadPolicy,
    Rebind,
    SessionInfoChanged,
    SessionStatus,
    SetCallerEnvironment,
    SetSessionName,
    TurnEnvironment,
    WritePolicy,
)
from protocol.messages.supervisor import ListActors
from protocol.system import linux
from protocol.text import pluralize

log = logging.getLogger(__name__)


class SessionActor:
    """Handles a session's name, plan, policy, pause and environment, and tells its agents when they change."""

    def __init__(self, bus: Bus, session: SessionStore, agents: SessionAgents) -> None:
        self._bus = bus
        self._session = session
        self._agents = agents
        self._callers = CallerEnvironments(bus, session)
        self._move_lock = asyncio.Lock()

    async def load(self) -> None:
        """Bring the catalog up to date, and fetch the session's environment from the supervisor."""
        # An earlier process may have died between storing a change and telling the catalog.
        self._bus.tell(CATALOG, SessionInfoChanged(self._session.info))

        await self._callers.load()

    async def recover(self) -> None:
        """After a crash, tell the agents of changes that the dead process may have stored but not passed on.

        The request might not come again, because its asker may have died too.
        """
        if removed := [agent.id for agent in self._session.lost_agents if not agent.parent]:
            await self._agents.drop_snapshots(removed)
        if not await self._bus.was_restarted():
            return
        self._session.announce_job()
        for address in await self._running_agents():
            agent_id = address.rpartition("/")[2]
            if any(agent.id == agent_id for agent in self._session.stored.agents):
                self._bus.tell(address, SessionChanged())
            else:
                await self._agents.finish_removal([agent_id])
        self._wake_unfinished_agents()

    @handles
    async def set_name(self, request: SetSessionName) -> None:
        """Store a name that the catalog has found to be free."""
        self._session.update_info(name=request.name)

    @handles
    async def move(self, request: MoveSession) -> None:
        """Follow the project to another directory. The session changes last, so a repeat finishes a broken-off move."""
        async with self._move_lock:
            info = self._session.info
            environment = self._session.environment
            resolved = await hosts.resolve_cwd_setting(
                self._bus, info.remote, environment, {"cwd": request.cwd}, info.cwd
            )
            cwd = resolved["cwd"]
            if cwd == info.cwd:
                return
            for agent in self._session.stored.agents:
                if not agent.parent and not info.worktree:  # A worktree stays where it is.
                    with contextlib.suppress(NotFound):
                        await self._bus.ask(agent_address(info.id, agent.id), FollowMove(info.cwd, cwd))
            self._session.update_info(cwd=cwd, directory_id=self._identify(cwd))
            self._session.publish("move", info.cwd, cwd)

    @handles
    async def read_plan(self, request: ReadPlan) -> str:
        """Return the plan that the session's agents share."""
        return self._session.stored.plan

    @handles
    async def write_plan(self, request: WritePlan) -> None:
        """Replace the plan that the session's agents share."""
        self._session.update(plan=request.text)

    @handles
    async def read_policy(self, request: ReadPolicy) -> str:
        """Return the text of the session's bypass policy."""
        return self._session.stored.policy

    @handles
    async def write_policy(self, request: WritePolicy) -> None:
        """Replace the session's bypass policy."""
        self._session.update(policy=request.text)

    @handles
    async def pause(self, request: Pause) -> None:
        """Pause or resume the session. The running agents know of it before this returns."""
        if request.paused != self._session.info.paused:
            self._session.update_info(paused=request.paused)
            self._session.publish("pause" if request.paused else "resume")
        await self._notify_running_agents()
        self._wake_unfinished_agents()

    @handles
    async def broadcast(self, request: Broadcast) -> None:
        """Pass a verb on to the running agents."""
        await self._notify_running_agents(request.verb)

    @handles
    async def read_environment(self, request: ReadEnvironment) -> dict[str, str]:
        """Return the variables that tools get, which include no keys."""
        return self._tool_environment(self._session.info.cwd)

    @handles
    async def change_environment(self, request: ChangeEnvironment) -> None:
        """Set or remove variables. Backends' keys are held in memory, and the rest are stored."""
        environment.validate(request.variables)
        key_names = backends.key_variables()
        keys = {name: value for name, value in request.variables.items() if name in key_names}
        others = {name: value for name, value in request.variables.items() if name not in key_names}
        self._session.update(overrides=self._session.stored.overrides | others)
        if keys:
            await self._callers.set_keys(keys)
            await self._offer_keys()

    @handles
    async def set_caller_environment(self, request: SetCallerEnvironment) -> Binding:
        """Use a caller's environment in place of the service's, and return its binding."""
        environment.validate(request.environment)
        binding = await self._callers.set_caller(request.environment)
        await self._offer_keys()
        return binding

    @handles
    async def get_binding(self, request: GetBinding) -> Binding:
        """Return the binding for a prompt that came without an environment."""
        return await self._callers.current_binding()

    @handles
    async def rebind(self, request: Rebind) -> str:
        """Move the turns that wait, for a key or in an outage, to the environment that the session has now."""
        agent_ids = [agent_id for agent_id, wait in self._session.info.waits.items() if wait.reason != "lock"]
        if not agent_ids:
            return "no turn is waiting, so nothing has changed"
        binding = await self._callers.adopt_environment()
        moved = 0
        for agent_id in agent_ids:
            with contextlib.suppress(NotFound):
                moved += await self._bus.ask(agent_address(self._session.id, agent_id), RebindTurn(binding))
        return f"moved {pluralize(moved, 'waiting turn')}; the default backend is {binding.backend or 'unknown'}"

    @handles
    async def get_status(self, request: GetSessionStatus) -> SessionStatus:
        """Return what an agent needs to know of its session between turns."""
        info = self._session.info
        goal = self._session.stored.goal
        return SessionStatus(
            cwd=info.worktree.cwd if info.worktree else info.cwd,
            paused=info.paused,
            remote=info.remote,
            has_caller=self._session.has_caller,
            waits=info.waits,
            goal_run=goal.run if goal.status == "running" else None,
        )

    @handles
    async def get_turn_environment(self, request: GetTurnEnvironment) -> TurnEnvironment:
        """Return what an agent needs to run a turn. The first turn also gives the session its title."""
        if request.title:
            self._session.info.used = time.time()
            with contextlib.suppress(OllieError):  # A full disk may cost the title, but not the turn.
                info = self._session.info
                directory_id = self._identify(info.cwd) or info.directory_id
                self._session.update_info(title=info.title or request.title, directory_id=directory_id)
        try:
            tool_environment = self._tool_environment(request.cwd)
        except ConfigError:
            tool_environment = {}  # The tool host reports the broken file, to the turns that need a tool.

        info = self._session.info
        variables, lost_variables = self._callers.restore(request.binding)
        return TurnEnvironment(
            environment=variables,
            tool_environment=tool_environment,
            lost_variables=lost_variables,
            name=info.name,
            yolo=info.yolo,
            remote=info.remote,
            ephemeral=info.ephemeral,
        )

    def _identify(self, directory: str) -> str:
        return "" if self._session.info.remote else linux.directory_id(directory)

    def _tool_environment(self, cwd: str) -> dict[str, str]:
        overrides = self._session.stored.overrides
        if self._session.info.remote:  # This machine's PATH and the like mean nothing there.
            return environment.for_tools({}, overrides)
        return environment.for_tools(self._session.environment, overrides, cwd or None)

    async def _offer_keys(self) -> None:
        """Have the agents that wait for a key look again. Each looks once more by itself after it is listed."""
        if any(wait.reason == "key" for wait in self._session.info.waits.values()):
            await self._notify_running_agents()

    async def _running_agents(self) -> list[str]:
        """Return the addresses of this session's agents that are awake."""
        actors = await self._bus.ask(SUPERVISOR, ListActors(f"agent/{self._session.id}/"))
        return [actor.address for actor in actors]

    async def _notify_running_agents(self, verb: str = "") -> None:
        """Tell the running agents that the session has changed, and wait for them. Only a failed `save` raises."""
        addresses = await self._running_agents()
        requests = [self._bus.ask(address, SessionChanged(verb)) for address in addresses]
        answers = await asyncio.gather(*requests, return_exceptions=True)
        for address, answer in zip(addresses, answers, strict=True):
            if isinstance(answer, OllieError) and not isinstance(answer, NotFound):
                if verb == "save":
                    raise answer
                log.warning("cannot tell %s that its session has changed: %s", address, answer)

    def _wake_unfinished_agents(self) -> None:
        if self._session.info.paused:
            return
        for agent_id in store.unfinished_agents(self._session.id):
            self._bus.tell(agent_address(self._session.id, agent_id), SessionChanged())


async def main(bus: Bus) -> None:
    """Run the actor at `session/ID`."""
    session = SessionStore(bus, session_id=bus.address.partition("/")[2])
    goal_runner = GoalRunner(bus, session)
    checked_prompts = CheckedPrompts(bus, session, goal_runner)
    changes = JobChanges(bus, session, checked_prompts)
    agents = SessionAgents(bus, session, changes)
    actor = SessionActor(bus, session, agents)
    await actor.load()
    goal_runner.resume()  # After the load, because it may start a workflow in that environment.
    bus.spawn(actor.recover())
    await bus.serve(
        actor,
        agents,
        changes,
        goal_runner,
        checked_prompts,
        JobNotifier(session),
        busy=lambda: goal_runner.busy,
        short_lived=lambda: session.has_caller,
    )
