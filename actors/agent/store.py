"""Joins the journal to the state: a change is written first, and only then takes effect."""

import asyncio
import contextlib
import logging
import os
import time
from typing import Any

import msgspec

from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.state import State, block_number
from protocol import wire
from protocol.blocks import Block
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR, agent_address
from protocol.messages.agent import ForwardBlock
from protocol.messages.supervisor import PublishBlock
from protocol.system.disk import DiskError

log = logging.getLogger(__name__)


class Draft:
    """A block that is still arriving. It is never stored."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.pieces: list[str] = []
        self.status = 0
        """For a status line, which replaces itself: how often it has."""


class Ledger:
    def __init__(self, bus: Bus, session: str, agent: str) -> None:
        self._bus, self.session, self.agent = bus, session, agent
        self.file = journal_file.File(journal_file.path(session, agent))
        self.state = State()
        self.drafts: dict[str, Draft] = {}
        self._news = asyncio.Event()
        damaged = []
        for offset, _, record in self.file.records():
            self.state.apply(offset, record)
            if not record:
                damaged.append(offset)
        if unreported := [offset for offset in damaged if offset not in self.state.reported_damage]:
            self._report(unreported)
        if not journal_file.at_rest(self.file.path):
            self._rest()

    def _report(self, offsets: list[int]) -> None:
        warning = (
            f"warning: {len(offsets)} damaged line(s) of {self.file.path} could not be read, the first at byte "
            f"{offsets[0]}. They are kept where they are, and the rest is loaded."
        )
        log.warning("%s", warning)
        with contextlib.suppress(DiskError):
            self.write(records.Damaged(offsets, blocks=[self.block("info", warning)]))

    def block(self, role: str, content: str, **fields: Any) -> Block:
        """A new block, or the finished form of the draft in that role."""
        fields.setdefault("turn", self.state.turns)
        id = self.drafts[role].block.id if role in self.drafts else os.urandom(4).hex()
        while block_number(id) in self.state.blocks:
            id = os.urandom(4).hex()
        return Block(role, id, content, round(time.time(), 3), **fields)

    def write(self, record: records.Record, sync: bool = False) -> None:
        """Raises DiskTrouble, and then nothing has changed."""
        self.state.apply(self.file.append(record, sync), record)
        for block in record.blocks:
            self.drafts.pop(block.role, None)
            self._bus.tell(
                SUPERVISOR, PublishBlock(f"chat.{self.session}.{self.agent}", msgspec.Raw(wire.encode(block)))
            )
            self.pass_up(block)
        self._publish_change(record)
        self._rest()
        self.announce()

    def publish(self, topic: str, *fields: str) -> None:
        self._bus.publish(f"session.{self.session}.agent.{self.agent}.{topic}", *fields)

    def _publish_change(self, record: records.Record) -> None:
        """Changes that neither a block nor the state shows. A prompt that runs at once was never waiting."""
        if isinstance(record, records.Configured):
            self.publish("cfg")
        elif isinstance(record, records.Withdrawn) or (isinstance(record, records.Queued) and self.state.turn):
            self.publish("queue", str(len(self.state.queue)))

    def pass_up(self, block: Block) -> None:
        """Show a sub-agent's calls and bypasses to its parent, where the owner is looking."""

        async def deliver(parent: str, forward: ForwardBlock) -> None:
            with contextlib.suppress(OllieError):
                await self._bus.ask(agent_address(self.session, parent), forward)

        if self.state.settings.parent and block.role in ("call", "bypass", "bypass-resolved"):
            shown = msgspec.structs.replace(block, content=block.content[:2000]) if block.role == "call" else block
            self._bus.spawn(deliver(self.state.settings.parent, ForwardBlock(self.agent, shown)))

    def _rest(self) -> None:
        if self.state.at_rest:
            with contextlib.suppress(DiskError):  # Without it, the next start only wakes this agent to look.
                self.file.append(records.Rest(), sync=False)

    async def commit(self, record: records.Record, sync: bool = False) -> None:
        """Write work that is already done, and so cannot be refused: wait for the disk if need be."""
        while True:
            try:
                self.write(record, sync)
            except DiskError as error:
                if "progress" not in self.drafts:
                    log.warning("%s", error)
                self.show_status(f"waiting: {error}")
                await asyncio.sleep(0.5)
            else:
                self.drafts.pop("progress", None)
                return

    async def note(self, role: str, text: str) -> None:
        await self.commit(records.Noted(blocks=[self.block(role, text)]))

    def queued(self, prompt: str) -> records.Queued:
        offset = self.state.prompts[prompt].queued
        record = self.file.record(offset) if offset is not None else None
        return record if isinstance(record, records.Queued) else records.Queued(prompt, "")

    @property
    def checkpoint(self) -> str:
        """The key under which the tool host records the running turn's changes."""
        return self.state.settings.checkpoint or f"{self.agent}.{self.state.turns}"

    def request(self) -> str:
        """The prompt of the running turn."""
        return self.queued(self.state.turn.prompt.id).text if self.state.turn else ""

    def plan_news(self, **fields: Any) -> list[Block]:
        """A block for the model, if the plan has changed since it last saw it."""
        if not self.state.plan.strip() or self.state.plan == self.state.plan_shown:
            return []
        return [self.block("context", f"<plan>\n{self.state.plan.strip()}\n</plan>", name="plan", **fields)]

    def extend(self, role: str, piece: str) -> None:
        if role not in self.drafts:
            self.drafts[role] = Draft(self.block(role, "", partial=True))
        self.drafts[role].pieces.append(piece)
        self.announce()

    def add_line(self, name: str, line: str, most: int) -> None:
        """To a list that is shown and never stored. A full one makes way for a new one."""
        if name not in self.drafts or len(self.drafts[name].pieces) >= most:
            self.drafts[name] = Draft(self.block("info", "", name=name, partial=True))
        self.extend(name, line + "\n")

    def show_status(self, text: str) -> None:
        draft = self.drafts.setdefault("progress", Draft(self.block("info", "", partial=True)))
        draft.pieces, draft.status = [text], draft.status + 1
        self.announce()

    def announce(self) -> None:
        self._news.set()
        self._news.clear()

    async def news(self) -> None:
        await self._news.wait()
