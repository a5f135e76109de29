import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol import keyvalue
from protocol.errors import OllieError

keys = st.text("abcXY_", min_size=1, max_size=4)
values = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=20)


@given(st.dictionaries(keys, values))
def test_what_a_shell_would_quote_comes_back(wanted):
    assert keyvalue.parse(shlex.join(f"{key}={value}" for key, value in wanted.items()) + "\n") == wanted


@given(st.lists(st.text("a= \t'\"\\#\u00a0\u3000", max_size=8), min_size=1, max_size=3))
def test_one_line_is_split_as_shlex_splits_it(pieces):
    line = " ".join(f"k{number}={piece}" for number, piece in enumerate(pieces))
    try:
        split = [(key.strip(), value) for key, value in (word.split("=", 1) for word in shlex.split(line))]
    except ValueError:
        split = None
    if split and all(key for key, _ in split) and len(dict(split)) == len(split):
        assert keyvalue.parse(line) == dict(split)
    else:
        with pytest.raises(OllieError, match=r"^invalid"):
            keyvalue.parse(line)


@given(st.dictionaries(keys, values, min_size=2), st.sampled_from(["\n", "\r\n", "\n\n# note\n"]))
def test_several_lines_are_literal(wanted, newline):
    assert keyvalue.parse(keyvalue.render(wanted).replace("\n", newline)) == wanted


@given(st.text(), st.sampled_from(["a='b c' ", "a=b c\n"]))
def test_prompt_takes_all_the_rest(rest, start):
    assert keyvalue.parse(f"{start}prompt={rest}") == {"a": "b c", "prompt": rest}


@given(st.text("ab= \n\r'\"\\#\0"))
def test_junk_is_parsed_or_refused(text):
    try:
        assert set(keyvalue.parse(text, ["a", "b"])) <= {"a", "b"}
    except OllieError as error:
        assert str(error).startswith("invalid")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("cwd=/a\u3000b", {"cwd": "/a\u3000b"}),
        ("# only a note\n", {}),
        ("# the prompt=x goes last\na=1\n", {"a": "1"}),
        ('a="\\$x \\n"', {"a": "$x \\n"}),
    ],
)
def test_awkward_requests(text, wanted):
    assert keyvalue.parse(text) == wanted


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("nmae=x", "did you mean name"), ("name=a name=b", "twice"), ("name=a b", "quote"), ("name='a", "quote")],
)
def test_an_error_names_the_cure(text, remedy):
    with pytest.raises(OllieError, match=remedy):
        keyvalue.parse(text, ["name"])


def test_flags():
    assert [keyvalue.parse_bool("yolo", word) for word in ("True", " yes", "0", "")] == [True, True, False, False]
    with pytest.raises(OllieError, match="invalid yolo"):
        keyvalue.parse_bool("yolo", "maybe")
