"""The conversation and the events, as their readers get them."""

import itertools
import json
import re

import pytest

from protocol.errors import OllieError
from support.model import Held, attempts, shell
from support.ninep import refused


def until(lines, text):
    """The lines up to and including the first that holds `text`."""
    seen = []
    while not seen or text not in seen[-1]:
        seen.append(next(lines))
    return seen


def test_blocks_are_the_same_in_every_file(shared, nine, agent):
    shared.results(agent, shell("echo out; exit 3"), "two\nlines\u2028")
    blocks = shared.blocks(agent)
    user, _, call, tool, assistant = blocks
    assert [block["role"] for block in blocks] == ["user", "context", "call", "tool", "assistant"]
    assert (tool["call"], tool["name"], tool["isError"]) == (call["id"], "shell", True)
    assert user.keys() == assistant.keys() == {"role", "id", "content", "time", "turn"}
    assert len({block["id"] for block in blocks if re.fullmatch("[0-9a-f]{8}", block["id"])}) == 5
    assert [json.loads(shared.rdwr(f"{agent}/block", block["id"] + "\n")) for block in blocks] == blocks
    starts = {"": blocks, f"since={call['id']}\n": blocks[3:], "last=3": blocks[2:], "last=9": blocks}
    for written, expected in starts.items():
        nine.write(fid := nine.opened(f"{agent}/chat.raw"), written.encode())
        assert list(map(json.loads, itertools.islice(nine.lines(fid), len(expected)))) == expected
    with refused("write first"):
        nine.write(fid, b"since=x")
    for path, request in (("block", "ffffffff"), ("block", "-1"), ("block", ""), ("chat.raw", "since=x")):
        with pytest.raises(OllieError, match="no block"):
            shared.rdwr(f"{agent}/{path}", request)
    for request in ("last=-1", "last=x", f"last=1 since={call['id']}"):
        with pytest.raises(OllieError, match="last=NUMBER"):
            shared.rdwr(f"{agent}/chat.raw", request)


def test_text_arrives_before_its_block_is_finished(shared, nine, agent):
    raw, chat = (nine.lines(nine.reading(f"{agent}/{name}")) for name in ("chat.raw", "chat"))
    shared.write(f"{agent}/prompt", shared.model.script(held := Held("second", before="first\n")))
    partial = json.loads(until(raw, "partial")[-1])
    assert partial["content"] == "first\n" and until(chat, "first")[1:] == ["", "first"]
    log = nine.at(f"{agent}/log")
    version = nine.stat(log).qid.vers
    assert shared.read(f"{agent}/log").endswith("first\n") and not shared.texts(agent)
    assert nine.stat(log).qid.vers == version
    held.release()
    assert next(chat) == "second"
    finished = next(block for block in map(json.loads, raw) if not block.get("partial"))
    assert (finished["id"], finished["content"]) == (partial["id"], "first\nsecond")
    assert nine.stat(log).qid.vers != version and nine.stat(log).length == len(shared.read(f"{agent}/log"))


def test_a_retried_answer_starts_on_a_line_of_its_own(shared, nine, agent):
    chat = nine.lines(nine.reading(f"{agent}/chat"))
    held = Held(lambda exchange: exchange.hang_up(), before="false start\nand")
    shared.write(f"{agent}/prompt", shared.model.script(attempts(held, "the answer")))
    until(chat, "false start")
    held.release()
    assert until(chat, "the answer")[-1] == "the answer"


def test_rendered_text_hides_reasoning_and_control_sequences(shared, nine, agent):
    held = Held("\x1b[31mred\x1b]0;title\x07\r\x9b end", before="secret", field="reasoning_content")
    held.release()
    shared.ask(agent, prompt := shared.model.script(held))
    assert shared.texts(agent, "reasoning") == ["secret"]
    assert shared.read(f"{agent}/log") == f"[user] {prompt}\n\nred end\n\n"
    assert until(nine.lines(nine.reading(f"{agent}/chat")), "end") == [f"[user] {prompt}", "", "red end"]


def test_log_keeps_the_end_and_log_raw_keeps_all(shared, nine, agent):
    for letter in "äöü":
        shared.ask(agent, shared.model.script(letter * 100_000))
    log = shared.read(f"{agent}/log")
    assert 65_530 < len(log.encode()) <= 65_536 and set(log) == {"ü", "\n"}
    fid = nine.reading(f"{agent}/log.raw")
    assert list(nine.lines(fid)) == list(nine.lines(fid)) == shared.read(f"{agent}/log.raw").splitlines()
    assert [text[0] for text in shared.texts(agent)] == list("äöü")


def test_events_start_at_open_and_follow_their_filters(shared, nine):
    def follow(filters):
        nine.write(fid := nine.opened("event"), filters.encode())
        return nine.lines(fid)

    everything, turns, sessions = map(follow, ("*", "session.*.agent.*.turn\n", "session.*.new session.*.kill"))
    shared.ask(agent := shared.agent(session="watched"), "hello")
    s, a = (shared.read(f"{path}/id").strip() for path in ("session/watched", agent))
    agents = follow(f"session.{s}.agent.>")
    shared.write("session/watched/name", "seen")
    shared.write("session/seen/ctl", "pause\nresume\nkill\n")
    seen = [line.replace(s, "S").replace(a, "A") for line in until(everything, f"{s}.kill") if s in line]
    assert [line for line in seen if ".state" not in line and ".job" not in line] == [
        "session.S.new\twatched",
        "session.S.agent.A.new\t",
        "session.S.agent.A.turn\tdone",
        "session.S.rename\twatched\tseen",
        "session.S.pause\t",
        "session.S.resume\t",
        "session.S.agent.A.kill\t",
        "session.S.kill\t",
    ]
    assert next(line for line in seen if "thinking" in line) == "session.S.agent.A.state\tthinking"
    assert next(turns) == f"session.{s}.agent.{a}.turn\tdone"
    assert [next(sessions), next(sessions)] == [f"session.{s}.new\twatched", f"session.{s}.kill\t"]
    assert all(line.startswith(f"session.{s}.agent.") for line in until(agents, ".kill"))


@pytest.mark.parametrize("written", ["a..b", ">.a", "session>", "sess*", "a.", "x " * 65])
def test_a_filter_that_can_match_nothing_is_refused(shared, written):
    with pytest.raises(OllieError, match=r"^invalid"):
        shared.rdwr("event", written)
