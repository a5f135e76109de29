"""What works here works there."""

import re

import pytest

from protocol.errors import OllieError
from support.model import call, shell
from support.sshd import HOST, Sshd
from support.world import KEY, eventually, meanwhile

PLAN = "session/$OLLIE_SESSION_ID/plan"


def test_paths_and_variables_are_the_remote_machines(world):
    far = Sshd(world, TZ="Far/Away", FAR_SECRET="hidden")
    world.put(far.home / ".profile", "echo welcome; PATH=$HOME/kit:$PATH\n")
    world.put(far.home / "kit/only-there", "#!/bin/sh\necho found\n", 0o755)
    world.put(world.config / "sandbox.yaml", "filesystem:\n  rw: ['{HOME}/notes']\n")
    (far.home / "notes").mkdir()
    (world.home / "notes").mkdir()
    world.env |= {"CC": "local-cc"}
    world.tool("pick", variants=[{"when": {"binary": "only-there"}, "cmd": "only-there"}])
    world.profile("kit", "shell", "file_write", "pick")
    agent = far.agent(agent="kit")
    world.write("session/s/env", "GREETING=hello\n")
    *_, seen, picked = world.results(
        agent,
        call("file_write", path="~/notes/n.txt", content="far"),
        call("file_write", path="n.txt", content="relative"),
        shell('echo "$HOME|$PWD|$TZ|$GREETING|$CC|$FAR_SECRET"'),
        call("pick"),
    )
    assert (far.home / "notes/n.txt").read_text() == "far"
    assert (far.project / "n.txt").read_text() == "relative"
    assert not [*(world.home / "notes").iterdir(), *world.project.iterdir()]
    assert seen.strip() == f"{far.home}|{far.project}|Far/Away|hello||"
    assert picked.strip() == "found"
    assert world.table("session/idx")[0][3:6] == ["true", HOST, str(far.project)]
    with pytest.raises(OllieError, match="not a directory"):
        world.session("t", remote=HOST, cwd="nowhere")


