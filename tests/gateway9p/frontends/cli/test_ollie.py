"""The help and the dispatch of `ollie`."""

from gateway9p.frontends.cli.ollie import COMMANDS
from protocol import __version__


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
