"""Only a whole answer ends a turn as done, and the outcome says what the turn really did."""

import json

import pytest

from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.answer_text import join_parts
from protocol.errors import OllieError
from support.model import Call, Held, attempts, call, refuse, shell
from support.turns import WAIT, let_go, until_waiting
from support.world import meanwhile

CALL = '{"name": "shell", "arguments": {"cmd": "touch made"}}'
WRITTEN = f"<tool_call>\n{CALL}\n</tool_call>"
DOUBTFUL = f"Voici :\n\n```json\n{CALL}\n```\n\nC'est tout."


def cut(text):
    return lambda exchange: exchange.finish_with({"content": text}, "length")


def last_line(done):
    return done.stderr.splitlines()[-1]


def outcomes(world, agent):
    return [json.loads(line) for line in world.read(f"{agent}/outcomes").splitlines()]


def test_a_written_call_is_sent_again_properly_and_each_real_call_renews_the_tries(world):
    steps = [WRITTEN, cut(WRITTEN[:40]), DOUBTFUL, shell("touch a"), WRITTEN, shell("touch b"), "Made."]
    done = world.ollie("run", world.model.script(*steps))
    assert (done.returncode, done.stdout) == (0, "Made.\n")
    assert sorted(path.name for path in world.project.iterdir()) == ["a", "b"]
    assert done.stderr.index("</tool_call>") < done.stderr.index("wrote a tool call as text")
    assert last_line(done).startswith("done: 2 tools ran, 2 files changed; ")


@pytest.mark.parametrize("reply", [WRITTEN, DOUBTFUL])
def test_a_model_that_only_writes_its_calls_fails_the_run(world, reply):
    done = world.ollie("run", prompt := world.model.script(*[reply] * 9))
    assert (done.returncode, done.stdout, world.model.count(prompt)) == (1, "", 4)
    assert "wrote its tool calls as text" in done.stderr and not list(world.project.iterdir())
    assert last_line(done).startswith("failed: no tool ran")


def test_a_quoted_call_is_an_answer_at_once_or_when_the_model_confirms_it(world):
    agent = world.agent()
    explained = f"Such a call looks like this:\n\n```json\n{CALL}\n```"
    assert world.ask(agent, world.model.script(explained)) == explained
    assert world.ask(agent, prompt := world.model.script(DOUBTFUL, "Quoted.")) == DOUBTFUL
    assert "QUOTED" in world.model.request(prompt)["messages"][-1]["content"]
    assert world.ask(agent, world.model.script("Quoted.")) == "Quoted."
    assert not list(world.project.iterdir())


def test_a_cut_answer_is_continued_within_a_bound(world):
    agent = world.agent()
    assert world.ask(agent, world.model.script(cut("One, two, th"), cut("One, two, three"), ", four")) == (
        "One, two, three, four"
    )
    assert world.ask(agent, world.model.script(cut("Next I"), shell("true"), "Done.")) == "Done."
    assert world.ask(agent, world.model.script(cut('{"name'), CALL[6:], "I cannot.")) == "I cannot."
    with pytest.raises(OllieError, match=r"^the answer was cut off.*maxTokens"):
        world.ask(agent, prompt := world.model.script(*[cut("la ")] * 9))
    assert world.model.count(prompt) == 4
    with pytest.raises(OllieError, match="cut off"):
        world.rdwr("generate", world.model.script(cut("la")))


LONG = "The first line is whole.\n    The second one goes on for a good while, and is"


@pytest.mark.parametrize(
    "continuation",
    [" cut.", "one goes on for a good while, and is cut.", f"{LONG.splitlines()[1]} cut.", f"\n{LONG} cut."],
    ids=["nothing", "last words", "last line", "everything"],
)
def test_what_a_continuation_repeats_is_dropped(continuation):
    assert join_parts(LONG, continuation) == f"{LONG} cut."


@pytest.mark.parametrize(
    ("flawed", "last", "ending"),
    [([cut("a "), cut("b "), cut("c ")], "d", "a b c d"), ([WRITTEN] * 3, WRITTEN, "4 times")],
    ids=["cut", "written"],
)
def test_a_crash_right_after_a_flawed_reply_neither_ends_the_turn_nor_renews_its_tries(world, flawed, last, ending):
    agent = world.agent()
    held = Held("never")
    world.write(f"{agent}/prompt", prompt := world.model.script(*flawed, attempts(held, last)))
    assert held.reached.wait(60)
    journal = world.journal(agent)
    world.kill_everything()
    *lines, follow_up = journal.read_bytes().splitlines(keepends=True)
    assert isinstance(journal_file.parse_record(follow_up), records.ModelNotified)
    journal.write_bytes(b"".join(lines))

    world.start()
    assert world.ask(agent, world.model.script("next")) == "next"
    outcome, _ = outcomes(world, agent)
    assert ending in outcome["reply"] + outcome["error"]
    assert world.model.count(prompt) == 5


def test_the_outcome_has_the_calls_that_ran_and_the_files_that_they_changed(world):
    world.put(world.project / "old", "x")
    world.put(world.project / "same", "x")
    agent = world.agent()
    calls = [
        shell(r"rm old; printf x >same; mkdir -p d/e; touch d/new $(printf 'b\377')"),
        Call("shell", "{"),
        call("no"),
    ]
    turn = meanwhile(world.ask, agent, world.model.script(calls, shell(WAIT), refuse(400, "no")))
    until_waiting(world)
    world.kill(*world.pids("agent"))
    (world.project / "waiting").unlink()
    let_go(world)
    with pytest.raises(OllieError):
        turn.result(60)
    world.ask(agent, world.model.script("nothing"))

    world.restart()
    first, second = outcomes(world, agent)
    assert (first["tools"], first["changed"]) == (2, ["b\ufffd", "d/new", "go", "old"])
    assert (second["tools"], second["changed"], second["changed_incomplete"]) == (0, [], False)


def test_the_last_line_claims_no_more_than_is_known(world):
    denied = world.ollie("run", world.model.script(shell("touch a", bypass=True), "Made."))
    assert last_line(denied).startswith("done: no tool ran")
    untracked = world.ollie("run", "--ephemeral", world.model.script(shell("touch a"), "Made."))
    assert last_line(untracked).startswith("done: 1 tool ran, files may have changed; ")


def test_reasoning_without_its_opening_tag_is_stored_apart_from_the_answer(world):
    agent = world.agent()
    assert world.ask(agent, world.model.script(f"Maybe {WRITTEN}? No.\n</think>\n\n4")) == "4"
    assert world.texts(agent) == ["4"] and "Maybe" in world.texts(agent, "reasoning")[0]


def test_a_goal_gives_the_whole_answer_and_what_its_team_did(world):
    finish = shell("touch a; echo complete | ollie-9p write session/$OLLIE_SESSION_ID/goalstatus")
    goal = world.model.script(finish, cut("One, "), "two.")
    done = world.ollie("run", "--workflow", "conductor", "--agent", "default", goal)
    assert done.stdout == "One, two.\n" and last_line(done).startswith("done: 1 tool ran, 1 file changed; ")
