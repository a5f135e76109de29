"""Serves the conversation to clients. It is read from the journal each time, so a long one takes no more memory."""

import asyncio
import contextlib
import itertools
import os

from msgspec.structs import replace

from actors.agent.answers import read_answer
from actors.agent.blocks import WAIT_BLOCK_NAME, PartialBlocks
from actors.agent.events import ChangeNotifier
from actors.agent.store import AgentStore
from actors.journal import records
from actors.journal.progress import LOST_END
from actors.journal.state import PromptState, block_number
from protocol import blocks
from protocol.blocks import Block
from protocol.bus import handles
from protocol.errors import NotFound, OllieError
from protocol.messages.agent import AwaitTurn, ChatPage, Outcome, ReadBlock, ReadChat, ReadLog, ReadOutcomes, ReadQueue
from protocol.messages.undo import FileChanges
from protocol.text import strip_ansi, truncate_line

_PAGE_BYTES = 256 << 10
"""A page of the chat ends once it covers this much of the journal."""
_LOG_BYTES = 64 << 10
"""How much of the end of the conversation the `log` file shows."""


class TranscriptReader:
    """Answers the requests that read an agent's blocks, its queue and the outcomes of its turns."""

    def __init__(self, store: AgentStore, partials: PartialBlocks, changes: ChangeNotifier) -> None:
        self._store = store
        self._journal = store.journal
        self._state = store.state
        self._partials = partials
        self._changes = changes
        self._cached_log = ""
        self._cached_log_journal_size = -1

    @handles
    async def await_turn(self, request: AwaitTurn) -> Outcome:
        """Wait for the end of a prompt's turn, and return its outcome."""
        prompt = self._find_prompt(request.prompt)
        while not (outcome := self._read_final_outcome(prompt)):
            await self._changes.wait_changed()
        return outcome

    @handles
    async def read_outcomes(self, request: ReadOutcomes) -> list[Outcome]:
        """List how each prompt has ended."""
        first = self._find_prompt(request.since) if request.since else None
        while (request.wait and not self._state.is_finished) or (first and self._is_working_on(first)):
            await self._changes.wait_changed()

        prompts = list(self._state.prompts.values())
        if first:
            prompts = [first, *(prompt for prompt in prompts[prompts.index(first) + 1 :] if prompt.has_turn)]
        outcomes = []
        for prompt in prompts:
            if outcome := self._read_outcome(prompt):
                was_stopped = prompt.background_wait and prompt.background_wait.was_stopped
                outcomes.append(_as_stopped(outcome) if was_stopped else outcome)
            await asyncio.sleep(0)  # Each is read from the disk, and a running turn must not wait for all.
        return outcomes

    @handles
    async def read_queue(self, request: ReadQueue) -> list[tuple[str, bool, str, str]]:
        """List the prompts that wait for their turn."""
        queue = map(self._store.read_prompt, self._state.queue)
        return [(queued.prompt, queued.steer, queued.sender, truncate_line(queued.text, 200)) for queued in queue]

    @handles
    async def read_chat(self, request: ReadChat) -> ChatPage:
        """Return the next page of the chat. With `wait`, wait until the page would not be empty."""
        if request.last is not None:
            request.since = self._block_before_last(request.last)
        if request.wait and request.hold:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(request.hold):
                    while self._journal.size <= request.cursor:
                        await self._changes.wait_changed()

        while True:
            page = self._read_page(request)
            if page.blocks or page.deltas or page.outcome or page.more or not request.wait:
                return page
            request.cursor = page.cursor
            request.since = ""
            await self._changes.wait_changed()

    @handles
    async def read_block(self, request: ReadBlock) -> Block:
        """Return one finished block."""
        return next(block for block in self._read_blocks(self._find_offset(request.id)) if block.id == request.id)

    @handles
    async def read_log(self, request: ReadLog) -> tuple[str, int]:
        """Return the end of the conversation as plain text, and a number that changes whenever that text does."""
        if self._cached_log_journal_size != self._journal.size:
            self._cached_log = self._render_log()
            self._cached_log_journal_size = self._journal.size

        partial_reply = self._partials.text("assistant")
        text = self._cached_log + strip_ansi(partial_reply[-_LOG_BYTES:])
        text = text.encode()[-_LOG_BYTES:].decode("utf-8", "ignore")  # The cut may fall inside a character.
        return text, self._journal.size + len(partial_reply)

    def _is_working_on(self, prompt: PromptState) -> bool:
        """Return whether the running turn is a prompt's own, or goes on with its work."""
        turn = self._state.turn
        return turn is not None and prompt.id in (turn.prompt.id, turn.prompt.follows, turn.run and turn.run.id)

    def _render_log(self) -> str:
        """Render the last records, going back until they fill the log."""
        pieces = []
        length = 0
        # The blocks of one record share an offset, and that record is read once.
        for offset, _ in itertools.groupby(reversed(self._state.block_offsets.values())):
            piece = "".join(map(blocks.render, self._read_blocks(offset)))[-_LOG_BYTES:]
            pieces.append(piece)
            length += len(piece)
            if length >= _LOG_BYTES:
                break
        return "".join(reversed(pieces))

    def _read_page(self, request: ReadChat) -> ChatPage:
        prompt = self._find_prompt(request.prompt) if request.prompt else None
        start = self._find_offset(request.since) if request.since else request.cursor
        if prompt:
            if prompt.start_offset is None:  # It is queued, and its reader is shown what holds up the turn ahead.
                waits = [delta for delta in self._partials.deltas(request.seen) if delta.block.name == WAIT_BLOCK_NAME]
                return ChatPage(blocks=[], cursor=start, deltas=waits)
            start = max(start, prompt.start_offset)
        if request.onward:
            prompt = None

        page = ChatPage(blocks=[], cursor=start)
        for offset, end, record in self._journal.read_records(start):
            if prompt and prompt.final_offset is not None and offset > prompt.final_offset:
                break
            new_blocks = record.blocks if record else []
            if request.since and offset == start:
                block_ids = [block.id for block in new_blocks]
                new_blocks = new_blocks[block_ids.index(request.since) + 1 :]
            page.blocks += new_blocks
            page.cursor = end
            if end - start >= _PAGE_BYTES:
                page.more = True
                return page

        if prompt:
            page.outcome = self._read_final_outcome(prompt)
        if not page.outcome:
            page.deltas = self._partials.deltas(request.seen)
        return page

    def _read_final_outcome(self, prompt: PromptState) -> Outcome | None:
        """Return how a prompt ended, with the turns of the background processes that it has waited for."""
        outcome = self._read_outcome(prompt) if prompt.final_offset is not None else None
        wait = prompt.background_wait
        if not (outcome and wait):
            return outcome
        for later in filter(None, map(self._read_outcome, wait.reports)):
            outcome = outcome.followed_by(later)
        if wait.was_stopped:
            return _as_stopped(outcome)
        return replace(outcome, running=[])

    def _read_outcome(self, prompt: PromptState) -> Outcome | None:
        """Return how a prompt ended, or None if it has not."""
        if prompt.end_offset is None or not prompt.status:
            return None
        outcome = Outcome(
            id=prompt.id,
            status=prompt.status,
            input_tokens=prompt.totals.input_tokens,
            output_tokens=prompt.totals.output_tokens,
            cost=prompt.totals.cost,
            tools=prompt.totals.tools,
            denied=list(prompt.denied),
        )

        last_record = self._journal.read_record(prompt.end_offset)
        if isinstance(last_record, records.TurnEnded):
            outcome.running = last_record.running
        if outcome.tools:
            changes = (
                last_record.changes if isinstance(last_record, records.TurnEnded) else FileChanges(incomplete=True)
            )
            workspace = self._state.settings.workspace
            outcome.changed = [os.path.relpath(f"{workspace.root}/{path}", workspace.cwd) for path in changes.paths]
            outcome.changed_incomplete = changes.incomplete
        if prompt.proc_command:  # No snapshot covers what the process wrote between turns.
            outcome.changed_incomplete = True

        if prompt.is_command:
            self._add_command_result(outcome, prompt)
        elif prompt.status == "done":
            outcome.reply = read_answer(self._store, prompt)

        if prompt.status == "done":
            return outcome
        if isinstance(last_record, records.TurnEnded) and last_record.blocks:
            outcome.error = last_record.blocks[-1].content
            outcome.misconfigured = last_record.misconfigured
            outcome.refused = last_record.refused
        elif isinstance(last_record, records.PromptWithdrawn):
            outcome.error = "the prompt was taken back before its turn"
        else:
            outcome.error = LOST_END
        return outcome

    def _add_command_result(self, outcome: Outcome, prompt: PromptState) -> None:
        outcome.exit = None
        for record in map(self._journal.read_record, prompt.reply_offsets):
            if isinstance(record, records.CommandReturned):
                outcome.exit = record.exit
                outcome.reply = record.blocks[0].content

    def _read_blocks(self, offset: int) -> list[Block]:
        record = self._journal.read_record(offset)
        return record.blocks if record else []

    def _block_before_last(self, count: int) -> str:
        """Return the id of the block just before the last `count` blocks, or "" if there is none."""
        earlier = itertools.islice(reversed(self._state.block_offsets), count, None)
        number = next(earlier, None)
        return "" if number is None else f"{number:08x}"

    def _find_offset(self, block_id: str) -> int:
        number = block_number(block_id)
        is_canonical = block_id == f"{number:08x}"  # `int` also accepts other spellings of the same number.
        if not is_canonical or number not in self._state.block_offsets:
            raise NotFound(f"file not found: no block {truncate_line(block_id, 40)!r}; log.raw has every id")
        return self._state.block_offsets[number]

    def _find_prompt(self, prompt_id: str) -> PromptState:
        if prompt_id not in self._state.prompts:
            shown_id = truncate_line(prompt_id, 64)
            raise OllieError(f"invalid request: this agent has had no prompt with the id {shown_id!r}")
        return self._state.prompts[prompt_id]


def _as_stopped(outcome: Outcome) -> Outcome:
    return replace(outcome, status="stopped", reply="", error="stopped", misconfigured=False)
