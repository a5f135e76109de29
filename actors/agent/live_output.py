"""Shows the latest lines of a running tool call, as a partial block."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Never

from actors.agent.blocks import PartialBlocks
from protocol.bus import Bus
from protocol.errors import OllieError
from protocol.messages.toolhost import ReadOutputTail

_DELAY_SECONDS = 0.4
_UPDATE_SECONDS = 0.2
_RETRY_SECONDS = 1


class LiveOutput:
    """Asks the tool host about a call that is slow to answer, so a quick one costs no message.

    The agent pulls, a few times a second at most, so a flood of output costs it no more than a trickle.
    """

    def __init__(self, bus: Bus, partials: PartialBlocks, *, agent_id: str, host: str) -> None:
        self._bus = bus
        self._partials = partials
        self._agent_id = agent_id
        self._host = host

    @contextlib.contextmanager
    def watch(self, call_id: str) -> Iterator[None]:
        """Show a call's output while the block waits for its result."""
        tasks = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_DELAY_SECONDS, lambda: tasks.append(self._bus.spawn(self._follow(call_id))))
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()
                self._partials.discard("output")

    async def _follow(self, call_id: str) -> Never:
        seen = 0
        while True:
            try:
                tail = await self._bus.ask(self._host, ReadOutputTail(self._agent_id, call_id, seen))
            except OllieError:  # The call itself reports a tool host that fails.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if tail.size > seen:
                seen = tail.size
                self._partials.show_output(call_id, tail.text)
            await asyncio.sleep(_UPDATE_SECONDS)
