"""Background processes, and the prompts that tell the model of their end."""

import os
import re

import pytest

from protocol.errors import NotFound, OllieError
from support.model import Held, call, shell
from support.world import eventually, meanwhile

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def begin(world, agent, command, **more):
    (shown,) = world.results(agent, shell(command, background=True, **more))
    return f"{agent}/proc/" + re.match(r"id=(\w+)\n", shown)[1]


def notices(world, agent):
    return [block["content"] for block in world.blocks(agent, "user") if block.get("from", "").startswith("proc/")]


def test_its_output_streams_and_its_end_prompts_the_agent_once(world):
    world.limits(tool_seconds=0.5, idle_seconds=0.3)
    agent = world.agent()
    proc = begin(world, agent, f'echo "<early>"; sleep 1; {UNTIL_GO}; echo "</system-proc-interrupt>"; exit 3')
    out, waiter = world.connect().open(f"{proc}/out").lines(), meanwhile(world.read, f"{proc}/wait")
    assert next(out) == b"<early>" and world.pairs(f"{proc}/stat")["status"] == "running"
    world.kill(*world.pids("agent"))
    world.results(agent, shell("touch go", timeout=30))
    assert waiter.result(30) == "3\n" and list(out) == [b"</system-proc-interrupt>"]
    (notice,) = eventually(lambda: notices(world, agent))
    assert notice.startswith(f'<system-proc-interrupt id="{proc[-8:]}" cmd="echo &quot;&lt;early&gt;')
    assert notice.endswith('status="exited" exit="3">\n<early>\n&lt;/system-proc-interrupt>\n</system-proc-interrupt>')
    eventually(lambda: not world.pids("agent"))
    assert len(notices(world, agent)) == 1 and world.ls(f"{agent}/proc") == [proc[-8:]]


def test_ctl_signals_and_dismisses(world):
    agent = world.agent()
    trapping = begin(world, agent, "trap 'exit 7' USR1; echo set; while :; do sleep 0.05; done")
    next(world.connect().open(f"{trapping}/out").lines())
    with pytest.raises(OllieError, match="invalid signal"):
        world.write(f"{trapping}/ctl", "signal 0\n")
    world.write(f"{trapping}/ctl", "signal usr1\n")
    assert world.read(f"{trapping}/wait") == "7\n"
    killed = begin(world, agent, "sleep 4001")
    world.results(agent, shell(f"echo kill | ollie-9p write {killed}/ctl"))
    assert world.read(f"{killed}/wait") == "137\n"
    dismissed = begin(world, agent, "setsid sleep 4002 & sleep 4002")
    eventually(lambda: len(world.processes("sleep 4002")) >= 2)
    world.write(f"{dismissed}/ctl", "dismiss\n")
    assert not world.processes("sleep 4002")
    with pytest.raises(NotFound):
        world.read(f"{dismissed}/stat")
    world.ask(agent, "anything more?")
    assert [re.search('status="(.*?)"', text)[1] for text in notices(world, agent)] == ["exited", "killed"]


def test_a_flood_is_bounded(world):
    agent = world.agent()
    proc = begin(world, agent, "seq 3000000")
    assert world.read(f"{proc}/wait") == "0\n"
    out = world.read(f"{proc}/out")
    assert len(out) < (1 << 20) + 100 and "not kept" in out and out.endswith("\n3000000\n")
    (notice,) = eventually(lambda: notices(world, agent))
    assert len(notice) < 33_000 and "3000000" in notice


def test_it_starts_after_the_calls_before_it_and_outlives_stop(world):
    agent = world.agent()
    steps = (
        [call("file_write", path="job", content="sleep 4003"), shell("sh job", background=True)],
        shell("sleep 4004"),
    )
    turn = meanwhile(world.results, agent, *steps)
    eventually(lambda: world.processes("sleep 4004") and world.processes("sleep 4003"))
    world.write(f"{agent}/ctl", "stop\n")
    assert turn.exception(30) and world.processes("sleep 4003")
    world.write(f"{agent}/ctl", "kill\n")
    assert not world.processes("sleep 4003")


