"""A project that has moved is followed by its conversations."""

import json
import shutil
from pathlib import Path

import pytest

from protocol.errors import OllieError
from support.model import Held, shell
from support.repositories import Repository
from support.sshd import Sshd
from support.world import meanwhile


def run(world, *options, cmd="pwd"):
    prompt = world.model.script(shell(cmd))
    done = world.ollie("run", *options, prompt)
    assert done.returncode == 0, done.stderr
    return done.stderr, world.model.results(prompt)[0].strip(), json.dumps(world.model.request(prompt))


def test_a_renamed_project_is_followed_with_its_undo(world):
    old = world.project
    world.put(old / ".ollie-sandbox.yaml", "env: [SOMETHING]\n")
    run(world, "--session", "other")
    run(world, "--session", "job", cmd="echo 1 >first")
    run(world, "--session", "job", cmd="echo 2 >second")
    (agent,) = (f"session/job/agent/{row[2]}" for row in world.table("session/job/agent/idx"))
    world.rdwr(f"{agent}/ctl", "undo")

    world.project = old.rename(world.root / "new name")
    world.put(old / "first", "1\n")  # Another project takes the old path.
    run(world, "--session", "fresh", cmd="touch third")  # The new path now has snapshots of its own.
    stderr, cwd, request = run(world, "--session", "job")
    assert cwd == str(world.project) and f"followed its project from {old}" in stderr
    assert f"moved from {old} to {world.project}" in request and "echo 1 >first" in request
    assert "`ollie trust`" in world.texts(agent, "info")[-1]

    world.restart()
    assert "+++ b/first" in world.ollie("diff", "job").stdout
    world.rdwr(f"{agent}/ctl", "undo")
    assert "+1" in world.rdwr(f"{agent}/ctl", "diff")
    world.rdwr(f"{agent}/ctl", "undo")
    assert not (world.project / "first").exists() and (old / "first").exists()
    assert [row.split()[0] for row in world.rdwr(f"{agent}/ctl", "recover").split("\n")] == ["first", "second"]
    world.rdwr(f"{agent}/ctl", "recover second")
    assert (world.project / "second").read_text() == "2\n"

    for name in ("job", "fresh"):
        world.write(f"session/{name}/ctl", "kill")
    assert run(world, "--continue")[1] == str(world.project)
    assert [(row[1], row[5]) for row in world.table("session/idx")] == [("other", str(world.project))]


def test_a_copy_is_followed_only_when_the_owner_says_so(world):
    old = world.project
    (old / "sub").mkdir()
    run(world, "--session", "job")
    world.session("below", cwd=old / "sub")
    inner = world.agent("inner", session="job", cwd=old / "sub")
    outer = world.agent("outer", session="job", cwd=world.home)
    world.project = shutil.copytree(old, world.root / "copy")
    remedy = f"ollie sessions --move-from {old}"

    refused = world.ollie("run", "--session", "job", "hello")
    assert refused.returncode == 2 and "run there" in refused.stderr and remedy in refused.stderr
    shutil.rmtree(old)
    for options in (["--session", "job"], ["--continue"]):
        refused = world.ollie("run", *options, "hello")
        assert refused.returncode == 2 and "run there" not in refused.stderr and remedy in refused.stderr

    assert world.ollie("sessions", "--move-from", "../project/").stdout == "moved 2 sessions\n"
    assert run(world, "--session", "job")[1] == str(world.project)
    assert [world.pairs(f"{agent}/cfg")["cwd"] for agent in (inner, outer)] == [f"{world.project}/sub", str(world.home)]
    again = world.ollie("sessions", "--move-from", str(old))
    assert again.returncode == 1 and "no session" in again.stderr


def test_a_move_that_a_running_turn_broke_off_is_finished_by_a_repeat(world):
    agents = [world.agent("idle"), world.agent("busy")]
    (deeper := world.project / "app").mkdir()
    turn = meanwhile(world.ask, agents[1], world.model.script(held := Held("done")))
    assert held.reached.wait(30)
    with pytest.raises(OllieError, match="a turn is running"):
        world.rdwr("session/s/ctl", f"move {deeper}")
    with pytest.raises(OllieError, match="not a directory"):
        world.rdwr("session/s/ctl", "move /no/such/place")
    held.release()
    turn.result()
    world.rdwr("session/s/ctl", f"move {deeper}")
    assert [world.pairs(f"{agent}/cfg")["cwd"] for agent in agents] == [str(deeper)] * 2


def test_a_job_in_a_worktree_follows_its_project_and_merges_there(world):
    Repository(world).job("job", "echo 1 >first")
    world.project = world.project.rename(world.root / "renamed")
    run(world, "--session", "job", cmd="echo 2 >second")
    assert not (world.project / "second").exists()
    assert world.ollie("merge", "job").returncode == 0
    assert (world.project / "first").exists() and (world.project / "second").exists()


def test_a_remote_project_is_followed_through_the_tree(world):
    far = Sshd(world)
    agent = far.agent()
    world.results(agent, shell("echo b >b"))
    moved = far.project.rename(far.project.with_name("moved"))
    world.rdwr(agent.partition("/agent/")[0] + "/ctl", f"move {moved}")
    world.rdwr(f"{agent}/ctl", "undo")
    assert world.results(agent, shell("pwd; ls")) == [f"{moved}\n"]


def test_a_stored_move_still_holds(world):
    samples = Path(__file__).with_name("stored")
    for file in samples.glob("*/*"):
        text = file.read_text().replace("/place/renamed", str(world.project))
        world.put(world.stored / "sessions" / file.relative_to(samples), text)
    _, cwd, request = run(world, "--session", "job")
    assert cwd == str(world.project) and "moved from /place/project" in request
