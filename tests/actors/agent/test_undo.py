"""Undo, redo and fork, through the service."""

import json
import subprocess

import pytest

from actors.journal.undo_stack import MAX_CACHED_CONTEXTS
from protocol.errors import OllieError
from support.model import Held, call, shell
from support.sshd import Sshd
from support.world import eventually, meanwhile


def context(world, agent):
    """What the model is shown with a next prompt, which is then undone."""
    world.ask(agent, prompt := world.model.script("fine"))
    world.rdwr(f"{agent}/ctl", "undo")
    return world.model.request(prompt)["messages"][:-1]


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_turns_are_undone_and_redone_with_their_context(world):
    subprocess.run(["git", "init", "-q", world.project], check=True)
    start = {".gitignore": "*.env\n", "a": "a\n", "b": "b\n", "old.env": "secret\n"}
    for name, text in start.items():
        world.put(world.project / name, text)
    agent, git = world.agent(), {path: path.stat().st_mtime_ns for path in world.project.glob(".git/**/*")}
    ctl, empty = f"{agent}/ctl", context(world, agent)
    writes = [call("file_write", path=name, content="x") for name in ("old.env", "new.env", "c")]
    world.results(agent, shell("echo more >>a; rm b"), *writes)
    first, after_first = texts(world.project), context(world, agent)
    world.results(agent, shell("echo again >>a"))
    world.rdwr(ctl, "compact")
    assert "@@ -1,2 +1,3 @@\n a\n more\n+again" in world.rdwr(ctl, "diff")

    world.restart()
    assert "Put back 1 file: a." in world.rdwr(ctl, "undo")
    assert (texts(world.project), context(world, agent)) == (first, after_first)
    assert "5 files" in world.ask(agent, "/undo") and texts(world.project) == start
    world.kill(*world.pids("agent"))
    assert "Redid turn 2" in world.rdwr(ctl, "redo")
    assert (texts(world.project), context(world, agent)) == (first, after_first)

    world.put(world.project / "a", "mine\n")
    with pytest.raises(OllieError, match="turn 2: a changed since; nothing was changed"):
        world.rdwr(ctl, "undo")
    assert "c" in texts(world.project) and context(world, agent) == after_first
    world.rdwr(ctl, "undo rest")
    assert (texts(world.project), context(world, agent)) == (start | {"a": "mine\n"}, empty)
    with pytest.raises(OllieError, match="no turn to undo"):
        world.rdwr(ctl, "undo")
    assert git == {path: path.stat().st_mtime_ns for path in world.project.glob(".git/**/*")}
    assert "echo again" in world.read(f"{agent}/log")


def test_diff_and_undo_take_the_owners_turn_with_what_followed_from_it(world):
    world.put(world.project / "a", "0\n")
    agent = world.agent()
    ctl = f"{agent}/ctl"
    empty = context(world, agent)

    def turn_with_follow_up(between=lambda: None):
        waiting = shell("sleep 100", background=True)
        edits = [call("file_edit", path="a", old_string=old, new_string=new) for old, new in ("01", "12")]
        created = call("file_write", path="b", content="b\n")
        world.ask(agent, world.model.script(edits[0], waiting, "started", edits[1], created, "followed"))
        between()
        (proc,) = [name for name in world.ls(f"{agent}/proc") if "running" in world.read(f"{agent}/proc/{name}/stat")]
        world.write(f"{agent}/proc/{proc}/ctl", "kill")
        eventually(lambda: world.texts(agent)[-1] == "followed" and world.read(f"{agent}/state") == "idle\n")

    turn_with_follow_up()
    after = context(world, agent)
    patch = world.rdwr(ctl, "diff")
    assert "-0\n+2\n" in patch and "+b" in patch
    assert "and 1 turn that followed from it.\nPut back 2 files" in world.rdwr(ctl, "undo")
    assert texts(world.project) == {"a": "0\n"}
    world.restart()
    world.rdwr(ctl, "redo")
    assert (texts(world.project), context(world, agent)) == ({"a": "2\n", "b": "b\n"}, after)
    world.rdwr(ctl, "undo")
    assert (texts(world.project), context(world, agent)) == ({"a": "0\n"}, empty)

    turn_with_follow_up(between=lambda: world.put(world.project / "a", "1\nmine\n"))
    assert "+mine" not in world.rdwr(ctl, "diff")
    with pytest.raises(OllieError, match="a changed since; nothing was changed"):
        world.rdwr(ctl, "undo")
    assert "b" in texts(world.project)
    world.rdwr(ctl, "undo rest")
    assert texts(world.project) == {"a": "2\nmine\n"}


