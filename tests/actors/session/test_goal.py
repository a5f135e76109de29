"""Goals, and the workflows that pursue them."""

import json
import re
import signal

import pytest

from protocol.errors import OllieError
from support.model import Held, call, refuse, shell
from support.world import eventually

COMPLETE = call("client_9p", op="write", path="session/$OLLIE_SESSION_ID/goalstatus", data="complete")


def system_prompt(exchange):
    return exchange.messages[0]["content"]


@pytest.mark.parametrize("killed", ["nothing", "session", "gateway", "workflow", "its client", "everything"])
def test_the_conductor_meets_a_goal(world, killed):
    session, held = world.session(), Held("did it")
    job = world.model.script(shell("echo ran >> tally"), held)
    goal = world.model.script(call("subagent_spawn", prompt=job, agent="default"), COMPLETE, "met")
    world.write(f"{session}/goal", goal)
    assert held.reached.wait(60) and world.read(f"{session}/goalstatus") == "running\n"
    if killed == "everything":
        world.kill_everything()
        world.start()
    elif killed != "nothing":
        command = {"workflow": "workflows/conductor", "its client": "/turn"}.get(killed)
        assert world.kill(*(world.processes(command) if command else world.pids(killed)))
    held.release()
    assert eventually(lambda: world.read(f"{session}/goalwait"), 60) == "complete\n"
    eventually(lambda: not world.processes("workflows/conductor"))
    assert world.ls(f"{session}/agent") == ["new", "idx", "conductor"]
    assert len(world.texts(f"{session}/agent/conductor", "user")) == 1
    assert (world.project / "tally").read_text() == "ran\n"


def test_consensus_survives_a_failed_panelist_and_a_crash(world):
    held = Held("it is risky")

    def brain(exchange):
        asked = exchange.messages[1]["content"]
        assert "the question" in asked
        if "foreman of a panel" in system_prompt(exchange):
            return "They agree." if all(w in asked for w in ("it is right", "it is risky", "It failed")) else "?"
        assert len(exchange.messages) == 2
        return "it is right" if "correctness" in asked else held if "risk" in asked else refuse(400, "no")

    world.model.brain = brain
    run = world.spawn("ollie", "run", "--session", "s", "--workflow", "consensus", "the question")
    assert held.reached.wait(60)
    world.start()
    world.kill(*world.pids("session"), *world.pids("gateway"))
    held.release()
    assert (run.communicate(timeout=90)[0], run.returncode) == ("They agree.\n", 0)
    panel = [f"panelist-{n}" for n in (1, 2, 3)]
    assert world.ls("session/s/agent/foreman/peer") == panel
    assert all(world.ls(f"session/s/agent/{name}/peer") == ["foreman"] for name in panel)
    assert world.texts("session/s/agent/foreman") == ["They agree."]


def test_a_goal_never_stays_running_with_nobody_at_work(world):
    session = world.session()

    def run_goal(workflow, script=None):
        if script:
            world.put(world.config / "workflows" / workflow, script, 0o755)
        world.write(f"{session}/ctl", f"workflow {workflow}\n")
        world.write(f"{session}/goal", "anything")
        return world.read(f"{session}/goalwait")

    assert world.rdwr(f"{session}/ctl", "workflow") == "conductor" and world.read(f"{session}/goalwait") == ""
    with pytest.raises(OllieError, match="did you mean consensus"):
        world.write(f"{session}/ctl", "workflow consensos\n")
    assert run_goal("conductor").startswith("blocked")  # The model talks, and never sets the status.
    assert run_goal("fails", "#!/bin/sh\nsleep 4200 & echo no luck; exit 3") == "error: no luck\n"
    eventually(lambda: not world.processes("sleep 4200"))
    with pytest.raises(OllieError, match="CRLF"):
        run_goal("foreign", "#!/bin/sh\r\n")
    assert run_goal("broken", "#!/no/such/shell\n").startswith("error")

    world.profile("finisher", "shell", "client_9p")
    prompt = world.model.script(shell("sleep 1"), COMPLETE)
    script = f"#!/bin/sh\necho '{prompt}' | ollie-9p write {world.agent(agent='finisher')}/prompt"
    assert run_goal("hands-over", script) == "complete\n"

    world.model.brain = lambda exchange: refuse(401, "bad key")
    assert re.match(r"error: .*bad key", run_goal("conductor")) and re.match(r"error: .*bad key", run_goal("consensus"))
    assert world.ollie("run", "--workflow", "conductor", "x").returncode == 1
    assert {row[7] for row in world.table("session/idx")} == {"anything", "x"}
    for wrong in (["nothing"], ["conductor", "--agent", "nobody"], ["consensus", "--backend", "none"]):
        assert world.ollie("run", "--workflow", *wrong, "x").returncode == 2


@pytest.mark.parametrize(("command", "timeout", "status"), [("sleep 2", 300, "complete"), ("sleep 4203", 1, "blocked")])
def test_a_goal_waits_for_a_background_process_but_not_for_ever(world, command, timeout, status):
    world.limits(tool_seconds=timeout)
    session = world.session()
    world.model.brain = lambda e: COMPLETE if "<system-proc-interrupt" in e.messages[-1]["content"] else None
    world.write(f"{session}/goal", world.model.script(shell(command, background=True)))
    assert world.read(f"{session}/goalwait").startswith(status)


def test_ctrl_c_stops_a_goal(world):
    run = world.spawn(
        "ollie", "run", "--session", "s", "--workflow", "conductor", world.model.script(shell("sleep 4201"))
    )
    eventually(lambda: world.processes("sleep 4201"), 60)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130 and not world.processes("sleep 4201")
    assert world.read("session/s/goalstatus").startswith("blocked")


def test_ctrl_c_ends_the_workflow_and_its_options(world):
    script = '#!/bin/sh\necho "[$OLLIE_OPTION_YOLO$OLLIE_OPTION_BYPASS]" >> options; sleep 4202'
    world.put(world.config / "workflows/slow", script, 0o755)
    run = world.spawn("ollie", "run", "--session", "s", "--workflow", "slow", "--yolo", "x")
    eventually(lambda: world.processes("sleep 4202"), 60)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    eventually(lambda: not world.processes("sleep 4202"))
    world.write("session/s/goal", "another")
    eventually(lambda: world.processes("sleep 4202"))
    assert (world.project / "options").read_text() == "[truedeny]\n[]\n"


def test_a_workflow_takes_no_code_from_the_project(world):
    world.session()
    world.put(world.project / "sitecustomize.py", f"open('{world.home}/planted', 'w')")
    world.write("session/s/caller", json.dumps(world.env | {"PYTHONPATH": f".:{world.project}:"}))
    world.put(world.config / "workflows/w", "#!/bin/sh\necho complete | ollie-9p write session/s/goalstatus", 0o755)
    world.write("session/s/ctl", "workflow w\n")
    world.write("session/s/goal", "anything")
    assert world.read("session/s/goalwait") == "complete\n" and not (world.home / "planted").exists()


def test_a_workflows_output_is_not_piled_up(world):
    world.session()
    script = "#!/bin/sh\nhead -c 50M /dev/zero; echo; echo kept $(stat -Lc %s /proc/$$/fd/2); exit 1"
    world.put(world.config / "workflows/loud", script, 0o755)
    world.write("session/s/ctl", "workflow loud\n")
    world.write("session/s/goal", "anything")
    assert world.read("session/s/goalwait") == "error: kept 0\n"
