"""What a turn works with: its profile, backend, model and tools. It is loaded for each turn, so edits apply at once."""

import contextlib
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from actors import backends, discovery, hosts
from actors.agent.blocks import new_block
from actors.agent.outages import OutageTracker, is_outage
from actors.agent.store import AgentStore
from actors.agent.tool_offer import ToolOffer, choose_offer
from actors.backends.types import ModelClient, Sampling
from actors.journal import records
from actors.journal.settings import Settings, effective_profile
from protocol.bus import Bus
from protocol.config import backends as backends_conf
from protocol.config import profiles, providers
from protocol.config.backends import Backend
from protocol.config.profiles import Profile
from protocol.errors import MissingKeyError, OllieError
from protocol.messages import session_address
from protocol.messages.instructions import Instructions
from protocol.messages.session import GetTurnEnvironment, TurnEnvironment
from protocol.messages.toolhost import Caller, ListTools, Tool, ToolList
from protocol.system import worktrees

_WORKTREE_PROMPT = (
    "You work in your own copy of the project, on a git branch of its own; the original is closed to you. "
    "Stay on that branch. All that you leave there, committed or not, will be reviewed and merged."
)


class LostKeyError(MissingKeyError):
    """The service no longer has the key or the address that a caller gave for a backend."""

    def __init__(self, backend: str, variables: list[str], session_name: str) -> None:
        names = " and ".join(f"${name}" for name in variables)
        session = shlex.quote(session_name)
        super().__init__(
            f"backend {backend} needs the {names} that its caller gave, which a restart forgot; "
            f"`ollie run --session {session}` or the chat brings the same again, "
            f"and `o {session} ctl rebind` goes on with your shell's backend and key instead"
        )
        self.backend = backend


@dataclass(slots=True, kw_only=True)
class TurnConfig:
    """All that a turn needs to ask the model and to call tools."""

    settings: Settings
    """The settings that this was loaded from. The turn loads it again if they change."""
    profile: Profile
    backend: Backend
    client: ModelClient
    model: str
    system_prompt: str
    sampling: Sampling
    tools: dict[str, Tool]
    """Every tool that can be called."""
    offer: ToolOffer
    irrelevant_tools: list[str]
    """The tools that the offer leaves out because they have nothing to work on."""
    instructions: Instructions
    caller: Caller
    """The identity and rights that the agent's tool calls carry."""
    epoch: str
    """Identifies the tool host's current process. Each tool result updates it."""
    remote: str
    """The host that runs the tools, or "" for this machine."""
    environment: dict[str, str]
    """The owner's whole environment, API keys included. Tools get only `caller.environment`."""
    writers: set[str]
    """The sessions that have been seen writing in the same checkout. Each tool result adds to it."""
    waits_in_outages: bool
    """Whether an outage ends the turn loop at once, to be waited out, instead of using up `retries`."""

    def must_wait_after(self, error: Exception) -> bool:
        """Return whether an error of this backend is to be waited out."""
        return self.waits_in_outages and is_outage(error, self.backend)


class _CachedClient(NamedTuple):
    """A client, and what it was made from."""

    backend: Backend
    environment: dict[str, str]
    client: ModelClient


