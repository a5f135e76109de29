"""Which drafts answer a bypass request, and how the request is shown."""

import pytest

from gateway9p.client.refs import BypassRow
from gateway9p.frontends.chat.approval import ApprovalPrompt

FIRST = ["id1", "agent", "/p", "rm -r x"]
SECOND = ["id2", "agent", "/p", "other"]


class Terminal:
    """An ApprovalPrompt with a clock that the test moves."""

    def __init__(self):
        self.now = 100
        self.printed = []
        self.approval = ApprovalPrompt(self.printed.extend, lambda: self.now)

    def show(self, *waiting, then=1):
        lines = self.approval.render(list(map(BypassRow, waiting)), 70, 12)
        self.now += then
        return ["".join(text for _, text in line) for line in lines]

    def type(self, draft):
        self.approval.begin_draft(draft[0])
        return self.approval.parse_answer(draft)


@pytest.mark.parametrize(
    ("draft", "line"),
    [("y", "approve id1"), ("Yes ", "approve id1"), ("n", "deny id1"), ("yes but\nlater", "deny id1 yes but later")],
)
def test_a_draft_begun_in_sight_of_a_request_answers_it(draft, line):
    terminal = Terminal()
    terminal.show(FIRST, SECOND)
    assert terminal.type(draft) == line


def test_a_yes_for_anything_else_never_approves():
    terminal = Terminal()
    assert terminal.type("y") is None  # With nothing asked, it is a prompt.
    terminal.show(FIRST)
    assert (
        terminal.approval.parse_answer("y") == "" and terminal.approval.parse_answer("you know") is None
    )  # Begun before.
    terminal.approval.begin_draft("y")
    terminal.show(SECOND)  # The first was answered elsewhere.
    assert terminal.approval.parse_answer("y") == ""
    terminal.show(FIRST, then=0.1)
    assert terminal.type("y") == ""  # Too soon to have read it.
    terminal.show(FIRST)
    for key in ("", "x"):  # Pasted or recalled, or recalled over another draft.
        terminal.approval.begin_draft(key)
        assert terminal.approval.parse_answer("yes") == ""
    assert terminal.type("y") == "approve id1"


def test_the_whole_command_is_shown_with_nothing_hidden():
    terminal = Terminal()
    lines = terminal.show(["a", "agent", "/p\x1b", "echo \x1b[2K\r\u200b\n" + "x" * 70])
    assert lines[1].endswith(r"/p\x1b?")
    assert lines[2:5] == [r"  │ echo \x1b[2K\r\u200b", "  │ " + "x" * 66, "  ┆ xxxx"] and not terminal.printed
    for _ in range(2):
        assert "printed above, in 41 lines" in terminal.show(["b", "agent", "/p", "\n" * 40 + "rm -r x"])[2]
    assert len(terminal.printed) == 42 and terminal.printed[-1][-1][1] == "rm -r x"
