"""Reads the conversation back for clients. It comes from the journal each time, so memory stays flat."""

import asyncio
import contextlib
import itertools

import msgspec

from actors.agent.store import Draft, Ledger
from actors.journal import records
from actors.journal.state import Prompt, block_number
from protocol import blocks
from protocol.blocks import Block
from protocol.bus import handles
from protocol.errors import NotFound, OllieError
from protocol.messages.agent import AwaitTurn, BlockDelta, ChatPage, Outcome, ReadBlock, ReadChat, ReadLog, ReadQueue
from protocol.text import strip_ansi, truncate_line

PAGE_BYTES = 256 << 10
LOG_BYTES = 64 << 10


class Transcript:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._file, self._state = ledger, ledger.file, ledger.state
        self._tail = -1, ""

    @handles
    async def await_turn(self, request: AwaitTurn) -> Outcome:
        prompt = self._prompt(request.prompt)
        while not (outcome := self._outcome(prompt)):
            await self._ledger.news()
        return outcome

    @handles
    async def read_queue(self, request: ReadQueue) -> list[tuple[str, bool, str, str]]:
        waiting = map(self._ledger.queued, self._state.queue)
        return [(each.prompt, each.steer, each.sender, truncate_line(each.text, 200)) for each in waiting]

    @handles
    async def read_chat(self, request: ReadChat) -> ChatPage:
        if request.last is not None:
            earlier = itertools.islice(reversed(self._state.blocks), request.last, None)
            request.since = next((f"{number:08x}" for number in earlier), "")
        if request.wait and request.hold:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(request.hold):
                    while self._file.size <= request.cursor:
                        await self._ledger.news()
        while True:
            page = self._page(request)
            if page.blocks or page.deltas or page.outcome or page.more or not request.wait:
                return page
            request.cursor, request.since = page.cursor, ""
            await self._ledger.news()

    @handles
    async def read_block(self, request: ReadBlock) -> Block:
        record = self._file.record(self._offset(request.id))
        return next(block for block in (record.blocks if record else ()) if block.id == request.id)

    @handles
    async def read_log(self, request: ReadLog) -> tuple[str, int]:
        if self._tail[0] != self._file.size:
            self._tail = self._file.size, self._render_tail()
        draft = self._ledger.drafts.get("assistant")
        arriving = "".join(draft.pieces) if draft else ""
        text = (self._tail[1] + strip_ansi(arriving[-LOG_BYTES:])).encode()[-LOG_BYTES:].decode("utf-8", "ignore")
        return text, self._file.size + len(arriving)

    def _render_tail(self) -> str:
        rendered, length, last = [], 0, None
        for offset in reversed(self._state.blocks.values()):
            if offset != last and (record := self._file.record(offset)):
                rendered.append("".join(map(blocks.render, record.blocks))[-LOG_BYTES:])
                length, last = length + len(rendered[-1]), offset
            if length >= LOG_BYTES:
                break
        return "".join(reversed(rendered))

    def _offset(self, block: str) -> int:
        if f"{block_number(block):08x}" != block or block_number(block) not in self._state.blocks:
            raise NotFound(f"file not found: no block {truncate_line(block, 40)!r}; log.raw has every id")
        return self._state.blocks[block_number(block)]

    def _prompt(self, id: str) -> Prompt:
        if id not in self._state.prompts:
            raise OllieError(f"invalid request: this agent has had no prompt with the id {truncate_line(id, 64)!r}")
        return self._state.prompts[id]

    def _page(self, request: ReadChat) -> ChatPage:
        prompt = self._prompt(request.prompt) if request.prompt else None
        page = ChatPage([], self._offset(request.since) if request.since else request.cursor)
        if prompt:
            if prompt.began is None:
                return page
            page.cursor = max(page.cursor, prompt.began)
        start = page.cursor
        for offset, end, record in self._file.records(start):
            if prompt and prompt.ended is not None and offset > prompt.ended:
                break
            found = record.blocks if record else []
            if request.since and offset == start:
                found = found[[block.id for block in found].index(request.since) + 1 :]
            page.blocks += found
            page.cursor = end
            if end - start >= PAGE_BYTES:
                page.more = True
                return page
        page.outcome = self._outcome(prompt) if prompt else None
        if not page.outcome:
            drafts = self._ledger.drafts.values()
            page.deltas = [piece for draft in drafts if (piece := _news(draft, request.seen.get(draft.block.id, 0)))]
        return page

    def _outcome(self, prompt: Prompt) -> Outcome | None:
        if prompt.ended is None or not prompt.status:
            return None
        totals = prompt.totals
        outcome = Outcome(prompt.status, "", "", False, totals.input_tokens, totals.output_tokens, totals.cost)
        ended = self._file.record(prompt.ended)
        if prompt.status == "done":
            reply = self._file.record(prompt.reply) if prompt.reply else None
            outcome.reply = "".join(b.content for b in (reply.blocks if reply else ()) if b.role == "assistant")
        elif isinstance(ended, records.Ended) and ended.blocks:
            outcome.error, outcome.misconfigured = ended.blocks[-1].content, ended.misconfigured
        elif isinstance(ended, records.Withdrawn):
            outcome.error = "the prompt was taken back before its turn"
        else:
            outcome.error = "the end of this turn is lost in a damaged part of the journal"
        return outcome


def _news(draft: Draft, seen: int) -> BlockDelta | None:
    now = draft.status or len(draft.pieces)
    if now == seen:
        return None
    text = "".join(draft.pieces if draft.status else draft.pieces[seen:])
    return BlockDelta(msgspec.structs.replace(draft.block, content=text), now, whole=bool(draft.status))