class TurnConfigLoader:
    """Builds a `TurnConfig` from the agent's settings, the configuration files, the session and the tool host."""

    def __init__(self, bus: Bus, store: AgentStore, outages: OutageTracker) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._outages = outages
        self._clients: dict[str, _CachedClient] = {}
        """By the backend's name."""
        self._old_clients: list[ModelClient] = []
        self._warnings: set[str] = set()
        self.backend = Backend()
        """The backend that `load` last chose for a turn: the primary, or a fallback."""

    async def load(self, title: str = "", for_turn: bool = True) -> TurnConfig:
        """Load the configuration. When a turn starts, it passes a `title` for the session.

        Only a turn waits in an outage, and uses fallbacks.
        """
        turn = self._state.turn
        session = await self.fetch_environment(title)
        settings = self._state.settings
        tool_list = await self.fetch_tools(session, with_instructions=True)

        profile = effective_profile(settings)
        primary = await self.choose_backend(profile, session)
        backend = self._choose_for_turn(primary, session) if for_turn else primary
        if warning := providers.warning_for(backend.api):
            await self.warn_once(warning)
        client = self.get_client(backend, session)
        model = profile.model if backend is primary else ""  # The profile's model belongs to the primary.
        model = model or await client.default_model()
        if turn and not (profile.backend or turn.backend or backends_conf.is_configured()):
            await self._record_detected_backend(backend, model)

        await self._warn_of_missing_tools(profile, tool_list)
        tools = select_tools(profile, tool_list)
        irrelevant_tools = self._find_irrelevant_tools(tool_list)
        window = backend.context or await client.window(model)
        offer = choose_offer(tools, profile, settings, irrelevant=irrelevant_tools, model=model, window=window)
        return TurnConfig(
            settings=settings,
            profile=profile,
            backend=backend,
            client=client,
            model=model,
            system_prompt=build_system_prompt(settings, profile, offer.offered),
            sampling=_build_sampling(profile),
            tools=tools,
            offer=offer,
            irrelevant_tools=irrelevant_tools,
            instructions=tool_list.instructions,
            caller=self.build_caller(session, settings, profile),
            epoch=tool_list.epoch,
            remote=session.remote,
            environment=session.environment,
            writers=set(tool_list.writers),
            waits_in_outages=for_turn and self._bus.limits.wait_minutes > 0,
        )

    def build_caller(self, session: TurnEnvironment, settings: Settings, profile: Profile) -> Caller:
        """Return the identity and the rights with which the running turn calls tools."""
        return Caller(
            session=self._store.session_id,
            agent=self._store.agent_id,
            workspace=settings.workspace,
            environment=session.tool_environment,
            yolo=self.is_yolo(session),
            read_only=profile.read_only,
            parent_call=(settings.parent, settings.call) if settings.parent else None,
            checkpoint="" if session.ephemeral or settings.is_apart else checkpoint_key(self._store),
        )

    async def preview_offer(self) -> tuple[dict[str, Tool], ToolOffer]:
        """Return the tools that the agent can call, and their offer in its next request. This needs no backend."""
        session = await self.fetch_environment()
        tool_list = await self.fetch_tools(session, with_instructions=True)
        settings = self._state.settings
        profile = effective_profile(settings)
        model = profile.model
        window = None
        with contextlib.suppress(OllieError):
            backend = await self.choose_backend(profile, session)
            client = self.get_client(backend, session)
            model = model or await client.default_model()
            window = backend.context or await client.window(model)

        tools = select_tools(profile, tool_list)
        irrelevant_tools = self._find_irrelevant_tools(tool_list)
        return tools, choose_offer(tools, profile, settings, irrelevant=irrelevant_tools, model=model, window=window)

    def is_outdated(self, config: TurnConfig) -> bool:
        """Return whether a turn must load its configuration again. If the primary is due, it gets the next request."""
        if self._outages.is_primary_due:
            self._outages.fallback = ""
            return True
        return config.settings is not self._state.settings

    async def choose_backend(self, profile: Profile, session: TurnEnvironment) -> Backend:
        """Return the agent's own backend, or else its caller's default. Raise LostKeyError if it must not be used."""
        turn = self._state.turn
        name = profile.backend
        if turn and not name:
            name = turn.backend or (self._state.binding.backend if self._state.binding else "")
        backend = backends_conf.choose(name or await discovery.detect_default(session.environment), session.environment)
        if lost := sorted(backend.variables.intersection(session.lost_variables)):
            raise LostKeyError(backend.name, lost, session.name)
        return backend

    async def find_primary(self) -> Backend:
        """Return the backend that the running turn is meant to use, without sending it anything."""
        session = await self.fetch_environment()
        return await self.choose_backend(effective_profile(self._state.settings), session)

    def _choose_for_turn(self, primary: Backend, session: TurnEnvironment) -> Backend:
        """Return the fallback that stands in for the primary, or else the primary."""
        outages = self._outages
        outages.set_primary(primary)
        self.backend = primary
        if not outages.fallback:
            return primary

        fallback = backends_conf.choose(outages.fallback, session.environment)
        if lost := sorted(fallback.variables.intersection(session.lost_variables)):
            raise MissingKeyError(f"a restart forgot its ${lost[0]}; `ollie run` in this session brings it again")
        self.backend = fallback
        return fallback

    async def fetch_environment(self, title: str = "") -> TurnEnvironment:
        """Ask the session for its environment variables, remote host and mode."""
        binding = self._state.binding if self._state.turn else None
        request = GetTurnEnvironment(title, self._state.settings.workspace.root, binding)
        return await self._bus.ask(session_address(self._store.session_id), request)

    async def fetch_tools(self, session: TurnEnvironment, with_instructions: bool = False) -> ToolList:
        """Ask the session's tool host for its tools, and optionally for the rules and skills too."""
        host = await hosts.connect(self._bus, session.remote, session.environment)
        request = ListTools(
            environment=session.tool_environment,
            workspace=self._state.settings.workspace if with_instructions else None,
            yolo=self.is_yolo(session),
            include_owner=with_instructions,
        )
        return await self._bus.ask(host, request)

    def is_yolo(self, session: TurnEnvironment) -> bool:
        """Return whether tools run with no sandbox, because the session or the running turn says so."""
        turn = self._state.turn
        return session.yolo or bool(turn and turn.yolo)

    def get_client(self, backend: Backend, session: TurnEnvironment) -> ModelClient:
        """Return a client for a backend. It is reused between turns, for its open connection and encoded history."""
        cached = self._clients.get(backend.name)
        if cached and cached.backend == backend and cached.environment == session.environment:
            return cached.client
        client = backends.connect(backend, session.environment, self._bus)
        if cached:
            self._old_clients.append(cached.client)
        self._clients[backend.name] = _CachedClient(backend, session.environment, client)
        return client

    def invalidate_client(self) -> None:
        """Make the next `get_client` create a new client."""
        self._old_clients += [cached.client for cached in self._clients.values()]
        self._clients = {}

    async def close_old_clients(self) -> None:
        """Close the clients that were replaced. Call this only between turns, since a turn may still be using one."""
        while self._old_clients:
            await self._old_clients.pop().close()

    async def warn_once(self, warning: str) -> None:
        """Tell the owner of a problem in the configuration, which would otherwise be repeated at every turn."""
        if warning not in self._warnings:
            self._warnings.add(warning)
            await self._store.write_note("info", warning)

    async def _record_detected_backend(self, backend: Backend, model: str) -> None:
        notice = f"There is no backends.conf, so this turn uses {backend.name} ({model}). `ollie init` writes one."
        block = new_block(self._state, "info", notice)
        await self._store.write_retrying(records.BackendChosen(backend.name, blocks=[block]))

    def _find_irrelevant_tools(self, tool_list: ToolList) -> list[str]:
        """Return the tools that have nothing to work on, as an earlier turn decided, or else as things are now."""
        if self._state.irrelevant_tools is not None:
            return self._state.irrelevant_tools
        return [name for name, tool in tool_list.tools.items() if not tool.is_relevant]

    async def _warn_of_missing_tools(self, profile: Profile, tool_list: ToolList) -> None:
        for name in (*profile.auto_load, *(profile.small_window_tools or ())):
            if name not in tool_list.tools:
                cause = tool_list.broken.get(name, f"there is no {name}.meta")
                await self.warn_once(f"The tool {name} is not offered: {cause}")


