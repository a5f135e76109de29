"""Starting, stopping and finding the service."""

import json
import os
import signal
import sys

import pytest

from gateway9p.codec import OWRITE
from protocol.system import freeze
from support.model import Held, shell
from support.world import eventually


def status(world, **options):
    return json.loads(world.ollie("status", "--json", **options).stdout)


def race(world, *commands):
    children = [world.spawn("ollie", command) for command in commands]
    assert [(*child.communicate(), child.returncode) for child in children] == [("", "", 0)] * len(commands)


def test_start_and_stop_are_idempotent_and_safe_to_race(world):
    assert world.ollie("status").returncode == 1 and not status(world)["running"]
    race(world, "start", "start", "start")
    info = status(world)
    assert world.ollie("status").stdout.startswith("up\n") and len(world.processes("supervisord")) == 1
    assert info["address"] == str(world.runtime / "ollie/9p") and info["events"].startswith("ipc://")
    assert (world.runtime / "ollie").stat().st_mode & 0o777 == 0o700
    race(world, "restart", "start", "stop", "restart", "start")
    race(world, "stop", "stop")
    assert not world.processes() and not os.path.exists(info["address"])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, "ctl", "ctl left open"])
def test_serve_stays_in_the_foreground_and_leaves_nothing(world, ending):
    server = world.spawn("ollie", "serve")
    eventually(lambda: status(world)["running"])
    second = world.ollie("serve")
    assert second.returncode == 1 and "already running" in second.stderr
    if ending == "ctl":
        world.write("ctl", "kill\n")
    elif ending == "ctl left open":
        world.connect().open("ctl", OWRITE).write(b"kill\n")
    else:
        server.send_signal(ending)
    assert server.wait(60) == 0
    eventually(lambda: not world.processes())


def test_a_service_that_cannot_start_says_why(world):
    world.limits(fids="many")
    for words in (["start"], ["run", "hello"], ["serve"]):
        done = world.ollie(*words)
        assert done.returncode == 2 and "ollie.conf, line 2: fids" in done.stderr
    eventually(lambda: not world.processes())
    world.limits()
    (blocked := world.runtime / "ollie/9p").mkdir()
    assert "cannot listen" in world.ollie("start").stderr
    blocked = blocked.rename(world.runtime / "ollie/bus")
    assert "ZMQError" in world.ollie("start").stderr
    blocked.rmdir()
    file = str(world.put(world.root / "file", ""))
    for variable in ("XDG_RUNTIME_DIR", "XDG_DATA_HOME"):
        done = world.ollie("start", env=world.env | {variable: file})
        assert done.returncode == 2 and f"set {variable}" in done.stderr
    world.start()
    world.limits(fids="many")
    assert world.ollie("restart").returncode == 2 and status(world)["running"]


@pytest.mark.parametrize("name", ['it\'s 100% "a" %(here)s $x ;é', "long" * 40], ids=["odd", "long"])
def test_any_home_will_do_with_no_runtime_directory(world, name):
    home = world.home.rename(world.root / name)
    world.env["HOME"] = str(home)
    del world.env["XDG_RUNTIME_DIR"]
    done = world.ollie("run", prompt := world.model.script(shell("echo works"), "ok"))
    address = status(world)["address"]
    assert done.stdout == "ok\n" and world.model.results(prompt)[0].strip() == "works", done.stderr
    assert os.path.samefile(address, socket := home / ".local/state/ollie/run/9p") and len(address) < 108
    assert world.command("ollie-9p", "-a", str(socket), "ls").returncode == 0
    world.stop()
    assert not world.processes() and not os.path.exists(address)


def test_namespace_gets_a_link_while_the_service_is_up(world):
    world.env["NAMESPACE"] = "../ns"
    world.start()
    assert os.path.samefile(link := world.root / "ns/ollie", world.address)
    world.stop()
    assert not link.is_symlink()


def test_ollie_addr_comes_first(world, shared):
    world.env["OLLIE_ADDR"] = shared.address
    assert world.ollie("run", shared.model.script("from afar")).stdout == "from afar\n"
    assert status(world) | {"actors": 0} == status(shared) | {"actors": 0}
    for command in ("stop", "restart"):
        assert "unset it" in world.ollie(command).stderr
    world.env["OLLIE_ADDR"] = str(world.root / "nothing")
    assert "unset OLLIE_ADDR" in world.ollie("run", "hello").stderr and not world.processes()
    world.env["OLLIE_ADDR"] = str(world.runtime / "ollie/9p")
    assert world.ollie("run", "hello").stdout == "ok\n"


def test_a_newer_client_restarts_an_older_service_once_that_is_idle(world):
    def start_as(version):
        code = f"import protocol; protocol.__version__ = {version!r}; import _ollie; exit(_ollie.ollie())"
        assert world.command(sys.executable, "-I", "-c", code, "start").returncode == 0
        return status(world)["pid"]

    agent, first = world.agent(), status(world)["pid"]
    world.write(f"{agent}/prompt", world.model.script(held := Held("done")))
    assert held.reached.wait(60) and start_as("99.0.0") == first
    held.release()
    eventually(lambda: world.read(f"{agent}/state") == "idle\n")
    assert start_as("0.0.1") == first != start_as("99.0rc1")
    assert world.texts(agent) == ["done"]


def test_it_starts_for_a_user_whom_passwd_does_not_know(world):
    script = "ollie start && ollie-9p read version && ollie stop"
    done = world.command("unshare", "--map-user=54321", "--map-group=54321", "sh", "-c", script)
    assert done.returncode == 0, done.stderr


def test_a_suspended_command_that_holds_the_lock_is_named(world):
    code = "import signal, gateway9p.client.launch as it\nwith it.LifecycleLock(): signal.raise_signal(signal.SIGSTOP)"
    holder = world.spawn(sys.executable, "-c", code)
    eventually(lambda: freeze.is_stopped(holder.pid))
    stopped = world.ollie("stop")
    assert stopped.returncode == 1 and f"kill -CONT {holder.pid}" in stopped.stderr
