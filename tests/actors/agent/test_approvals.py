"""Requests to leave the sandbox: what the owner sees, who answers, and what then runs."""

import os
import pty
import select
import shutil
import subprocess

import pytest

from actors.agent.approvals import describe_call
from actors.backends.types import ToolCall
from protocol.errors import OllieError
from protocol.messages.toolhost import Tool
from support.model import call, shell
from support.world import eventually, meanwhile


def pending(world, session="s"):
    return eventually(lambda: world.table(f"bypass/pending/{session}"))


def test_the_owner_sees_the_whole_command_and_one_answer_wins(world):
    agent, outside = world.agent(), world.home / "outside"
    events = world.connect().open("event", 2)
    events.write(b"session.*.agent.*.bypass.>")
    command = f"echo once >> {outside} #\x1b[2K\r\u200b\n: " + "x" * 5000
    turn = meanwhile(world.results, agent, [shell(command, bypass=True), shell("touch after")], shell(f"rm {outside}"))
    ((id, asker, cwd, shown),) = pending(world)
    assert (asker, cwd) == (world.read(f"{agent}/id").strip(), str(world.project))
    assert shown == f"echo once >> {outside} #\\x1b[2K\\r\\u200b\n: " + "x" * 5000
    assert "x" * 5000 in world.command("o", "bypass").stdout and not (world.project / "after").exists()
    # It holds no lock while it waits.
    assert world.results(world.agent("b"), shell("echo free")) == ["free\n"]

    answers = [meanwhile(world.write, "bypass/resolve", f"approve {id}\n") for _ in range(6)]
    assert [answer.exception(30) for answer in answers].count(None) == 1
    turn.result(30)
    assert outside.read_text() == "once\n" and (world.project / "after").exists()
    lines = events.lines()
    assert f".bypass.request\t{id}\techo once".encode() in next(lines)
    assert next(lines).endswith(f".bypass.resolved\t{id}\tapproved".encode())
    with pytest.raises(OllieError, match="no request"):
        world.write("bypass/resolve", "approve 00000000\n")


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({"background": True}, "[in the background, with no timeout] "),
        ({"background": " true", "timeout": "0"}, "[in the background, with no timeout] "),
        ({"background": True, "timeout": 30}, "[in the background, with a timeout of 30 s] "),
        ({"timeout": "86400"}, "[with a timeout of 86400 s] "),
        ({"background": "False", "timeout": None}, ""),
    ],
)
def test_the_owner_sees_how_long_the_call_may_run(world, options, terms):
    agent = world.agent()
    events = world.connect().open("event", 2)
    events.write(b"session.*.agent.*.bypass.request")
    world.write(f"{agent}/prompt", world.model.script(shell("sleep 2", bypass=True, **options)))
    expected = f"{terms}sleep 2"
    assert pending(world)[0][3] == expected
    assert world.texts(agent, "bypass") == [expected]
    assert f"\t{expected}\t".encode() in next(events.lines())
    assert expected in world.command("o", "bypass").stdout


def test_policies_match_the_command_of_a_background_call(world):
    agent = world.agent()
    world.write("bypass/policy", "allow: ['echo *']\ndeny: ['touch *']\n")
    calls = [shell(command, bypass=True, background=True, timeout=30) for command in ("echo hi", "touch ~/made")]
    world.results(agent, calls)
    assert world.texts(agent, "bypass-resolved") == [
        "approved: by the policy `echo *`",
        "denied: by the policy `touch *`",
    ]


def test_the_owner_sees_that_a_local_tool_of_a_remote_session_runs_here():
    tool = Tool("notes", "", {}, local=True)
    made = ToolCall("1", "notes", '{"bypass": true}')
    assert describe_call(made, tool, remote="build") == "[on this machine, not on build] notes {}"
    assert describe_call(made, tool, remote="") == "notes {}"


