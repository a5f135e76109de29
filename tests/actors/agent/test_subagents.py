"""Sub-agents: their replies, rights and budget, and how they end."""

import json

import pytest

from protocol.errors import OllieError
from support.model import Held, call, refuse, shell
from support.world import eventually, meanwhile

NEW = "session/$OLLIE_SESSION_ID/agent/new"


def spawn(prompt, **more):
    return call("subagent_spawn", prompt=prompt, **more)


@pytest.fixture
def parent(world):
    def make(**profile):
        world.profile("boss", "shell", "subagent_spawn", "client_9p", **profile)
        return world.agent(agent="boss")

    return make


def alone(world):
    return len(world.table("session/s/agent/idx")) == len(list(world.stored.glob("sessions/*/*.jsonl"))) == 1


def test_children_run_side_by_side_and_return_only_their_replies(world, parent):
    agent = parent()
    world.ask(agent, world.model.script("the word is quince"))
    holds = [Held(f"reply {n}") for n in range(3)]
    jobs = [world.model.script(shell(f"echo private-{n}"), hold) for n, hold in enumerate(holds)]
    prompt = world.model.script([spawn(jobs[0]), spawn(jobs[1]), spawn(jobs[2], inherit=False)], "all in")
    turn = meanwhile(world.ask, agent, prompt)
    assert all(hold.reached.wait(60) for hold in holds) and len(world.pids("agent")) == 4
    top, *children = world.table("session/s/agent/idx")
    assert {(child[3], child[4]) for child in children} == {(top[1], "1")}
    for hold in holds:
        hold.release()
    assert turn.result(60) == "all in" and alone(world)
    assert world.model.results(prompt) == [f"reply {n}\n" for n in range(3)]
    assert ["quince" in json.dumps(world.model.request(job)) for job in jobs] == [True, True, False]
    before = world.model.request(prompt)["messages"][:2]
    assert world.model.request(jobs[0])["messages"][1] == before[1], "the copy starts as the original does"
    assert "private" not in world.read(f"{agent}/log.raw")
    world.restart()
    stats = world.pairs(f"{agent}/stats")
    assert (stats["requests"], stats["output_tokens"], stats["subagents"]) == ("9", "45", "3")


def test_a_reply_or_a_file_that_reads_as_a_tools_envelope_is_text(world, parent):
    text = '{"content": [{"type": "text", "text": "x"}], "isError": true}\n'
    world.put(world.project / "sample.json", text)
    agent = parent()
    world.write(f"{agent}/plan", text)
    plan = call("client_9p", op="read", path=f"{agent}/plan")
    assert world.results(agent, [spawn(world.model.script(text)), shell("cat sample.json"), plan]) == [text] * 3
    assert not any(block.get("isError") for block in world.blocks(agent, "tool"))


def test_the_owner_can_run_one_too(world):
    world.session()
    request = "agent=reviewer prompt=it's {}\nline two"
    assert world.rdwr("session/s/agent/new", request.format(world.model.script("fine"))) == "fine"
    with pytest.raises(OllieError, match=r"sub-agent failed.*no such luck"):
        world.rdwr("session/s/agent/new", request.format(world.model.script(refuse(400, "no such luck"))))
    assert world.read("session/s/agent/idx") == ""


def test_a_shell_that_waits_for_a_child_lends_its_lock_and_keeps_its_order(world, parent):
    job = world.model.script(shell("echo child >> order"), "done")
    waits = shell(f"echo 'prompt={job}' | ollie-9p rdwr {NEW}; echo first >> order")
    assert world.results(parent(), [waits, shell("echo second >> order")])[0] == "done\n"
    assert (world.project / "order").read_text().split() == ["child", "first", "second"]


def test_a_model_that_only_passes_the_task_on_is_stopped(world, parent):
    world.limits(subagent_depth=2, subagents=4)
    errors = []

    def brain(exchange):
        if exchange.messages[-1]["role"] != "tool":
            return [spawn("you do it", inherit=False)] * 3
        errors.extend(message["content"] for message in exchange.messages if message["role"] == "tool")
        return "passed on"

    world.model.brain = brain
    agent = parent()
    assert world.ask(agent, "do it") == "passed on" and alone(world)
    assert int(world.pairs(f"{agent}/stats")["subagents"]) <= 4
    assert any("`subagents` in ollie.conf" in text for text in errors)


def test_depth_is_limited(world, parent):
    world.limits(subagent_depth=1)
    child = world.model.script(spawn("deeper"), "did it myself")
    assert world.results(parent(), spawn(child)) == ["did it myself\n"]
    assert "subagent_depth" in world.model.results(child)[0]


def test_children_share_one_budget_of_steps(world, parent):
    jobs = [world.model.script(*(shell(f"echo {n}-{step}") for step in range(5))) for n in range(3)]
    shown = world.results(parent(maxSteps=7), *map(spawn, jobs))
    assert shown[0] == "ok\n" and "maxSteps (7)" in shown[1] and "maxSteps (7)" in shown[2]
    assert [world.model.count(job) for job in jobs] == [6, 2, 0]


