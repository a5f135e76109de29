"""A model's questions to the owner: what is shown, who can answer, and what they outlast."""

import json
import os
from pathlib import Path

import pytest

from actors.agent.questions import parse_question
from actors.skills.matching import select_tool_hint
from protocol.errors import OllieError
from protocol.messages.toolhost import Tool
from protocol.questions import expand_answer, format_question
from support.model import call, shell
from support.sshd import Sshd
from support.world import eventually, meanwhile

ASK = call("ask_user", question="Which database?", options=["SQLite", "Postgres"])


def pending(world, count=1):
    return eventually(lambda: len(rows := world.table("questions")) == count and rows)


def job(world):
    return tuple(world.table("session/s/job")[0][2:5])


def test_a_question_is_listed_and_announced_and_one_answer_wins(world):
    agent = world.agent()
    events = world.connect().open("event", 2)
    events.write(b"session.*.agent.*.question.>")
    world.write("bypass/policy", "allow: ['*']\n")
    ask = call("ask_user", question="Which\x1b]2;owned\x07\tone?\nSay.", options=["A\n2. B", "C\x1b[2J"], bypass=True)
    turn = meanwhile(world.results, agent, [ask, shell("touch after")])
    (row,) = pending(world)
    id, session_id, agent_id = row[:3]
    assert row[3:] == ["Which\tone?\nSay.", "A 2. B\nC"] and world.table("session/s/questions") == [row]
    assert (session_id, agent_id) == (world.read("session/s/id").strip(), world.read(f"{agent}/id").strip())
    assert world.texts(agent, "question") == ["Which\tone?\nSay.\n1. A 2. B\n2. C"]
    assert job(world) == ("needs-you", "Which one? Say.", "question")

    # It is no approval, holds no lock, and is closed to tools.
    assert world.read("bypass/pending/s") == ""
    with pytest.raises(OllieError, match="no request"):
        world.write("bypass/resolve", f"approve {id}\n")
    attempts = [shell(f"echo {id} 1 | ollie-9p rdwr {path}") for path in ("questions", "session/s/questions")]
    free, *refused = world.results(world.agent("b"), shell("echo free"), *attempts)
    assert free == "free\n" and all("permission denied" in text for text in refused)

    bad_answers = {id: "write the question's id", f"{id} \x1b[2J": "empty", f"{id} {'x' * 30_001}": "over 30,000"}
    for text, cause in (bad_answers | {"00000000 1": "no question"}).items():
        with pytest.raises(OllieError, match=cause):
            world.rdwr("questions", text)
    assert not (world.project / "after").exists()

    answers = [meanwhile(world.rdwr, "questions", f"{id} 2\r\n") for _ in range(6)]
    assert [answer.result() for answer in answers if not answer.exception(30)] == ["C"]
    assert turn.result(30)[0] == "The user answered: C" and (world.project / "after").exists()
    lines = events.lines()
    assert f".question.asked\t{id}\tWhich".encode() in next(lines)
    assert next(lines).endswith(f".question.answered\t{id}\tC".encode())
    assert world.read("questions") == "" and job(world)[0] == "done"


def test_a_question_is_asked_once_through_any_restart_and_what_follows_runs_once(world):
    world.limits(idle_seconds=0.3, tool_seconds=1)
    agent = world.agent()
    prompt = world.model.script([ASK, shell("echo ran >> tally; echo fine", timeout=60)], "done")
    world.write(f"{agent}/prompt", prompt)
    question = pending(world)
    for role in ("agent", "session", "gateway", "toolhost", "catalog"):
        world.kill(*world.pids(role))
        assert pending(world) == question
    world.kill_everything()
    world.start()
    assert pending(world) == question
    assert world.rdwr("questions", f"{question[0][0]} neither:\n  use files") == "neither:\n  use files"
    eventually(lambda: world.texts(agent) == ["done"])
    assert world.model.results(prompt) == ["The user answered: neither:\n  use files", "fine\n"]
    assert len(world.texts(agent, "question")) == 1 and (world.project / "tally").read_text() == "ran\n"


def test_a_stored_question_whose_agent_sleeps_is_listed_and_answered(world):
    world.limits(idle_seconds=0.3)
    sample = Path(__file__).parent / "questions/stored"
    for file in sample.glob("*/*"):
        text = file.read_text().replace("/project", str(world.project))
        os.utime(world.put(world.stored / "sessions" / file.relative_to(sample), text), (0, 0))
    eventually(lambda: not world.pids("agent"))
    ((_, _, _, *shown),) = world.table("questions")
    assert shown == ["Which database?", "SQLite\nPostgres"] and not world.pids("agent")

    assert "o s ctl resume" in world.command("o", "answer", "1").stdout and job(world)[0] == "paused"
    world.write("session/s/ctl", "resume")
    agent = "session/s/agent/a"
    assert eventually(lambda: world.texts(agent)) == ["ok"]
    assert world.texts(agent, "tool") == ["The user answered: yes", "The user answered: SQLite"]


