"""The tasks: each is a small project, a prompt, and a check that the agent never sees."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import landlock
import msgspec

TASKS_DIR = Path(__file__).parent / "tasks"
CHECK_SECONDS = 60


class Task(msgspec.Struct, forbid_unknown_fields=True):
    """One file of `tasks/`."""

    name: str
    prompt: str
    files: dict[str, str]
    check: str
    """A Python script that runs in the project, and exits with 0 if the task is solved."""
    solution: dict[str, str] = {}
    solution_deletes: list[str] = []

    def create_project(self, project):
        """Write the task's files to a new git repository, and commit them."""
        _write_files(project, self.files)
        _write_files(project, {".gitignore": "__pycache__/\n"})
        git = ["git", "-c", "user.name=eval", "-c", "user.email=eval@example.com"]
        environment = {"PATH": os.environ["PATH"]}  # Without HOME, the user's hooks and signing keys stay out of it.
        for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-qm", "Start"]):
            subprocess.run([*git, *arguments], cwd=project, env=environment, check=True)

    def apply_solution(self, project):
        _write_files(project, self.solution)
        for name in self.solution_deletes:
            (project / name).unlink()

    def is_solved(self, project):
        """Run the check. It imports code that a model wrote, so it gets no keys and can write only in the project."""
        try:
            done = subprocess.run(
                [sys.executable, "-B", "-"],
                input=self.check.encode(),
                cwd=project,
                env={"PATH": os.environ["PATH"]},
                preexec_fn=lambda: _confine_writes(project),
                capture_output=True,
                timeout=CHECK_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == 0


def load_tasks():
    """Return all tasks, from the easiest to the hardest."""
    return [
        msgspec.convert({"name": path.stem, **tomllib.loads(path.read_text())}, Task)
        for path in sorted(TASKS_DIR.glob("*.toml"))
    ]


def _write_files(project, files):
    for name, text in files.items():
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def _confine_writes(project):
    ruleset = landlock.Ruleset()
    ruleset.allow("/", rules=landlock.FSAccess.READ_FILE | landlock.FSAccess.READ_DIR | landlock.FSAccess.EXECUTE)
    ruleset.allow(project)
    ruleset.apply()
