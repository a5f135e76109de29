"""The simulated user who starts checked jobs, leaves them, and watches the list until each is done."""

import contextlib
import time

from chaos.users import TIMEOUT, connect
from gateway9p.client.ninep import DisconnectedError
from protocol.text import parse_rows
from support.world import eventually

_UNFINISHED = ("working", "waiting")


class CheckedUser:
    """Each job's check fails on its first runs, and leaves a line in a file whenever it starts and when it passes."""

    def __init__(self, world, rng):
        self.world = world
        self.reached_steps = set()
        self._rng = rng
        self._prompts = {}
        """By the job's name."""
        self._corrections = 0
        self.agent = world.agent("unused", "checked")

    def work(self, stop):
        """Run one job after another, until the event `stop` is set."""
        while not stop.is_set():
            name = f"checked{len(self._prompts)}"
            self._start(name)
            eventually(lambda name=name: self._is_done(name), TIMEOUT)
            assert "passed" in self._read_marks(name), "a job was done before its check had passed"

    def _start(self, name):
        def answer(exchange):
            self.reached_steps.add((name, len(exchange.messages)))
            exchange.play(f"the answer to {name}")

        failures = self._rng.randint(0, 2)
        check = f"echo started >> {name}; test $(wc -l < {name}) -gt {failures} && sleep 0.1 && echo passed >> {name}"
        self._prompts[name] = self.world.model.script(*[answer] * (failures + 1))
        done = self.world.ollie(
            "run", "-d", "--agent", "chaos", "--session", name, "--check", check, self._prompts[name]
        )
        assert (done.returncode, done.stdout) == (0, f"{name}\n"), done

    def _is_done(self, name):
        time.sleep(0.05)
        with contextlib.suppress(DisconnectedError), connect(self.world) as tree:
            row = next(row for row in parse_rows(tree.read("jobs")) if row[1] == name)
            assert row[2] in _UNFINISHED or row[2:4] == ["done", f"the answer to {name}"], row
            return row[2] == "done"
        return False

    def _read_marks(self, name):
        return (self.world.project / name).read_text().split()

    def figures(self):
        return {"checked jobs": len(self._prompts), "corrections": self._corrections}

    def check(self, effects, loss_times):
        """Check that each step of each job followed from the one before, and came once. Return the jobs' blocks."""
        all_blocks = []
        for name, prompt in self._prompts.items():
            (agent,) = self.world.table(f"session/{name}/agent/idx")
            blocks = self.world.blocks(f"session/{name}/agent/{agent[1]}")
            steps = [block for block in blocks if block["role"] in ("user", "assistant", "call", "tool")]
            results = [block for block in steps if block["role"] == "tool"]

            expected = ["user", "assistant"]
            for result in results:
                expected += ["call", "tool"]
                if result["isError"] and not result["content"].startswith("interrupted"):
                    expected += ["user", "assistant"]
                    self._corrections += 1
            assert [block["role"] for block in steps] == expected, "a prompt was lost or repeated"
            assert steps[0]["content"] == prompt
            assert [result["isError"] for result in results] == [True] * (len(results) - 1) + [False], steps
            assert self._read_marks(name).count("started") <= len(results), "a check ran twice for one result"
            all_blocks += blocks
        return all_blocks
