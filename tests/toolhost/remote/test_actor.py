"""Tools in a remote session behave as they do in a local one."""

import re

import pytest

from protocol.errors import OllieError
from support.model import call, shell
from support.sshd import HOST, Sshd
from support.world import KEY, eventually, meanwhile

PLAN = "session/$OLLIE_SESSION_ID/plan"


def test_paths_and_variables_are_the_remote_machines(world):
    sshd = Sshd(world, TZ="Far/Away", FAR_SECRET="hidden")
    world.put(sshd.home / ".profile", "echo welcome; PATH=$HOME/kit:$PATH\n")
    world.put(sshd.home / "kit/only-there", "#!/bin/sh\necho found\n", 0o755)
    world.put(world.config / "sandbox.yaml", "filesystem:\n  rw: ['{HOME}/notes']\n")
    (sshd.home / "notes").mkdir()
    (world.home / "notes").mkdir()
    world.env |= {"CC": "local-cc"}
    world.tool("pick", variants=[{"when": {"binary": "only-there"}, "cmd": "only-there"}])
    world.profile("tools", "shell", "file_write", "pick")
    agent = sshd.agent(agent="tools")
    world.write("session/s/env", "GREETING=hello\n")
    *_, seen, picked = world.results(
        agent,
        call("file_write", path="~/notes/n.txt", content="far"),
        call("file_write", path="n.txt", content="relative"),
        shell('echo "$HOME|$PWD|$TZ|$GREETING|$CC|$FAR_SECRET"'),
        call("pick"),
    )
    assert (sshd.home / "notes/n.txt").read_text() == "far"
    assert (sshd.project / "n.txt").read_text() == "relative"
    assert not [*(world.home / "notes").iterdir(), *world.project.iterdir()]
    assert seen.strip() == f"{sshd.home}|{sshd.project}|Far/Away|hello||"
    assert picked.strip() == "found"
    assert world.table("session/idx")[0][3:6] == ["true", HOST, str(sshd.project)]
    with pytest.raises(OllieError, match="not a directory"):
        world.session("t", remote=HOST, cwd="nowhere")


