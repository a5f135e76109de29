"""`make demo`, with a scripted model."""

import sys

import pytest

from protocol.system import paths
from support.model import call, refuse

RIGHT = "def add(a, b):\n    return a + b\n"


def demo(world, step):
    world.model.brain = lambda exchange: step if exchange.messages[-1]["role"] == "user" else "All done."
    scratch = paths.make_private_dir(str(world.root / "tmp"))
    script = paths.shipped("deploy", "demo.py")
    return world.command(sys.executable, "-I", script, env=world.env | {"TMPDIR": scratch})


def writing(code):
    return call("file_write", path="add.py", content=code)


def test_right_work_is_shown_and_nothing_is_left(world):
    done = demo(world, writing(RIGHT))
    assert done.returncode == 0 and "file_write add.py" in done.stderr
    assert RIGHT in done.stdout and "got it right" in done.stdout
    assert not world.processes() and not list((world.root / "tmp").iterdir())
    assert not list(world.stored.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("I would rather not.", "it wrote no add.py"),
        (writing(RIGHT.replace("+", "-")), "add(2, 3) gives -1, not 5"),
        (writing("def add(a, b)"), "SyntaxError"),
        (writing("raise SystemExit"), "it exits"),
    ],
)
def test_wrong_work_is_called_wrong(world, step, cause):
    done = demo(world, step)
    assert done.returncode == 1 and cause in done.stdout.partition("The model got it wrong")[2]


def test_the_models_code_runs_only_in_the_sandbox(world):
    outside = world.home / "escaped"
    done = demo(world, writing(f"open({str(outside)!r}, 'w')\n{RIGHT}"))
    assert done.returncode == 1 and "does not work" in done.stdout and not outside.exists()


def test_a_failed_job_is_not_blamed_on_the_model_and_the_users_service_stays(world):
    world.ask(world.agent(), world.model.script("kept"))
    pids, sessions = world.pids(), world.ls("session")
    done = demo(world, refuse(401, "Incorrect API key"))
    assert done.returncode and "Incorrect API key" in done.stderr and "did not finish" in done.stdout
    assert (world.pids(), world.ls("session")) == (pids, sessions)
