"""The stored data and the logs lie on a small tmpfs, in a mount namespace of the test's own."""

import json
import subprocess
from pathlib import Path

import pytest

from protocol.errors import OllieError
from support.model import Held, shell
from support.world import eventually, meanwhile

LONG = "x" * 70_000
"""More than the slack in a file's last page."""
RESERVE = 512 << 10
"""A sixteenth of the disk."""


class Disk:
    def __init__(self, world):
        self._world, self._path = world, world.home / ".local"
        self._reserve = world.stored / "reserve"
        self._path.mkdir(exist_ok=True)
        world.env["XDG_CACHE_HOME"] = str(self._path / "cache")
        self._shell = world.spawn("unshare", "--map-root-user", "--mount", "sh", stdin=subprocess.PIPE)
        self.run(f"mount -t tmpfs -o size=8m small {self._path}")
        self.run("ollie start")
        world.address = json.loads(world.ollie("status", "--json").stdout)["address"]
        eventually(lambda: self.path(self._reserve).exists() and self.reserve_size() == RESERVE)

    def run(self, command):
        print(f"({command}) </dev/null >&2; echo $?", file=self._shell.stdin, flush=True)
        assert self._shell.stdout.readline() == "0\n", self._shell.communicate()[1]

    def fill(self, spend_reserve=True):
        self.run(f"! cat /dev/zero > {self._path}/filler")
        if spend_reserve:
            self.run(f": > {self._reserve}; ! cat /dev/zero >> {self._path}/filler")

    def reserve_size(self):
        return self.path(self._reserve).stat().st_size

    def path(self, path):
        """The path by which this process reaches a file on the small disk."""
        return Path(f"/proc/{self._shell.pid}/root{path}")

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
    assert [block["role"] for block in world.blocks(agent)] == ["user", "context", "assistant", "user", "assistant"]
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


def test_work_goes_on_from_the_reserve_which_is_rebuilt_when_there_is_room(world, disk):
    disk.run("ollie doctor | grep 'ok.*disk reserve.*in place'")
    disk.fill(spend_reserve=False)
    agent = world.agent()
    assert world.ask(agent, world.model.script(LONG[:20_000])) == LONG[:20_000]
    assert 0 < disk.reserve_size() < RESERVE
    disk.run("ollie doctor | grep 'warn.*disk reserve.*make room'")
    disk.make_room()
    eventually(lambda: disk.reserve_size() == RESERVE)


def test_the_last_of_the_reserve_is_kept_for_stop(world, disk):
    agent = world.agent()
    world.write(f"{agent}/prompt", world.model.script(shell("seq 3000; touch began; sleep 600")))
    eventually((world.project / "began").exists)
    disk.fill(spend_reserve=False)
    with pytest.raises(OllieError, match="No space left"):
        for _ in range(RESERVE // 5000):
            world.write(f"{agent}/plan", "x" * 5000)
    world.write(f"{agent}/ctl", "stop")
    assert world.texts(agent, "info") == ["stopped"]


def test_stop_ends_the_tools_and_answers_once_the_reserve_is_spent(world, disk):
    agent = world.agent()
    world.write(f"{agent}/prompt", world.model.script(shell("seq 3000; touch began; sleep 600")))
    eventually((world.project / "began").exists)
    disk.fill()
    with pytest.raises(OllieError, match=r"No space left.*The turn is stopped"):
        world.write(f"{agent}/ctl", "stop")
    assert not world.processes("sleep 600")
    disk.make_room()
    assert eventually(lambda: world.texts(agent, "info")) == ["stopped"]


def test_a_tmpdir_that_fills_the_disk_is_emptied_unless_it_is_in_use(world, disk):
    server, small, hog = (world.agent(session=name) for name in ("server", "small", "hog"))
    world.results(server, shell("head -c 4M /dev/zero > $TMPDIR/data; touch began; sleep 600", background=True), "up")
    eventually((world.project / "began").exists)
    world.results(small, shell("head -c 300K /dev/zero > $TMPDIR/data"), "done")

    filled, listed = world.results(hog, shell("cat /dev/zero > $TMPDIR/log"), shell("ls $TMPDIR; echo end"), "done")
    assert (filled + listed).count("deleted everything in $TMPDIR") == 1 and listed.startswith("end")
    for agent in (server, small):
        assert world.results(agent, shell("ls $TMPDIR"), "done") == ["data\n"]


def test_the_service_starts_and_stops_on_a_full_disk_without_a_traceback(world, disk):
    disk.run("ollie stop; rm ~/.local/state/ollie/log/*")
    disk.fill()
    disk.run("ollie start && ollie logs; ollie stop")
    assert "Traceback" not in (world.runtime / "ollie/start.log").read_text()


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