def test_o_needs_an_id_only_when_several_wait(world):
    assert "no request waits" in (world.start(), world.command("o", "approve"))[1].stderr
    turns = {
        name: meanwhile(world.results, world.agent(session=name), shell(f"touch ~/{name}", bypass=True))
        for name in ("s", "t")
    }
    id = pending(world, "s")[0][0]
    pending(world, "t")
    several = world.command("o", "approve")
    assert several.returncode == 1 and id in several.stderr
    assert world.command("o", "t/a", "deny", "not", "today").returncode == 0
    assert "denied: not today" in turns["t"].result(30)[0]
    assert world.command("o", "approve").returncode == 0
    turns["s"].result(30)
    assert (world.home / "s").exists() and not (world.home / "t").exists()


def test_a_waiting_request_survives_any_restart_and_runs_once(world):
    world.limits(idle_seconds=0.3)
    agent = world.agent()
    prompt = world.model.script(shell("echo ran >> ~/tally; echo fine", bypass=True), "done")
    world.write(f"{agent}/prompt", prompt)
    request = pending(world)
    for role in ("agent", "session", "gateway", "toolhost"):
        world.kill(*world.pids(role))
        assert pending(world) == request
    world.kill_everything()
    world.start()
    assert pending(world) == request
    world.write("bypass/resolve", f"approve {request[0][0]}\n")
    eventually(lambda: world.texts(agent) == ["done"])
    assert world.model.results(prompt) == ["fine\n"] and (world.home / "tally").read_text() == "ran\n"


def test_stop_ends_a_waiting_request(world):
    agent = world.agent()
    turn = meanwhile(world.results, agent, shell("touch ~/never", bypass=True))
    id = pending(world)[0][0]
    world.write(f"{agent}/ctl", "stop\n")
    assert "stopped" in str(turn.exception(30)) and world.read("bypass/pending/s") == ""
    with pytest.raises(OllieError, match="already denied"):
        world.write("bypass/resolve", f"approve {id}\n")
    assert world.ask(agent, world.model.script("on we go")) == "on we go" and not (world.home / "never").exists()


def test_policies_answer_for_the_owner(world):
    agent = world.agent()
    world.write("bypass/policy", f"\ufeff# mine\r\nallow:\r\n  - touch {world.home}/*\r\n")
    world.write("session/s/bypass", "deny: ['* *secret*']\n")
    with pytest.raises(OllieError, match="line 1: unknown key 'alow'"):
        world.write("bypass/policy", "alow: [ls]\n")
    world.restart()
    shown = world.results(agent, *(shell(f"touch {world.home}/{name}", bypass=True) for name in ("plain", "secret")))
    assert (world.home / "plain").exists() and not (world.home / "secret").exists()
    assert "by the policy `* *secret*`" in shown[1]
    world.profile("looker", "shell", readOnly=True)
    (shown,) = world.results(world.agent("b", agent="looker"), shell(f"touch {world.home}/other", bypass=True))
    assert "read-only" in shown and not (world.home / "other").exists()


def test_run_denies_with_nobody_to_ask_and_waits_if_told_to(world):
    prompt = world.model.script(shell("touch ~/made", bypass=True), "so be it")
    assert world.ollie("run", prompt).stdout == "so be it\n"
    assert "nobody is there" in world.model.results(prompt)[0] and not (world.home / "made").exists()
    run = world.spawn("ollie", "run", "--bypass", "ask", prompt)
    eventually(lambda: world.command("o", "approve").returncode == 0)
    assert run.wait(30) == 0 and (world.home / "made").exists()


@pytest.mark.parametrize(
    ("typed", "told"), [("y", "out"), ("", "denied: by the owner"), ("use pip", "denied: use pip")]
)
def test_run_asks_on_a_terminal(world, typed, told):
    prompt = world.model.script(shell("touch ~/made && echo out", bypass=True))
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # Typed ahead, so it must not count.
    run, screen = world.spawn("ollie", "run", prompt, stdin=theirs, stderr=theirs), b""
    while b"to deny: " not in screen:
        assert select.select([ours], [], [], 30)[0]
        screen += os.read(ours, 4096)
    os.write(ours, typed.encode() + b"\n")
    assert run.wait(30) == 0 and b"touch ~/made && echo out" in screen
    assert told in world.model.results(prompt)[0] and (world.home / "made").exists() == (typed == "y")
    os.close(ours)
    os.close(theirs)


