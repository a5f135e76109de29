"""The readers that all configuration shares, ollie.conf and profiles."""

import json
import os
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.config import files, ini, limits, profiles
from protocol.errors import ConfigError

names = st.text("abc_", min_size=1, max_size=4)
values = st.text("ab =#;[]%é", max_size=8).map(str.strip)
saved_as = st.tuples(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n", "\r"]))
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
PROFILE_KEYS = [field.encode_name for field in msgspec.structs.fields(profiles.Profile)]


def reread(lines, encoding, newline):
    return files.decode_config(newline.join(lines).encode(encoding))


@given(st.dictionaries(names, st.dictionaries(names, values)), saved_as, st.sampled_from(["", " # a=1", "; ["]))
def test_ini_is_the_same_however_it_was_saved(wanted, saved, filler):
    lines = []
    for name, settings in wanted.items():
        lines += [f"[{name}]", filler, *(f" {key.upper()}\t= {value} " for key, value in settings.items())]
    sections = ini.parse("f", reread(lines, *saved))
    assert {s.name: {key: value.text for key, value in s.values.items()} for s in sections} == wanted
    assert all(key.upper() in lines[value.line - 1] for s in sections for key, value in s.values.items())


@given(st.lists(st.sampled_from(["[limits]", "[x]", "fids=1", "FIDS = 2", "=", "["]) | st.text(max_size=6)))
def test_a_wrong_ollie_conf_names_a_line_that_it_has(lines):
    text = "\n".join(lines)
    try:
        assert limits.parse("f", text).fids in (1, 2, limits.Limits().fids)
    except ConfigError as error:
        assert 1 <= int(re.match(r"f, line (\d+): \S", str(error))[1]) <= text.count("\n") + 1


@given(
    st.sampled_from(limits.Limits.__struct_fields__),
    st.integers().map(str) | st.floats().map(str) | st.sampled_from(["null", "true", "1e999", "5 # five", "5s"]),
)
def test_a_limit_is_what_was_written_or_is_refused(key, value):
    try:
        found = getattr(limits.parse("f", f"[Limits]\n{key} = {value}"), key)
    except ConfigError as error:
        assert str(error).startswith(f"f, line 2: {key}: ")
    else:
        assert found == float(value) >= 0


def test_an_error_never_quotes_a_line():
    with pytest.raises(ConfigError, match="line 2") as caught:
        ini.parse("f", "[a]\nkey sk-secret")
    assert "sk-secret" not in str(caught.value)


@given(saved_as, st.floats(0, 2), st.lists(st.text(max_size=5), max_size=3))
def test_a_profile_is_the_same_however_it_was_saved(saved, temperature, tools):
    text = json.dumps({"temperature": temperature, "autoLoad": tools}, indent=1)
    wanted = profiles.Profile(temperature=temperature, auto_load=tools)
    assert profiles.parse("f", reread(["", *text.split("\n"), ""], *saved)) == wanted


@given(st.dictionaries(st.sampled_from(PROFILE_KEYS) | st.text(), anything, max_size=2) | anything, st.integers(0, 60))
def test_a_wrong_profile_names_its_line(tree, length):
    for text in (whole := json.dumps(tree, indent=1), whole[:length]):
        try:
            assert msgspec.json.encode(profiles.parse("f", text)).startswith(b"{")
        except ConfigError as error:
            assert re.match(r"f, line \d+: \S", str(error))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"model": "m",\n"maxsteps": 3}', "line 3: .*did you mean maxSteps"),
        ('{\n"description": "model",\n"model": 3}', "line 3: .*model"),
        ('{\n"model": "a",\n"model": "b"}', "line 3: .*twice"),
        ('{"model": "m",\n}', "trailing comma"),
        ('{\n"topP": NaN}', "line 2: topP must be a finite number"),
        ("[" * 100_000, "too deep"),
    ],
    ids=range(6),
)
def test_errors_of_profiles(text, said):
    with pytest.raises(ConfigError, match=said):
        profiles.parse("f", text)


def test_the_users_files_lie_over_the_shipped_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (agents := tmp_path / "ollie/agents").mkdir(parents=True)
    assert "shell" in profiles.load("default").auto_load
    for model in ("a", "b"):  # The same size, and perhaps the same timestamp.
        (agents / "default.json").write_text(json.dumps({"model": model}))
        assert profiles.load("default").model == model
    os.mkfifo(agents / "pipe.json")
    for name, said in {"pipe": "regular file", "defualt": "did you mean default", "../x": "unknown"}.items():
        with pytest.raises(ConfigError, match=said):
            profiles.load(name)
    with pytest.raises(ConfigError, match="does not exist"):
        profiles.system_prompt(profiles.Profile(prompt="missing.md"))