def test_the_sandbox_holds_and_no_key_is_there(world):
    sshd = Sshd(world, "AcceptEnv *")
    sshd.configure("SendEnv *_KEY")
    sshd.login('env > seen; eval "$SSH_ORIGINAL_COMMAND"')
    world.env["OPENAI_API_KEY"] = KEY
    theirs = world.put(sshd.home / ".config/ollie/backends.conf", "the remote user's")
    world.put(world.config / "sandbox.yaml", "filesystem:\n  ro: ['{HOME}/.config', '{HOME}/.ollie-remote']\n")
    world.put(world.config / "tools/.env", KEY)
    (world.config / "tools/innocent").symlink_to(world.config / "backends.conf")
    agent = sshd.agent()
    (server_info,) = sshd.installation.glob("hosts/*/run/card")
    attempts = ["touch ~/outside", f"cat {server_info}", f"cat {theirs}", "touch ~/.ollie-remote/bundles/*/planted"]
    shown = world.results(agent, [shell(f"{each}; echo status=$?") for each in attempts])
    assert all("status=1" in each for each in shown), shown
    assert [path for path in sshd.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []
    assert list(theirs.parent.iterdir()) == [theirs] and not (sshd.home / ".local").exists()


def test_the_owners_tools_and_policy_follow_their_edits(world, sshd):
    world.profile("tools", "shell", "greet")
    world.tool("greet")
    program = world.put(world.config / "tools/greet", '#!/bin/sh\n. "${0%/*}/lib/words"\n', 0o755)
    words = world.put(world.config / "tools/lib/words", "echo one $HOME")
    world.put(sshd.project / "secret", "open")
    agent, steps = sshd.agent(agent="tools"), [call("greet"), shell("cat secret")]
    assert [each.strip() for each in world.results(agent, steps)] == [f"one {sshd.home}", "open"]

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
    assert not (sshd.project / "ran").exists()


def test_approvals_and_trust(world, sshd):
    world.env["DISPLAY"] = ":77"
    agent = sshd.agent()
    turn = meanwhile(world.results, agent, shell('echo "[$DISPLAY]" > ~/approved', bypass=True))
    ((request, *_),) = eventually(lambda: world.table("bypass/pending/s"))
    assert not (sshd.home / "approved").exists()
    world.write("bypass/resolve", f"approve {request}\n")
    turn.result(60)
    assert (sshd.home / "approved").read_text() == "[]\n"

    (out := sshd.home / "out").mkdir()
    world.put(sshd.project / ".ollie-sandbox.yaml", "filesystem:\n  rw: [~/out]\n")
    world.results(agent, shell("~/.ollie-remote/trust; touch ~/out/early"))
    assert "read and write {HOME}/out" in sshd.ssh(HOST, "~/.ollie-remote/trust work").stdout
    world.results(agent, shell("touch ~/out/trusted"))
    assert [path.name for path in out.iterdir()] == ["trusted"]


def test_tools_reach_the_tree_as_their_agent(world, sshd):
    world.profile("tools", "shell", "client_9p")
    agent = sshd.agent(agent="tools")
    _, read, refused = world.results(
        agent,
        shell(f"echo mine | ollie-9p write {PLAN}"),
        call("client_9p", op="read", path=PLAN),
        shell("echo 'allow: [\"*\"]' | ollie-9p write bypass/policy; echo status=$?"),
    )
    assert world.read("session/s/plan").strip() == read.strip() == "mine"
    assert "status=1" in refused


def test_a_background_process_outlasts_its_link(world, sshd):
    agent = sshd.agent()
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


def test_local_tools_run_here(world, sshd):
    world.tool("here", cmd='echo "$HOME"; touch mark; ls', local=True)
    world.tool("linger", cmd="exec sleep 1234", local=True)
    world.profile("tools", "shell", "here", "linger")
    agent = sshd.agent(agent="tools")
    steps = [call("here"), call("linger", background=True), shell("exec sleep 1234", background=True)]
    assert world.results(agent, steps)[0].split() == [str(world.home), "mark"]
    assert not list(sshd.installation.rglob("here.meta"))
    here, there = (re.search(r"id=(\w+)", text)[1] for text in world.texts(agent, "tool")[1:])
    assert set(world.ls(f"{agent}/proc")) == {here, there}
    world.write(f"{agent}/proc/{here}/ctl", "kill\n")
    assert world.read(f"{agent}/proc/{here}/wait").strip() == "137"

    world.results(agent, call("linger", background=True))
    world.write("session/s/ctl", "kill\n")
    eventually(lambda: not world.processes("sleep 1234") and not list(world.home.rglob("mark")))


def test_a_sub_agents_local_tool_gets_nothing_of_the_same_path_here(world, sshd):
    world.tool("here", cmd=f"touch mark {sshd.project}/mark 2>/dev/null; ls", local=True)
    world.profile("tools", "here", "subagent_spawn")
    job = world.model.script(call("here"))
    world.results(sshd.agent(agent="tools"), call("subagent_spawn", prompt=job))
    assert world.model.results(job) == ["mark\n"] and not list(sshd.project.iterdir())
    assert not list(world.home.glob(".local/state/ollie/undo/*")), "nothing would ever finish that snapshot"


def test_one_tool_host_serves_all_and_a_second_connection_uploads_nothing(world, sshd):
    world.tool("own", cmd="true")
    job = ("run", "--remote", f"{HOST}:work")
    assert world.ollie(*job, world.model.script(shell("echo 1 >> tally"), "done")).stdout == "done\n"
    world.results(sshd.agent(), shell("echo 2 >> tally"))
    assert len(sshd.remote_servers()) == len(sshd.clients()) == 1

    world.stop()
    assert not sshd.clients()
    eventually(lambda: not world.processes(".ollie-remote"))
    installed = {path: path.stat().st_ino for path in sshd.installation.glob("hosts/*/config/**/*")}
    sshd.login(f'tee {sshd.home}/received | eval "$SSH_ORIGINAL_COMMAND"')
    assert world.ollie(*job, world.model.script(shell("echo 3 >> tally"), "done")).stdout == "done\n"
    assert (sshd.project / "tally").read_text().split() == ["1", "2", "3"]
    assert (sshd.home / "received").stat().st_size < 20_000
    assert installed and all(path.stat().st_ino == inode for path, inode in installed.items())


def test_a_remote_project_s_snapshots_are_deleted_with_its_last_conversation(world, sshd):
    agent = sshd.agent()
    world.results(agent, shell("echo 1 > tally"))
    (store,) = sshd.installation.glob("hosts/*/state/undo/*")
    world.write(f"{agent}/ctl", "kill")
    eventually(lambda: not list(store.parent.iterdir()))
