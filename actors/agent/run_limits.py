"""An agent's part in holding a run to its limits. The worker ends a turn that is still going at the time limit."""

import asyncio
import contextlib
import math
from typing import Never

from actors.agent.blocks import new_block
from actors.agent.events import ChangeNotifier
from actors.agent.store import AgentStore
from actors.journal import records
from actors.journal.state import TIME_WARNING_BLOCK_NAME
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import session_address
from protocol.messages.agent import Totals
from protocol.messages.runs import Run, RunLimitError, format_seconds
from protocol.messages.session import FailGoal, ShareTotals
from protocol.messages.toolhost import PollProc

_WARNING_FRACTION = 0.2
_MIN_WARNING_SECONDS = 120
"""Enough for a slow model to take a step or two."""
_TIME_WARNING = (
    "<context>This job's time limit is near: about {left} left. Then your tools are ended and the job fails. "
    "Start nothing long. Leave the work in a sound state, and answer soon with what is done and what is not.</context>"
)


class RunLimiter:
    """Checks a run's steps and cost, warns the model of its time limit, and ends its background processes at that."""

    def __init__(self, bus: Bus, store: AgentStore, *, changes: ChangeNotifier, host: str) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._changes = changes
        self._host = host
        self._session_address = session_address(store.session_id)

    async def check(self, run: Run, running: Totals) -> None:
        """Raise RunLimitError if the model may not be asked again. `running` is what unfinished sub-agents used."""
        totals = await self._add_up(run, running)
        run.check_limits(totals.steps, totals.known_cost)

    async def warn_if_late(self, run: Run) -> None:
        """Tell the model, once, when a fifth of the time or two minutes are left, but not in the first half."""
        if not run.time_limit or self._state.runs[run.id].was_warned:
            return
        notice = min(max(run.time_limit * _WARNING_FRACTION, _MIN_WARNING_SECONDS), run.time_limit / 2)
        if run.seconds_left <= notice:
            text = _TIME_WARNING.format(left=format_seconds(math.ceil(run.seconds_left)))
            block = new_block(self._state, "context", text, name=TIME_WARNING_BLOCK_NAME)
            await self._store.write_retrying(records.ModelNotified(blocks=[block]))

    async def end_turn(self, run: Run, error: BaseException | None) -> None:
        """Tell the session what a turn's last reply has used. If a limit ended the turn, end the run's goal too."""
        with contextlib.suppress(OllieError):  # The turn must end all the same.
            if isinstance(error, RunLimitError):
                await self._bus.ask(self._session_address, FailGoal(run.id, str(error)))
            else:
                await self._add_up(run, running=Totals())

    async def end_overdue_procs(self) -> Never:
        """End each background process when the time limit of its run passes."""
        ended: set[str] = set()
        while True:
            runs = {proc_id: proc.run for proc_id, proc in self._state.procs.items() if proc.run}
            for proc_id, run in runs.items():
                if run.is_overdue and proc_id not in ended:
                    ended.add(proc_id)
                    self._bus.spawn(self._end_proc(proc_id))
            delays = [run.seconds_to_sleep for proc_id, run in runs.items() if proc_id not in ended]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(delays, default=None)):
                    await self._changes.wait_changed()

    async def _end_proc(self, proc_id: str) -> None:
        request = PollProc(agent=self._store.agent_id, id=proc_id, request="time-limit", until="killed", timeout=0)
        with contextlib.suppress(OllieError):  # It is gone already.
            await self._bus.ask(self._host, request)

    async def _add_up(self, run: Run, running: Totals) -> Totals:
        """Return what the run has used. A sub-agent knows only its own part, and its parent checks the whole."""
        totals = self._state.runs[run.id].totals + running
        if run.is_shared and (run.max_steps or run.max_cost) and not self._state.settings.parent:
            return await self._bus.ask(self._session_address, ShareTotals(run.id, self._store.agent_id, totals))
        return totals
