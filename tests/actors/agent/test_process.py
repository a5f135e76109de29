"""The `process` tool, through the real service."""

import json
import re
import sys

import pytest

from gateway9p import codec
from protocol.errors import OllieError
from support.model import Held, call, shell
from support.sshd import Sshd
from support.world import eventually, meanwhile

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def on_terminal(command, **more):
    return shell(command, background=True, tty=True, **more)


def process(*calls, **arguments):
    """A step that calls `process` on the newest background process, once or with each of `calls`."""

    def step(exchange):
        newest = re.findall(r"'id=(\w+)", str(exchange.messages))[-1]
        exchange.play([call("process", id=newest, **each) for each in calls or [arguments]])

    return step


def typed(data):
    return process(op="write", data=data, timeout=60)


def begin(world, agent, step):
    return re.match(r"id=(\w+)\n", world.results(agent, step)[0])[1]


def notices(world, agent):
    """The prompts that processes have sent. One more turn makes sure that any which was queued has run."""
    world.ask(agent, "anything more?")
    return [block["content"] for block in world.blocks(agent, "user") if block.get("from", "").startswith("proc/")]


def transcript(results):
    """All the output in order. A slow machine may move some of it from one result to the next."""
    return re.sub(r"\n?\[still running.*\]\n", "", "".join(results[1:])).replace("\n", "")


def test_a_debugger_a_repl_and_a_question_can_be_driven(world):
    world.put(world.project / "job.py", "total = 6\ntotal *= 7\nprint('total', total)\n")
    agent, read, wait = world.agent(), process(op="read", timeout=60), process(op="wait")

    in_order = process(*({"op": "write", "data": line} for line in ("n\n", "n\n", "p total + 1\n", "q\n")))
    shown = world.results(agent, on_terminal(f"{sys.executable} -m pdb job.py"), read, in_order, wait)
    assert "(Pdb) p total + 143(Pdb) q" in transcript(shown) and shown[-1].endswith("[exited, with exit code 0]\n")

    sleeps = "import time; print('a' + 'sleep', end='', flush=True); time.sleep(600)\n"
    steps = on_terminal(f"{sys.executable} -q"), read, typed("2 ** 20"), typed("\n"), typed(sleeps), typed("\x03")
    shown = world.results(agent, *steps, process(op="kill"))
    assert "Enter was not pressed" in shown[2] and "1048576" in transcript(shown)
    assert "KeyboardInterrupt" in transcript(shown) and shown[-1].endswith("[killed, with exit code 143]\n")

    shown = world.results(agent, on_terminal("rm -i job.py"), read, typed("y\n"), wait)
    assert shown[1] == "rm: remove regular file 'job.py'? \n[still running]\n"
    assert not (world.project / "job.py").exists() and not notices(world, agent)
    world.write(f"{agent}/ctl", "undo\nundo\n")
    assert (world.project / "job.py").exists()


def test_only_an_end_that_the_model_has_not_seen_prompts_it(world):
    agent, held = world.agent(), Held(process(op="read"))
    turn = meanwhile(world.results, agent, shell("touch ~/denied; exit 3", background=True), held)
    eventually(lambda: held.reached.is_set() and world.pairs(f"{agent}/stats")["queued"] == "1")
    held.release()
    assert re.search(r"probably the sandbox.*\n\[exited, with exit code 3\]\n$", turn.result(60)[1])
    assert not notices(world, agent)

    steps = shell(f"echo early; {UNTIL_GO}; echo late", background=True), process(op="read", timeout=60)
    _, early, waited, refused = world.results(agent, *steps, process(op="wait", timeout=0.1), typed("x\n"))
    assert early == "early\n[still running]\n" and re.fullmatch(r"\[still running after \d+ s\]\n", waited)
    assert refused.startswith("invalid request: the process has no input; start it again with `tty`")
    world.put(world.project / "go", "")
    (notice,) = eventually(lambda: notices(world, agent))
    assert ">\nlate\n<" in notice


