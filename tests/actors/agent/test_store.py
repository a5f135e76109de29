"""The stored data and the logs lie on a small tmpfs, in a mount namespace of the test's own."""

import json
import subprocess

import pytest

from protocol.errors import OllieError
from support.model import Held, shell
from support.world import eventually, meanwhile

LONG = "x" * 70_000
"""More than the slack in a file's last page."""


class Disk:
    def __init__(self, world):
        self._world, self._path = world, world.home / ".local"
        self._path.mkdir(exist_ok=True)
        self._shell = world.spawn("unshare", "--map-root-user", "--mount", "sh", stdin=subprocess.PIPE)
        self.run(f"mount -t tmpfs -o size=2m small {self._path}")
        self.run("ollie start")
        world.address = json.loads(world.ollie("status", "--json").stdout)["address"]

    def run(self, command):
        print(f"({command}) </dev/null >&2; echo $?", file=self._shell.stdin, flush=True)
        assert self._shell.stdout.readline() == "0\n", self._shell.communicate()[1]

    def fill(self):
        self.run(f"! cat /dev/zero > {self._path}/filler")

    def make_room(self):
        self.run(f"rm {self._path}/filler")

    def remount(self, mode):
        self.run(f"mount -o remount,bind,{mode} {self._path}")


@pytest.fixture
def disk(world):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("user namespaces do not work here")
    return Disk(world)


def await_error(world, agent):
    for block in map(json.loads, world.connect().open(f"{agent}/chat.raw").lines()):
        if block.get("partial") and block["content"].startswith("waiting: cannot write"):
            return block["content"]
    return None


def test_a_full_disk_refuses_prompts_until_there_is_room(world, disk):
    agent = world.agent()
    world.ask(agent, world.model.script("before"))
    disk.fill()
    disk.run("ollie restart")
    for path, text in ((f"{agent}/prompt", LONG), ("session/s/agent/new", "name=b"), ("session/new", "name=t")):
        with pytest.raises(OllieError, match=r"No space left on device; make room"):
            world.rdwr(path, text)
    refused = world.ollie("run", "hello")
    assert refused.returncode == 1 and "No space left on device; make room" in refused.stderr
    assert world.texts(agent) == ["before"]
    disk.make_room()
    assert world.ask(agent, world.model.script("after")) == "after"
    disk.run("ollie restart")
    assert [block["role"] for block in world.blocks(agent)] == ["user", "assistant"] * 2
    assert world.ls("session/s/agent") == ["new", "idx", "a"]
    disk.run("test $(ls ~/.local/share/ollie/sessions | wc -l) = 1")


def test_a_turn_waits_for_room_and_runs_no_call_before_it_is_stored(world, disk):
    agent, held = world.agent(), Held(shell(f"echo ran >> runs # {LONG}"))
    answer = meanwhile(world.ask, agent, prompt := world.model.script(held, "done"))
    assert held.reached.wait(30)
    disk.fill()
    held.release()
    assert "No space left" in await_error(world, agent)
    assert not (world.project / "runs").exists()
    disk.make_room()
    assert answer.result(30) == "done" and world.model.count(prompt) == 2
    assert (world.project / "runs").read_text() == "ran\n"


def test_a_read_only_disk_can_be_read_and_work_goes_on_once_it_is_writable(world, disk):
    agent, held = world.agent(), Held("late")
    world.write(f"{agent}/prompt", prompt := world.model.script(held))
    assert held.reached.wait(30)
    disk.run("ollie stop")
    disk.remount("ro")
    held.release()
    disk.run("ollie start")
    assert "Read-only file system" in await_error(world, agent)
    with pytest.raises(OllieError, match=r"Read-only file system; .* make it writable"):
        world.write(f"{agent}/prompt", "hello")
    assert world.texts(agent, "user") == [prompt]
    disk.remount("rw")
    assert eventually(lambda: world.texts(agent)) == ["late"]
    assert world.ask(agent, world.model.script("after")) == "after"