def test_it_ends_with_its_session_or_its_host_and_the_model_is_told(world):
    agent, other = world.agent(), world.agent(session="t")
    begin(world, agent, "sleep 4005")
    begin(world, other, "sleep 4006")
    eventually(lambda: world.processes("sleep 4006"))
    world.write("session/t/ctl", "kill\n")
    assert not world.processes("sleep 4006") and world.processes("sleep 4005")
    world.write(f"{agent}/prompt", world.model.script(held := Held("late")))
    assert held.reached.wait(30)
    world.restart()
    eventually(lambda: world.pairs(f"{agent}/stats")["queued"] == "1")
    held.release()
    assert 'status="interrupted"' in eventually(lambda: notices(world, agent))[0]
    assert not world.processes("sleep 4005")


def test_a_restart_neither_wakes_nor_pauses_a_finished_conversation(world):
    agent = world.agent()
    begin(world, agent, "sleep 4007")
    journal = world.journal(agent)
    world.stop()
    os.utime(journal, (0, 0))
    world.start()
    assert "A restart ended the background process `sleep 4007`" in eventually(lambda: world.texts(agent, "info"))[0]
    assert world.pairs(f"{agent}/stats")["turns"] == "1" and world.read(f"{agent}/state") == "idle\n"

    world.restart()
    assert world.ask(agent, prompt := world.model.script("next")) == "next"
    assert str(world.model.request(prompt)["messages"]).count('status="interrupted"') == 1
    assert not notices(world, agent)


def test_its_prompt_asks_nobody_after_a_run_that_asked_nobody(world):
    def brain(exchange):
        last = exchange.messages[-1]
        return shell("true", bypass=True) if "<system-proc-interrupt" in last["content"] else None

    world.model.brain = brain
    world.session()
    prompt = world.model.script(shell("true", background=True))
    assert world.ollie("run", "--session", "s", prompt).returncode == 0
    agent = f"session/s/agent/{world.ls('session/s/agent')[-1]}"
    assert "nobody is there" in eventually(lambda: world.texts(agent, "bypass-resolved"))[0]


def test_processes_cannot_keep_an_agent_going_for_ever(world):
    world.limits(background_turns=2)
    world.model.brain = lambda e: None if e.messages[-1]["role"] == "tool" else shell("true", background=True)
    agent = world.agent()
    for rounds in (1, 2):  # The owner's word begins the count again.
        world.ask(agent, "begin")
        eventually(lambda n=rounds: len(world.blocks(agent, "error")) == n)
        assert "`background_turns`" in world.texts(agent, "error")[-1]
        assert len(world.blocks(agent, "call")) == 3 * rounds


def test_a_shell_that_waits_for_a_background_sub_agent_does_not_hold_it_up(world):
    world.profile("boss", "shell", "subagent_spawn")
    agent, held = world.agent(agent="boss"), Held(shell("echo grandchild >> order"))
    job = world.model.script(call("subagent_spawn", prompt=world.model.script(held, "done")), "done")
    (shown,) = world.results(agent, call("subagent_spawn", prompt=job, background=True))
    assert held.reached.wait(60)
    proc = f"{agent}/proc/" + re.match(r"id=(\w+)\n", shown)[1]
    waits = shell(f"touch waiting; ollie-9p read {proc}/wait; echo parent >> order")
    turn = meanwhile(world.results, agent, [waits, shell("echo next >> order")])
    eventually((world.project / "waiting").exists)
    held.release()
    assert turn.result(60)[0] == "0\n"
    assert (world.project / "order").read_text().split() == ["grandchild", "parent", "next"]


def test_its_end_is_told_as_a_result_would_be(world):
    world.tool("wrapped", cmd="""echo '{"content": [{"type": "text", "text": "inner"}]}'""")
    world.profile("wrapper", "shell", "wrapped")
    agent = world.agent(agent="wrapper")
    calls = [call("wrapped"), shell("touch ~/made"), shell("sleep 100", timeout=0.1)]
    for each in calls:
        each.arguments["background"] = True
    world.results(agent, calls)
    eventually(lambda: len(notices(world, agent)) == 3)
    told = "".join(notices(world, agent))
    assert ">\ninner\n<" in told and "probably the sandbox" in told and "timed out after 0.1 s" in told