def test_the_sandbox_holds_and_no_key_is_there(world):
    far = Sshd(world, "AcceptEnv *")
    far.configure("SendEnv *_KEY")
    far.login('env > seen; eval "$SSH_ORIGINAL_COMMAND"')
    world.env["OPENAI_API_KEY"] = KEY
    theirs = world.put(far.home / ".config/ollie/backends.conf", "the remote user's")
    world.put(world.config / "sandbox.yaml", "filesystem:\n  ro: ['{HOME}/.config', '{HOME}/.ollie-remote']\n")
    world.put(world.config / "tools/.env", KEY)
    (world.config / "tools/innocent").symlink_to(world.config / "backends.conf")
    agent = far.agent()
    (card,) = far.lodging.glob("hosts/*/run/card")
    attempts = ["touch ~/outside", f"cat {card}", f"cat {theirs}", "touch ~/.ollie-remote/bundles/*/planted"]
    shown = world.results(agent, [shell(f"{each}; echo status=$?") for each in attempts])
    assert all("status=1" in each for each in shown), shown
    assert [path for path in far.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []
    assert list(theirs.parent.iterdir()) == [theirs] and not (far.home / ".local").exists()


def test_the_owners_tools_and_policy_follow_their_edits(world, far):
    world.profile("kit", "shell", "greet")
    world.tool("greet")
    program = world.put(world.config / "tools/greet", '#!/bin/sh\n. "${0%/*}/lib/words"\n', 0o755)
    words = world.put(world.config / "tools/lib/words", "echo one $HOME")
    world.put(far.project / "secret", "open")
    agent, steps = far.agent(agent="kit"), [call("greet"), shell("cat secret")]
    assert [each.strip() for each in world.results(agent, steps)] == [f"one {far.home}", "open"]

    words.write_text("echo two")
    policy = world.put(world.config / "sandbox.yaml", "filesystem:\n  deny: ['{CWD}/secret']\n")
    greeting, secret = world.results(agent, steps)
    assert greeting.strip() == "two" and "open" not in secret.split("[")[0]

    program.unlink()
    assert "unknown tool" in world.results(agent, call("greet"))[0]
    assert f"on {HOST}: {program}.meta" in world.texts(agent, "info")[-1]

    policy.write_text("filesystem: [")
    with pytest.raises(OllieError, match=re.escape(f"{policy}, line")):
        world.results(agent, shell("touch ran"))
    assert not (far.project / "ran").exists()


def test_approvals_and_trust(world, far):
    world.env["DISPLAY"] = ":77"
    agent = far.agent()
    turn = meanwhile(world.results, agent, shell('echo "[$DISPLAY]" > ~/approved', bypass=True))
    ((request, *_),) = eventually(lambda: world.table("bypass/pending/s"))
    assert not (far.home / "approved").exists()
    world.write("bypass/resolve", f"approve {request}\n")
    turn.result(60)
    assert (far.home / "approved").read_text() == "[]\n"

    (out := far.home / "out").mkdir()
    world.put(far.project / ".ollie-sandbox.yaml", "filesystem:\n  rw: [~/out]\n")
    world.results(agent, shell("~/.ollie-remote/trust; touch ~/out/early"))
    assert "read and write {HOME}/out" in far.ssh(HOST, "~/.ollie-remote/trust work").stdout
    world.results(agent, shell("touch ~/out/trusted"))
    assert [path.name for path in out.iterdir()] == ["trusted"]


def test_tools_reach_the_tree_as_their_agent(world, far):
    world.profile("kit", "shell", "client_9p")
    agent = far.agent(agent="kit")
    _, read, refused = world.results(
        agent,
        shell(f"echo mine | ollie-9p write {PLAN}"),
        call("client_9p", op="read", path=PLAN),
        shell("echo 'allow: [\"*\"]' | ollie-9p write bypass/policy; echo status=$?"),
    )
    assert world.read("session/s/plan").strip() == read.strip() == "mine"
    assert "status=1" in refused


def test_a_background_process_outlasts_its_link(world, far):
    agent = far.agent()
    command = f"echo early; until [ -e go ]; do sleep 0.05; done; echo late | ollie-9p write {PLAN}; exit 3"
    (shown,) = world.results(agent, shell(command, background=True))
    proc = f"{agent}/proc/" + re.search(r"id=(\w+)", shown)[1]
    (link,) = world.kill(*world.pids("link"))
    eventually(lambda: any(row[0] == "link" and row[3] == "1" for row in world.table("actors")))
    world.results(agent, shell("touch go"))
    assert world.read(f"{proc}/wait").strip() == "3"
    assert world.read(f"{proc}/out") == "early\n" and world.read("session/s/plan").strip() == "late"
    eventually(lambda: any('exit="3"' in text for text in world.texts(agent, "user")))
    assert link not in world.pids("link")


def test_local_tools_run_here(world, far):
    world.tool("here", cmd='echo "$HOME"; touch mark; ls', local=True)
    world.tool("linger", cmd="exec sleep 1234", local=True)
    world.profile("kit", "shell", "here", "linger")
    agent = far.agent(agent="kit")
    steps = [call("here"), call("linger", background=True), shell("exec sleep 1234", background=True)]
    assert world.results(agent, steps)[0].split() == [str(world.home), "mark"]
    assert not list(far.lodging.rglob("here.meta"))
    here, there = (re.search(r"id=(\w+)", text)[1] for text in world.texts(agent, "tool")[1:])
    assert set(world.ls(f"{agent}/proc")) == {here, there}
    world.write(f"{agent}/proc/{here}/ctl", "kill\n")
    assert world.read(f"{agent}/proc/{here}/wait").strip() == "137"

    world.results(agent, call("linger", background=True))
    world.write("session/s/ctl", "kill\n")
    eventually(lambda: not world.processes("sleep 1234") and not list(world.home.rglob("mark")))


def test_a_sub_agents_local_tool_gets_nothing_of_the_same_path_here(world, far):
    world.tool("here", cmd=f"touch mark {far.project}/mark 2>/dev/null; ls", local=True)
    world.profile("kit", "here", "subagent_spawn")
    job = world.model.script(call("here"))
    world.results(far.agent(agent="kit"), call("subagent_spawn", prompt=job))
    assert world.model.results(job) == ["mark\n"] and not list(far.project.iterdir())
    assert not list(world.home.glob(".local/state/ollie/undo/*")), "nothing would ever finish that snapshot"


def test_one_tool_host_serves_all_and_a_second_connection_uploads_nothing(world, far):
    world.tool("own", cmd="true")
    job = ("run", "--remote", f"{HOST}:work")
    assert world.ollie(*job, world.model.script(shell("echo 1 >> tally"), "done")).stdout == "done\n"
    world.results(far.agent(), shell("echo 2 >> tally"))
    assert len(far.outposts()) == len(far.clients()) == 1

    world.stop()
    assert not far.clients()
    eventually(lambda: not world.processes(".ollie-remote"))
    installed = {path: path.stat().st_ino for path in far.lodging.glob("hosts/*/config/**/*")}
    far.login(f'tee {far.home}/received | eval "$SSH_ORIGINAL_COMMAND"')
    assert world.ollie(*job, world.model.script(shell("echo 3 >> tally"), "done")).stdout == "done\n"
    assert (far.project / "tally").read_text().split() == ["1", "2", "3"]
    assert (far.home / "received").stat().st_size < 20_000
    assert installed and all(path.stat().st_ino == inode for path, inode in installed.items())
