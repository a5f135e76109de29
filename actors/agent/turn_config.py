"""What a turn works with: its profile, its model and its tools. Gathered afresh for each turn."""

from dataclasses import dataclass

from actors import backends, hosts
from actors.agent.store import Ledger
from actors.backends.types import ModelClient, Sampling
from actors.journal import records, settings
from protocol.bus import Bus
from protocol.config import backends as backends_conf
from protocol.config import profiles
from protocol.config.backends import Backend
from protocol.config.profiles import Profile
from protocol.messages import session_address
from protocol.messages.instructions import Instructions
from protocol.messages.session import GetTurnEnvironment, TurnEnvironment
from protocol.messages.toolhost import Caller, ListTools, Tool, ToolList


@dataclass(slots=True)
class Kit:
    settings: settings.Settings
    profile: Profile
    backend: Backend
    client: ModelClient
    model: str
    system: str
    sampling: Sampling
    tools: dict[str, Tool]
    caller: Caller
    epoch: str
    remote: str
    environment: dict[str, str]
    """The caller's own, keys and all."""
    guidance: Instructions


class Outfitter:
    def __init__(self, bus: Bus, ledger: Ledger) -> None:
        self._bus, self._ledger = bus, ledger
        self._client: ModelClient | None = None
        self._connected_for: tuple[Backend, dict[str, str]] | None = None
        self._retired: list[ModelClient] = []
        self._warned: set[str] = set()
        self.keys_lost = False

    async def brief(self, title: str = "") -> TurnEnvironment:
        own = self._ledger.state.settings
        brief = await self._bus.ask(
            session_address(self._ledger.session), GetTurnEnvironment(title, own.workspace.root)
        )
        self.keys_lost = brief.keys_lost
        return brief

    async def offer(self, brief: TurnEnvironment, guided: bool = False) -> ToolList:
        host = await hosts.reach(self._bus, brief.remote, brief.environment)
        workspace = self._ledger.state.settings.workspace if guided else None
        request = ListTools(
            environment=brief.tool_environment, workspace=workspace, yolo=self.yolo(brief), include_owner=guided
        )
        return await self._bus.ask(host, request)

    def yolo(self, brief: TurnEnvironment) -> bool:
        turn = self._ledger.state.turn
        return brief.yolo or bool(turn and turn.yolo)

    def client(self, backend: Backend, brief: TurnEnvironment) -> ModelClient:
        """Kept from turn to turn, with its open connection and its encoded history."""
        if self._connected_for != (backend, brief.environment) or not self._client:
            self._retired += [self._client] if self._client else []
            self._client = backends.connect(backend, brief.environment, self._bus)
            self._connected_for = backend, brief.environment
        return self._client

    def invalidate(self) -> None:
        self._connected_for = None

    async def tidy(self) -> None:
        """Close replaced clients. Only between turns, since a running one may be using its own."""
        while self._retired:
            await self._retired.pop().close()

    async def gather(self, title: str = "") -> Kit:
        ledger, turn = self._ledger, self._ledger.state.turn
        brief = await self.brief(title)
        chosen, yolo = ledger.state.settings, self.yolo(brief)
        offer = await self.offer(brief, guided=True)
        profile = settings.effective(chosen)
        backend = backends_conf.choose(profile.backend or (turn.backend if turn else ""), brief.environment)
        client = self.client(backend, brief)
        model = profile.model or await client.default_model()
        if turn and not (profile.backend or turn.backend or backends_conf.is_configured()):
            notice = f"There is no backends.conf, so this turn uses {backend.name} ({model}). `ollie init` writes one."
            await ledger.commit(records.Chose(backend.name, blocks=[ledger.block("info", notice)]))
        await self._warn_of_missing(profile, offer)
        tools = loaded(profile, offer)
        stop = tuple(profiles.as_list(profile.stop))
        lender = (chosen.parent, chosen.call) if chosen.parent else None
        place = chosen.workspace, brief.tool_environment, yolo, profile.read_only, lender
        caller = Caller(ledger.session, ledger.agent, *place, "" if brief.ephemeral else ledger.checkpoint)
        return Kit(
            chosen,
            profile,
            backend,
            client,
            model,
            system_prompt(chosen, profile, tools),
            Sampling(profile.temperature, profile.top_p, profile.max_tokens, profile.reasoning_effort, stop),
            tools,
            caller,
            offer.epoch,
            brief.remote,
            brief.environment,
            offer.instructions,
        )

    async def warn(self, warning: str) -> None:
        """Once is enough for what will be as true at the next turn."""
        if warning not in self._warned:
            self._warned.add(warning)
            await self._ledger.note("info", warning)

    async def _warn_of_missing(self, profile: Profile, offer: ToolList) -> None:
        for name in profile.auto_load:
            if name not in offer.tools:
                cause = offer.broken.get(name, f"there is no {name}.meta")
                await self.warn(f"The tool {name} is not offered: {cause}")


def loaded(profile: Profile, offer: ToolList) -> dict[str, Tool]:
    return {name: offer.tools[name] for name in profile.auto_load if name in offer.tools}


def system_prompt(chosen: settings.Settings, profile: Profile, tools: dict[str, Tool]) -> str:
    """Nothing in it changes by itself, such as the date: that would spoil the provider's cache."""
    parts = [chosen.system or profiles.system_prompt(profile), *dict.fromkeys(tool.prompt for tool in tools.values())]
    return "\n\n".join(filter(None, [*parts, f"Working directory: {chosen.cwd}"]))
