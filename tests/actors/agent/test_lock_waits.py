"""A call that waits for a lock says so."""

from support.model import shell
from support.world import eventually


def test_a_run_says_whose_call_it_waits_for(world):
    holder = world.agent("builder", session="first")
    world.write(
        f"{holder}/prompt", world.model.script(shell("touch began; until [ -e go ]; do sleep 0.05; done"), "ok")
    )
    eventually((world.project / "began").exists)

    run = world.spawn(
        "ollie",
        "run",
        "--session",
        "second",
        world.model.script(shell("until [ -e end ]; do sleep 0.05; done"), "done"),
    )
    waiting = next(line for line in run.stderr if line.startswith("waiting"))
    assert waiting == "waiting for a lock: shell is behind the shell call of first/builder\n"
    eventually(lambda: f"second is {waiting}" in world.ollie("sessions").stdout)
    (world.project / "go").touch()
    assert next(run.stderr).startswith("running shell")
    eventually(lambda: "waiting" not in world.read("session/idx"))
    (world.project / "end").touch()
    assert run.stdout.read() == "done\n"