def test_a_wait_holds_up_nobody_and_stop_leaves_the_process_and_its_output(world):
    agent, other = world.agent(), world.agent("b")
    turn = meanwhile(world.results, agent, shell(f"echo early; {UNTIL_GO}", background=True), process(op="wait"))
    eventually(lambda: world.processes("/process"))
    assert world.results(other, shell("echo free")) == ["free\n"]
    world.write(f"{agent}/ctl", "stop\n")
    assert turn.exception(30)
    world.put(world.project / "go", "")
    assert ">\nearly\n<" in eventually(lambda: notices(world, agent))[0]


def test_an_agent_reaches_only_its_own(world):
    agent, other = world.agent(), world.agent("b")
    proc = begin(world, agent, on_terminal("head -1"))
    calls = [call("process", id=each, op="write", data="theirs\n") for each in (proc, f"../../a/proc/{proc}")]
    request = json.dumps({"id": proc, "op": "kill"})
    calls += [shell(f"echo theirs | ollie-9p write {agent}/proc/{proc}/in")]
    calls += [shell(f"echo '{request}' | ollie-9p rdwr {agent}/process")]
    shown = world.results(other, calls)
    assert all(text.startswith("invalid id: you have no background process") for text in shown[:2])
    assert all("permission denied" in text for text in shown[2:])

    with world.connect().open(f"{agent}/proc/{proc}/in", codec.OWRITE) as file:
        file.write(b"own\xff\n")
        assert world.read(f"{agent}/proc/{proc}/wait") == "0\n"
    assert world.read(f"{agent}/proc/{proc}/out") == "own\ufffd\r\n" * 2
    with pytest.raises(OllieError, match="already ended"):
        world.write(f"{agent}/proc/{proc}/in", "late\n")
    for wrong in ("", "[]", '{"id": "x", "op": "poke"}', '{"id": "x", "op": "write"}'):
        with pytest.raises(OllieError, match="invalid request"):
            world.rdwr(f"{agent}/process", wrong)


@pytest.mark.parametrize("role", ["agent", "gateway", "link"])
def test_a_crash_does_not_type_twice(world, role):
    far = Sshd(world) if role == "link" else None
    agent, project = (far or world).agent(), (far or world).project
    command = f"stty -echo; printf ready; read line; touch heard; {UNTIL_GO}; read -t 0.1 again; echo $line,$again"
    prompt = world.model.script(
        on_terminal(command), process(op="read", timeout=60), typed("once\n"), process(op="wait")
    )
    world.write(f"{agent}/prompt", prompt)
    eventually((project / "heard").exists)
    (pid,) = world.pids(role)
    world.kill(pid)
    eventually(lambda: world.pids(role) not in ([], [pid]))
    world.put(project / "go", "")
    eventually(lambda: world.model.count(prompt) == 5)
    assert transcript(world.model.results(prompt)).startswith("readyonce,[exited") and not notices(world, agent)


def test_a_terminal_outside_the_sandbox_is_for_the_owner_to_allow(world):
    world.put(world.config / "bypass.yaml", "allow: [cat]\ndeny: ['rm *']\n")
    agent = world.agent()
    turn = meanwhile(world.results, agent, [on_terminal("rm x", bypass=True), on_terminal("cat", bypass=True)])
    ((request, _, _, shown),) = eventually(lambda: [row for row in world.table("bypass/pending/s") if "cat" in row[3]])
    assert shown == "[in the background, taking whatever the model types, with no timeout] cat"
    world.write("bypass/resolve", f"approve {request}\n")
    assert "denied: by the policy" in turn.result(60)[0]
    assert "hello" in world.results(agent, typed("hello\n"))[0]


def test_on_a_remote_host(world):
    agent = Sshd(world).agent()
    steps = on_terminal("read -p 'Name? ' name; echo hello $name"), process(op="read", timeout=60)
    shown = world.results(agent, *steps, typed("you\n"), process(op="wait"))
    assert transcript(shown).startswith("Name? youhello you[exited") and not notices(world, agent)
