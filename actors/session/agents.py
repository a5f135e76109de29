"""A session's agents: making, naming and killing them, and the links over which peers send each other prompts."""

import logging
import os
from collections.abc import Callable

from msgspec.structs import replace

from actors import discovery, hosts, names
from actors.journal import file as journal_file
from actors.journal import settings
from actors.journal.records import Idle
from actors.session import store
from actors.session.changes import JobChanges
from actors.session.store import PeerLink, SessionStore
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import CATALOG, SUPERVISOR, agent_address
from protocol.messages.agent import IsUnattended, QueuePrompt
from protocol.messages.session import (
    AgentInfo,
    ClaimAgent,
    CreateSubagent,
    FindAgent,
    KillAgent,
    LinkPeers,
    ListAgents,
    ListPeers,
    NewAgent,
    OwnerPrompted,
    RenameAgent,
    SetWait,
    TellPeer,
)
from protocol.messages.supervisor import StopActors
from protocol.messages.toolhost import ReleaseCalls
from protocol.messages.undo import DropSnapshots, Fork
from protocol.system import disk
from protocol.text import truncate_line

log = logging.getLogger(__name__)

PEER_PREFACE = (
    "<context>This message is from your peer {name}, not from the user. Your answer here does not reach it. If it "
    "needs one, write to session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/peer/{name}; send no mere thanks.</context>"
)


