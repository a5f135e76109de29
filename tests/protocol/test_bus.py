import asyncio

import msgspec
import pytest

from protocol import wire
from protocol.bus import Bus, handles
from protocol.config.limits import Limits
from protocol.errors import OllieError
from protocol.messages.agent import WritePlan
from protocol.wire import Envelope, EnvelopeKind


class FailingActor:
    @handles
    async def write_plan(self, request: WritePlan) -> None:
        raise OllieError("the disk is full")


def deliver(kind):
    """Give FailingActor one request of this kind, and return the envelopes that it sends after READY."""

    async def run():
        sent = []
        bus = Bus("agent/s/a", Limits(), sent.append)
        serving = asyncio.create_task(bus.serve(FailingActor()))
        await asyncio.sleep(0)
        body = msgspec.Raw(wire.encode(WritePlan("text")))
        bus.receive(Envelope(kind=kind, peer="session/s", ref=7, name="WritePlan", body=body))
        await asyncio.sleep(0)
        serving.cancel()
        return sent[1:]

    return asyncio.run(run())


def test_an_error_in_a_tell_is_logged(caplog):
    assert deliver(EnvelopeKind.TELL) == []
    assert caplog.messages == ["WritePlan from session/s failed: the disk is full"]


@pytest.mark.parametrize("kind", [EnvelopeKind.ASK, EnvelopeKind.ASK_ONCE, EnvelopeKind.WATCH])
def test_an_error_in_a_request_goes_to_its_sender_and_not_to_the_log(kind, caplog):
    (answer,) = deliver(kind)
    assert (answer.kind, answer.ref) == (EnvelopeKind.ERROR, 7)
    assert msgspec.msgpack.decode(answer.body) == "the disk is full"
    assert caplog.messages == []
