"""Makes the README's picture of the list of jobs from real runs, with a scripted model.

Run `python tests/bench/jobs_screenshot.py`.
"""

import contextlib
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from bench.chat_screenshot import COLUMNS, to_svg
from support.model import Held, call, shell
from support.tmux import Pane
from support.world import World, eventually


def write(*paths):
    return [call("file_write", path=path, content="# Written by the job.\n") for path in paths]


JOBS = {
    "fix the flaky login test": (
        "done",
        [
            write("login.py", "test_login.py"),
            "The test raced the session's expiry. It now uses a fixed clock, and passes.",
        ],
    ),
    "document the checkout API": ("done", [write("docs/checkout.md"), "docs/checkout.md covers all six endpoints."]),
    "move the settings to pydantic 2": ("working", [write("settings.py"), Held("")]),
    "add an index on orders": ("needs-you", [write("0007.sql"), shell("docker compose up -d db", bypass=True)]),
}
"""By its prompt, the state that each job reaches, and the model's steps."""


def capture(world):
    world.project = world.put(world.home / "shop/README.md", "A shop.\n").parent
    commit = "git init -qb main; git add .; git -c user.name=A -c user.email=a@example.com commit -qm Start"
    assert world.command("sh", "-ec", commit).returncode == 0
    world.backend(model="scripted", price_input=15, price_output=75)
    for prompt, (state, steps) in JOBS.items():
        world.model.brain = lambda exchange, steps=steps: steps.pop(0)
        started = world.ollie("run", "-d", "--worktree", prompt)
        assert started.returncode == 0, started.stderr
        name = started.stdout.strip()
        eventually(
            lambda name=name, state=state, steps=steps: not steps and world.table(f"session/{name}/job")[0][2] == state
        )
        time.sleep(3)  # So that the ages differ.
    pane = Pane(world, "ollie", "jobs", "--watch", width=COLUMNS, height=2 * len(JOBS) + 4)
    pane.shows("needs-you", "q quit")
    return pane.screen("-e").rstrip()


if __name__ == "__main__":
    with contextlib.closing(World()) as world:
        (Path(__file__).parents[2] / "docs/jobs.svg").write_text(to_svg(capture(world)))
