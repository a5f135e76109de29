"""`--max-steps`, `--max-cost` and `--time-limit`, which the service holds a whole job to."""

import json

import pytest

from protocol.errors import OllieError
from support.model import Held, call, refuse, shell
from support.world import eventually

TWO_AGENTS = """#!/bin/sh
for name in first second; do
    echo "name=$name" | ollie-9p rdwr "session/$OLLIE_SESSION_ID/agent/new"
    ollie-9p read "session/$OLLIE_SESSION_ID/goal" | ollie-9p rdwr "session/$OLLIE_SESSION_ID/agent/$name/prompt"
done
echo complete | ollie-9p write "session/$OLLIE_SESSION_ID/goalstatus"
"""


def steps(count):
    return [shell(f"echo {number}") for number in range(count)]


def job(world, name):
    _, _, state, detail, *_ = world.table(f"session/{name}/job")[0]
    return state, detail


def failure(world, name):
    eventually(lambda: job(world, name)[0] == "failed")
    return job(world, name)[1]


def test_max_steps_ends_this_prompt_and_not_the_next(shared):
    limited = shared.model.script(*steps(5))
    failed = shared.ollie("run", "--session", "steps", "--max-steps", "2", limited)
    assert (failed.returncode, failed.stdout) == (1, "") and "limit of 2 steps (--max-steps)" in failed.stderr
    assert shared.model.count(limited) == 2
    assert shared.ollie("run", "--session", "steps", shared.model.script(*steps(3), "free")).stdout == "free\n"
    again = shared.ollie("run", "--session", "steps", "--max-steps", "2", shared.model.script(*steps(1), "afresh"))
    assert again.stdout == "afresh\n"


def test_steps_are_counted_through_a_crash_with_nobody_attached(world):
    prompt = world.model.script(*steps(2), held := Held(shell("true")), shell("touch too-far"))
    world.ollie("run", "-d", "--session", "left", "--max-steps", "3", prompt)
    assert held.reached.wait(60)
    world.kill_everything()
    held.release()
    world.start()
    assert "--max-steps" in failure(world, "left") and not (world.project / "too-far").exists()


def test_sub_agents_and_the_turns_of_background_processes_count(shared):
    shared.profile("boss", "shell", "subagent_spawn")
    grandchild = shared.model.script(*steps(9))
    child = shared.model.script(call("subagent_spawn", prompt=grandchild), *steps(9))
    prompt = shared.model.script(call("subagent_spawn", prompt=child), "never")
    failed = shared.ollie("run", "--agent", "boss", "--max-steps", "4", prompt)
    assert failed.returncode == 1 and "--max-steps" in failed.stderr.splitlines()[-2]
    assert list(map(shared.model.count, (prompt, child, grandchild))) == [1, 1, 2]

    prompt = shared.model.script(shell("true", background=True), "Started.", *steps(9))
    failed = shared.ollie("run", "--wait", "--max-steps", "3", prompt)
    assert failed.returncode == 1 and "--max-steps" in failed.stderr and shared.model.count(prompt) == 4


def test_the_agents_of_a_workflow_share_the_limit_and_the_next_goal_has_none(shared):
    shared.put(shared.config / "workflows/two", TWO_AGENTS, 0o755)
    goal = shared.model.script(*steps(3), "mine is done")
    failed = shared.ollie("run", "--session", "pair", "--workflow", "two", "--max-steps", "5", goal)
    assert failed.returncode == 1 and "--max-steps" in failure(shared, "pair")
    assert shared.model.count(goal) == 4 + 2
    shared.write("session/pair/goal", shared.model.script(*steps(6), "free"))
    assert shared.read("session/pair/goalwait") == "complete\n"