def test_stop_ends_a_question_and_keeps_an_answer_that_was_given(world):
    agent = world.agent()
    turn = meanwhile(world.results, agent, [ASK, call("ask_user", question="And the port?"), shell("touch never")])
    first, second = (row[0] for row in pending(world, 2))
    world.rdwr("questions", f"{second} 2")
    world.write(f"{agent}/ctl", "stop\n")
    assert "stopped" in str(turn.exception(30)) and world.read("questions") == "" and job(world)[0] == "stopped"
    assert world.texts(agent, "tool")[:2] == ["no answer: the turn ended", "The user answered: 2"]
    with pytest.raises(OllieError, match="no question"):
        world.rdwr("questions", f"{first} 1")
    assert world.ask(agent, world.model.script("on we go")) == "on we go" and not (world.project / "never").exists()


def test_a_sub_agent_asks_the_owner_unless_nobody_is_there(world):
    agent = world.agent()
    task = world.model.script(ASK, "chosen")
    turn = meanwhile(world.results, agent, call("subagent_spawn", prompt=task))
    ((id, _, asker, *_),) = pending(world)
    assert asker != world.read(f"{agent}/id").strip() and job(world)[0] == "needs-you"
    world.kill(*world.pids("agent"))
    world.rdwr("session/s/questions", f"{id} 2")
    assert turn.result(30) == ["chosen\n"] and world.model.results(task) == ["The user answered: Postgres"]
    (shown,) = world.blocks(agent, "question")
    assert shown["id"] == id and shown["from"]

    prompt = world.model.script([ASK, call("subagent_spawn", prompt=task)], "assumed")
    assert world.ollie("run", prompt).stdout == "assumed\n"
    assert all(world.model.results(each)[0].startswith("Nobody is there") for each in (prompt, task))


def test_a_question_of_a_remote_session_outlasts_the_connection(world):
    sshd = Sshd(world)
    turn = meanwhile(world.results, sshd.agent(), [ASK, shell("pwd")])
    (question,) = pending(world)
    assert world.kill(*sshd.clients())
    world.rdwr("questions", f"{question[0]} 1")
    assert turn.result(60) == ["The user answered: SQLite", f"{sshd.project}\n"]


def test_the_owner_can_declare_such_a_tool_and_can_replace_the_shipped_one(world):
    world.tool("confirm", asksOwner=True, args={"properties": {"question": {"type": "string"}}})
    world.put(world.config / "tools/ask_user", "#!/bin/sh\necho from my program\n", 0o755)
    world.profile("mine", "confirm", "ask_user")
    turn = meanwhile(world.results, world.agent(agent="mine"), ASK, call("confirm"), call("confirm", question="Sure?"))
    world.rdwr("questions", f"{pending(world)[0][0]} yes")
    replaced, malformed, answered = turn.result(30)
    assert (replaced, answered) == ("from my program\n", "The user answered: yes")
    assert malformed.startswith("missing argument: question")


@pytest.mark.parametrize(
    ("options", "meant"),
    [(None, []), ('["a", "b"]', ["a", "b"]), ([8, 1.5], ["8", "1.5"]), (["a", " ", "a ", "\ud800"], ["a", "\ufffd"])],
)
def test_options_are_read_as_they_were_meant(options, meant):
    assert parse_question(json.dumps({"question": " Why? ", "options": options, "timeout": 5})) == ("Why?", meant)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"question": "\x1b[2J\n"}, "is empty"),
        ({"question": "x" * 4001}, "over 4000"),
        ({"question": ["a"]}, "type string"),
        ({"options": "a or b"}, "type array"),
        ({"options": [{"label": "a"}]}, "list of strings"),
        ({"options": list("0123456789")}, "over 9"),
        ({"options": ["x" * 301]}, "over 300"),
        ({"header": "DB"}, "unknown argument: header"),
    ],
)
def test_a_malformed_question_is_refused_with_the_cause(arguments, cause):
    with pytest.raises(OllieError, match=cause):
        parse_question(json.dumps({"question": "Why?"} | arguments))


def test_the_words_of_a_prompt_never_make_a_hint_to_ask():
    tools = [Tool("ask_user", "", {}, asks_owner=True), Tool("other", "", {})]
    assert select_tool_hint(tools, [0.9, 0.5], threshold=0.4).name == "other"


def test_a_number_chooses_an_option_unless_the_options_are_numbers():
    answers = ("2", "2.", "3", "0", "2 but slowly")
    assert [expand_answer(answer, ["a", "b"]) for answer in answers] == ["b", "b", "3", "0", "2 but slowly"]
    assert format_question("How many?", ["2", "4", "all"]) == "How many?\n- 2\n- 4\n- all"
    assert expand_answer("2", ["2", "4", "all"]) == "2"
