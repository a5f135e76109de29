"""The states of jobs, in the tree's table and in its events."""

import json

import pytest

from gateway9p.client.jobs import JobRow
from gateway9p.codec import ORDWR
from protocol.text import parse_rows
from support.journals import SAMPLE_JOURNAL
from support.model import Held, call, refuse, shell
from support.stored import store_sessions
from support.world import eventually

LIMITED = refuse(429, "Rate limit reached", **{"Retry-After": "3600"})


def job(world, name="s"):
    return JobRow(*world.table(f"session/{name}/job"))


def reach(world, state, name="s"):
    return eventually(lambda: (found := job(world, name)).state == state and found)


def subscribe(world):
    """Return a function that gives the state, name and detail of the next event."""
    stream = world.connect().open("event", ORDWR)
    stream.write(b"session.*.job")
    lines = stream.lines()
    return lambda: parse_rows(next(lines).decode())[0][1:]


def test_each_change_of_state_is_one_event(world):
    agent = world.agent()
    world.write("session/s/bypass", "allow: ['true']\n")
    next_event = subscribe(world)
    assert (job(world).state, job(world).detail) == ("stopped", "no prompt yet")

    first = Held(shell("true", bypass=True))
    last = Held("all\nis well")
    steps = first, shell("echo 1 > a", bypass=True), shell("echo 2 > b"), "between"
    world.write(f"{agent}/prompt", prompt := world.model.script(*steps))
    assert job(world).state == "working"
    assert next_event() == ["working", "s", prompt]
    world.write(f"{agent}/prompt", world.model.script(shell("echo 3 > b"), last))
    first.release()
    assert next_event() == ["needs-you", "s", "approve: echo 1 > a"]
    world.write("bypass/resolve", f"approve {world.table('bypass/pending/s')[0][0]}\n")
    assert next_event()[0] == "working"
    world.write("session/s/ctl", "pause\n")
    assert next_event()[0] == "paused"
    world.write("session/s/ctl", "resume\n")
    assert next_event()[0] == "working"
    last.release()
    assert next_event() == ["done", "s", "all is well"]
    assert world.read("session/s/answer") == "all\nis well\n"
    assert (job(world).changed, job(world).changed_incomplete) == (2, False)

    world.write("session/s/name", "renamed")
    world.write("session/renamed/agent/a/prompt", world.model.script(limit := Held(LIMITED)))
    assert next_event()[:2] == ["working", "renamed"]
    limit.release()
    state, _, detail = next_event()
    assert (state, job(world, "renamed").reason) == ("waiting", "outage") and "Rate limit reached" in detail
    world.write("session/renamed/ctl", "stop\n")
    assert next_event()[0] == "stopped"


def test_sub_agents_keep_a_job_working_and_count_once_but_a_background_process_does_neither(world):
    world.backend(price_input=1000, price_output=1000)
    world.profile("boss", "shell", "subagent_spawn")
    agent = world.agent(agent="boss")
    task = world.model.script(shell("true", bypass=True), held := Held("the child's"))
    steps = shell("sleep 100", background=True), call("subagent_spawn", prompt=task, background=True), "started"
    assert world.ask(agent, world.model.script(*steps, "collected")) == "started"
    assert reach(world, "needs-you").detail == "approve: true"
    world.write("bypass/resolve", f"deny {world.table('bypass/pending/s')[0][0]}\n")
    assert held.reached.wait(60)
    working = job(world)
    assert working.state == "working" and working.cost > float(world.pairs(f"{agent}/stats")["cost"])
    held.release()
    done = reach(world, "done")
    assert (done.detail, done.running) == ("collected", 1)
    assert done.cost == pytest.approx(float(world.pairs(f"{agent}/stats")["cost"]))


def test_a_goal_decides_until_the_owner_prompts_again(world):
    agent = world.agent()
    script = f"""#!/bin/sh
        ollie-9p read session/s/goal | ollie-9p rdwr {agent}/prompt
        until [ -e verdict ]; do sleep 0.05; done
        mv verdict read; ollie-9p write session/s/goalstatus < read
    """
    world.put(world.config / "workflows/judge", script, 0o755)
    world.rdwr("session/s/ctl", "workflow judge\n")
    next_event = subscribe(world)
    for verdict, ending in (("complete", ["done", "s", "I think so"]), ("error: no", ["failed", "s", "error: no"])):
        turns = len(world.texts(agent))
        world.write("session/s/goal", goal := world.model.script("I think so"))
        assert next_event() == ["working", "s", goal]
        eventually(lambda turns=turns: len(world.texts(agent)) > turns and world.read(f"{agent}/state") == "idle\n")
        assert job(world).state == "working"
        world.put(world.project / "draft", verdict).rename(world.project / "verdict")
        assert next_event() == ending
        eventually(lambda: not world.processes("workflows/judge"))
    assert world.read("session/s/answer") == "I think so\n"

    world.restart()
    assert job(world).state == "failed"
    world.ask(agent, world.model.script("mended"))
    assert (job(world).state, job(world).detail) == ("done", "mended")
    world.write("session/s/goal", world.model.script(held := Held("never")))
    assert held.reached.wait(60)
    world.write("session/s/ctl", "stop\n")
    assert job(world).state == "stopped"


def test_the_journal_outranks_the_cache(world):
    agent = world.agent()
    world.ask(agent, world.model.script("first"))
    journal = world.journal(agent)
    cache = world.home / ".cache/ollie/jobs"
    eventually(lambda: cache.exists() and b"first" in cache.read_bytes())
    stale = cache.read_bytes()

    world.write(f"{agent}/prompt", world.model.script(held := Held("second")))
    assert held.reached.wait(60)
    world.kill_everything()
    cache.write_bytes(stale)
    world.start()
    assert job(world).state == "working"
    held.release()
    reach(world, "done")

    world.write("session/s/ctl", "pause\n")  # So that no agent is woken to tidy up.
    world.stop()
    journal.write_bytes(journal.read_bytes().removesuffix(b'{"type":"rest"}\n'))
    cache.write_bytes(stale[:-5])
    world.start()
    assert (job(world).state, job(world).detail) == ("done", "second")
    eventually(lambda: b"second" in cache.read_bytes())
    world.write("session/s/ctl", "kill\n")
    eventually(lambda: b"second" not in cache.read_bytes())


def test_jobs_of_the_first_release_are_listed_untouched_and_wake_nobody(world):
    store_sessions(world, 3)
    journals = {}
    for file in world.stored.glob("sessions/*/session.json"):
        journals[json.loads(file.read_text())["card"]["name"]] = file.with_name(SAMPLE_JOURNAL.name)
    journals["old1"].write_text(journals["old1"].read_text().replace('"format":1', '"format":2', 1))
    journals["old2"].with_name("session.json").write_text("{")
    before = {file: file.read_bytes() for file in world.stored.glob("sessions/*/*")}

    jobs = {job.name: job for job in map(JobRow, world.table("jobs"))}
    assert (jobs["old0"].state, jobs["old0"].detail, jobs["old0"].cwd) == ("done", "Done.", str(world.project))
    assert jobs["old1"].state == "failed" and "newer Ollie" in jobs["old1"].detail
    assert jobs[journals["old2"].parent.name[:8]].state == "done"
    assert world.read("session/old0/answer") == "Done.\n"
    assert not world.pids("agent") and not world.pids("session")
    assert {file: file.read_bytes() for file in before} == before
