"""A world's project as a git repository, and jobs that work in worktrees of it."""

from pathlib import Path

from support.model import shell

IDENTITY = "[user]\nname = A\nemail = a@example.com\n"


class Repository:
    """A repository with `a.txt` committed on `main`, and its user's commands."""

    def __init__(self, world, folder=None, script="echo one > a.txt; git add -A; git commit -qm first"):
        self.world = world
        self.path = folder or world.project
        self.path.mkdir(exist_ok=True)
        world.put(world.home / ".gitconfig", IDENTITY)
        self.sh(f"git init -q -b main; {script}")

    def sh(self, script):
        done = self.world.command("bash", "-ec", script, cwd=self.path)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def ollie(self, *words, cwd=None):
        return self.world.ollie(*words, cwd=cwd or self.path)

    def ok(self, *words, cwd=None):
        done = self.ollie(*words, cwd=cwd)
        assert done.returncode == 0, done
        return done.stdout

    def refused(self, *words):
        done = self.ollie(*words)
        assert done.returncode == 1, done
        return done.stderr

    def job(self, name, *commands, cwd=None):
        """Have a job in a worktree run shell commands in one turn, and return their outputs."""
        prompt = self.world.model.script(*map(shell, commands), "done")
        self.ok("run", "--worktree", "--session", name, prompt, cwd=cwd)
        return self.world.model.results(prompt)

    def worktree(self, name):
        """The directory in which a job works."""
        agent = self.world.table(f"session/{name}/agent/idx")[0][1]
        return Path(self.world.pairs(f"session/{name}/agent/{agent}/cfg")["cwd"])

    def state(self):
        """All that a user could lose: refs, index, and every file with its mode."""
        files = "find . -path ./.git -prune -o -printf '%p %m %l\\n' -type f -exec cksum {} \\; | sort | cat -v"
        return self.sh(f"git rev-parse -q --verify HEAD || true; git ls-files -sv; git stash list; {files}")

    def branches(self):
        return self.sh("git branch --format='%(refname:short)'").split()
