"""Compaction, against a model that refuses requests longer than its window."""

import itertools
import json
from pathlib import Path

import pytest

from protocol.errors import OllieError
from support.model import Held, attempts, call, refuse
from support.world import eventually, meanwhile

TOO_LONG = refuse(400, "This model's maximum context length is less than that")
TASK = "count the purple herons"
SUMMARY = "Many herons were counted."


class WindowedModel:
    """A model with a real window. It calls a tool so many times and answers, and writes summaries."""

    def __init__(self, world, window, rounds, output=3000, text_chars=1500, **backend):
        self.window = self.summary_window = window
        self.summary, self.text_chars = SUMMARY, text_chars
        self.requests, self.summaries, self.refused = [], [], 0
        self.too_long = TOO_LONG
        self.rounds = iter(range(rounds))
        world.backend(**{"context": window} | backend)
        schema = {"properties": {"n": {}}}
        world.tool("look", cmd=f'read -r n; printf %s%0{output}d "$n" 0', args=schema, scope="read")
        world.profile("counter", "look", maxSteps=5000)
        world.model.brain = self
        self.agent = world.agent(agent="counter")

    def __call__(self, exchange):
        working = bool(exchange.body.get("tools"))
        if exchange.size // 4 > (self.window if working else self.summary_window):
            self.refused += 1
            return self.too_long
        (self.requests if working else self.summaries).append(exchange.body)
        if not working:
            return self.summary
        if (number := next(self.rounds, None)) is None:
            return "all done"
        return lambda exchange: (
            exchange.delta({"content": "m" * self.text_chars}),
            exchange.play(call("look", n=number)),
        )

    def shown(self, number=-1):
        return "\n".join(message["content"] or "" for message in self.requests[number]["messages"][1:])


def notes(world, agent, start):
    return [text for text in world.texts(agent, "info") if text.startswith(start)]


def test_a_long_turn_is_compacted_again_and_again_and_forgets_nothing_that_matters(world):
    model = WindowedModel(world, 8000, rounds=40, compaction_model="cheap")
    world.write(f"{model.agent}/plan", "polish the lantern")
    world.write("session/s/plan", "paint the boat")
    assert world.ask(model.agent, TASK) == "all done" and not model.refused
    assert len(notes(world, model.agent, "Compacted")) >= 2
    assert all(TASK in model.shown(n) and "polish the lantern" in model.shown(n) for n in range(41))
    for kept in (SUMMARY, "paint the boat", '{"n": 39}' + "0" * 3000):
        assert kept in model.shown()
    assert {body["model"] for body in model.summaries} == {"cheap"}
    assert {body["model"] for body in model.requests} == {"m"}
    assert SUMMARY in json.dumps(model.summaries[-1]), "a summary must build on the one before"
    assert world.texts(model.agent, "tool") == [f'{{"n": {n}}}' + "0" * 3000 for n in range(40)]

    # A request differs from the last one before its end only where the transcript tells of a compaction.
    roles = "".join(block["role"][0] for block in world.blocks(model.agent))
    announced = ["i" in between for between in roles.split("a")[1:-1]]
    histories = [body["messages"] for body in model.requests]
    assert [new[: len(old)] != old for old, new in itertools.pairwise(histories)] == announced


def test_old_output_is_shortened_before_anything_is_summarised(world):
    model = WindowedModel(world, 10_000, rounds=14, output=4000, text_chars=1)
    assert world.ask(model.agent, TASK) == "all done"
    assert notes(world, model.agent, "Shortened") and not model.summaries and not model.refused
    assert all(f'{{"n": {number}}}' in model.shown() for number in range(14))


@pytest.mark.parametrize("told", [None, 1_000_000], ids=["unknown", "wrong"])
def test_the_window_is_learned_from_the_providers_error(world, told):
    model = WindowedModel(world, 8000, rounds=40, context=told)
    assert world.ask(model.agent, TASK) == "all done"
    assert 1 <= model.refused <= 3 and TASK in model.shown()


@pytest.mark.parametrize("status", [400, 500])
def test_an_overflow_is_found_in_words_that_say_nothing_of_it(world, status):
    world.limits(retries=0)
    model = WindowedModel(world, 8000, rounds=12, context=10**6)
    model.too_long = refuse(status, "Fehler 1261")
    assert world.ask(model.agent, TASK) == "all done" and model.refused
    assert notes(world, model.agent, ("Shortened", "Compacted"))


