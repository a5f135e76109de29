"""A model that fails, says nothing or calls wrongly spoils neither the project nor the conversation."""

import json
import subprocess

import pytest

from protocol.errors import OllieError
from support.model import Call, Held, attempts, call, refuse, shell
from support.turns import next_request, next_request_texts


def cut_stream(exchange):
    exchange.delta({"content": "half an ans"})
    exchange.hang_up()


def ending(reason, **delta):
    return lambda exchange: exchange.finish_with(delta, reason)


def calls_with_ids(*ids):
    made = [
        {"index": n, "function": {"name": "shell", "arguments": json.dumps({"cmd": f"echo {n}"})}}
        | ({} if id is None else {"id": id})
        for n, id in enumerate(ids)
    ]
    return ending("tool_calls", tool_calls=made)


def test_transient_failures_are_retried_without_their_partial_text(world):
    agent = world.agent()
    prompt = world.model.script(attempts(cut_stream, refuse(429, "slow down", Retry_After=0.2), "whole"))
    assert world.ask(agent, prompt) == "whole"
    _, limited = world.texts(agent, "retry")
    assert "slow down" in limited and "0.2 s" in limited
    assert next_request_texts(world, agent, "assistant") == ["whole"] and "half an" not in world.read(f"{agent}/log")


@pytest.mark.parametrize("failure", [cut_stream, refuse(503, "overloaded"), ""], ids=["cut", "503", "empty"])
def test_a_failure_that_persists_fails_the_run(world, failure):
    world.limits(retries=1)
    done = world.ollie("run", prompt := world.model.script(failure))
    assert (done.returncode, done.stdout, world.model.count(prompt)) == (1, "", 2)
    assert "half an" not in done.stderr
    assert world.ollie("run", "--continue", world.model.script("better")).stdout == "better\n"


def test_a_wrong_key_is_not_tried_again(world):
    done = world.ollie("run", prompt := world.model.script(refuse(401, "Incorrect API key")))
    assert done.returncode != 0 and world.model.count(prompt) == 1
    assert "Incorrect API key" in done.stderr and "backends.conf" in done.stderr


def test_a_silent_model_is_asked_once_and_waited_for(world):
    world.limits(idle_seconds=0.3, tool_seconds=0.3)
    held = Held("at last")
    run = world.spawn("ollie", "run", prompt := world.model.script(held))
    assert held.reached.wait(60)
    # Longer than the other limits set here, and than httpx's own 5 s.
    with pytest.raises(subprocess.TimeoutExpired):
        run.wait(6)
    held.release()
    assert run.communicate(timeout=60)[0] == "at last\n" and world.model.count(prompt) == 1


@pytest.mark.parametrize("before", ["", "half an ans"])
def test_model_seconds_ends_a_silence(world, before):
    world.limits(model_seconds=0.5, retries=0)
    done = world.ollie("run", world.model.script(Held("never", before)))
    assert (done.returncode, done.stdout) == (1, "") and "raise model_seconds" in done.stderr


def test_an_empty_reply_is_asked_for_again_and_never_sent_back(world):
    agent = world.agent()
    only_thought = ending("stop", reasoning_content="hmm")
    assert world.ask(agent, world.model.script(attempts(" \n", only_thought, "words"))) == "words"
    assert next_request_texts(world, agent, "assistant") == ["words"]


OVERLOADED = refuse(503, "overloaded", Retry_After=0)


@pytest.mark.parametrize(
    "failures",
    [("", OVERLOADED, OVERLOADED), (OVERLOADED, OVERLOADED, ""), (OVERLOADED, "", OVERLOADED, "", OVERLOADED)],
    ids=["empty first", "empty last", "alternating"],
)
def test_empty_replies_and_failed_requests_are_counted_apart(world, failures):
    world.limits(retries=3)
    assert world.ask(world.agent(), world.model.script(attempts(*failures, "words"))) == "words"


@pytest.mark.parametrize(
    ("failures", "error", "requests"),
    [((OVERLOADED, ""), "answered with nothing", 1 + 3), (("", OVERLOADED), "overloaded", 1 + 4)],
    ids=["empty", "503"],
)
def test_each_kind_of_failure_keeps_its_own_limit(world, failures, error, requests):
    world.limits(retries=3)
    with pytest.raises(OllieError, match=error):
        world.ask(world.agent(), prompt := world.model.script(attempts(*failures)))
    assert world.model.count(prompt) == requests


