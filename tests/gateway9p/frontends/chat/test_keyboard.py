"""Telling pasted input from typed input."""

from gateway9p.frontends.chat.keyboard import looks_pasted


def test_a_paste_is_told_from_typing():
    assert all(map(looks_pasted, ["one\rtwo", "one\rtwo\r", "/usr/bin\r/etc\r", "x" * 2000]))
    assert not any(map(looks_pasted, ["one\r", "\r\r", "/plan\rhello\r", "a\r\x1b[A", "ab\x7f\rc"]))
