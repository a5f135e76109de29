import asyncio
import contextlib
import socket

import uvloop

from gateway9p.server import listener
from protocol.bus import Bus
from protocol.config.limits import Limits


def test_many_clients_are_accepted_within_a_few_passes_of_the_loop(tmp_path):
    async def count_accepted(stack):
        writers, bus, path = [], Bus("gateway", Limits(), print), str(tmp_path / "s")

        async def serve(_, writer):
            writers.append(stack.enter_context(contextlib.closing(writer)))

        server, *clients = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(101))
        server.bind(path)
        server.listen(listener.BACKLOG)
        for client in clients:
            client.connect(path)
        stack.callback(bus.spawn(listener.accept_connections(bus, server, serve)).cancel)
        for _ in range(20):
            await asyncio.sleep(0)
        return len(writers)

    async def main():
        with contextlib.ExitStack() as stack:
            return await count_accepted(stack)

    assert uvloop.run(main()) == 100
