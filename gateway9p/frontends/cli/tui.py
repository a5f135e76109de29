"""`o tui`: a tmux window with an agent's chat, its state and a prompt."""

import os
import shutil
import subprocess
import sys

from gateway9p.client import ninep
from gateway9p.client.rows import AgentRef
from protocol.errors import ConfigError, OllieError

CLOSE_AFTER = ["sh", "-c", 'trap : INT; "$@"; tmux kill-window -t "$TMUX_PANE"', "sh"]


def program() -> str:
    if not (found := shutil.which("tmux")):
        raise ConfigError("tui needs tmux; install it, or run `ollie` for a chat in this terminal")
    return found


def _word(text: str) -> str:
    """tmux ends a command at a word that ends with a semicolon."""
    return text[:-1] + "\\;" if text.endswith(";") else text


def show(at: AgentRef, name: str) -> None:
    # A pane has the tmux server's environment, which may know of neither this installation nor this service.
    # tmux runs a command of several words with no shell.
    where = os.path.abspath(ninep.address().removeprefix("unix!"))
    o = ["env", f"OLLIE_ADDR={where}", os.path.abspath(sys.argv[0]), f"{at.session}/{at.agent}"]
    inside, attach = bool(os.environ.get("TMUX")), os.isatty(0) and os.isatty(1)
    first = ["new-window"] if inside else ["new-session"] if attach else ["new-session", "-dP", "-F", "#S"]
    commands = [
        [*first, "-n", name.replace("#", "##"), *o, "chat"],
        ["split-window", "-v", "-l", "35%", *CLOSE_AFTER, *o, "prompt"],
        ["split-window", "-d", "-h", "-l", "40%", *o, "status", "-f"],
    ]
    argv = [program(), *[word for command in commands for word in (*map(_word, command), ";")][:-1]]
    if attach and not inside:
        os.execv(argv[0], argv)
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OllieError(f"tmux says: {done.stderr.strip()}; tui needs tmux 3.1 or later, and room for three panes")
    if not inside:
        print(f"there is no terminal here; see it with `tmux attach -t {done.stdout.strip()}`")