def test_an_error_that_a_shorter_request_gets_too_costs_no_context(world):
    agent = world.agent()
    prompt = world.model.script(call("shell", cmd="seq 3000"), refuse(400, "Fehler 1210"))
    with pytest.raises(OllieError, match=r"Fehler 1210; check the backend's model and the profile's settings$"):
        world.ask(agent, prompt)
    assert world.model.count(prompt) == 3 and not notes(world, agent, ("Shortened", "Compacted"))


def test_a_call_written_as_text_is_no_summary(world):
    model = WindowedModel(world, 8000, rounds=20)
    model.summary = '<tool_call>{"name": "look", "arguments": {"n": 1}}</tool_call>'
    assert world.ask(model.agent, TASK) == "all done"
    assert notes(world, model.agent, "The model wrote no summary") and "tool_call" not in model.shown()


def test_one_result_larger_than_the_window_is_cut(world):
    model = WindowedModel(world, 4000, rounds=2, output=30_000)
    assert world.ask(model.agent, TASK) == "all done"
    assert TASK in model.shown() and '{"n": 1}' in model.shown()


def test_a_history_too_long_for_one_summary_is_summarised_in_pieces(world):
    model = WindowedModel(world, 100_000, rounds=12, text_chars=4000)
    world.ask(model.agent, TASK)
    model.summary_window = 4000
    world.rdwr(f"{model.agent}/ctl", "compact\n")
    assert model.refused and len(model.summaries) > 1 and TASK in json.dumps(model.summaries[0])
    world.ask(model.agent, "go on")
    assert SUMMARY in model.shown()


@pytest.mark.parametrize("failure", [TOO_LONG, refuse(401, "no"), call("look")], ids=["too long", "refused", "a call"])
def test_an_outline_stands_in_when_the_model_writes_no_summary(world, failure):
    model = WindowedModel(world, 8000, rounds=16)
    model.summary = failure
    assert world.ask(model.agent, TASK) == "all done" and not model.refused
    assert notes(world, model.agent, "The model wrote no summary")
    assert TASK in model.shown() and "CALL look" in model.shown()


def test_a_summary_is_still_written_after_an_empty_reply_and_two_failed_requests(world):
    model = WindowedModel(world, 100_000, rounds=6)
    world.ask(model.agent, TASK)
    overloaded = refuse(503, "overloaded", Retry_After=0)
    model.summary = attempts("", overloaded, overloaded, SUMMARY)
    world.rdwr(f"{model.agent}/ctl", "compact\n")
    world.ask(model.agent, "go on")
    assert SUMMARY in model.shown() and not notes(world, model.agent, "The model wrote no summary")


def test_a_turn_waits_for_its_summary_in_an_outage(world):
    world.limits(retries=0, wait_minutes=60)
    model = WindowedModel(world, 8000, rounds=20)
    model.summary = attempts(refuse(503, "overloaded"), SUMMARY)
    assert world.ask(model.agent, TASK) == "all done"
    assert SUMMARY in model.shown() and not notes(world, model.agent, "The model wrote no summary")


def test_a_prompt_over_the_threshold_stays_whole_and_causes_no_loop(world):
    model = WindowedModel(world, 20_000, rounds=20, output=200, text_chars=300)
    prompt = " ".join(f"h{number:05}" for number in range(9000))
    assert world.ask(model.agent, prompt) == "all done"
    assert all(prompt in model.shown(number) for number in range(21))
    assert len(model.summaries) <= 4


def test_a_prompt_over_the_window_fails_at_once_and_spoils_no_later_turn(world):
    model = WindowedModel(world, 4000, rounds=0)
    with pytest.raises(OllieError, match="maximum context length"):
        world.ask(model.agent, "heron " * 10_000)
    assert model.refused <= 2
    assert world.ask(model.agent, TASK) == "all done" and TASK in model.shown()


def test_a_prompt_over_the_window_spoils_no_later_turn_whatever_the_server_calls_it(world):
    world.backend(context=8000)
    world.model.brain = lambda exchange: refuse(400, "no") if exchange.size // 4 > 8000 else None
    agent = world.agent()
    with pytest.raises(OllieError):
        world.ask(agent, "heron " * 10_000)
    assert world.ask(agent, TASK) == "ok"


