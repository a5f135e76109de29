"""What a turn works with: its profile, backend, model and tools. It is loaded for each turn, so edits apply at once."""

from dataclasses import dataclass

from actors import backends, discovery, hosts
from actors.agent.blocks import new_block
from actors.agent.store import AgentStore
from actors.backends.types import ModelClient, Sampling
from actors.journal import records
from actors.journal.settings import Settings, effective_profile
from protocol.bus import Bus
from protocol.config import backends as backends_conf
from protocol.config import profiles
from protocol.config.backends import Backend
from protocol.config.profiles import Profile
from protocol.messages import session_address
from protocol.messages.instructions import Instructions
from protocol.messages.session import GetTurnEnvironment, TurnEnvironment
from protocol.messages.toolhost import Caller, ListTools, Tool, ToolList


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
    instructions: Instructions
    caller: Caller
    """The identity and rights that the agent's tool calls carry."""
    epoch: str
    """Identifies the tool host's current process. Each tool result updates it."""
    remote: str
    """The host that runs the tools, or "" for this machine."""
    environment: dict[str, str]
    """The owner's whole environment, API keys included. Tools get only `caller.environment`."""


class TurnConfigLoader:
    """Builds a `TurnConfig` from the agent's settings, the configuration files, the session and the tool host."""

    def __init__(self, bus: Bus, store: AgentStore) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._client: ModelClient | None = None
        self._client_key: tuple[Backend, dict[str, str]] | None = None
        self._old_clients: list[ModelClient] = []
        self._warnings: set[str] = set()
        self.keys_lost = False
        """Whether the session last said that a restart had lost its caller's API keys."""

    async def load(self, title: str = "") -> TurnConfig:
        """Load the configuration. When a turn starts, it passes a `title` for the session."""
        turn = self._state.turn
        session = await self.fetch_environment(title)
        settings = self._state.settings
        yolo = self.is_yolo(session)
        tool_list = await self.fetch_tools(session, with_instructions=True)

        profile = effective_profile(settings)
        backend_name = profile.backend or (turn.backend if turn else "")
        backend_name = backend_name or await discovery.detect_default(session.environment)
        backend = backends_conf.choose(backend_name, session.environment)
        client = self.get_client(backend, session)
        model = profile.model or await client.default_model()
        if turn and not (profile.backend or turn.backend or backends_conf.is_configured()):
            await self._record_detected_backend(backend, model)

        await self._warn_of_missing_tools(profile, tool_list)
        tools = select_tools(profile, tool_list)
        caller = Caller(
            session=self._store.session_id,
            agent=self._store.agent_id,
            workspace=settings.workspace,
            environment=session.tool_environment,
            yolo=yolo,
            read_only=profile.read_only,
            parent_call=(settings.parent, settings.call) if settings.parent else None,
            checkpoint="" if session.ephemeral else checkpoint_key(self._store),
        )
        return TurnConfig(
            settings=settings,
            profile=profile,
            backend=backend,
            client=client,
            model=model,
            system_prompt=build_system_prompt(settings, profile, tools),
            sampling=_build_sampling(profile),
            tools=tools,
            instructions=tool_list.instructions,
            caller=caller,
            epoch=tool_list.epoch,
            remote=session.remote,
            environment=session.environment,
        )

    async def fetch_environment(self, title: str = "") -> TurnEnvironment:
        """Ask the session for its environment variables, remote host and mode."""
        request = GetTurnEnvironment(title, self._state.settings.workspace.root)
        session = await self._bus.ask(session_address(self._store.session_id), request)
        self.keys_lost = session.keys_lost
        return session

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
        key = (backend, session.environment)
        if not self._client or key != self._client_key:
            if self._client:
                self._old_clients.append(self._client)
            self._client = backends.connect(backend, session.environment, self._bus)
            self._client_key = key
        return self._client

    def invalidate_client(self) -> None:
        """Make the next `get_client` create a new client."""
        self._client_key = None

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

    async def _warn_of_missing_tools(self, profile: Profile, tool_list: ToolList) -> None:
        for name in profile.auto_load:
            if name not in tool_list.tools:
                cause = tool_list.broken.get(name, f"there is no {name}.meta")
                await self.warn_once(f"The tool {name} is not offered: {cause}")


def checkpoint_key(store: AgentStore) -> str:
    """Return the key under which the tool host records the running turn's changes. A sub-agent uses its parent's."""
    return store.state.settings.checkpoint or f"{store.agent_id}.{store.state.turn_count}"


def select_tools(profile: Profile, tool_list: ToolList) -> dict[str, Tool]:
    """Return the tools that the profile loads and the tool host has, by name."""
    return {name: tool_list.tools[name] for name in profile.auto_load if name in tool_list.tools}


def build_system_prompt(settings: Settings, profile: Profile, tools: dict[str, Tool]) -> str:
    """Return the system prompt. It has nothing like the date, whose change would spoil the provider's cache."""
    base_prompt = settings.system or profiles.system_prompt(profile)
    tool_prompts = dict.fromkeys(tool.prompt for tool in tools.values())  # Several tools may share one.
    parts = [base_prompt, *tool_prompts, f"Working directory: {settings.cwd}"]
    return "\n\n".join(part for part in parts if part)


def _build_sampling(profile: Profile) -> Sampling:
    return Sampling(
        temperature=profile.temperature,
        top_p=profile.top_p,
        max_tokens=profile.max_tokens,
        reasoning_effort=profile.reasoning_effort,
        stop=tuple(profiles.as_list(profile.stop)),
    )