def test_undo_goes_back_further_than_memory_does(world):
    agent = world.agent()
    world.ask(agent, world.model.script("kept"))
    kept = context(world, agent)
    for _ in range(MAX_CACHED_CONTEXTS + 1):
        world.ask(agent, world.model.script("dropped"))
    for _ in range(MAX_CACHED_CONTEXTS + 1):
        world.rdwr(f"{agent}/ctl", "undo")
    assert context(world, agent) == kept


def test_only_a_turn_that_writes_takes_a_snapshot_and_it_reads_nothing_denied(world):
    world.put(world.project / "closed/key", "not-for-tools")
    world.put(world.config / "sandbox.yaml", "filesystem: {deny: ['{CWD}/closed']}")
    agent, snapshots = world.agent(), world.home / ".local/state/ollie/undo"
    world.results(agent, call("file_glob", pattern="*"))
    world.results(world.agent("r", agent="reviewer"), shell("true"))
    assert world.ollie("run", "--ephemeral", world.model.script(shell("echo for-tools >open"))).returncode == 0
    assert not snapshots.exists() and world.rdwr(f"{agent}/ctl", "diff") == ""
    world.results(agent, shell("true"))
    stored = b"".join(path.read_bytes() for path in snapshots.glob("*/*"))
    assert b"for-tools" in stored and b"not-for-tools" not in stored


def test_a_stopped_turn_with_sub_agents_and_crashes_is_undone_whole(world):
    world.profile("lead", "shell", "subagent_spawn")
    agent, held = world.agent(agent="lead"), Held("never")
    child = call("subagent_spawn", prompt=world.model.script(shell("echo x >by-child")))
    turn = meanwhile(world.ask, agent, world.model.script(child, held))
    assert held.reached.wait(60)
    with pytest.raises(OllieError, match="a turn is running"):
        world.rdwr(f"{agent}/ctl", "undo")
    world.kill(*world.pids("toolhost"))
    world.write(f"{agent}/ctl", "stop\nclear\n")
    assert turn.exception(30) and texts(world.project) == {"by-child": "x\n"}
    world.rdwr(f"{agent}/ctl", "undo")
    assert not texts(world.project) and len(context(world, agent)) == 1


def test_what_others_write_while_the_model_thinks_is_not_undone(world):
    world.put(world.project / "notes", "old\n")
    agent, held = world.agent(), Held(shell("mkdir -p x/y; echo z >x/y/z; chmod 555 x/y x"))
    turn = meanwhile(world.ask, agent, world.model.script(shell("echo x >first"), held))
    assert held.reached.wait(60)
    # Files are stamped in ticks, so the user's edit is kept well clear of the first agent's calls.
    world.results(other := world.agent("b"), shell("echo x >by-b"))
    world.put(world.project / "notes", "mine\n")
    assert "notes" not in world.rdwr(f"{other}/ctl", "diff")
    held.release()
    turn.result(60)
    assert "by others during the turn: by-b, notes." in world.rdwr(f"{agent}/ctl", "undo")
    assert texts(world.project) == {"notes": "mine\n", "by-b": "x\n"} and not (world.project / "x").exists()
    world.rdwr(f"{agent}/ctl", "redo")
    world.rdwr(f"{agent}/ctl", "undo all")
    assert texts(world.project) == {"notes": "old\n"}
    world.rdwr(f"{agent}/ctl", "recover notes")
    assert texts(world.project) == {"notes": "mine\n"}


def test_a_restart_in_mid_turn_blames_the_turn_for_nothing_of_the_users(world):
    for name in ("both", "mine", "deleted", "by-turn"):
        world.put(world.project / name, "old\n")
    agent, held = world.agent(), Held(shell("echo turn >>both; echo x >second"))
    world.write(f"{agent}/prompt", world.model.script(shell("echo x >first; rm by-turn"), held, "done"))
    assert held.reached.wait(60)
    world.stop()
    for name in ("both", "mine", "new"):
        world.put(world.project / name, "mine\n")
    (world.project / "deleted").unlink()
    held.release()
    world.start()
    eventually(lambda: world.texts(agent)[-1:] == ["done"] and "idle" in world.read(f"{agent}/state"))
    assert "by others during the turn: both, deleted, mine, new." in world.rdwr(f"{agent}/ctl", "undo")
    assert texts(world.project) == {"both": "mine\nturn\n", "mine": "mine\n", "new": "mine\n", "by-turn": "old\n"}