def test_the_size_after_a_compaction_is_that_of_the_next_request(world):
    agent, held = world.agent(), Held("late")
    for _ in range(4):
        world.ask(agent, world.model.script("heron " * 300))
    answer = meanwhile(world.ask, agent, world.model.script(held))
    assert held.reached.wait(30)
    size = pytest.approx(int(world.rdwr(f"{agent}/ctl", "compact\n").split()[2]), rel=0.1)
    held.release()
    assert answer.result(30) == "late"
    world.restart()
    assert int(world.pairs(f"{agent}/stats")["ctxsz"]) == size
    world.ask(agent, "go on")
    assert int(world.pairs(f"{agent}/stats")["ctxsz"]) == size


def test_stop_ends_a_compaction_that_prompts_wait_for(world):
    model = WindowedModel(world, 100_000, rounds=6)
    world.ask(model.agent, TASK)
    model.summary = held = Held(SUMMARY)
    compaction = meanwhile(world.rdwr, f"{model.agent}/ctl", "compact\n")
    assert held.reached.wait(30)
    world.write(f"{model.agent}/ctl", "stop\n")
    assert "stopped" in str(compaction.exception(30))
    assert world.ask(model.agent, "go on") == "all done" and SUMMARY not in model.shown()
    held.release()


def test_compacting_by_ctl_only_appends_and_a_restart_gives_the_same_request(world):
    model = WindowedModel(world, 100_000, rounds=6)
    assert world.rdwr(f"{model.agent}/ctl", "compact\n") == "0 -> 0 tokens" and not model.summaries
    world.ask(model.agent, TASK)
    stored, blocks = world.journal(model.agent).read_bytes(), world.blocks(model.agent)
    before, _, after, _ = world.rdwr(f"{model.agent}/ctl", "compact\n").split()
    assert int(after) < int(before) / 2
    assert world.journal(model.agent).read_bytes().startswith(stored)
    assert world.blocks(model.agent)[:-1] == blocks

    world.model.brain, held = lambda exchange: None, Held("never")
    world.write(f"{model.agent}/prompt", prompt := world.model.script(attempts(held, "again")))
    assert held.reached.wait(30)
    first = world.model.request(prompt)
    world.restart()
    eventually(lambda: world.model.count(prompt) == 2)
    held.release()
    assert world.model.request(prompt) == first and SUMMARY in json.dumps(first)


def test_an_agent_killed_while_it_summarises_goes_on_with_the_newest_plan(world):
    model = WindowedModel(world, 8000, rounds=16)
    model.summary = attempts(
        lambda exchange: world.kill(*world.pids("agent")),
        lambda exchange: (world.write(f"{model.agent}/plan", "a late plan"), exchange.play(SUMMARY)),
        SUMMARY,
    )
    assert world.ask(model.agent, TASK) == "all done"
    first = next(model.shown(number) for number in range(17) if SUMMARY in model.shown(number))
    assert "a late plan" in first and len(world.texts(model.agent, "tool")) == 16


@pytest.mark.timeout(400)
def test_two_thousand_rounds_take_no_more_memory_than_two_hundred(world):
    model, resident = WindowedModel(world, 16_000, rounds=2000, output=4000), {}

    def rounds():
        for number in range(2000):
            if number in (200, 1999):
                statuses = [Path(f"/proc/{pid}/status").read_text() for pid in world.pids()]
                resident[number] = sum(int(text.split("RssAnon:")[1].split()[0]) for text in statuses)
            model.requests.clear()
            yield number

    model.rounds = rounds()
    assert world.ask(model.agent, TASK) == "all done" and TASK in model.shown()
    assert world.journal(model.agent).stat().st_size > 11 << 20
    print(f"KiB in all actors, by round: {resident}")
    assert resident[1999] - resident[200] < 4 << 10


@pytest.mark.parametrize(("context", "is_compacted"), [(None, True), (1_000_000, False)])
def test_an_unknown_window_is_compacted_before_openais_higher_rate(world, context, is_compacted):
    world.backend(context=context)
    agent = world.agent()
    world.ask(agent, "words " * 40_000)
    world.ask(agent, world.model.script(lambda exchange: exchange.finish_with({"content": "ok"}, "stop", 250_000)))
    assert not notes(world, agent, "Compacted")
    world.ask(agent, "go on")
    assert bool(notes(world, agent, "Compacted")) == is_compacted