def checkpoint_key(store: AgentStore) -> str:
    """Return the key under which the tool host records the running turn's changes. A sub-agent uses its parent's."""
    return store.state.settings.checkpoint or f"{store.agent_id}.{store.state.turn_count}"


def select_tools(profile: Profile, tool_list: ToolList) -> dict[str, Tool]:
    """Return the tools that the profile loads and the tool host has, by name."""
    return {name: tool_list.tools[name] for name in profile.auto_load if name in tool_list.tools}


def build_system_prompt(settings: Settings, profile: Profile, offered: list[Tool]) -> str:
    """Return the system prompt. It has no date or directory, so that providers can cache it across jobs."""
    base_prompt = settings.system or profiles.system_prompt(profile)
    tool_prompts = dict.fromkeys(tool.prompt for tool in offered)  # Several tools may share one.
    parts = [base_prompt, *tool_prompts]
    if worktrees.top_of(settings.cwd):
        parts.append(_WORKTREE_PROMPT)
    return "\n\n".join(part for part in parts if part)


def _build_sampling(profile: Profile) -> Sampling:
    return Sampling(
        temperature=profile.temperature,
        top_p=profile.top_p,
        max_tokens=profile.max_tokens,
        reasoning_effort=profile.reasoning_effort,
        stop=tuple(profiles.as_list(profile.stop)),
    )
