"""The evaluation's tasks can tell a solution from none, and its report tells a false claim from an honest failure."""

import sys
from pathlib import Path

import pytest

from evals.task import Task, load_tasks
from support.model import shell


@pytest.mark.parametrize("task", load_tasks(), ids=lambda task: task.name)
def test_a_task_fails_untouched_and_passes_with_its_solution(task, tmp_path):
    task.create_project(tmp_path)
    assert not task.is_solved(tmp_path)
    task.apply_solution(tmp_path)
    assert task.is_solved(tmp_path)


def test_a_check_cannot_write_outside_the_project(tmp_path):
    task = Task(name="escape", prompt="", files={}, check="open('inside', 'w'); open('../outside', 'w')")
    task.create_project(tmp_path / "project")
    assert not task.is_solved(tmp_path / "project")
    assert (tmp_path / "project/inside").exists()
    assert not (tmp_path / "outside").exists()


def test_the_report_tells_solved_from_failed_and_from_falsely_claimed(world):
    def choose_step(exchange):
        prompts = " ".join(message["content"] for message in exchange.messages if message["role"] == "user")
        if "Create the file" in prompts and exchange.messages[-1]["role"] != "tool":
            return shell("echo 'Hello, world' > hello.txt")
        return "UNSOLVED" if "Delete old.log" in prompts else "I have done it."

    world.model.brain = choose_step
    environment = world.env | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(world.root)}
    done = world.command(sys.executable, "-m", "evals", "01", "02", "03", env=environment)

    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert rows[0].startswith("ollie 01-create-file solved") and " 10 out " in rows[0], done
    assert rows[1].startswith("ollie 02-delete-file failed")
    assert rows[2].startswith("ollie 03-rename-file false claim")
    assert rows[3].startswith("ollie all 3 1 solved, 1 false claims")
    assert not world.processes()
