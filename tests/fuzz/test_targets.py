"""The fuzzer's targets as seeded property tests: valid inputs, with pieces replaced."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets import TARGETS

AWKWARD = [b"\n", b'"', b"\\", b"\0", b"[", b"{", b"-", b"9" * 30, b"1e999", b"null", b"\\ud800", b"\xff"]
edits = st.tuples(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=4) | st.sampled_from(AWKWARD))


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=150)
@given(st.data(), st.lists(edits, max_size=4))
def test_a_mutated_input_is_accepted_or_rejected(name, data, edits):
    target, seeds = TARGETS[name]
    mutated = bytearray(data.draw(st.sampled_from(seeds)))
    for where, length, new in edits:
        start = int(where * len(mutated))
        mutated[start : start + length] = new
    target(bytes(mutated))
