"""Runs the queued prompts, one turn each and in order, and sees every turn to its end."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Never

from actors.agent.compaction import Compactor
from actors.agent.store import Ledger
from actors.agent.tool_calls import Calls
from actors.agent.turn import TurnLoop
from actors.agent.turn_config import Outfitter
from actors.journal import records
from actors.journal.state import Turn
from protocol.bus import Bus
from protocol.errors import ConfigError, MissingKeyError, OllieError
from protocol.messages.agent import Status
from protocol.messages.toolhost import ReleaseCalls
from protocol.system.disk import DiskError

log = logging.getLogger(__name__)
MOST_CRASHES = 8


class Worker:
    def __init__(
        self, bus: Bus, ledger: Ledger, outfitter: Outfitter, compactor: Compactor, calls: Calls, paused: bool
    ) -> None:
        self._bus, self._ledger, self._state, self._outfitter = bus, ledger, ledger.state, outfitter
        self._calls, self._context_lock = calls, compactor.lock
        self._loop = TurnLoop(bus, ledger, outfitter, compactor, calls, self._enter, lambda: self.paused)
        self._inherited = {*self._state.queue, *([self._state.turn.prompt.id] if self._state.turn else [])}
        self._task: asyncio.Task[None] | None = None
        self.paused = paused
        self.shown = "paused" if paused else "idle"

    @property
    def busy(self) -> bool:
        """Paused work is all in the journal, so it does not keep the process alive."""
        return not self._state.at_rest and not (self.paused and self.shown == "paused")

    @property
    def _activity(self) -> str:
        return "calling" if self._state.context.open_calls else "thinking"

    async def work(self) -> Never:
        if self._state.context.open_calls:
            # Waiting for a tool kills no agent, so this death is not counted. It may have come before a sync.
            with contextlib.suppress(DiskError):
                self._ledger.file.sync()
        elif self._state.turn and not self.paused and await self._bus.was_restarted():
            await self._ledger.commit(records.Resumed())
        while True:
            if self._state.turn:
                await self._see_through(self._state.turn)
            elif self._state.queue and not self.paused:
                async with self._context_lock:
                    if self._state.queue:
                        await self._begin(next(iter(self._state.queue)))
            else:
                self._show("paused" if self.paused else "idle")
                await self._ledger.news()

    @contextlib.asynccontextmanager
    async def between_turns(self, verb: str) -> AsyncIterator[None]:
        """No turn begins, and nothing is compacted, until this is left."""
        async with self._context_lock:
            if self._state.turn:
                raise OllieError(f"Device or resource busy: a turn is running; `stop` it, then {verb}")
            yield

    async def stop(self, request: str) -> None:
        """Return when the running turn and its tools have ended."""
        if not (turn := self._state.turn):
            return
        if not turn.stopping:
            with contextlib.suppress(DiskError):  # A full disk is no reason to let the tools run on.
                self._ledger.write(records.Stopping(request), sync=True)
            turn.stopping = True
            if self._task:
                self._task.cancel()
        while self._state.turn is turn:
            await self._ledger.news()

    async def _begin(self, prompt: str) -> None:
        queued = self._ledger.queued(prompt)
        block = self._ledger.block("user", queued.text, turn=self._state.turns + 1, sender=queued.sender)
        preface = [self._ledger.block("context", queued.preface, turn=block.turn)] * bool(queued.preface)
        try:
            self._ledger.write(
                records.Began(
                    prompt,
                    queued.yolo,
                    queued.unattended,
                    queued.images,
                    blocks=[*self._ledger.plan_news(turn=block.turn), *preface, block],
                )
            )
        except DiskError as error:
            # Not `commit`: while we wait, the prompt may be taken back.
            self._ledger.show_status(f"waiting: {error}")
            await asyncio.sleep(0.5)

    async def _see_through(self, turn: Turn) -> None:
        error = None
        if not turn.stopping:
            self._show("paused" if self.paused else self._activity)
            self._task = task = asyncio.create_task(self._run(turn))
            while not task.done():
                await asyncio.wait([task], timeout=min(max(self._bus.limits.resume_minutes * 6, 0.1), 60))
                self._ledger.file.touch()
            self._task, error = None, None if task.cancelled() else task.exception()
        if turn.stopping:
            await self._end(turn, "stopped", "stopped")
        elif isinstance(error, OllieError):
            await self._end(turn, "failed", str(error), isinstance(error, ConfigError))
        elif error:
            log.error("the turn failed", exc_info=error)
            await self._end(turn, "failed", f"a fault in Ollie ({type(error).__name__}); `ollie logs` has the details")
        else:
            await self._end(turn, "done")

    async def _run(self, turn: Turn) -> None:
        if turn.crashes >= MOST_CRASHES:
            raise OllieError(
                f"the agent died {turn.crashes} times at the same point of this turn, so the turn is set aside; "
                "`ollie logs` may say why, and `/clear` drops the context if that is the cause"
            )
        await self._enter(self._activity)
        await self._outfitter.tidy()
        while True:
            try:
                return await self._loop.run(turn)
            except MissingKeyError as error:
                if not (self._outfitter.keys_lost and turn.prompt.id in self._inherited):
                    raise
                await self._wait_for_keys(error)

    async def _wait_for_keys(self, error: MissingKeyError) -> None:
        """Keys are held in memory only, so a restart of the whole service forgets a caller's."""
        self._ledger.show_status(f"waiting for the key that a restart forgot ({error}); `ollie run` brings it")
        self._show("paused")
        while (await self._outfitter.brief()).keys_lost:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ledger.news(), 5)
        self._ledger.drafts.clear()

    async def _end(self, turn: Turn, status: Status, reason: str = "", misconfigured: bool = False) -> None:
        ledger = self._ledger
        await self._calls.abandon()
        if (
            status == "stopped"
            and (draft := ledger.drafts.get("assistant"))
            and (text := "".join(draft.pieces)).strip()
        ):
            await ledger.commit(records.Replied(blocks=[ledger.block("assistant", text)]))  # The owner has seen it.
        ledger.drafts.clear()
        blocks = [ledger.block("error" if status == "failed" else "info", reason)] if reason else []
        checkpoint = await self._calls.seal(patient=not turn.stopping) if turn.steps else None
        await ledger.commit(records.Ended(turn.prompt.id, status, misconfigured, checkpoint, blocks=blocks), sync=True)
        if turn.steps:
            self._bus.tell(self._calls.host, ReleaseCalls(ledger.agent))
        self._ledger.publish("turn", status)

    async def _enter(self, state: str) -> None:
        while self.paused:
            self._show("paused")
            await self._ledger.news()
        self._show(state)
        if state == "thinking" and self._state.settings.parent:
            await self._calls.subagents.check_in()

    def _show(self, state: str) -> None:
        if state != self.shown:
            self.shown = state
            self._ledger.publish("state", state)
