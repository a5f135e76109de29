"""The order of a turn's work, and what its owner can do to it while it runs."""

import pytest

from protocol.errors import OllieError
from support.model import Held, attempts, call, refuse, shell
from support.turns import WAIT, let_go, next_request_texts, queue, until_waiting
from support.world import eventually, meanwhile


def test_calls_run_side_by_side_and_return_in_order(world):
    world.tool("look", cmd="ollie-tool shell", scope="read", args={"properties": {"cmd": {"type": "string"}}})
    world.profile("default", "look")
    # The first cannot end until the second has.
    calls = [call("look", cmd=f"{WAIT}; echo first"), call("look", cmd="echo second; touch go")]
    assert [text.strip() for text in world.results(world.agent(), calls)] == ["first", "second"]


def test_calls_that_conflict_keep_their_order(world):
    calls = [call("file_write", path="n", content="0")]
    calls += [call("file_edit", path="n", old_string=str(n), new_string=str(n + 1)) for n in range(5)]
    assert world.results(world.agent(), [*calls, shell("cat n")])[-1] == "5"


def test_prompts_run_in_order_and_a_stop_ends_only_the_first(world):
    agent, held = world.agent(), Held("never")
    prompts = [world.model.script(step) for step in (held, "two", "taken back", "three")]
    queue(world, agent, prompts[0], held)
    world.write(f"{agent}/prompt", prompts[2])
    world.write(f"{agent}/prompt", prompts[1])
    assert world.read(f"{agent}/fifo").strip() == prompts[2]
    last = meanwhile(world.ask, agent, prompts[3])
    eventually(lambda: world.pairs(f"{agent}/stats")["queued"] == "2")
    world.write(f"{agent}/ctl", "stop\n")
    assert last.result(60) == "three"
    assert world.texts(agent) == ["two", "three"]


def test_a_stop_during_the_first_of_two_calls_gives_both_a_result(world):
    agent = world.agent()
    prompt = world.model.script([shell(f"echo begun; {WAIT}"), shell("touch second")])
    turn = meanwhile(world.ask, agent, prompt)
    until_waiting(world)
    world.write(f"{agent}/ctl", "stop\n")
    with pytest.raises(OllieError, match="stopped"):
        turn.result(60)
    assert not world.processes("until [ -e go ]") and not (world.project / "second").exists()
    first, second = next_request_texts(world, agent, "tool")
    assert "begun" in first and second
    assert world.model.count(prompt) == 1


@pytest.mark.parametrize(("field", "kept"), [("reasoning_content", []), ("content", ["So far"])])
def test_a_stop_keeps_the_text_so_far_and_never_an_empty_message(world, field, kept):
    agent = world.agent()
    world.write(f"{agent}/prompt", world.model.script(Held("never", "So far", field)))
    assert any(b"So far" in line for line in world.connect().open(f"{agent}/chat.raw").lines())
    world.write(f"{agent}/ctl", "stop\n")
    assert next_request_texts(world, agent, "assistant") == kept


def test_a_stop_ends_the_wait_for_a_retry(world):
    agent = world.agent()
    prompt = world.model.script(attempts(refuse(429, "slow down", Retry_After=110), "late"))
    world.write(f"{agent}/prompt", prompt)
    eventually(lambda: world.texts(agent, "retry"))
    world.write(f"{agent}/ctl", "stop\n")
    assert next_request_texts(world, agent, "assistant") == [] and world.model.count(prompt) == 1


def test_an_injection_comes_with_the_next_result(world):
    agent, prompt = world.agent(), world.model.script(shell(WAIT), "done")
    turn = meanwhile(world.ask, agent, prompt)
    until_waiting(world)
    world.write(f"{agent}/ctl", "inject use tabs\n")
    let_go(world)
    assert turn.result(60) == "done"
    result, said = world.model.request(prompt)["messages"][-2:]
    assert (result["role"], said["content"]) == ("tool", "use tabs")
    assert world.model.count(prompt) == 2


def test_an_injection_during_the_last_answer_is_answered_in_that_turn(world):
    agent, held = world.agent(), Held("first")
    turn = meanwhile(world.ask, agent, world.model.script(held, "second"))
    assert held.reached.wait(60)
    world.write(f"{agent}/ctl", "inject one more thing\n")
    held.release()
    assert turn.result(60) == "second"
    assert world.pairs(f"{agent}/stats")["turns"] == "1"


def test_an_injection_into_an_idle_agent_is_a_prompt(world):
    agent = world.agent()
    world.write(f"{agent}/ctl", f"inject {world.model.script('heard')}\n")
    assert eventually(lambda: world.texts(agent)) == ["heard"]


def test_max_steps_ends_the_turn_and_the_next_prompt_goes_on(world):
    agent = world.agent(maxSteps=2)
    prompt = world.model.script(*[shell(f"echo {n}") for n in range(5)])
    with pytest.raises(OllieError, match="maxSteps"):
        world.ask(agent, prompt)
    assert next_request_texts(world, agent, "tool") == ["0\n", "1\n"]


def test_a_model_that_repeats_itself_is_warned_and_then_stopped(world):
    prompt = world.model.script(*[shell("echo a"), shell("echo b")] * 20)
    done = world.ollie("run", prompt)
    assert (done.returncode, done.stdout) == (1, "") and "repeating itself" in done.stderr
    assert world.model.count(prompt) == 10
    assert sum("nothing new" in (m["content"] or "") for m in world.model.request(prompt)["messages"]) == 1


def test_polling_something_that_changes_is_no_repetition(world):
    agent = world.agent()
    assert world.ask(agent, world.model.script(*[shell("echo >>n; wc -l <n")] * 12, "done")) == "done"
    assert not world.texts(agent, "stalled")


def test_an_injection_is_not_swallowed_by_a_turn_that_reaches_a_limit(world):
    agent = world.agent(maxSteps=1)
    world.write(f"{agent}/prompt", world.model.script(shell(WAIT)))
    until_waiting(world)
    world.write(f"{agent}/ctl", f"inject {world.model.script('heard')}\n")
    let_go(world)
    assert next_request_texts(world, agent, "assistant")[-1] == "heard"