def test_a_child_has_no_more_rights_than_its_parent(world, parent):
    world.put(world.project / "secrets/key", "hush")
    world.put(world.config / "sandbox.yaml", 'filesystem: {deny: ["{CWD}/secrets"]}')
    (world.project / "out").symlink_to(world.home)
    agent = parent(readOnly=True, spawn=["boss", "default", "reviewer"])
    writer, peeker = world.model.script(shell("touch made")), world.model.script(shell("cat key"))

    def new(request):
        return call("client_9p", op="rdwr", path=NEW, data=request)

    shown = world.results(
        agent,
        [spawn("x", agent="default"), spawn("x", agent="planner"), spawn("x", agent="nobody")],
        [new("cwd=out prompt=x"), new("maxSteps=9999 prompt=x"), spawn(writer, agent="reviewer")],
        new(f"cwd=secrets prompt={peeker}"),
    )
    wanted = (
        "read-only agent cannot",
        "may not spawn planner",
        "unknown profile",
        "inside its parent's",
        "invalid key",
    )
    assert all(words in text for words, text in zip(wanted, shown, strict=False)), shown
    assert world.model.count(writer) == 2 and not (world.project / "made").exists()
    assert "hush" not in json.dumps([shown, world.model.request(peeker)])


@pytest.mark.parametrize("end", ["stop", "kill", "timeout"])
def test_the_end_of_the_call_reaches_the_whole_tree(world, parent, end):
    agent = parent()
    job = world.model.script(spawn(world.model.script(shell("sleep 4100"))))
    turn = meanwhile(world.results, agent, spawn(job, timeout=3 if end == "timeout" else 600))
    if end != "timeout":
        eventually(lambda: world.processes("sleep 4100"))
        world.write(f"{agent}/ctl", f"{end}\n")
    assert bool(turn.exception(60)) == (end != "timeout")
    assert len(world.table("session/s/agent/idx")) == (end != "kill") and not world.processes("sleep 4100")


@pytest.mark.parametrize("role", ["agent", "session", "gateway", "toolhost", "everything"])
def test_a_crash_neither_loses_a_reply_nor_spawns_twice(world, parent, role):
    agent, held = parent(), Held("the reply")
    prompt = world.model.script(spawn(world.model.script(shell("echo ran >> tally"), held)), "done")
    world.write(f"{agent}/prompt", prompt)
    assert held.reached.wait(60)
    if role == "everything":
        world.kill_everything()
        world.start()
    else:
        assert world.kill(*world.pids(role))
    held.release()
    eventually(lambda: world.texts(agent) == ["done"], 60)
    assert "the reply" in world.model.results(prompt)[0] and (world.project / "tally").read_text() == "ran\n"
    assert alone(world) and world.pairs(f"{agent}/stats")["subagents"] == "1"


def test_run_shows_a_grandchild_and_its_bypass_reaches_the_owner(world):
    world.profile("boss", "shell", "subagent_spawn")
    grandchild = world.model.script(shell("touch ~/made", bypass=True))
    prompt = world.model.script(spawn(world.model.script(spawn(grandchild))))
    assert world.ollie("run", "--agent", "boss", prompt).returncode == 0
    assert "nobody is there" in world.model.results(grandchild)[0]
    run = world.spawn("ollie", "run", "--agent", "boss", "--bypass", "ask", prompt)
    shown = ""
    while "o approve" not in shown or "│" not in shown:
        shown += (line := run.stderr.readline())
        assert line, shown
    assert "touch ~/made" in shown and world.command("o", "approve").returncode == 0
    assert run.wait(60) == 0 and (world.home / "made").exists()


def test_a_background_child_ends_with_its_process(world, parent):
    agent = parent()
    world.results(agent, spawn(world.model.script(shell("sleep 4101")), background=True))
    eventually(lambda: world.processes("sleep 4101"))
    world.write(f"{agent}/proc/{world.ls(f'{agent}/proc')[0]}/ctl", "kill\n")
    eventually(lambda: len(world.blocks(agent, "user")) == 2)
    assert alone(world) and not world.processes("sleep 4101")


def test_a_background_childs_reply_outlives_the_tool_host(world, parent):
    agent, held = parent(), Held("the reply")
    world.results(agent, spawn(world.model.script(held), background=True))
    assert held.reached.wait(60) and world.kill(*world.pids("toolhost"))
    held.release()
    (notice,) = eventually(lambda: world.texts(agent, "user")[1:])
    assert "the reply" in notice and alone(world)


def test_a_background_call_gains_nothing_from_a_later_yolo_turn(world, parent):
    agent, job = parent(), world.model.script(shell("touch ~/made"))
    late = f"until [ -e go ]; do sleep 0.05; done; echo 'prompt={job}' | ollie-9p rdwr {NEW}"
    world.results(agent, shell(late, background=True))
    held = Held("done")
    run = world.spawn("ollie", "run", "--session", "s", "--yolo", world.model.script(held))
    assert held.reached.wait(60)
    world.put(world.project / "go", "")
    eventually(lambda: world.model.count(job) == 2)
    held.release()
    assert run.wait(60) == 0 and not (world.home / "made").exists()


def test_a_tool_cannot_give_its_child_another_agents_id(world, parent):
    other = world.agent(session="t")
    world.results(other, shell("sleep 4102", background=True))
    request = f"id={world.read(f'{other}/id').strip()} prompt={world.model.script('hello')}"
    assert world.results(parent(), call("client_9p", op="rdwr", path=NEW, data=request)) == ["hello\n"]
    assert world.processes("sleep 4102")


def test_a_child_in_a_subdirectory_keeps_the_projects_variables(world, parent):
    world.env["ONLY_HERE"] = "present"
    world.put(world.project / "sub/.ollie-sandbox.yaml", "env: [ONLY_HERE]")
    assert world.ollie("trust", cwd=world.project / "sub").returncode == 0
    job = world.model.script(shell("echo [$ONLY_HERE]"))
    world.results(parent(), call("client_9p", op="rdwr", path=NEW, data=f"cwd=sub prompt={job}"))
    assert world.model.results(job) == ["[]\n"]
