"""A real terminal for tests: tmux, on a socket that belongs to the test's world."""

import itertools
import shlex
import shutil
import time

import pytest

from support.world import eventually

_names = itertools.count()


class Pane:
    """A tmux session that runs one command. Extra keyword arguments are its environment variables."""

    def __init__(self, world, *argv, width=80, height=24, **variables):
        if not shutil.which("tmux"):
            pytest.skip("needs the package tmux")
        self._world = world
        self.name = f"p{next(_names)}"
        command = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *argv])
        # The shell keeps the pane open, and tells how the command ended.
        script = f'{command}; echo "[exit $?]"; exec sleep 600'
        settings = ("set", "-g", "history-limit", "100000", ";", "set", "-g", "status", "off", ";")
        self._tmux(*settings, "new-session", "-d", "-s", self.name, "-x", str(width), "-y", str(height), script)

    def _tmux(self, *words, **options):
        done = self._world.command("tmux", "-u", "-f", "/dev/null", "-S", self._world.root / "tmux", *words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def do(self, verb, *words):
        """Run a tmux command on this pane, and return its output."""
        return self._tmux(verb, "-t", self.name, *words)

    def press(self, *keys):
        """Press keys by their tmux names, such as `C-c`."""
        self.do("send-keys", *keys)

    def type(self, text):
        """Type literal text."""
        self.do("send-keys", "-l", "--", text)

    def enter(self, text):
        """Type literal text, and then Enter."""
        self.do("send-keys", "-l", "--", text + "\r")

    def paste(self, text, marked=True):
        """Paste text, with or without bracketed-paste marks."""
        self._tmux("load-buffer", "-", input=text)
        options = ["-p"] if marked else []
        self.do("paste-buffer", *options)

    def screen(self, *options):
        """Return the visible text."""
        return self.do("capture-pane", "-p", *options)

    def everything(self):
        """Return the scrollback and the screen, with the lines that the terminal wrapped joined again."""
        return self.screen("-S", "-", "-J")

    def until(self, condition):
        """Wait until the condition holds for the visible text, and return that text."""

        def holds():
            time.sleep(0.03)  # Each capture starts a process.
            shown = self.screen()
            return condition(shown) and shown

        try:
            return eventually(holds)
        except AssertionError:
            raise AssertionError(f"the screen stayed like this:\n{self.screen()}") from None

    def shows(self, *texts):
        """Wait until all of the texts are on the screen."""
        return self.until(lambda shown: all(text in shown for text in texts))

    def loses(self, text):
        """Wait until the text is no longer on the screen."""
        return self.until(lambda shown: text not in shown)
