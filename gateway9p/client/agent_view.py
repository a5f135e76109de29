"""The chat's agent, as the tree shows it. All that is displayed comes from there, so two terminals agree."""

import asyncio
import threading
from collections.abc import Callable
from typing import Never

from gateway9p.client import aio, connect, formatting, launch
from gateway9p.client.conversation import Conversation, Turn, request
from gateway9p.client.follow import Block, Follower
from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.client.rows import WORKING, AgentRef, BypassRow, stored
from protocol.errors import NotFound, OllieError
from protocol.text import parse_rows

RECENT_BLOCKS = 200


class QueuedPrompt:
    """A line of `queue`."""

    def __init__(self, row: list[str]) -> None:
        _, steers, self.sender, self.start = row[:4]
        self.steers = steers == "true"


class AgentView:
    """It is made at first need, so a chat that is only opened leaves nothing behind."""

    def __init__(self, conversation: Conversation, remote: str) -> None:
        self.conversation, self.remote = conversation, remote
        self.state, self.name, self.trouble = "idle", "", ""
        self.before_planning = "default"
        self.cfg: dict[str, str] = {}
        self.stats: dict[str, str] = {}
        self.queue: list[QueuedPrompt] = []
        self.bypasses: list[BypassRow] = []
        self.plan: list[tuple[str, str]] = []
        self._opened, self._stale = asyncio.Event(), asyncio.Event()
        self._opening = threading.Lock()

    @property
    def at(self) -> AgentRef:
        return self.conversation.at

    @property
    def working(self) -> bool:
        return self.state in WORKING

    async def open(self) -> AgentRef:
        if not self._opened.is_set():
            await aio.persist(self._open)
            self._opened.set()
        return self.at

    def _open(self, tree: NinePClient) -> None:
        with self._opening:
            at = self.conversation.open(tree)
            if self.conversation.ours:
                at.hand_over(tree)
            self.remote = next((each.remote for each in stored(tree) if each.id == at.session), "")
            self._read(tree)

    async def send(self, prompt: str, **options: object) -> None:
        at, turn = await self.open(), Turn(prompt, stream=False, **options)
        await aio.persist(lambda tree: turn.queue(tree, at))
        if self.state == "paused":
            await aio.persist(lambda tree: at.whole.control(tree, "resume"))

    async def control(self, line: str) -> str:
        await aio.persist((await self.open()).hand_over)
        return await aio.ask(lambda tree: self.at.control(tree, line))

    async def configure(self, **settings: str) -> None:
        await aio.persist((await self.open()).hand_over)
        await aio.persist(lambda tree: tree.write(f"{self.at.path}cfg", request(**settings)))
        await aio.persist(self._read)

    async def leave(self) -> bool:
        """Says whether a conversation is left to come back to."""

        def kept(tree: NinePClient) -> bool:
            with self._opening:  # It may be half made.
                return not self.conversation.discard_if_unused(tree) and bool(self.at.agent)

        try:
            return await asyncio.wait_for(aio.ask(kept, NinePClient), 5)
        except (OllieError, TimeoutError) as error:
            return not isinstance(error, NotFound)

    async def follow(self, show: Callable[[Block], None], changed: Callable[[], None]) -> None:
        """Through any restart. Returns when the agent has been deleted."""

        def troubled(error: OllieError) -> None:
            if isinstance(error, launch.Stopped):
                self.trouble = "The service is stopped. A prompt starts it again."
            else:
                self.trouble = "Reconnecting…" if isinstance(error, Disconnected) else str(error)
            changed()

        def notice(tree: NinePClient) -> None:
            self._stale.set()

        def take(block: Block) -> None:
            if not blocks.closed:  # One may have been on its way when the chat went to another agent.
                show(block)
                if not block.get("partial"):
                    self._stale.set()

        await self._opened.wait()
        blocks, events = Follower(aio.on_loop(troubled), connect.reconnect), Follower(lambda error: None)
        look, relay = aio.on_loop(notice), aio.on_loop(take)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(aio.in_thread(lambda: events.changes(self.at, look)))
                refreshing = group.create_task(self._refresh(troubled, changed))
                await aio.in_thread(lambda: blocks.blocks(self.at, relay, look, RECENT_BLOCKS))
                refreshing.cancel()
                events.close()
        finally:
            blocks.close()
            events.close()

    async def _refresh(self, troubled: Callable[[OllieError], None], changed: Callable[[], None]) -> Never:
        while True:
            await self._stale.wait()
            self._stale.clear()
            try:
                await aio.ask(self._read, NinePClient)
                self.trouble = ""
                if self.state == "paused":  # It may be waiting for a key that a restart forgot.
                    await aio.ask(self.at.hand_over, NinePClient)
            except (Disconnected, NotFound):
                pass  # The stream of blocks meets that too.
            except OllieError as error:
                troubled(error)
                await asyncio.sleep(2)
                self._stale.set()
            changed()
            await asyncio.sleep(0.1)

    def _read(self, tree: NinePClient) -> None:
        at = self.at
        self.bypasses, self.state = at.bypasses(tree), at.value(tree, "state")
        self.queue = list(map(QueuedPrompt, parse_rows(tree.read(f"{at.path}queue"))))
        self.stats, self.cfg = at.pairs(tree, "stats"), at.pairs(tree, "cfg")
        self.plan = formatting.steps(at.plan(tree))
        # A session's name alone leads to its eldest agent.
        eldest = [member.at.agent for member in at.agents(tree)[:1]] == [at.agent]
        self.name = (at.whole if eldest else at).name(tree)
