"""Reading sandbox.yaml, and a project's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.config import sandbox
from protocol.config.sandbox import PROJECT_FILE, parse
from protocol.errors import ConfigError, OllieError
from protocol.system import paths

WORDS = [
    *("filesystem:", "rw:", "deny:", "env:", "setenv:", "network:", "enabled:", "connect_tcp:", "replace:"),
    *("\n", "\n  ", "\n    - ", " ", "\t", "[", "]", "{", "}", ",", '"', "#", "&a ", "*a", "!!x ", "? ", "---"),
    *("{CWD}", "$PATH", "~", "/x", "*", "80", "no", "\\0", "\\ud800", "\\U99999999", "\0", "é"),
]


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in paths.XDG_DEFAULTS:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".config/ollie").mkdir(parents=True)
    return tmp_path / ".config/ollie/sandbox.yaml"


@pytest.fixture
def project(own, tmp_path):
    (tmp_path / "p/sub").mkdir(parents=True)
    return tmp_path / "p" / PROJECT_FILE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_file_adds_however_it_is_written(own, encoding):
    text = "# é\n\nfilesystem:\n  ro: ~/one\n  deny:\n    - {CWD}/.env # why\n    - ${HOME}/two\nenv: [MY_*]\n"
    own.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    policy, shipped = sandbox.load(), sandbox.shipped()
    assert policy.grants == (*shipped.grants, ("ro", ("{HOME}", "/one")))
    assert list(map(str, policy.deny[-2:])) == ["{CWD}/.env", "{HOME}/two"]
    assert sandbox.tool_environment({"MY_X": "1", "LC_ALL": "C", "API_KEY": "k"}) == {"MY_X": "1", "LC_ALL": "C"}


def test_replace_drops_the_shipped_policy(own):
    own.write_text("replace: true\nenv: [ONLY]\n")
    assert not sandbox.load().grants
    assert sandbox.tool_environment({"ONLY": "1", "PATH": "/bin"}) == {"ONLY": "1"}


def test_a_password_in_an_index_address_passes_only_when_asked_for(own):
    variables = dict.fromkeys(("PIP_INDEX_URL", "https_proxy"), "https://me:secret@example.invalid/")
    assert list(sandbox.tool_environment(variables)) == ["https_proxy"]
    own.write_text("env: PIP_INDEX_URL")
    assert sandbox.tool_environment(variables) == variables


@pytest.mark.parametrize("line", ["enabled: false", "unrestricted: no", "connect_tcp: [443]"])
def test_one_line_closes_the_network(own, line):
    assert sandbox.load().network.is_open
    own.write_text(f"network:\n  {line}\n")
    assert not sandbox.load().network.is_open


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("env: []\nfilesytem:\n  ro: []", 2, "did you mean filesystem"),
        ("filesystem:\n  read:\n    - /x", 2, "unknown key 'read'"),
        ("filesystem:\n  ro:\n    - /x\n    - docs", 4, "not a full path"),
        ("filesystem:\n  ro: ['{HOEM}/x']", 2, "did you mean HOME"),
        ("filesystem:\n  deny: ['{CWD}/**/.env']", 2, "one name only"),
        ("filesystem:\n  ro: []\n  ro: []", 3, "twice"),
        ("filesystem:\n\tro: []", 2, "indent with spaces"),
        ("filesystem: [/x]", 1, "expected lines like"),
        ("env:\n  - *_PROXY", 2, "quote"),
        ("env:\n  - KEY=hunter2", 2, "`setenv:` gives values"),
        ("network:\n  enabled: maybe", 2, "true or false"),
        ("network:\n  connect_tcp: [example.invalid]", 2, "expected a port"),
        ("env: []\n---\nenv: []", 3, "second document"),
        ("env: " + "[" * 100_000, 1, "nesting"),
        ("env:\n- &a0 X\n" + "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), 3, "one value"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_file_gives_its_line_and_cause(own, text, line, cause):
    own.write_text(text)
    with pytest.raises(ConfigError) as caught:
        sandbox.tool_environment({})
    assert str(caught.value).startswith(f"{own}, line {line}: ") and cause in str(caught.value)
    assert "hunter2" not in str(caught.value)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_is_a_policy_or_an_error_with_a_line(text):
    try:
        policy = parse("x.yaml", text)
    except ConfigError as error:
        assert str(error).startswith("x.yaml, line ")
    else:
        assert all(pattern.rest[:1] in ("", "/") for pattern in (*policy.deny, *(each for _, each in policy.grants)))


def test_a_project_narrows_at_once_and_widens_while_trusted(project):
    folder = str(project.parent)
    project.write_text("filesystem:\n  rw: [/srv]\n  deny: ['{CWD}/.env']\nenv: [TOKEN]\n")
    policy = sandbox.load(f"{folder}/sub")
    assert str(policy.deny[-1]) == f"{folder}/.env" and policy.grants == sandbox.shipped().grants
    assert sandbox.untrusted_files(folder) == [str(project)]
    assert sandbox.trust(folder) == ["read and write /srv", "see the variable TOKEN"]
    assert sandbox.load(folder).grants[-1] == ("rw", ("", "/srv"))
    assert sandbox.tool_environment({"TOKEN": "t"}, folder) == {"TOKEN": "t"}
    project.write_text(project.read_text() + "# changed\n")
    assert sandbox.load(folder).grants == sandbox.shipped().grants


def test_an_untrusted_project_opens_no_port(own, project):
    own.write_text("network:\n  connect_tcp: [80, 443]\n")
    project.write_text("network:\n  unrestricted: true\n")
    assert not sandbox.load(str(project.parent)).network.is_open
    project.write_text("network:\n  connect_tcp: [443, 22]\n")
    assert sandbox.load(str(project.parent)).network.connect_tcp == (443,)


def test_what_cannot_be_trusted(own, project):
    with pytest.raises(OllieError, match="there is no"):
        sandbox.trust(str(project.parent))
    project.write_text("replace: true")
    with pytest.raises(ConfigError, match="cannot replace"):
        sandbox.trust(str(project.parent))
    project.unlink()
    project.symlink_to(own)
    with pytest.raises(ConfigError, match="symbolic link"):
        sandbox.load(str(project.parent))
