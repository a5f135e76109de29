import contextlib
import dataclasses
import itertools

import py9p
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway9p import codec
from gateway9p.codec import FrameSplitter, MalformedMessageError, Qid, Stat

FIELDS = {str(width): st.integers(0, 256**width - 1) for width in (1, 2, 4)}
FIELDS["8"] = st.integers(0, 2**63 - 1)  # python-9p takes offsets and lengths as signed.
FIELDS["s"] = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
FIELDS["d"] = st.binary(max_size=200)
FIELDS["q"] = st.builds(Qid, *map(FIELDS.get, "148"))
FIELDS["D"] = st.builds(Stat, *map(FIELDS.get, "24q4448ssss"))
FIELDS["S"], FIELDS["Q"] = (st.lists(FIELDS[code], max_size=codec.MAX_WALK) for code in "sq")
messages = st.sampled_from(sorted(codec.LAYOUTS)).flatmap(
    lambda kind: st.tuples(st.just(kind), FIELDS["2"], *map(FIELDS.get, codec.LAYOUTS[kind]))
)
WIRE_ORDER = {py9p.Tattach: ("fid", "afid", "uname", "aname"), py9p.Twrite: ("fid", "offset", "data")}


def to_py9p(value):
    """Return one of our fields as python-9p holds it."""
    if isinstance(value, Qid | Stat):
        return (py9p.Qid if isinstance(value, Qid) else py9p.Dir)(*map(to_py9p, value))
    return tuple(map(to_py9p, value)) if isinstance(value, list) else value


def frames(splitter, pieces):
    for piece in pieces:
        splitter.feed(piece)
        yield from iter(splitter.next_frame, None)


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@given(st.lists(messages, max_size=5), st.lists(st.integers(0, 9999)))
def test_messages_come_back_however_the_stream_is_cut(sent, places):
    stream = b"".join(codec.encode(*message) for message in sent)
    found = frames(FrameSplitter(8192), cut(stream, places))
    assert [(f.kind, f.tag, *codec.decode(f.kind, f.body)) for f in found] == sent


@pytest.mark.parametrize("kind", codec.LAYOUTS)
@given(st.data())
@settings(max_examples=15)
def test_plan9ports_codec_makes_the_same_bytes(kind, data):
    fields = [data.draw(FIELDS[code]) for code in codec.LAYOUTS[kind]]
    shape = py9p.messages.MESSAGE_CLASSES[kind]
    names = WIRE_ORDER.get(shape, [field.name for field in dataclasses.fields(shape)])
    message = shape(**dict(zip(names, map(to_py9p, fields), strict=False)), tag=7)
    assert message.to_bytes() == codec.encode(kind, 7, *fields)


@settings(max_examples=30)
@given(st.lists(FIELDS["D"], max_size=3))
def test_directory_entries_agree_with_plan9ports(stats):
    data = b"".join(to_py9p(stat).to_bytes() for stat in stats)
    assert data == b"".join(map(codec.encode_entry, stats))
    assert codec.decode_entries(data) == stats


@given(messages, st.binary(min_size=1, max_size=4), st.integers(0, 9999))
def test_a_body_that_is_too_short_or_too_long_is_malformed(message, extra, place):
    body = codec.encode(*message)[7:]
    for wrong in [body + extra, *([body[: place % len(body)]] if body else [])]:
        with pytest.raises(MalformedMessageError):
            codec.decode(message[0], wrong)


@given(messages, st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4), st.binary())
def test_junk_raises_nothing_but_malformed(message, damage, tail):
    data = bytearray(codec.encode(*message) + tail)
    for place, byte in damage:
        data[place % len(data)] = byte
    with contextlib.suppress(MalformedMessageError):
        for frame in frames(FrameSplitter(256), [bytes(data)]):
            assert len(frame.body) <= 256
            assert len(codec.decode(frame.kind, frame.body)) == len(codec.LAYOUTS[frame.kind])


@given(st.integers(300, 5000), st.lists(st.integers(0, 9999)))
def test_an_oversize_message_is_skipped_and_the_next_is_read(size, places):
    stream = codec.encode(codec.WRITE, 1, 9, 0, bytes(size)) + codec.encode(codec.CLUNK, 2, 9)
    assert list(frames(FrameSplitter(256), cut(stream, places))) == [
        (codec.WRITE, 1, b"\x09\0\0\0", False),
        (codec.CLUNK, 2, b"\x09\0\0\0", True),
    ]
