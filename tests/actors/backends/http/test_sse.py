"""Splitting a stream into lines."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from actors.backends.http import sse

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def cut(data, places):
    edges = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


places = st.lists(st.integers(0, 5000), max_size=12)


@seeded
@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n", "\u2028".encode()])).map(b"".join), places)
def test_lines_do_not_depend_on_the_cuts(data, places):
    lines = sse.LineSplitter()
    found = [each for piece in cut(data, places) for each in lines.feed(piece)] + lines.end()
    assert found == data.splitlines()
