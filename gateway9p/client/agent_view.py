"""A live, local copy of one agent's state, for an interactive front end.

All of it is read from the tree, and nothing is guessed locally, so two front ends on one agent always agree.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import Never

from gateway9p.client import aio, connect, formatting, launch
from gateway9p.client.conversation import Conversation, TurnRequest, format_request
from gateway9p.client.follow import BlockDict, StreamFollower
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.questions import QuestionRow, list_questions
from gateway9p.client.refs import WORKING_STATES, AgentRef, BypassRow, list_sessions
from protocol.errors import NotFound, OllieError
from protocol.text import parse_rows

RECENT_BLOCKS = 200
"""How many blocks of the history `follow` starts with."""
_CLOSE_TIMEOUT_SECONDS = 5
_REFRESH_INTERVAL_SECONDS = 0.1
_REFRESH_RETRY_SECONDS = 2


class QueueRow:
    """A row of the agent's `queue` file: a prompt that waits for its turn."""

    def __init__(self, row: list[str]) -> None:
        _, steers, sender, preview = row[:4]
        self.steers = steers == "true"
        self.sender = sender
        self.preview = preview


class AgentView:
    """One agent's state as last read from the tree, and the requests that a front end makes of it.

    The session and the agent are created on first use, so a front end that is only opened leaves nothing behind.
    """

    def __init__(self, conversation: Conversation, remote: str) -> None:
        self.conversation = conversation
        self.remote = remote
        self.name = ""
        """The name by which `--session` finds this agent."""
        self.state = "idle"
        self.error = ""
        """Why the agent cannot be followed at present, in words for the user. Empty while all is well."""
        self.profile_before_planning = "default"
        self.cfg: dict[str, str] = {}
        self.stats: dict[str, str] = {}
        self.queue: list[QueueRow] = []
        self.bypasses: list[BypassRow] = []
        self.questions: list[QuestionRow] = []
        self.plan: list[tuple[str, str]] = []
        self._opened = asyncio.Event()
        self._stale = asyncio.Event()
        self._open_lock = threading.Lock()

    @property
    def ref(self) -> AgentRef:
        """The agent's place in the tree. Its ids are empty until it is opened."""
        return self.conversation.ref

    @property
    def working(self) -> bool:
        """Whether a turn is running."""
        return self.state in WORKING_STATES

    @property
    def process_count(self) -> int:
        """How many of its background processes run."""
        return int(self.stats.get("procs", 0))

    async def open(self) -> AgentRef:
        """Find or create the session and the agent, unless that has been done."""
        if not self._opened.is_set():
            await aio.call_retrying(self._open)
            self._opened.set()
        return self.ref

    async def send(self, prompt: str, **options: object) -> None:
        """Queue a prompt, and resume the session if it is paused."""
        ref = await self.open()
        turn = TurnRequest(prompt, stream=False, **options)
        await aio.call_retrying(lambda tree: turn.queue(tree, ref))
        await self._resume_if_paused()

    async def answer(self, question: QuestionRow, answer: str) -> None:
        """Answer a model's question, and resume the session if it is paused."""
        await aio.call_once(lambda tree: question.answer(tree, answer))
        await self._resume_if_paused()

    async def control(self, line: str) -> str:
        """Write a line to the agent's `ctl` file, and return the answer."""
        await self._hand_over_environment()
        return await aio.call_once(lambda tree: self.ref.control(tree, line))

    async def configure(self, **settings: str) -> None:
        """Change the agent's settings, and read its state again."""
        await self._hand_over_environment()
        await aio.call_retrying(lambda tree: tree.write(f"{self.ref.path}cfg", format_request(**settings)))
        await aio.call_retrying(self._read_state)

    async def close(self) -> bool:
        """Delete the session if this view created it and nobody used it. Return whether a conversation remains."""

        def discard_if_unused(tree: NinePClient) -> bool:
            with self._open_lock:  # Another thread may be halfway through creating it.
                discarded = self.conversation.discard_if_unused(tree)
                return not discarded and bool(self.ref.agent)

        try:
            return await asyncio.wait_for(aio.call_once(discard_if_unused, NinePClient), _CLOSE_TIMEOUT_SECONDS)
        except (OllieError, TimeoutError) as error:
            return not isinstance(error, NotFound)

    async def follow(self, on_block: Callable[[BlockDict], None], on_change: Callable[[], None]) -> None:
        """Report the agent's blocks and keep its state fresh, through any restart, until the agent is deleted."""

        def on_error(error: OllieError) -> None:
            self.error = _describe_error(error)
            on_change()

        def mark_stale(tree: NinePClient) -> None:
            self._stale.set()

        def receive(block: BlockDict) -> None:
            if blocks.closed:  # The block was already on its way when the caller stopped following.
                return
            on_block(block)
            if not block.get("partial"):
                self._stale.set()

        await self._opened.wait()
        blocks = StreamFollower(aio.bind_to_loop(on_error), connect.reconnect)
        events = StreamFollower(lambda error: None)
        post_stale = aio.bind_to_loop(mark_stale)
        post_block = aio.bind_to_loop(receive)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(aio.run_in_thread(lambda: events.follow_changes(self.ref, post_stale)))
                refresher = group.create_task(self._refresh_when_stale(on_error, on_change))
                await aio.run_in_thread(lambda: blocks.follow_blocks(self.ref, post_block, post_stale, RECENT_BLOCKS))
                refresher.cancel()
                events.close()
        finally:
            blocks.close()
            events.close()

    def _open(self, tree: NinePClient) -> None:
        with self._open_lock:
            ref = self.conversation.open(tree)
            if self.conversation.created_session:
                ref.send_environment(tree)
            self.remote = next((session.remote for session in list_sessions(tree) if session.id == ref.session), "")
            self._read_state(tree)

    async def _resume_if_paused(self) -> None:
        if self.state == "paused":
            await aio.call_retrying(lambda tree: self.ref.session_ref.control(tree, "resume"))

    async def _hand_over_environment(self) -> None:
        ref = await self.open()
        await aio.call_retrying(ref.send_environment)

    async def _refresh_when_stale(self, on_error: Callable[[OllieError], None], on_change: Callable[[], None]) -> Never:
        while True:
            await self._stale.wait()
            self._stale.clear()
            try:
                await aio.call_once(self._read_state, NinePClient)
                self.error = ""
                if self.state == "paused":  # It may be waiting for an API key that a restart lost.
                    await aio.call_once(self.ref.send_environment, NinePClient)
            except (DisconnectedError, NotFound):
                pass  # The stream of blocks meets the same error, and deals with it.
            except OllieError as error:
                on_error(error)
                await asyncio.sleep(_REFRESH_RETRY_SECONDS)
                self._stale.set()
            on_change()
            await asyncio.sleep(_REFRESH_INTERVAL_SECONDS)

    def _read_state(self, tree: NinePClient) -> None:
        # This runs in a thread. Values that are drawn together are read first, and then stored together.
        ref = self.ref
        bypasses = ref.list_bypasses(tree)
        questions = list_questions(tree, ref)
        self.state = ref.read_value(tree, "state")
        self.bypasses = bypasses
        self.questions = questions

        self.queue = [QueueRow(row) for row in parse_rows(tree.read(f"{ref.path}queue"))]

        stats = ref.read_pairs(tree, "stats")
        self.cfg = ref.read_pairs(tree, "cfg")
        self.stats = stats

        self.plan = formatting.parse_plan(ref.read_plan(tree))

        # A session's name alone leads to its oldest agent.
        agents = ref.list_top_agents(tree)
        is_oldest = bool(agents) and agents[0].ref.agent == ref.agent
        self.name = ref.session_ref.read_name(tree) if is_oldest else ref.read_name(tree)


def _describe_error(error: OllieError) -> str:
    if isinstance(error, launch.ServiceStoppedError):
        return "The service is stopped. A prompt starts it again."
    if isinstance(error, DisconnectedError):
        return "Reconnecting…"
    return str(error)