def test_the_output_limit_is_named(world):
    agent = world.agent()
    with pytest.raises(OllieError, match="maxTokens"):
        world.ask(agent, prompt := world.model.script(ending("length", reasoning_content="hmm")))
    assert world.model.count(prompt) == 1


def test_a_wrong_call_runs_nothing_and_the_model_is_told_why(world):
    agent = world.agent()
    wrong = [
        (Call("file_write", '{"path":"a","content":"x'), "cut off"),
        (Call("shell", '["touch a"]'), "JSON object"),
        (Call("shell", "null"), "JSON object"),
        (Call("shell", '{"cmd":' + "[" * 5000), "JSON object"),
        (Call("shell", ""), "cmd"),
        (call("file_write", path="a"), "content"),
        (call("shel", cmd="touch a"), "unknown tool"),
        (call("../shell x", cmd="touch a"), "unknown tool"),
        (call("", cmd="touch a"), "unknown tool"),
    ]
    *told, last = world.results(agent, [*(made for made, _ in wrong), shell("echo fine")])
    for (_, cause), result in zip(wrong, told, strict=True):
        assert cause in result
    assert last == "fine\n" and not list(world.project.iterdir())
    assert [bool(block.get("isError")) for block in world.blocks(agent, "tool")] == [True] * len(wrong) + [False]


def test_ever_new_wrong_calls_are_bounded(world):
    steps = [[call(f"tool{n}"), Call("shell", f'{{"cmd":"{n}'), call("shell", n=n)][n % 3] for n in range(40)]
    with pytest.raises(OllieError, match="nothing new"):
        world.ask(world.agent(), prompt := world.model.script(*steps))
    assert world.model.count(prompt) == 8


def test_calls_get_ids_of_their_own_when_the_models_will_not_do(world):
    agent = world.agent()
    steps = calls_with_ids("x", "x"), calls_with_ids("x", None, ""), calls_with_ids("a b", "y" * 99)
    assert "".join(world.results(agent, *steps)).split() == list("0101201")
    ids = [m["tool_call_id"] for m in next_request(world, agent)["messages"] if m["role"] == "tool"]
    assert len(set(ids)) == 7 and all(id.isalnum() and len(id) <= 40 for id in ids)


def test_what_is_not_text_is_replaced_wherever_it_enters(world):
    world.put(world.config / "prompts/default.md", b"sys\xfftem")
    world.put(world.project / "bad\udcffname", "")
    agent = world.agent()
    prompt = world.model.script(
        attempts(refuse(500, "err\ud800or", Retry_After=0), shell(r"printf 'a\377b'; ls")),
        Call("shell", r'{"cmd":"echo c\ud800d"}'),
        Call("shell", '{"cmd":"echo e\udc00f"}'),
        call("sh\ud800ll"),
        ending("stop", reasoning_content="\udc00", content="g\ud800h"),
    )
    world.command("sh", "-c", rf"printf 'pl\377an' | ollie-9p write {agent}/plan")
    done = world.ollie("run", "--session", "s", f"{prompt} i\udcffj", env=world.env | {"LC_X": "\udcff"})
    assert (done.returncode, done.stdout) == (0, "g\ufffdh\n")
    world.restart()
    shown = json.dumps(next_request(world, agent)["messages"], ensure_ascii=False)
    for text in ("sys?tem", "pl?an", "i?j", "a?b", "bad?name", "c?d", "e?f", "g?h"):
        assert text.replace("?", "\ufffd") in shown


def test_a_template_that_wants_alternating_roles_survives_a_failure_a_compaction_and_a_restart(world):
    def template(exchange):
        spoken = [m["role"] for m in exchange.messages[1:] if m["role"] != "tool" and not m.get("tool_calls")]
        if spoken != ["user", "assistant"] * (len(spoken) // 2) + ["user"]:
            return refuse(500, "Jinja Exception: Conversation roles must alternate user/assistant/user/assistant/...")
        return None

    world.model.brain = template
    agent = world.agent()
    for steps in ([refuse(401, "no")], [shell("seq 3000"), refuse(401, "no")]):
        with pytest.raises(OllieError, match="401"):
            world.ask(agent, world.model.script(*steps))
    assert world.ask(agent, world.model.script("one")) == "one"
    world.rdwr(f"{agent}/ctl", "compact")
    world.restart()
    assert world.ask(agent, world.model.script("two")) == "two"
    assert any(text.startswith("Compacted") for text in world.texts(agent, "info")) and not world.texts(agent, "retry")