def test_another_turns_background_process_leaves_only_the_file_tools_beyond_doubt(world):
    agent = world.agent()
    world.results(world.agent("b"), call("shell", cmd="sleep 100", background=True))
    world.results(agent, shell("echo x >by-shell"), call("file_write", path="sub/by-tool", content="x"))
    assert "by others during the turn: by-shell." in world.rdwr(f"{agent}/ctl", "undo")
    assert [path.name for path in world.project.iterdir()] == ["by-shell"]


@pytest.mark.parametrize("user_namespaces", ["1", "0"])
def test_history_and_secrets_come_back_from_the_sandbox(world, user_namespaces):
    world.env["OLLIE_USERNS"] = user_namespaces
    start = {".gitignore": ".env\n", ".env": "KEY\n", "a": "text\n" * 1000}
    for name, text in start.items():
        world.put(world.project / name, text)
    git = ["git", "-C", world.project, "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in ("init -q", "add .", "commit -qm unpushed"):
        subprocess.run([*git, *words.split()], check=True)
    agent = world.agent()
    world.results(agent, shell("git clean -xfd; rm -rf .git a"))
    assert "Put back the history in .git" in world.rdwr(f"{agent}/ctl", "undo")
    assert texts(world.project) == start
    assert subprocess.check_output([*git, "log", "--format=%s"]) == b"unpushed\n"
    assert subprocess.check_output([*git, "status", "--short"]) == b""


def test_the_repository_of_a_linked_work_tree_comes_back(world):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in ("init -q main", "-C main commit -q --allow-empty -m unpushed", "-C main worktree add -q ../linked"):
        subprocess.run([*git, *words.split()], cwd=world.project, check=True)
    agent = world.agent(cwd=str(world.project / "linked"))
    world.results(agent, shell("cd ../main/.git; rm -rf HEAD objects refs worktrees/linked/HEAD"))
    assert "Put back the history in ../main/.git" in world.rdwr(f"{agent}/ctl", "undo")
    assert subprocess.check_output([*git, "log", "--format=%s"], cwd=world.project / "linked") == b"unpushed\n"


def test_a_turn_is_undone_where_it_wrote_although_it_ended_elsewhere(world):
    agent, held = world.agent(), Held("done")
    turn = meanwhile(world.ask, agent, world.model.script(shell("mkdir sub; echo x >made"), held))
    assert held.reached.wait(60)
    world.rdwr(f"{agent}/ctl", "cwd sub")
    held.release()
    turn.result(60)
    assert "Put back 1 file: made." in world.rdwr(f"{agent}/ctl", "undo")


def test_undo_works_on_a_remote_host(world):
    far = Sshd(world)
    world.put(far.project / "a", "a\r\n")
    agent = far.agent()
    world.results(agent, shell("rm a; echo b >b"))
    assert "\n-a\r\n" in world.rdwr(f"{agent}/ctl", "diff")
    world.rdwr(f"{agent}/ctl", "undo")
    assert [path.read_bytes() for path in far.project.iterdir()] == [b"a\r\n"]
    assert world.rdwr(f"{agent}/ctl", "recover").startswith("b\t@1\t")
    world.rdwr(f"{agent}/ctl", "recover b")
    assert (far.project / "b").read_text() == "b\n"


def test_a_fork_goes_its_own_way(world):
    agent = world.agent()
    world.write(f"{agent}/plan", "the plan")
    world.results(agent, shell("echo shared"))
    fork, shared = world.agent("b", fork="a", model="other"), context(world, agent)
    assert world.texts(fork, "tool") == ["shared\n"] and world.read(f"{fork}/plan") == "the plan"
    assert world.pairs(f"{fork}/stats")["input_tokens"] == "0" and world.pairs(f"{fork}/cfg")["model"] == "other"
    assert context(world, fork) == shared
    world.ask(fork, world.model.script("only here"))
    assert context(world, agent) == shared
    with pytest.raises(OllieError, match="already exists"):
        world.agent("b", fork="a")
    assert not list(world.stored.glob("sessions/*/*.draft"))
    cut_off = world.put(world.journal(fork).with_name("0123.draft"), "half a fork")
    world.write(f"{agent}/ctl", "kill\n")
    world.restart()
    assert "only here" in json.dumps(eventually(lambda: context(world, fork))) and not cut_off.exists()
    with pytest.raises(OllieError, match="no agent 'a'"):
        world.agent("c", fork="a")
