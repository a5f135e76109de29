"""Shows that a tool call is waiting for a lock, and for whose call."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from actors.agent.blocks import PartialBlocks
from actors.agent.store import AgentStore
from actors.agent.waits import TurnWaiter
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages import CATALOG, session_address
from protocol.messages.agent import Wait
from protocol.messages.session import FindAgent, FindSession
from protocol.messages.toolhost import LockHolder, ReadLockHolder
from protocol.text import truncate_line

_POLL_SECONDS = 1
_MAX_NAME_CHARS = 64


class LockWaitReporter:
    """Asks the tool host about a call that is slow to answer, so a quick one costs no message."""

    def __init__(self, bus: Bus, store: AgentStore, *, partials: PartialBlocks, waiter: TurnWaiter, host: str) -> None:
        self._bus = bus
        self._store = store
        self._partials = partials
        self._waiter = waiter
        self._host = host

    @contextlib.contextmanager
    def watch(self, call_id: str, name: str) -> Iterator[None]:
        """Report on a call while the block waits for its result."""
        tasks = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_POLL_SECONDS, lambda: tasks.append(self._bus.spawn(self._report(call_id, name))))
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()
                self._waiter.show_lock_wait(None)
                self._partials.clear_status()

    async def _report(self, call_id: str, name: str) -> None:
        """Show whom the call waits for, until it has its lock."""
        since = time.time() - _POLL_SECONDS
        shown = None
        with contextlib.suppress(OllieError):  # The call itself reports a tool host that fails.
            while holder := await self._bus.ask(self._host, ReadLockHolder(self._store.agent_id, call_id)):
                if holder != shown:
                    shown = holder
                    detail = f"waiting for a lock: {name} is behind {await self._describe(holder)}"
                    self._waiter.show_lock_wait(Wait(reason="lock", backend="", detail=detail, since=since))
                await asyncio.sleep(_POLL_SECONDS)
        if shown:
            self._waiter.show_lock_wait(None)
            self._partials.show_status(f"running {name}, which has its lock now")

    async def _describe(self, holder: LockHolder) -> str:
        """Return a call's tool and agent, by the names that the owner knows. A remote host's words are not trusted."""
        tool = truncate_line(holder.tool, _MAX_NAME_CHARS)
        try:
            session = await self._bus.ask(CATALOG, FindSession(holder.session))
            agent = await self._bus.ask(session_address(session.id), FindAgent(holder.agent))
        except OllieError:
            return f"another agent's {tool} call"
        return f"the {tool} call of {session.name}/{agent.name}"
