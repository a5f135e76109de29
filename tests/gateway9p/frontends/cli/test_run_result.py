"""How a run reports its end to a script: the `result` block, what it leaves running, and `--wait`."""

import json

import pytest

from support.model import Held, call, refuse, shell
from support.world import eventually

ONE_AGENT = """#!/bin/sh
session=session/$OLLIE_SESSION_ID
agent=$(echo | ollie-9p rdwr "$session/agent/new")
ollie-9p read "$session/goal" | ollie-9p rdwr "$session/agent/$agent/prompt" &&
    echo complete | ollie-9p write "$session/goalstatus"
"""


def result_of(stdout):
    blocks = [json.loads(line) for line in stdout.splitlines()]
    assert [block for block in blocks if block["role"] == "result"] == blocks[-1:]
    return blocks[-1]


def until_file(name):
    return shell(f"until test -e {name}; do sleep 0.05; done", background=True)


def state(world, name):
    return world.table(f"session/{name}/job")[0][2]


def test_the_result_has_what_the_job_did_was_denied_and_left(shared):
    shared.profile("boss", "shell", "file_write", "subagent_spawn")
    prompt = shared.model.script(
        call("file_write", path="made.txt", content="x"),
        shell("git push", bypass=True),
        call("subagent_spawn", prompt=shared.model.script(shell("npm publish", bypass=True))),
        shell("sleep 971", background=True),
        "Made it.",
    )
    done = shared.ollie("run", "--json", "--agent", "boss", "--session", "full", prompt)
    expected = {
        "status": "done",
        "content": "Made it.",
        "session": "full",
        "output_tokens": 35,
        "cost": None,
        "changed": ["made.txt"],
        "denied": ["git push", "npm publish"],
        "running": ["sleep 971"],
        "turn": 1,
    }
    assert result_of(done.stdout).items() >= expected.items()
    *_, left, last = done.stderr.splitlines()
    assert "sleep 971" in done.stderr and "--wait" in left
    assert last.startswith("done, with 1 background process left: ")
    shared.write("session/full/ctl", "kill\n")


def test_an_ephemeral_run_leaves_nothing_running(shared):
    done = shared.ollie("run", "--json", "--ephemeral", shared.model.script(shell("sleep 972", background=True), "ok"))
    assert result_of(done.stdout)["running"] == []
    eventually(lambda: not shared.processes("sleep 972"))


@pytest.mark.parametrize(
    ("words", "exit_code", "error"), [([], 2, "no prompt"), (["--agent", "nobody", "hello"], 2, "nobody")]
)
def test_a_run_that_never_starts_has_a_result(shared, words, exit_code, error):
    failed = shared.ollie("run", "--json", *words)
    result = result_of(failed.stdout)
    assert (failed.returncode, result["status"], result["session"], result["cost"]) == (exit_code, "failed", "", 0)
    assert error in result["content"]


def test_a_failure_has_a_result_and_so_has_a_stop_of_the_service(world):
    result = result_of(world.ollie("run", "--json", world.model.script(refuse(400, "no such luck"))).stdout)
    assert result["status"] == "failed" and "no such luck" in result["content"]

    run = world.spawn("ollie", "run", "--json", "--session", "cut", world.model.script(held := Held("done")))
    assert held.reached.wait(60)
    world.stop()
    result = result_of(run.communicate()[0])
    assert (result["status"], result["session"], result["changed_incomplete"]) == ("failed", "cut", True)


@pytest.mark.parametrize("words", [[], ["--workflow", "one"]])
def test_an_interrupted_run_has_a_result_with_what_it_did(shared, words):
    shared.put(shared.config / "workflows/one", ONE_AGENT, 0o755)
    name = f"half{len(words)}.txt"
    prompt = shared.model.script(call("file_write", path=name, content="x"), held := Held("never"))
    run = shared.spawn("ollie", "run", "--json", *words, prompt)
    assert held.reached.wait(60)
    run.terminate()
    result = result_of(run.communicate()[0])
    assert (run.returncode, result["status"], result["changed"], result["output_tokens"]) == (130, "stopped", [name], 5)


@pytest.mark.parametrize("words", [[], ["--workflow", "one"]])
def test_wait_follows_the_turns_that_background_processes_start(shared, words):
    shared.put(shared.config / "workflows/one", ONE_AGENT, 0o755)
    go, fix = f"go{len(words)}", f"fix{len(words)}.txt"
    prompt = shared.model.script(until_file(go), "Building.", call("file_write", path=fix, content="x"), "Fixed.")
    run = shared.spawn("ollie", "run", "--json", "--wait", *words, prompt)
    while not json.loads(run.stdout.readline())["content"].startswith("Waiting for `until"):
        pass
    (shared.project / go).touch()
    result = result_of(run.stdout.read())
    assert (run.wait(), result["content"], result["running"], result["output_tokens"]) == (0, "Fixed.", [], 20)
    assert fix in result["changed"] and result["changed_incomplete"]


def test_a_detached_job_that_waits_is_unfinished_also_after_a_crash(world):
    prompt = world.model.script(until_file("never"), "Building.", "The build was lost.")
    world.ollie("run", "-d", "--wait", "--session", "build", prompt)
    eventually(lambda: world.read("session/build/answer") == "Building.\n")
    assert state(world, "build") == "working"
    world.kill_everything()
    assert world.ollie("wait", "build").stdout == "The build was lost.\n"


def test_a_stop_ends_the_wait_and_says_what_is_left(shared):
    prompt = shared.model.script(shell("sleep 973", background=True), "Serving.")
    run = shared.spawn("ollie", "run", "--wait", "--session", "served", prompt)
    while "Waiting for" not in run.stderr.readline():
        pass
    run.terminate()
    assert run.wait() == 130 and "sleep 973" in run.stderr.read() and state(shared, "served") == "stopped"

    # A later run waits for what is left as well, and the session's `stop` ends that.
    shared.ollie("run", "-d", "--wait", "--session", "served", shared.model.script("Still serving."))
    eventually(lambda: shared.read("session/served/answer") == "Still serving.\n")
    assert state(shared, "served") == "working"
    shared.write("session/served/ctl", "stop\n")
    assert state(shared, "served") == "stopped"
    shared.write("session/served/ctl", "kill\n")
