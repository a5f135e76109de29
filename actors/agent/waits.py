"""Keeps a turn alive through what it can only wait for: the end of an outage, or a key that a restart lost.

The turn loop goes on from the journal, so after each wait, and after each change of backend, it is simply run again.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from actors.agent.blocks import WAIT_BLOCK_NAME, PartialBlocks, new_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.outages import DownBackend, OutageTracker
from actors.agent.phase import PhaseTracker
from actors.agent.store import AgentStore
from actors.agent.turn_config import LostKeyError, TurnConfigLoader
from actors.backends.types import ModelError
from actors.journal import records
from actors.journal.settings import Settings
from actors.journal.state import TurnState
from protocol.bus import Bus, handles
from protocol.config.backends import Backend
from protocol.errors import ConfigError, OllieError
from protocol.messages import session_address
from protocol.messages.agent import RebindTurn, Wait
from protocol.messages.session import SetWait

FALLBACK_AFTER_SECONDS = 3.0
"""A fallback takes over only if the outage lasts longer than this, since it has no cache of the conversation."""
_EARLY_SECONDS = 3.0
_LONG_DELAY_SECONDS = 300.0
"""The transcript gets the first waits of an outage, and those longer than this. The rest only change the status."""
_CLOCK_CHECK_SECONDS = 60.0
"""Timers stand still while the machine is suspended, so a long wait looks at the clock this often."""


class _OwnerInputs(NamedTuple):
    """What the owner can change to move a waiting turn on."""

    settings: Settings
    reloads: int
    """How often `invalidate` or `rebind` has come."""


class TurnWaiter:
    """Runs a turn's loop again after each wait, hands it to fallbacks, and shows what it waits for."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        partials: PartialBlocks,
        events: AgentEvents,
        changes: ChangeNotifier,
        phase: PhaseTracker,
        config_loader: TurnConfigLoader,
        tracker: OutageTracker,
        listed: Wait | None,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._partials = partials
        self._events = events
        self._changes = changes
        self._phase = phase
        self._config_loader = config_loader
        self._tracker = tracker
        self._listed = listed
        """The session's copy of the wait, which listings show."""
        self._lock_wait: Wait | None = None
        self._session_changes = 0
        self._reloads = 0

    @handles
    async def rebind(self, request: RebindTurn) -> bool:
        """Give a waiting turn another binding, which ends its wait."""
        turn = self._state.turn
        if not (turn and turn.wait):
            return False
        note = new_block(self._state, "info", "The owner moved this turn to another environment, with `rebind`.")
        self._store.write(records.TurnRebound(request.binding, blocks=[note]), sync=True)
        self.on_session_changed(reload=True)
        return True

    def on_session_changed(self, reload: bool) -> None:
        """Have a turn that waits for a key look again. With `reload`, one that waits in an outage tries at once too."""
        self._session_changes += 1
        self._reloads += reload
        self._changes.notify()

    def show_lock_wait(self, wait: Wait | None) -> None:
        """Show that a call waits for a lock, or no longer does. It is not journalled, since the tool host knows it."""
        self._lock_wait = wait
        if wait:
            self._partials.show_status(wait.detail, name=WAIT_BLOCK_NAME)
        self._bus.spawn(self.update_listing())

    async def update_listing(self) -> None:
        """Bring the session's copy of the wait up to date."""
        turn = self._state.turn
        await self.set_listing((turn.wait or self._lock_wait) if turn else None)

    async def set_listing(self, wait: Wait | None) -> None:
        """Change the session's copy of the wait."""
        if wait == self._listed:
            return
        self._listed = wait
        with contextlib.suppress(OllieError):
            request = SetWait(self._store.agent_id, wait)
            await self._bus.shielded(self._bus.ask(session_address(self._store.session_id), request))
        self._events.publish("wait", wait.reason if wait else "")

    async def run(self, turn: TurnState, run_loop: Callable[[], Awaitable[None]]) -> None:
        """Call `run_loop` until it returns, or fails in a way that neither waiting nor a fallback can help."""
        self._tracker.start_turn()
        if turn.wait:
            await self._resume(turn)
        elif self._tracker.down:
            await self._start_on_fallback(turn)
        while True:
            inputs = self._inputs()  # A change that comes during a request must end the wait after it too.
            try:
                return await run_loop()
            except LostKeyError:
                await self._wait_for_key(turn)
            except (ModelError, ConfigError) as error:
                await self._record_failure(error)
                await self._fall_back_or_wait(turn, inputs)

    async def _resume(self, turn: TurnState) -> None:
        """Go on with the wait that an earlier process left."""
        primary = await self._wait_for_key(turn)
        outage = turn.outage
        if outage and outage.until and outage.backend == primary.name:
            error = OllieError(outage.detail)
            self._tracker.down[outage.backend] = DownBackend(error=error, since=outage.since, retry_at=outage.until)
            await self._wait_in_outage(turn, outage, self._inputs(), announce=False)
        await self._end_wait(turn)

    async def _start_on_fallback(self, turn: TurnState) -> None:
        """Begin a turn with a fallback, if the primary asked an earlier turn to come back later."""
        primary = await self._wait_for_key(turn)
        self._tracker.set_primary(primary)
        if not self._tracker.is_due(primary.name):
            self._tracker.announced = ""  # This turn may have another reader.
            await self._fall_back(primary.fallbacks)

    async def _wait_for_key(self, turn: TurnState) -> Backend:
        """Return the turn's backend, once the session has all the variables that it needs."""
        while True:
            seen = (self._inputs(), self._session_changes)
            try:
                primary = await self._config_loader.find_primary()
                break
            except LostKeyError as error:
                is_new = not turn.wait or turn.wait.reason != "key"
                since = turn.wait.since if turn.wait and not is_new else time.time()
                wait = Wait(reason="key", backend=error.backend, detail=f"waiting for a key: {error}", since=since)
            if wait != self._listed:
                await self._start_wait(turn, wait, announce=is_new)
                continue  # The session tells only listed agents of a new key, and one may have come meanwhile.
            while seen == (self._inputs(), self._session_changes):
                self._show(wait)
                await self._changes.wait_changed()

        if turn.wait and turn.wait.reason == "key":
            await self._end_wait(turn)
        return primary

    async def _record_failure(self, error: ModelError | ConfigError) -> None:
        """Note that the backend in use has failed. Raise the error if it is the primary's, and is not an outage."""
        self._partials.clear()  # The text of the failed attempt.
        tracker = self._tracker
        name = tracker.fallback or tracker.primary.name
        if isinstance(error, ModelError) and tracker.is_in_outage(self._config_loader.backend, error):
            tracker.record_outage(name, error)
        elif tracker.fallback:
            tracker.record_unusable(name, error)
            await self._store.write_note("retry", f"The fallback {name} is left out of this turn: {error}")
        else:
            raise error

    async def _fall_back_or_wait(self, turn: TurnState, inputs: _OwnerInputs) -> None:
        """Go to the next fallback, or else wait for a backend. Raise the primary's error when the time is up."""
        tracker = self._tracker
        primary = tracker.primary
        down = tracker.down.get(primary.name)
        if not down:  # The owner has changed the backend meanwhile.
            tracker.fallback = ""
            return

        now = time.time()
        wait_minutes = self._bus.limits.wait_minutes
        is_continued = turn.outage is not None and turn.outage.backend == primary.name
        since = turn.outage.since if turn.outage and is_continued else now
        deadline = since + wait_minutes * 60
        is_brief = down.retry_at - down.since < FALLBACK_AFTER_SECONDS and now < deadline
        fallbacks = [] if is_brief else primary.fallbacks

        untried = fallbacks[fallbacks.index(tracker.fallback) + 1 :] if tracker.fallback in fallbacks else fallbacks
        if await self._fall_back(untried):
            return
        if now >= deadline:
            if not wait_minutes:
                raise down.error
            raise OllieError(f"{down.error} (given up after {wait_minutes:g} min, `wait_minutes` in ollie.conf)")

        retry_times = [tracker.down[name].retry_at for name in (primary.name, *fallbacks) if name in tracker.down]
        until = min(max(min(retry_times), now), deadline)
        detail = (
            f"waiting until {_format_time(until)} to try again, at most until {_format_time(deadline)}: {down.error}"
        )
        wait = Wait(reason="outage", backend=primary.name, detail=detail, since=since, until=until, deadline=deadline)
        announce = now - since < _EARLY_SECONDS or until - now > _LONG_DELAY_SECONDS
        await self._wait_in_outage(turn, wait, inputs, announce)
        if not tracker.is_due(primary.name) and time.time() < deadline:
            await self._fall_back(fallbacks)

    async def _fall_back(self, names: list[str]) -> bool:
        """Let the first of these backends that may be asked stand in. Return whether there was one."""
        tracker = self._tracker
        tracker.fallback = next((name for name in names if tracker.is_due(name)), "")
        # One that has been down itself is announced only if it answers.
        if tracker.fallback not in ("", tracker.announced, *tracker.down):
            tracker.announced = tracker.fallback
            primary = tracker.primary.name
            cause = tracker.down[primary].error
            await self._store.write_note("retry", f"{tracker.fallback} takes over until {primary} is back: {cause}")
        return bool(tracker.fallback)

    async def _wait_in_outage(self, turn: TurnState, wait: Wait, inputs: _OwnerInputs, announce: bool) -> None:
        """Wait until the next attempt is due, or until the owner has changed something since `inputs`."""
        await self._start_wait(turn, wait, announce)
        while inputs == self._inputs() and (seconds_left := (wait.until or 0) - time.time()) > 0:
            self._show(wait)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(seconds_left, _CLOCK_CHECK_SECONDS)):
                    await self._changes.wait_changed()
        if inputs != self._inputs():
            self._tracker.reset()
        await self._end_wait(turn)

    async def _start_wait(self, turn: TurnState, wait: Wait, announce: bool) -> None:
        if wait != turn.wait:
            blocks = [new_block(self._state, "retry", wait.detail)] if announce else []
            await self._store.write_retrying(records.WaitStarted(wait, blocks=blocks))
        await self.set_listing(wait)

    async def _end_wait(self, turn: TurnState) -> None:
        if turn.wait:
            await self._store.write_retrying(records.WaitEnded())
        await self.set_listing(None)

    def _show(self, wait: Wait) -> None:
        """Show a wait as the agent's state and status line. A pause or another status may have replaced either."""
        self._phase.show(wait.state)
        if not self._partials.has_status:
            self._partials.show_status(wait.detail, name=WAIT_BLOCK_NAME)

    def _inputs(self) -> _OwnerInputs:
        return _OwnerInputs(self._state.settings, self._reloads)


def _format_time(unix_time: float) -> str:
    """Return a local time of day, with its date unless that is today's."""
    moment = time.localtime(unix_time)
    is_today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%b %d %H:%M", moment)
