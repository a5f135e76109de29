"""Delivery over connections that break, with no I/O."""

from hypothesis import given
from hypothesis import strategies as st

from protocol.wire import Envelope, EnvelopeKind
from toolhost.remote.channel import Channel, decode_frame


@given(st.lists(st.tuples(st.sampled_from(["send", "arrive", "acknowledge", "cut"]), st.integers(0, 1))))
def test_a_channel_delivers_once_and_in_order_however_it_is_cut(steps):
    ends, in_flight, sent, received = (Channel(), Channel()), ([], []), ([], []), ([], [])

    def reconnect():
        hellos = [decode_frame(end.encode_hello()) for end in ends]
        for side, end in enumerate(ends):
            in_flight[side].clear()
            end.attach(in_flight[side].append, hellos[1 - side].received)

    def arrive(side):
        if envelope := ends[1 - side].receive(decode_frame(in_flight[side].pop(0))):
            received[side].append(envelope.ref)

    reconnect()
    for number, (step, side) in enumerate(steps):
        if step == "send":
            sent[side].append(number)
            ends[side].send(Envelope(EnvelopeKind.TELL, "", number))
        elif step == "acknowledge":
            ends[side].acknowledge()
        elif step == "cut":
            reconnect()
        elif in_flight[side]:
            arrive(side)
    for side in (0, 1):
        while in_flight[side]:
            arrive(side)
    reconnect()
    assert received == sent and not any(end.unacknowledged for end in ends)