def test_max_cost_counts_this_run_alone_and_never_fails_to_hold_in_silence(world):
    world.backend(model="claude-unheard-of-9")
    unpriced = world.ollie("run", "--max-cost", "1", world.model.script(*steps(3)))
    assert unpriced.returncode == 2 and "--max-cost cannot hold" in unpriced.stderr

    world.backend(price_input=0, price_output=120_000)  # The scripted model counts 5 tokens for each reply.
    assert world.ollie("run", "--session", "s", world.model.script(*steps(2), "ok")).returncode == 0
    failed = world.ollie("run", "--session", "s", "--json", "--max-cost", "1", world.model.script(*steps(5)))
    result = json.loads(failed.stdout.splitlines()[-1])
    assert (failed.returncode, result["cost"]) == (1, pytest.approx(1.2)) and "$1 (--max-cost)" in result["content"]


def test_nothing_outlasts_the_time_limit(world):
    world.put(world.config / "workflows/stuck", "#!/bin/sh\nexec sleep 984\n", 0o755)
    world.profile("boss", "shell", "subagent_spawn")
    world.start()
    held = Held("late")
    jobs = {
        "tool": [world.model.script(shell("exec sleep 981"))],
        "model": [world.model.script(held)],
        "outage": [world.model.script(refuse(429, "Rate limit reached", Retry_After=3600))],
        "approval": [world.model.script(shell("true", bypass=True))],
        "awaited": ["--wait", world.model.script(shell("exec sleep 982", background=True), "Started.")],
        "child": [
            *("--agent", "boss"),
            world.model.script(call("subagent_spawn", prompt=world.model.script(shell("exec sleep 983")))),
        ],
        "workflow": ["--workflow", "stuck", "hello"],
    }
    for name, words in jobs.items():
        assert world.ollie("run", "-d", "--session", name, "--time-limit", "4s", *words).returncode == 0
    for name in jobs:
        assert "time limit of 4 s (--time-limit)" in failure(world, name), name
    eventually(lambda: not world.processes("sleep 98"))
    held.release()


def test_the_model_is_warned_once_and_a_job_that_is_done_stays_so_when_its_process_is_ended(shared):
    server = shell("exec sleep 985", background=True)
    prompt = shared.model.script(server, shell("sleep 6"), shell("true"), "just in time")
    done = shared.ollie("run", "--session", "warned", "--time-limit", "12s", prompt)
    messages = shared.model.request(prompt)["messages"]
    (position,) = [number for number, message in enumerate(messages) if "limit is near" in str(message["content"])]
    assert done.stdout == "just in time\n" and messages[position - 1]["role"] == "tool"

    eventually(lambda: "The time limit ended" in shared.ollie("export", "warned").stdout)
    assert not shared.processes("sleep 985") and job(shared, "warned") == ("done", "just in time")


def test_the_time_that_the_service_was_down_counts(world):
    prompt = world.model.script(held := Held(shell("touch too-late")))
    agent = world.agent()
    world.write(f"{agent}/turn", '{"run": {"time_limit": 3600}}\n' + prompt)
    assert held.reached.wait(60)
    journal = world.journal(agent)
    world.kill_everything()
    held.release()
    journal.write_text(journal.read_text().replace('"time_limit":3600.0', '"time_limit":0.0010'))
    world.start()
    assert "--time-limit" in failure(world, "s") and world.model.count(prompt) == 1


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("--max-steps", ["0", "1.5", "many", "9" * 30]),
        ("--max-cost", ["0", "-1", "nan", "inf", ""]),
        ("--time-limit", ["30", "0s", "soon", "999999999w"]),
    ],
)
def test_a_limit_that_cannot_hold_is_refused_with_an_example(shared, option, values):
    for value in values:
        refused = shared.ollie("run", f"{option}={value}", "hello")
        assert refused.returncode == 2 and f"{option}: " in refused.stderr and "such as" in refused.stderr


def test_the_tree_refuses_such_limits_too(shared):
    agent = shared.agent(session="raw")
    for options in ('{"max_steps": 0}', '{"time_limit": "30m"}', '{"maxSteps": 5}'):
        with pytest.raises(OllieError, match="invalid request"):
            shared.rdwr(f"{agent}/turn", f'{{"run": {options}}}\nhello')
        with pytest.raises(OllieError, match="invalid option run"):
            shared.rdwr("session/raw/ctl", f"workflow conductor run='{options}'\n")
