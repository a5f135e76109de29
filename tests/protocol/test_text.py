import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from protocol import text

PIECES = ["\x1b", "[", "]", "0;", "31m", "\x07", "\\", "\x9b", "\r", "\n", "\t", "\u202e", "t", "n", "é", " "]
awkward = st.lists(st.sampled_from(PIECES)).map("".join) | st.text()


@given(awkward)
def test_no_control_character_survives(given):
    for cleaned in (
        text.strip_ansi(given),
        text.strip_controls(given),
        text.escape_controls(given),
        text.truncate_line(given),
    ):
        assert {char for char in cleaned if unicodedata.category(char) == "Cc"} <= {"\t", "\n"}
        assert "\u202e" not in cleaned and text.strip_ansi(cleaned) == cleaned


@given(awkward, awkward)
def test_inert_does_not_care_where_a_stream_is_cut(first, second):
    assert text.strip_controls(first) + text.strip_controls(second) == text.strip_controls(first + second)


def test_sequences_go_whole_and_text_stays():
    assert text.strip_ansi("\x1b[1;31mred\x1b[0m\x1b]0;title\x07 \x1b]52;c;AAAA\x1b\\é\t👩‍💻\r\n") == "red é\t👩‍💻\n"


@given(awkward, st.integers(2, 40))
def test_truncate_line_is_one_line_within_its_width(given, width):
    assert len(text.truncate_line(given, width)) <= width and len(text.truncate_line(given, width).splitlines()) <= 1


@given(st.lists(st.lists(awkward, min_size=2, max_size=4), max_size=4))
def test_a_table_comes_back(table):
    written = "".join(text.format_row(*fields) for fields in table)
    assert text.parse_rows(written) == table and written.count("\n") == len(table)


@given(st.binary())
def test_any_bytes_become_text_that_can_be_stored(data):
    for made in (text.decode_utf8(data), text.replace_surrogates(data.decode("utf-8", "surrogateescape"))):
        assert made.encode().decode() == made