class SessionAgents:
    """Handles the requests about a session's agents and their peers."""

    def __init__(self, bus: Bus, session: SessionStore, changes: JobChanges) -> None:
        self._bus = bus
        self._session = session
        self._changes = changes

    @property
    def _agents(self) -> list[AgentInfo]:
        return self._session.stored.agents

    @handles
    async def new_agent(self, request: NewAgent) -> None:
        """Make a top-level agent, with an empty journal or with a copy of another agent's."""
        info = self._session.info
        environment = self._session.environment
        names.check_id(request.id)
        await self._bus.ask(CATALOG, ClaimAgent(info.id, request.id))
        cwd = await self._changes.find_cwd()
        changes = await hosts.resolve_cwd_setting(self._bus, info.remote, environment, request.settings, cwd)

        if request.fork:
            original = self._find(request.fork)
            draft = await self._bus.ask(self._address(original.id), Fork(changes))
        else:
            detected_backend = await discovery.detect_default(environment)
            initial_settings = settings.apply_cfg(settings.Settings(cwd=cwd), changes, environment, detected_backend)
            draft = journal_file.write_draft(info.id, initial_settings, [Idle()])

        try:
            agent = AgentInfo(request.id, request.name, once=request.once)
            self._add(agent, write_journal=lambda path: disk.commit_temp(draft, path))
        finally:
            disk.discard_temp(draft)

    @handles
    async def create_subagent(self, request: CreateSubagent) -> None:
        """Make a sub-agent, with the journal that its parent has prepared."""
        self._find(request.agent.parent)  # Raises if the parent has been killed meanwhile.
        self._add(request.agent, write_journal=lambda path: disk.write_atomic(path, request.journal))

    @handles
    async def find_agent(self, request: FindAgent) -> AgentInfo:
        """Return the agent with a name or an id, or raise NotFound."""
        agent = self._find(request.name_or_id)
        if os.path.exists(journal_file.path(self._session.id, agent.id)):
            return agent
        self._follow_journals()
        return self._find(request.name_or_id)

    @handles
    async def list_agents(self, request: ListAgents) -> list[AgentInfo]:
        """Return all agents, oldest first."""
        self._follow_journals()
        return self._agents

    @handles
    async def rename_agent(self, request: RenameAgent) -> None:
        """Give an agent a name that no other in the session has."""
        target = self._find(request.id)
        taken = {agent.name for agent in self._agents if agent is not target}
        names.check_name(request.name, taken, target.id)
        renamed = replace(target, name=request.name)
        self._session.update(agents=[renamed if agent is target else agent for agent in self._agents])

    @handles
    async def set_wait(self, request: SetWait) -> None:
        """Store what an agent waits for, unless it has been killed meanwhile."""
        if any(agent.id == request.agent for agent in self._agents):
            self._session.set_wait(request.agent, request.wait)

    @handles
    async def kill_agent(self, request: KillAgent) -> None:
        """Delete an agent and all its descendants."""
        agent_ids = [request.id]
        for agent in self._agents:  # One pass is enough, since a parent is always listed before its children.
            if agent.parent in agent_ids:
                agent_ids.append(agent.id)

        journal_file.check_file_format(journal_file.path(self._session.id, request.id))
        had_work = not journal_file.is_finished(journal_file.path(self._session.id, request.id))
        is_subagent = any(agent.id == request.id and agent.parent for agent in self._agents)
        for agent_id in reversed(agent_ids):
            store.remove_journal(self._session.id, agent_id)
        # session.json need not be written: an entry with no journal is dropped at the next load.
        self._session.stored.agents = [agent for agent in self._agents if agent.id not in agent_ids]
        if had_work:
            self._session.announce_job()
        await self._bus.shielded(self.finish_removal(agent_ids))
        if not is_subagent:  # A sub-agent's snapshots are its parent's.
            await self._bus.shielded(self.drop_snapshots([request.id]))

    async def drop_snapshots(self, agent_ids: list[str]) -> None:
        """Delete the snapshots of removed agents, and then their entries, which until now marked that as to be done."""
        await hosts.notify(self._bus, self._session.info.remote, DropSnapshots(agent_ids))
        self._session.save_if_possible()

    async def finish_removal(self, agent_ids: list[str]) -> None:
        """End the processes and the tool calls of agents whose journals have been deleted."""
        await self._bus.ask(SUPERVISOR, StopActors([self._address(agent_id) for agent_id in agent_ids]))
        for agent_id in agent_ids:
            await hosts.notify(self._bus, self._session.info.remote, ReleaseCalls(agent_id, gone=True))
            self._session.set_wait(agent_id, None)
            self._session.publish(f"agent.{agent_id}.kill")

    @handles
    async def list_peers(self, request: ListPeers) -> list[AgentInfo]:
        """Return the agents that are linked to one."""
        peer_ids: set[str] = set()
        for link in self._live_links():
            if request.agent in link.agent_ids:
                peer_ids.update(link.agent_ids)
        peer_ids.discard(request.agent)
        return [agent for agent in self._agents if agent.id in peer_ids]

    @handles
    async def link_peers(self, request: LinkPeers) -> None:
        """Add or remove the link between two agents."""
        agent_ids = sorted({self._find(request.agent).id, self._find(request.peer).id})
        if len(agent_ids) < 2:
            raise OllieError("invalid peer: an agent cannot be its own; name another agent of this session")
        links = [link for link in self._live_links() if link.agent_ids != agent_ids]
        if request.linked:
            links.append(PeerLink(agent_ids))
        self._session.update(links=links)

    @handles
    async def tell_peer(self, request: TellPeer) -> None:
        """Queue a prompt for a linked agent. Those that tools write are counted, so that no two talk for ever."""
        sender = self._find(request.sender)
        agent_ids = sorted([request.sender, request.peer])
        links = self._live_links()
        link = next((link for link in links if link.agent_ids == agent_ids), None)
        if not link:
            raise OllieError("permission denied: that agent is not a peer; the owner links two with `peeradd`")
        if request.call and link.messages >= self._bus.limits.peer_messages:
            raise OllieError(
                f"these two agents have exchanged {link.messages} messages with no word from the owner "
                "(`peer_messages` in ollie.conf); stop here, and sum up in your answer"
            )

        counted = PeerLink(agent_ids, messages=link.messages + 1 if request.call else 0)
        self._session.update(links=[counted if other is link else other for other in links])

        preface = PEER_PREFACE.format(name=sender.name)
        prompt = QueuePrompt(request.id, request.text, sender=sender.name, preface=preface)
        if request.call:
            prompt.unattended = await self._bus.ask(self._address(sender.id), IsUnattended(request.call))
        await self._bus.ask(self._address(request.peer), prompt)

    @handles
    async def owner_prompted(self, message: OwnerPrompted) -> None:
        """Reset the count of messages on each link of an agent that the owner has prompted."""
        links = [
            replace(link, messages=0) if message.agent in link.agent_ids else link
            for link in self._session.stored.links
        ]
        self._session.update(links=links)

    def _follow_journals(self) -> None:
        """Remove the agents whose journals were deleted from outside, and list those whose journals have appeared."""
        if lost := self._session.follow_journals():
            log.warning("the journals of %s were deleted or moved", ", ".join(agent.name for agent in lost))
            self._bus.spawn(self.finish_removal([agent.id for agent in lost]))

    def _address(self, agent_id: str) -> str:
        return agent_address(self._session.id, agent_id)

    def _find(self, name_or_id: str) -> AgentInfo:
        for agent in self._agents:
            if name_or_id in (agent.id, agent.name):
                return agent
        raise NotFound(f"file not found: no agent {truncate_line(name_or_id, 60)!r}; agent/idx lists them")

    def _add(self, new: AgentInfo, write_journal: Callable[[str], None]) -> None:
        """Store an agent's entry, and have `write_journal` put its journal at a path. A repeat does nothing."""
        agents = self._agents
        existing = next((agent for agent in agents if agent.id == new.id), None)
        if existing:
            if existing.parent != new.parent or existing.once != new.once:
                raise OllieError("file already exists: another agent has that id; choose a new one, or leave id= out")
            return
        if len(agents) >= self._bus.limits.agents:
            raise OllieError(
                f"too many agents in this session ({len(agents)}); kill some, or raise `agents` in ollie.conf"
            )

        taken = {agent.name for agent in agents}
        new.name = new.name or names.default_name(new.id, taken)
        names.check_name(new.name, taken, new.id)

        # The entry goes first. After a crash, one with no journal is dropped, and the request comes again.
        # Dead links are dropped with the same write, or an agent that reuses an id would inherit them.
        self._session.update(agents=[*agents, new], links=self._live_links())
        try:
            write_journal(journal_file.path(self._session.id, new.id))
        except OllieError:
            self._session.stored.agents = agents
            raise
        self._session.publish(f"agent.{new.id}.new")

    def _live_links(self) -> list[PeerLink]:
        """Return the links of which both agents still exist."""
        agent_ids = {agent.id for agent in self._agents}
        return [link for link in self._session.stored.links if agent_ids.issuperset(link.agent_ids)]
