"""sessions, logs, init, backend, doctor and the help."""

import re

import pytest

from gateway9p.frontends.cli.ollie import COMMANDS
from protocol import __version__
from support.model import Held
from support.world import KEY


def test_every_command_has_help_that_starts_nothing(world):
    overview = world.ollie("--help").stdout
    for name, child in [(name, world.spawn("ollie", name, "--help")) for name in COMMANDS]:
        out, err = child.communicate()
        assert out.startswith(f"usage: ollie {name}") and not err and f"\n  {name} " in overview
    assert world.ollie("help", "run").stdout.startswith("usage: ollie run")
    assert world.ollie("--version").stdout == f"ollie {__version__}\n"
    assert "rdwrs" in world.command("ollie-9p", "--help").stdout
    wrong = world.ollie("stat")
    assert wrong.returncode == 2 and "did you mean" in wrong.stderr and not world.processes()


def test_sessions_are_listed_and_pruned_unless_at_work(world):
    assert "no stored" in world.ollie("sessions").stderr
    world.ollie("run", "--session", "old", "mend\nthe \x1b[31mbuild")
    world.write(f"{world.agent(session='busy')}/prompt", world.model.script(held := Held("done")))
    assert held.reached.wait(60)
    _, newest, oldest = (re.split(" {2,}", line) for line in world.ollie("sessions").stdout.splitlines())
    assert newest[0] == "busy" and [oldest[0], *oldest[2:]] == ["old", str(world.project), "mend the build"]
    assert world.ollie("sessions", "--prune", "30").returncode == 2
    assert world.ollie("sessions", "--prune", "30d").stdout == "deleted 0 sessions\n"
    pruned = world.ollie("sessions", "--prune", "0s")
    assert pruned.stdout == "deleted 1 session\n" and "busy is at work" in pruned.stderr
    assert len(list(world.stored.glob("sessions/*"))) == 1


def test_logs_reach_across_rotations(world):
    assert "empty" in world.ollie("logs").stderr
    log = world.put(world.home / ".local/state/ollie/log/ollie.log", "three\x1b[2J\n")
    older = world.put(log.with_name("ollie.log.1"), "one\ntwo\n")
    follower = world.spawn("ollie", "logs", "-f", "-n", "2")
    assert [follower.stdout.readline() for _ in range(2)] == ["two\n", "three\n"]
    with log.open("a") as file:
        file.write("four\n")
    log.rename(older)
    world.put(log, "five, which is longer than all that came before\n")
    assert [follower.stdout.readline()[:4] for _ in range(2)] == ["four", "five"]


def test_init_writes_no_key_and_overwrites_nothing(world):
    path = world.config / "backends.conf"
    before = path.read_text()
    assert "left as it is" in world.ollie("init").stderr and path.read_text() == before
    path.unlink()
    assert "openai as the default" in world.ollie("init", env=world.env | {"OPENAI_API_KEY": KEY}).stdout
    assert "#" in path.read_text() and KEY not in path.read_text() and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_backend_changes_one_setting_even_with_several_writers(world, encoding):
    text = "# é\r\n[work]\r\nURL = http://127.0.0.1:1/v1\r\n; why\r\nModel = {}\r\nkey_env = K\r\ncontext = {}\r\n"
    real = world.put(world.root / "dotfiles/backends.conf", text.format("a", 1000).encode(encoding), 0o640)
    (link := world.config / "backends.conf").unlink()
    link.symlink_to(real)
    writers = [world.spawn("ollie", "backend", "work", *change) for change in (("model", "b"), ("context", "2000"))]
    assert [writer.wait() for writer in writers] == [0, 0]
    for wrong in (("work", "key", KEY), ("work", "context", "lots"), ("wrok", "model", "c"), ("work", "modle", "c")):
        done = world.ollie("backend", *wrong)
        assert done.returncode == 2 and KEY not in done.stderr
    assert real.read_bytes() == text.format("b", 2000).encode(encoding)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640


def test_doctor_names_what_is_wrong_and_needs_no_service(world):
    well = world.ollie("doctor")
    assert well.returncode == 0 and re.search(r"^ok .*mock", well.stdout, re.MULTILINE), well.stdout
    world.limits(fids=0)
    world.profile("odd", prompt="missing.md")
    world.backend(context="lots")
    ill = world.ollie("doctor")
    assert ill.returncode == 1 and KEY not in well.stdout + ill.stdout and not world.processes()
    for cause in ("ollie.conf, line 2", "missing.md", "backends.conf, line 6"):
        assert cause in ill.stdout
