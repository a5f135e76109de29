"""An actor and a peer in one process, connected with no supervisor between them."""

import asyncio
import contextlib

from protocol.bus import Bus
from protocol.config.limits import Limits
from protocol.wire import EnvelopeKind


@contextlib.asynccontextmanager
async def joined(main):
    """Run an actor's `main`, and yield the bus of a peer that sends every message to that actor."""
    loop = asyncio.get_running_loop()

    def from_actor(envelope):
        if envelope.kind not in (EnvelopeKind.READY, EnvelopeKind.IDLE):
            loop.call_soon(peer.receive, envelope)

    actor = Bus("actor", Limits(), from_actor)
    peer = Bus("peer", Limits(), lambda envelope: loop.call_soon(actor.receive, envelope))
    running = asyncio.create_task(main(actor))
    await asyncio.sleep(0)
    try:
        yield peer
    finally:
        if running.done():
            running.result()
        running.cancel()
