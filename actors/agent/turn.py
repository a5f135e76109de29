"""The turn loop. Each step is chosen from the journalled state alone, so a restart takes the same path."""

from collections.abc import Awaitable, Callable

from actors.agent import model
from actors.agent.compaction import Compactor
from actors.agent.instructions import Guide
from actors.agent.store import Ledger
from actors.agent.tool_calls import Calls
from actors.agent.turn_config import Kit, Outfitter
from actors.backends.types import ErrorKind, ModelError, ModelRequest
from actors.journal import records, state
from actors.journal import state as guard
from actors.journal.state import State, Turn
from protocol.bus import Bus
from protocol.config.limits import Limits
from protocol.config.profiles import Profile
from protocol.errors import OllieError
from protocol.text import truncate_line

# What ends a turn before the model has answered.


def check(state: State, turn: Turn, profile: Profile, limits: Limits) -> None:
    most, spent = profile.max_cost, state.totals.known_cost
    if turn.guard.stale >= guard.STOP_AT:
        raise OllieError(
            f"the model is repeating itself: {turn.guard.stale} rounds in a row got nothing new; "
            "give it a hint in a new prompt, or try another model"
        )
    if turn.steps >= profile.max_steps:
        raise OllieError(f"the turn reached maxSteps ({turn.steps} tool rounds); prompt again to go on, or raise it")
    if state.background_turns > (limit := limits.background_turns):
        raise OllieError(
            f"background processes have begun {limit} turns in a row (`background_turns` in ollie.conf); "
            "prompt again to go on"
        )
    if most is not None and spent and spent >= most:
        raise OllieError(f"this agent has spent ${spent:.4f}, which reaches maxCost (${most:g}); raise it to go on")


Enter = Callable[[str], Awaitable[None]]
"""Shows a state, once the session is not paused."""


class TurnLoop:
    def __init__(
        self,
        bus: Bus,
        ledger: Ledger,
        outfitter: Outfitter,
        compactor: Compactor,
        calls: Calls,
        enter: Enter,
        paused: Callable[[], bool],
    ) -> None:
        self._bus, self._ledger, self._state = bus, ledger, ledger.state
        self._outfitter, self._compactor, self._calls, self._enter = outfitter, compactor, calls, enter
        self._guide, self._paused = Guide(bus, ledger, outfitter), paused

    async def run(self, turn: Turn) -> None:
        """Return when the model has answered. Raise a Refusal if it cannot."""
        kit = await self._outfitter.gather(truncate_line(self._ledger.request()))
        sent_to = turn.epoch
        while True:
            if self._state.context.open_calls:
                await self._enter("calling")
                if turn.epoch is None:
                    await self._ledger.commit(records.Sent(kit.epoch), sync=True)
                await self._calls.run(kit, sent_to)
                await self._nudge(turn)
            if turn.answered and not self._steering():
                return
            await self._enter("thinking")
            if kit.settings is not self._state.settings:
                kit = await self._outfitter.gather()
            check(self._state, turn, kit.profile, self._bus.limits)
            if not turn.guided:
                await self._guide.introduce(kit, await self._compactor.usable(kit), self._compactor.window)
            await self._steer()  # Only now, so that an injection which cannot be answered stays queued.
            await self._think(kit)
            sent_to = None

    async def _think(self, kit: Kit) -> None:
        await self._compactor.make_room(kit)
        while True:
            await self._guide.remind(kit, await self._compactor.usable(kit))
            history, tools = self._state.context.messages, list(kit.tools.values())
            query = ModelRequest(kit.model, kit.system, history, tools, kit.sampling, self._ledger.session)
            try:
                reply = await model.ask(self._ledger, kit, query, self._bus.limits.retries)
                break
            except ModelError as error:
                if error.kind is not ErrorKind.OVERFLOW or not await self._compactor.overflowed(kit):
                    raise
        overtaken = history is not self._state.context.messages
        await model.keep(self._ledger, kit, reply, overtaken, held=self._paused())

    def _steering(self) -> list[str]:
        return [prompt.id for prompt in self._state.queue.values() if prompt.steer]

    async def _steer(self) -> None:
        for prompt in self._steering():
            said = self._ledger.block("user", self._ledger.queued(prompt).text)
            await self._ledger.commit(records.Steered(prompt, blocks=[said]))

    async def _nudge(self, turn: Turn) -> None:
        if turn.guard.stale == state.WARN_AT:
            await self._ledger.commit(records.Nudged(blocks=[self._ledger.block("stalled", state.WARNING)]))
