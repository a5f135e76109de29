"""Going back in a conversation: undo, redo, and forks."""

import asyncio
import itertools

from msgspec.structs import replace

from actors import hosts
from actors.agent import subagents
from actors.agent.store import Ledger
from actors.agent.turn_config import Outfitter
from actors.agent.worker import Worker
from actors.backends.types import Message, ToolMessage
from actors.journal import file as journal_file
from actors.journal import records as r
from actors.journal import settings
from actors.journal.state import Mark, State
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.undo import ApplyCheckpoint, Fork, ReadDiff, UndoTurn
from protocol.text import truncate_line


class Undo:
    def __init__(self, bus: Bus, ledger: Ledger, outfitter: Outfitter, worker: Worker) -> None:
        self._bus, self._ledger, self._state = bus, ledger, ledger.state
        self._outfitter, self._worker = outfitter, worker

    @handles
    async def rewind(self, request: UndoTurn) -> str:
        # Once the files are on their way back the context must follow, even if the asker has gone.
        return await self._bus.shielded(self._rewind(request))

    async def _rewind(self, request: UndoTurn) -> str:
        async with self._worker.between_turns(request.step):
            if request.id in self._state.requests:
                return self._state.requests[request.id]
            if not (mark := self._state.timeline.next(request.step)):
                raise OllieError(f"there is no turn to {request.step}")
            asked = truncate_line(self._ledger.queued(mark.prompt).text, 60)
            files = await self._put_back(mark, request)
            said = f"{'Undid' if request.step == 'undo' else 'Redid'} turn {mark.number} ({asked}).\n{files}"
            keep, added = _difference(self._state.context.messages, await self._context_across(mark))
            note = self._ledger.block("info", said.strip(), name=request.step)
            await self._ledger.commit(r.Rewound(request.step, request.id, keep, added, blocks=[note]), sync=True)
            return note.content

    async def _put_back(self, mark: Mark, request: UndoTurn) -> str:
        try:
            return await self._revisit(mark, request)
        except OllieError as error:
            if request.partly:
                return f"No file was put back: {error}."
            raise OllieError(
                f"cannot {request.step} turn {mark.number}: {error}; nothing was changed, and "
                f"`{request.step} rest` goes ahead with what it can"
            ) from None

    @handles
    async def read_diff(self, request: ReadDiff) -> str:
        if not (mark := self._state.timeline.next("undo")):
            return ""
        try:
            return await self._revisit(mark, None)
        except OllieError as error:
            raise OllieError(f"cannot show turn {mark.number}: {error}") from None

    async def _revisit(self, mark: Mark, rewind: UndoTurn | None) -> str:
        if not mark.checkpoint:
            return ""
        if mark.checkpoint.error:
            raise OllieError(f"its changes were not recorded ({mark.checkpoint.error})")
        session = await self._outfitter.brief()
        host = await hosts.reach(self._bus, session.remote, session.environment)
        request = ApplyCheckpoint(self._ledger.session, mark.checkpoint, "diff")
        return await self._bus.ask(
            host, replace(request, step=rewind.step, partly=rewind.partly) if rewind else request
        )

    async def _context_across(self, mark: Mark) -> list[Message]:
        if mark.other_side is None:
            return self._state.context.messages
        if mark.moment:
            return mark.moment.messages[: mark.moment.length]
        then = State()
        for count, (offset, _, record) in enumerate(self._ledger.file.records()):
            if offset >= mark.other_side:
                break
            then.apply(offset, record)
            if count % 1000 == 0:
                await asyncio.sleep(0)
        then.context.close_calls()
        return then.context.messages

    @handles
    async def fork(self, request: Fork) -> str:
        own = replace(self._state.settings, parent="", depth=0, project="", call="", checkpoint="")
        chosen = settings.changed(own, request.settings, (await self._outfitter.brief()).environment)
        transcript = (r.Noted(blocks=each.blocks) for _, _, each in self._ledger.file.records() if each and each.blocks)
        history = r.Inherited(subagents.history(self._state.context))
        records = itertools.chain(transcript, [history, r.Planned(self._state.plan), r.Rest()])
        return journal_file.draft(self._ledger.session, chosen, records)


def _difference(old: list[Message], new: list[Message]) -> tuple[int, list[Message]]:
    """How many messages to keep, and what to add. The cut never parts a call from its result."""
    keep = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    while 0 < keep < len(new) and isinstance(new[keep], ToolMessage):
        keep -= 1
    return keep, new[keep:]
