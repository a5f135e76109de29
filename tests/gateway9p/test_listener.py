import asyncio
import contextlib
import socket

import uvloop

from gateway9p.server import actor
from protocol.bus import Bus
from protocol.config.limits import Limits


def test_a_crowd_is_let_in_within_a_few_passes_of_the_loop(tmp_path):
    async def let_in(stack):
        writers, bus, path = [], Bus("gateway", Limits(), print), str(tmp_path / "s")

        async def serve(_, writer):
            writers.append(stack.enter_context(contextlib.closing(writer)))

        door, *crowd = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(101))
        door.bind(path)
        door.listen(actor.BACKLOG)
        for client in crowd:
            client.connect(path)
        stack.callback(bus.spawn(actor.accept(bus, door, serve)).cancel)
        for _ in range(20):
            await asyncio.sleep(0)
        return len(writers)

    async def main():
        with contextlib.ExitStack() as stack:
            return await let_in(stack)

    assert uvloop.run(main()) == 100
