"""How an agent announces changes: to its own tasks, to subscribers of the service's events, and to its parent."""

import asyncio
import contextlib

import msgspec

from actors.journal import records
from actors.journal.state import AgentState
from protocol import wire
from protocol.blocks import Block
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import CATALOG, SUPERVISOR, agent_address
from protocol.messages.agent import ForwardBlock
from protocol.messages.jobs import JobChanged
from protocol.messages.supervisor import PublishBlock

_FORWARDED_ROLES = ("call", "bypass", "bypass-resolved", "question", "answer", "retry")
_MAX_FORWARDED_CALL_CHARS = 2000


class ChangeNotifier:
    """Wakes the tasks of this process that wait for the agent to change. Each then checks its own condition again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        """Wake every task that is waiting now."""
        self._event.set()
        self._event.clear()

    async def wait_changed(self) -> None:
        """Wait for the next `notify`."""
        await self._event.wait()


class AgentEvents:
    """Publishes one agent's events on the bus."""

    def __init__(self, bus: Bus, session_id: str, agent_id: str, state: AgentState) -> None:
        self._bus = bus
        self._session_id = session_id
        self._agent_id = agent_id
        self._state = state

    def publish(self, topic: str, *fields: str) -> None:
        """Publish an event, under this agent's prefix."""
        self._bus.publish(f"session.{self._session_id}.agent.{self._agent_id}.{topic}", *fields)

    def publish_record(self, record: records.Record) -> None:
        """Publish the blocks of a record that has just been applied, and any change to the settings or the queue."""
        for block in record.blocks:
            topic = f"chat.{self._session_id}.{self._agent_id}"
            self._bus.tell(SUPERVISOR, PublishBlock(topic, msgspec.Raw(wire.encode(block))))
            self.forward_to_parent(block)

        # With no turn running, a new prompt starts at once, and so does not count as having waited.
        joined_queue = isinstance(record, records.PromptQueued) and self._state.turn is not None
        if joined_queue or isinstance(record, records.PromptWithdrawn):
            self.publish("queue", str(len(self._state.queue)))
        elif isinstance(record, records.SettingsChanged):
            self.publish("cfg")

    def announce_job(self) -> None:
        """Have the catalog look at the journal, since the state of the agent's job may have changed."""
        self._bus.tell(CATALOG, JobChanged(self._session_id))

    def forward_to_parent(self, block: Block) -> None:
        """Send a sub-agent's calls, approvals, questions and waits to its parent, whose transcript the owner sees."""
        parent_id = self._state.settings.parent
        if not parent_id or block.role not in _FORWARDED_ROLES:
            return
        if block.role == "call":
            block = msgspec.structs.replace(block, content=block.content[:_MAX_FORWARDED_CALL_CHARS])
        self._bus.spawn(self._send_block(parent_id, block))

    async def _send_block(self, parent_id: str, block: Block) -> None:
        with contextlib.suppress(OllieError):
            await self._bus.ask(agent_address(self._session_id, parent_id), ForwardBlock(self._agent_id, block))
