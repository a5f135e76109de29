"""The simulated user who undoes turns in a project where a person is typing."""

import contextlib
import json

from chaos.surroundings import Typist
from chaos.users import TIMEOUT, connect
from gateway9p.client.ninep import DisconnectedError
from protocol.errors import OllieError
from protocol.text import parse_rows
from support.model import call, shell
from support.world import eventually


class UndoUser:
    """Has an agent change files, and then undoes that. Nothing that the typist wrote may be lost."""

    def __init__(self, world, rng, typist):
        self.world = world
        self.reached_steps = set()
        self._undo_count = 0
        self._removed_lines = set()
        """The typist's lines that an undo took out of the project."""
        self._rng = rng
        self._typist = typist
        world.profile("editor", "shell", "file_write")
        world.session("notes", cwd=typist.project)
        self.agent = world.agent("editor", "notes", agent="editor")

    def work(self, stop):
        """Run a turn and undo it, again and again, until the event `stop` is set."""
        while not stop.is_set():
            number = len(self.reached_steps)
            self._run_turn(number)
            self._undo()
            self._check_removed_lines()
            self.reached_steps.add(number)

    def _run_turn(self, number):
        calls = [
            call("file_write", path=f"written-{number}.txt", content="by the agent\n"),
            shell(f"echo agent > made-{number}.txt; sleep 0.05"),
            shell(f"echo agent >> {Typist.SHARED_FILE}"),
        ]
        prompt = self.world.model.script(*self._rng.sample(calls, self._rng.randint(1, 3)), "edited")
        while True:
            with contextlib.suppress(DisconnectedError), connect(self.world) as tree:
                output = tree.rdwr(f"{self.agent}/turn", json.dumps({"id": f"edit{number}"}) + f"\n{prompt}")
                assert json.loads(output.splitlines()[-1])["reply"] == "edited", output
                return

    def _undo(self):
        """Send `undo` or `undo rest`. It may be refused, or cut off at any point."""
        with contextlib.suppress(OllieError), connect(self.world) as tree:
            tree.rdwr(f"{self.agent}/ctl", self._rng.choice(["undo", "undo rest"]))
            self._undo_count += 1

    def _check_removed_lines(self):
        """A line may leave the project only from a file that changed while the agent's shell could have written it."""
        typed = list(self._typist.lines)
        present = self._read_project()
        removed = [line for line in typed if line.text not in present and line.text not in self._removed_lines]
        if not removed:
            return
        spans = self._shell_spans()
        for line in removed:
            later = [other for other in typed if other.file == line.file and other.started_at >= line.started_at]
            is_doubtful = any(other.overlaps(*span) for other in later for span in spans)
            assert is_doubtful or line.file == Typist.SHARED_FILE, f"undo took back the typist's own {line}"
            self._removed_lines.add(line.text)

    def _read_project(self):
        lines = set()
        for path in self._typist.project.glob("*.txt"):
            with contextlib.suppress(FileNotFoundError):
                lines.update(path.read_text().splitlines())
        return lines

    def _shell_spans(self):
        """Return when each of the agent's shell calls was made, and when its result came."""
        blocks = eventually(lambda: self.world.blocks(self.agent), TIMEOUT)
        times = {block["id"]: block["time"] for block in blocks}
        results = [block for block in blocks if block["role"] == "tool" and block["name"] == "shell"]
        return [(times[result["call"]], result["time"]) for result in results]

    def figures(self):
        return {"undos": self._undo_count, "lines recovered": len(self._removed_lines)}

    def check(self, effects, loss_times):
        """Check that `recover` brings back every line that is not in the project, and return the agent's blocks."""
        missing = {line.text for line in self._typist.lines} - self._read_project()
        files = {line.file for line in self._typist.lines if line.text in missing}
        for path, version, *_ in parse_rows(self.world.rdwr(f"{self.agent}/ctl", "recover")):
            if path in files:
                self.world.rdwr(f"{self.agent}/ctl", f"recover {path}{version}")
                missing -= self._read_project()
        assert not missing, f"the typist's lines are lost: {sorted(missing)}"
        return self.world.blocks(self.agent)
