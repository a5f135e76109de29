"""A session's agents, and the links between them."""

from collections.abc import Callable

from msgspec.structs import replace

from actors import hosts, names
from actors.journal import file as journal_file
from actors.journal import settings
from actors.journal.records import Rest
from actors.session import store
from actors.session.store import Keeper
from protocol.bus import Bus, handles
from protocol.errors import NotFound, OllieError
from protocol.messages import CATALOG, SUPERVISOR, agent_address, session
from protocol.messages.agent import IsUnattended, QueuePrompt
from protocol.messages.session import ClaimAgent
from protocol.messages.supervisor import StopActors
from protocol.messages.toolhost import ReleaseCalls
from protocol.messages.undo import Fork
from protocol.system import disk
from protocol.text import truncate_line

PREFACE = (
    "<context>This message is from your peer {name}, not from the user. Your answer here does not reach it. If it "
    "needs one, write to session/$OLLIE_SESSION_ID/agent/$OLLIE_UNAME/peer/{name}; send no mere thanks.</context>"
)


class Roster:
    def __init__(self, bus: Bus, keeper: Keeper) -> None:
        self._bus, self._keeper = bus, keeper

    @property
    def _members(self) -> list[session.AgentInfo]:
        return self._keeper.stored.agents

    def _member(self, name_or_id: str) -> session.AgentInfo:
        for member in self._members:
            if name_or_id in (member.id, member.name):
                return member
        raise NotFound(f"file not found: no agent {truncate_line(name_or_id, 60)!r}; agent/idx lists them")

    @handles
    async def new(self, request: session.NewAgent) -> None:
        card, environment = self._keeper.card, self._keeper.environment
        names.check_id(request.id)
        await self._bus.ask(CATALOG, ClaimAgent(card.id, request.id))
        wanted = await hosts.with_real_cwd(self._bus, card.remote, environment, request.settings, card.cwd)
        if request.fork:
            draft = await self._bus.ask(agent_address(card.id, self._member(request.fork).id), Fork(wanted))
        else:
            chosen = settings.changed(settings.Settings(cwd=card.cwd), wanted, environment)
            draft = journal_file.draft(card.id, chosen, [Rest()])
        try:
            self._enrol(
                session.AgentInfo(request.id, request.name, once=request.once),
                lambda path: disk.commit_temp(draft, path),
            )
        finally:
            disk.discard_temp(draft)

    @handles
    async def adopt(self, request: session.CreateSubagent) -> None:
        self._member(request.agent.parent)
        self._enrol(request.agent, lambda path: disk.write_atomic(path, request.journal))

    def _enrol(self, new: session.AgentInfo, put_journal: Callable[[str], None]) -> None:
        members = self._members
        if known := next((member for member in members if member.id == new.id), None):
            if (known.parent, known.once) != (new.parent, new.once):
                raise OllieError("file already exists: another agent has that id; choose a new one, or leave id= out")
            return
        if len(members) >= self._bus.limits.agents:
            raise OllieError(
                f"too many agents in this session ({len(members)}); kill some, or raise `agents` in ollie.conf"
            )
        taken = {member.name for member in members}
        new.name = new.name or names.first_name(new.id, taken)
        names.check_name(new.name, taken, new.id)
        # The name first: an entry with no journal is dropped at the next load, and this request comes again.
        self._keeper.change(agents=[*members, new], links=self._links())
        try:
            put_journal(journal_file.path(self._keeper.id, new.id))
        except OllieError:
            self._keeper.stored.agents = members
            raise
        self._keeper.publish(f"agent.{new.id}.new")

    @handles
    async def find(self, request: session.FindAgent) -> session.AgentInfo:
        return self._member(request.name_or_id)

    @handles
    async def list_all(self, request: session.ListAgents) -> list[session.AgentInfo]:
        return self._members

    @handles
    async def rename(self, request: session.RenameAgent) -> None:
        renamed = self._member(request.id)
        names.check_name(request.name, {each.name for each in self._members if each is not renamed}, renamed.id)
        self._keeper.change(agents=[replace(a, name=request.name) if a is renamed else a for a in self._members])

    @handles
    async def kill(self, request: session.KillAgent) -> None:
        doomed = [request.id]
        for member in self._members:  # A parent is always listed before its children.
            doomed += [member.id] * (member.parent in doomed)
        journal_file.check_file_format(journal_file.path(self._keeper.id, request.id))
        for agent in reversed(doomed):
            store.remove_journal(self._keeper.id, agent)
        self._keeper.stored.agents = [member for member in self._members if member.id not in doomed]
        await self._bus.shielded(self.clear_away(doomed))

    async def clear_away(self, agents: list[str]) -> None:
        await self._bus.ask(SUPERVISOR, StopActors([agent_address(self._keeper.id, agent) for agent in agents]))
        for agent in agents:
            await hosts.notify(self._bus, self._keeper.card.remote, ReleaseCalls(agent, gone=True))
            self._keeper.publish(f"agent.{agent}.kill")

    def _links(self) -> list[store.Link]:
        """A link ends with either agent. The dead ones are dropped before another can take the id."""
        ids = {member.id for member in self._members}
        return [link for link in self._keeper.stored.links if ids.issuperset(link.ends)]

    @handles
    async def list_peers(self, request: session.ListPeers) -> list[session.AgentInfo]:
        linked = {end for link in self._links() if request.agent in link.ends for end in link.ends}
        return [member for member in self._members if member.id in linked - {request.agent}]

    @handles
    async def link(self, request: session.LinkPeers) -> None:
        ends = sorted({self._member(request.agent).id, self._member(request.peer).id})
        if len(ends) < 2:
            raise OllieError("invalid peer: an agent cannot be its own; name another agent of this session")
        others = [link for link in self._links() if link.ends != ends]
        self._keeper.change(links=others + [store.Link(ends)] * request.linked)

    @handles
    async def send(self, request: session.TellPeer) -> None:
        sender, ends, links = self._member(request.sender), sorted([request.sender, request.peer]), self._links()
        if not (link := next((link for link in links if link.ends == ends), None)):
            raise OllieError("permission denied: that agent is not a peer; the owner links two with `peeradd`")
        if request.call and link.messages >= self._bus.limits.peer_messages:
            raise OllieError(
                f"these two agents have exchanged {link.messages} messages with no word from the owner "
                "(`peer_messages` in ollie.conf); stop here, and sum up in your answer"
            )
        counted = store.Link(ends, link.messages + 1 if request.call else 0)
        self._keeper.change(links=[counted if each is link else each for each in links])
        prompt = QueuePrompt(request.id, request.text, sender=sender.name, preface=PREFACE.format(name=sender.name))
        if request.call:
            address = agent_address(self._keeper.id, sender.id)
            prompt.unattended = await self._bus.ask(address, IsUnattended(request.call))
        await self._bus.ask(agent_address(self._keeper.id, request.peer), prompt)

    @handles
    async def prompted(self, message: session.OwnerPrompted) -> None:
        links = self._keeper.stored.links
        self._keeper.change(links=[store.Link(link.ends) if message.agent in link.ends else link for link in links])
