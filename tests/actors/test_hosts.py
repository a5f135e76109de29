"""Requests to a session's tool host."""

import asyncio

from actors import hosts
from protocol.bus import handles
from protocol.errors import OllieError
from protocol.messages.toolhost import ForgetSession
from support.joined import joined


class FailingHost:
    @handles
    async def forget_session(self, request: ForgetSession) -> None:
        raise OllieError("no route to host")


def test_a_failed_clean_up_is_logged_and_not_raised(caplog):
    async def notify():
        async with joined(lambda bus: bus.serve(FailingHost())) as bus:
            await hosts.notify(bus, "far", ForgetSession("s"))

    asyncio.run(notify())
    assert caplog.messages == ["ForgetSession to link/far failed: no route to host"]