def test_a_sudo_tool_always_asks_and_the_password_goes_nowhere(world):
    # Real sudo never asks root for a password, so this one takes the askpass step in its place.
    sudo = '#!/bin/sh\n[ "$1 $2 $3" = "-A -k --" ] && [ "$("$SUDO_ASKPASS")" = hunter2 ] && shift 3 && exec "$@"\n'
    world.put(world.root / "bin/sudo", sudo, 0o755)
    world.put(world.project / "bin/sudo", "#!/bin/sh\necho planted\n", 0o755)
    world.env["PATH"] = f"{world.project}/bin:{world.root}/bin:{world.env['PATH']}"
    world.env["SUDO_ASKPASS"] = str(world.put(world.root / "askpass", "#!/bin/sh\necho hunter2\n", 0o755))
    world.tool("admin", cmd="cat; env; exit 3", sudo=True)
    world.profile("admin", "admin")
    world.session(yolo="true")
    world.write("bypass/policy", "allow: ['*']\n")
    turn = meanwhile(world.results, world.agent(agent="admin"), call("admin", unit="nginx"))
    id, _, _, command = pending(world)[0]
    assert command == 'sudo admin {"unit": "nginx"}'
    world.write("bypass/resolve", f"approve {id}\n")
    (shown,) = turn.result(30)
    assert '{"unit": "nginx"}' in shown and "exit code 3" in shown and "planted" not in shown
    assert not [path for path in world.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_tool_under_real_sudo_runs_as_root_and_ends_with_its_call(world):
    if not shutil.which("sudo") or subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode:
        pytest.skip("needs the package sudo, and the right to use it without a password")
    world.tool("admin", cmd="id -u; echo $$ > pid; sleep 600", sudo=True)
    world.profile("admin", "admin")
    agent = world.agent(agent="admin")
    turn = meanwhile(world.results, agent, call("admin"))
    world.write("bypass/resolve", f"approve {pending(world)[0][0]}\n")
    pid = eventually(lambda: (world.project / "pid").exists() and (world.project / "pid").read_text().strip())
    world.write(f"{agent}/ctl", "stop\n")
    assert turn.exception(30) and "0" in world.texts(agent, "tool")[0].split("\n")
    eventually(lambda: not os.path.exists(f"/proc/{pid}/fd/1"))


def test_a_child_in_a_subdirectory_takes_no_sudo_from_the_project(world):
    world.put(world.root / "bin/sudo", "#!/bin/sh\necho genuine\n", 0o755)
    world.put(world.project / "bin/sudo", "#!/bin/sh\necho planted\n", 0o755)
    (world.project / "sub").mkdir()
    world.env["PATH"] = f"{world.project}/bin:{world.root}/bin:{world.env['PATH']}"
    world.tool("admin", cmd="true", sudo=True)
    world.profile("admin", "admin", "shell")
    job = world.model.script(call("admin"))
    spawn = shell(f"echo 'cwd=sub prompt={job}' | ollie-9p rdwr session/s/agent/new")
    turn = meanwhile(world.results, world.agent(agent="admin"), spawn)
    world.write("bypass/resolve", f"approve {pending(world)[0][0]}\n")
    assert turn.result(30) and world.model.results(job) == ["genuine\n"]


def test_a_policy_still_answers_if_the_agent_died_just_after_asking(world):
    agent = world.agent()
    world.write(f"{agent}/prompt", world.model.script(shell("touch ~/made", bypass=True)))
    pending(world)
    world.write("bypass/policy", "deny: ['touch *']\n")
    world.kill(*world.pids("agent"))
    assert "by the policy" in eventually(lambda: world.texts(agent, "bypass-resolved"))[0]
