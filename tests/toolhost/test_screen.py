"""What is left on a terminal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.text import strip_controls
from toolhost.screen import COLUMNS, render, split_unfinished


@pytest.mark.parametrize(
    ("output", "seen"),
    [
        ("one\r\ntwo\r\r\n\r\n(Pdb) ", "one\ntwo\n\n(Pdb) "),
        ("\x1b[1;31mred\x1b[0m \x1b]0;title\x07\x1b[?2004h\x1b=\x1b7x\x07", "red x"),
        ("  5%\r 50%\r100%\r\ndone", "100%\ndone"),
        ("a long draft\r\x1b[Kshort", "short"),
        ("tyop\b \b\b \bpo", "typo"),
        ("\x1b[1G\x1b[0J> \x1b[3G1+1\r\r\n2\r\n", "> 1+1\n2\n"),
        ("ac\x1b[D\x1b[@b\r\x1b[P", "bc"),
        ("Pick:\r\n> a\r\n  b\r\n\x1b[2A\x1b[2K  a\r\n\x1b[2K> b\r\n", "Pick:\n  a\n> b\n"),
        ("\x1b[3A\x1b[J> b", "> b"),
        ("first\r\n\x1b[H\x1b[2Jsecond\x1b[2;3Hx", "first\nsecond\n  x"),
        ("x" * (COLUMNS * 3) + "\r\ny", "x" * (COLUMNS * 3) + "\ny"),
        ("kept\r\n" * 100 + "\x1b[9999A\x1b[J", "kept\n" * 51),
    ],
)
def test_the_last_draft_is_what_is_seen(output, seen):
    assert render(output) == seen


@given(st.lists(st.sampled_from([*"\r\n\bx界\x1b[;9ABCDEFGHJKPX@", "\x1b[", "\x1b[2", "\x1b[9999", "y" * 150])))
def test_any_output_gives_plain_text(pieces):
    text = render("".join(pieces))
    assert text == strip_controls(text)


def test_a_cut_never_falls_inside_a_sequence_or_a_character():
    whole = "a\x1b[38;5;1mé界\x1b]0;title\x1b\\😀\x1b(Bz".encode()
    for cut in range(len(whole) + 1):
        first, rest = split_unfinished(whole[:cut])
        assert render(first.decode()) + render((rest + whole[cut:]).decode()) == "aé界😀z"
