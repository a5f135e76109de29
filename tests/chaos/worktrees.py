"""The chaos run in which a user runs jobs in worktrees, and merges and drops them."""

import itertools

from chaos.runner import ChaosRunner
from chaos.users import TIMEOUT
from support.model import shell
from support.repositories import Repository
from support.world import eventually, meanwhile

_LEDGERS = ("left.txt", "right.txt")
_FILES_PER_JOB = 30
"""Enough that a kill can land while a merge is writing them."""


class WorktreeChaosRunner(ChaosRunner):
    """A run in which only a `WorktreeUser` works, so that every fault lands in that user's work."""

    def __init__(self, world, seed, faults):
        super().__init__(world, seed, faults)
        self._users = [WorktreeUser(world)]

    def run(self, count):
        return super().run(count) | self._users[0].figures()


class WorktreeUser:
    """Runs two jobs at a time and merges both at once, beside uncommitted work. Each change must land exactly once."""

    def __init__(self, world):
        self.world = world
        self.reached_steps = set()
        self._numbers = itertools.count()
        self._merged = {ledger: [] for ledger in _LEDGERS}
        self._repository = Repository(world, world.root / "shop")
        self._repository.sh("echo unsaved >> a.txt; echo staged > staged.txt; git add staged.txt; echo new > new.txt")
        self.agent = world.agent("idle", "shop")

    def work(self, stop):
        """Take pairs of jobs from their start to their removal, until the event `stop` is set."""
        while not stop.is_set():
            names = {ledger: f"change{next(self._numbers)}" for ledger in _LEDGERS}
            for life in [meanwhile(self._live, name, ledger) for ledger, name in names.items()]:
                life.result(10 * TIMEOUT)

    def _live(self, name, ledger):
        command = f"grep -qsx {name} {ledger} || echo {name} >> {ledger}; mkdir -p {name}"
        command += f"; for n in $(seq {_FILES_PER_JOB}); do echo {name} > {name}/$n; done; echo written"

        def write_until_done(exchange):
            self.reached_steps.add((name, len(exchange.messages)))
            last = exchange.messages[-1]
            exchange.play(
                "done" if last["role"] == "tool" and last["content"].startswith("written") else shell(command)
            )

        prompt = self.world.model.script(*[write_until_done] * 20)
        for words in (("run", "--worktree", prompt, "--session"), ("diff",), ("merge",), ("drop",)):
            output = self._repository.ok(*words, name)
            assert words != ("diff",) or output.count(f"+{name}\n") == _FILES_PER_JOB + 1, output
            self.reached_steps.add((name, words[0]))
        self._merged[ledger].append(name)

    def figures(self):
        return {"merges": sum(map(len, self._merged.values()))}

    def check(self, effects, loss_times):
        """Check the repository. The jobs' conversations are gone, so there are no blocks to return."""
        sh = self._repository.sh
        for ledger, names in self._merged.items():
            assert sh(f"cat {ledger}").split() == names, "a change was lost or repeated"
            for name in names:
                assert len(sh(f"git log --full-history --no-merges --format=%h -- {name}").split()) == 1
                assert sh(f"cat {name}/*").split() == [name] * _FILES_PER_JOB
        assert sh("git status --short").split() == ["M", "a.txt", "A", "staged.txt", "??", "new.txt"]
        assert sh("cat a.txt staged.txt new.txt").split() == ["one", "unsaved", "staged", "new"]
        assert not sh("git fsck --no-dangling; find .git -name '*.lock'")
        eventually(lambda: not list(self.world.home.glob(".local/share/ollie-worktrees/*")), TIMEOUT)
        assert self._repository.branches() == ["main"]
        return []
