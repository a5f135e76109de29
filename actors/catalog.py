"""Knows every stored session, so that listing and naming them wakes none."""

import asyncio
import contextlib
import logging
import os
import shutil
import time

from actors import hosts, names
from actors.journal import file as journal_file
from actors.session import store
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import SUPERVISOR, agent_address, session_address
from protocol.messages.agent import SessionChanged
from protocol.messages.session import (
    Broadcast,
    ClaimAgent,
    FindSession,
    KillSession,
    ListSessions,
    NewSession,
    Pause,
    RenameSession,
    SessionInfo,
    SessionInfoChanged,
    SetSessionName,
)
from protocol.messages.supervisor import ListActors, StopActors, StoreEnvironment
from protocol.messages.toolhost import ForgetSession
from protocol.system import disk, paths
from protocol.text import truncate_line

log = logging.getLogger(__name__)
TRASH = ".removed"
ABANDONED_SECONDS = 60


class Catalog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._cards: dict[str, SessionInfo] = {}
        self._ids: dict[str, str] = {}
        self._homes: dict[str, str] = {}
        """The session of each agent, by id."""
        self._naming = asyncio.Lock()

    async def scan(self) -> None:
        root = paths.data("sessions")
        cards = []
        for entry in os.listdir(root) if os.path.isdir(root) else ():
            if entry.endswith(TRASH):
                self._bus.spawn(self._clear_away(entry.removesuffix(TRASH)))
            elif names.ID.fullmatch(entry) and (card := store.card(entry)):
                cards.append(card)
                self._homes |= dict.fromkeys(journal_file.listing(store.directory(entry)), entry)
        for card in sorted(cards, key=lambda card: card.used):
            self._enter(card)
        # Before any request is taken, or a client could wake an agent whose work is to come back paused.
        for card in cards:
            if not card.paused and ((unfinished := store.unfinished(card.id)) or store.has_running_goal(card.id)):
                await self._resume(card, unfinished)

    async def _resume(self, card: SessionInfo, agents: list[str]) -> None:
        """Work that was cut off goes on with no client attached, unless that was long ago."""
        stale = time.time() - card.used > self._bus.limits.resume_minutes * 60
        try:
            if stale and not await self._bus.ask(SUPERVISOR, ListActors(f"agent/{card.id}/")):
                await self._bus.ask(session_address(card.id), Pause(True))
                return
        except OllieError as error:
            log.warning("cannot resume session %s: %s", card.name, error)
            return
        self._bus.tell(session_address(card.id), Broadcast("wake"))  # For its goal, if it has one.
        for agent in agents:
            self._bus.tell(agent_address(card.id, agent), SessionChanged())

    def _enter(self, card: SessionInfo) -> None:
        if old := self._cards.get(card.id):
            del self._ids[old.name]
        if card.name in self._ids:  # A directory that was copied in from elsewhere.
            card.name = card.id
        self._cards[card.id], self._ids[card.name] = card, card.id
        if card.ephemeral and not old:
            self._bus.spawn(self._remove_when_abandoned(card.id))

    def _find(self, name_or_id: str) -> SessionInfo:
        if card := self._cards.get(self._ids.get(name_or_id, name_or_id)):
            return card
        raise NotFound(f"file not found: no session {truncate_line(name_or_id, 60)!r}; `ollie sessions` lists them")

    @handles
    async def find(self, request: FindSession) -> SessionInfo:
        return self._find(request.name_or_id)

    @handles
    async def list_all(self, request: ListSessions) -> list[SessionInfo]:
        return list(self._cards.values())

    @handles
    async def changed(self, message: SessionInfoChanged) -> None:
        if old := self._cards.get(message.card.id):
            message.card.used = max(message.card.used, old.used)
            self._enter(message.card)

    @handles
    async def new(self, request: NewSession) -> None:
        card = request.card
        async with self._naming:
            if card.id in self._cards:
                return
            names.check_id(card.id)
            if len(self._cards) >= self._bus.limits.sessions:
                raise OllieError(
                    f"too many sessions ({len(self._cards)}); delete some with `ollie sessions --prune AGE`, "
                    "or raise `sessions` in ollie.conf"
                )
            card.name = card.name or names.first_name(card.id, self._ids)
            names.check_name(card.name, self._ids, card.id)
            card.cwd, card.used = card.cwd if card.remote else paths.resolve_cwd(card.cwd), time.time()
            store.create(card)
            self._enter(card)
        self._bus.publish(f"session.{card.id}.new", card.name)

    @handles
    async def claim_agent(self, request: ClaimAgent) -> None:
        home = self._cards.get(self._homes.get(request.agent, ""))
        if home and home.id != request.session:
            raise OllieError(f"file already exists: that id belongs to the session {home.name}; choose a new one")
        self._homes[request.agent] = request.session

    @handles
    async def rename(self, request: RenameSession) -> None:
        async with self._naming:
            old = self._find(request.id).name
            if request.name != old:
                names.check_name(request.name, self._ids, request.id)
                await self._bus.ask(session_address(request.id), SetSessionName(request.name))
                self._bus.publish(f"session.{request.id}.rename", old, request.name)

    @handles
    async def kill(self, request: KillSession) -> None:
        if not (card := self._cards.get(request.id)):
            return
        store.check_all_formats(card.id)
        directory = store.directory(card.id)
        try:
            # One step decides it. If we die after this, the next scan clears the rest away.
            with contextlib.suppress(FileNotFoundError):
                os.rename(directory, directory + TRASH)
                disk.fsync(os.path.dirname(directory))
        except OSError as error:
            raise disk.DiskError(directory, error) from None
        del self._cards[card.id], self._ids[card.name]
        await self._bus.shielded(self._clear_away(card.id, card.remote))

    async def _clear_away(self, session: str, remote: str = "") -> None:
        bus, trash = self._bus, store.directory(session) + TRASH
        agents = list(journal_file.listing(trash))
        await bus.ask(SUPERVISOR, StopActors([session_address(session), *(agent_address(session, a) for a in agents)]))
        bus.tell(SUPERVISOR, StoreEnvironment(session, None))
        await hosts.notify(bus, remote, ForgetSession(session))
        shutil.rmtree(trash, ignore_errors=True)
        for agent in agents:
            self._homes.pop(agent, None)
            bus.publish(f"session.{session}.agent.{agent}.kill")
        bus.publish(f"session.{session}.kill")

    async def _remove_when_abandoned(self, session: str) -> None:
        """`ollie run --ephemeral` removes its own session, unless it is killed first."""
        while session in self._cards:
            await asyncio.sleep(ABANDONED_SECONDS)
            card = store.card(session)
            if card and time.time() - card.used > ABANDONED_SECONDS and not store.unfinished(session):
                with contextlib.suppress(OllieError):
                    await self.kill(KillSession(session))


async def main(bus: Bus) -> None:
    catalog = Catalog(bus)
    await catalog.scan()
    await bus.serve(catalog)
