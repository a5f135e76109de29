"""The parts that take input, without a terminal."""

import pytest

from gateway9p.client import help_file
from gateway9p.client.rows import BypassRow
from gateway9p.frontends.chat import completion, editor
from gateway9p.frontends.chat.approval import Approval
from gateway9p.frontends.chat.screen import looks_pasted
from gateway9p.tree.help import render_help
from gateway9p.tree.root import AGENT_CTL, ROOT

FIRST, SECOND = ["id1", "agent", "/p", "rm -r x"], ["id2", "agent", "/p", "other"]


class Desk:
    """An Approval with a clock that the test moves."""

    def __init__(self):
        self.now, self.printed = 100, []
        self.approval = Approval(self.printed.extend, lambda: self.now)

    def show(self, *waiting, then=1):
        lines = self.approval.lines(list(map(BypassRow, waiting)), 70, 12)
        self.now += then
        return ["".join(text for _, text in line) for line in lines]

    def type(self, draft):
        self.approval.first_key(draft[0])
        return self.approval.answer(draft)


@pytest.mark.parametrize(
    ("draft", "line"),
    [("y", "approve id1"), ("Yes ", "approve id1"), ("n", "deny id1"), ("yes but\nlater", "deny id1 yes but later")],
)
def test_a_draft_begun_in_sight_of_a_request_answers_it(draft, line):
    (desk := Desk()).show(FIRST, SECOND)
    assert desk.type(draft) == line


def test_a_yes_for_anything_else_never_approves():
    desk = Desk()
    assert desk.type("y") is None  # With nothing asked, it is a prompt.
    desk.show(FIRST)
    assert desk.approval.answer("y") == "" and desk.approval.answer("you know") is None  # Begun before.
    desk.approval.first_key("y")
    desk.show(SECOND)  # The first was answered elsewhere.
    assert desk.approval.answer("y") == ""
    desk.show(FIRST, then=0.1)
    assert desk.type("y") == ""  # Too soon to have read it.
    desk.show(FIRST)
    for key in ("", "x"):  # Pasted or recalled, or recalled over another draft.
        desk.approval.first_key(key)
        assert desk.approval.answer("yes") == ""
    assert desk.type("y") == "approve id1"


def test_the_whole_command_is_shown_with_nothing_hidden():
    desk = Desk()
    lines = desk.show(["a", "agent", "/p\x1b", "echo \x1b[2K\r\u200b\n" + "x" * 70])
    assert lines[1].endswith(r"/p\x1b?")
    assert lines[2:5] == [r"  │ echo \x1b[2K\r\u200b", "  │ " + "x" * 66, "  ┆ xxxx"] and not desk.printed
    for _ in range(2):
        assert "printed above, in 41 lines" in desk.show(["b", "agent", "/p", "\n" * 40 + "rm -r x"])[2]
    assert len(desk.printed) == 42 and desk.printed[-1][-1][1] == "rm -r x"


def test_the_verbs_are_learnt_from_help():
    learnt = [
        (f"{name} {verb.arguments}".strip(), verb.help) for name, verb in help_file.of_agents(render_help(ROOT)).items()
    ]
    assert learnt == [(verb.usage, verb.help) for verb in AGENT_CTL.verbs]


def test_a_paste_is_told_from_typing():
    assert all(map(looks_pasted, ["one\rtwo", "one\rtwo\r", "/usr/bin\r/etc\r", "x" * 2000]))
    assert not any(map(looks_pasted, ["one\r", "\r\r", "/plan\rhello\r", "a\r\x1b[A", "ab\x7f\rc"]))


def test_files_are_found_by_scattered_letters_and_ignored_ones_are_not(tmp_path):
    for name in ("src/main.py", "src/domain.py", "main.log", ".git/main", ".ci/run", "a^[b].txt", "bad\x1bname"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text("*.log\n")
    listed = completion.listed(str(tmp_path))
    assert completion.nearest(listed, "MAIN") == ["src/main.py", "src/domain.py"]
    assert completion.nearest(listed, "sdpy") == ["src/domain.py"] and completion.nearest(listed, "^[") == ["a^[b].txt"]
    assert completion.nearest(listed, "") == [
        ".ci/",
        ".gitignore",
        "a^[b].txt",
        "src/",
        ".ci/run",
        *sorted(listed)[-2:],
    ]


def test_the_history_is_private_bounded_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(editor, "KEPT_BYTES", 100)
    file = tmp_path / "ollie/history"
    for number in range(50):
        editor.Typed().store_string(f"two\nlines {number}")
    assert file.stat().st_size <= 200 and file.stat().st_mode & 0o777 == 0o600
    file.write_bytes(file.read_bytes() + b'\xff"torn\n7\n')
    assert list(editor.Typed().load_history_strings())[:2] == ["two\nlines 49", "two\nlines 48"]
