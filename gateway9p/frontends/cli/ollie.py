"""The `ollie` command."""

import argparse
import sys
from collections.abc import Callable

from gateway9p.frontends import console
from protocol import __version__
from protocol.errors import ConfigError, did_you_mean

Command = Callable[[argparse.ArgumentParser, list[str]], int | None]

# A command is a function of that name in its module. It adds its options to the parser, and runs.
COMMANDS = {
    "chat": ("chat", "talk to an agent in this terminal; `ollie` alone does the same"),
    "run": ("run", "do one job in the current directory"),
    "acp": ("acp", "serve an editor over the Agent Client Protocol: Zed, JetBrains, Neovim"),
    "start": ("lifecycle", "start the service, and return when it answers"),
    "stop": ("lifecycle", "stop the service, and return when no process of it is left"),
    "restart": ("lifecycle", "stop the service and start it again"),
    "serve": ("lifecycle", "run the service in the foreground, for systemd and containers"),
    "status": ("lifecycle", "say whether the service is up: exit 0 if so, 1 if not"),
    "sessions": ("sessions", "list stored conversations, or delete old ones"),
    "usage": ("usage", "show tokens and cost by day, model or session"),
    "watch": ("watch", "print events and finished blocks as they happen"),
    "logs": ("logs", "show the service's log"),
    "init": ("admin", "write a commented backends.conf from what this machine has"),
    "backend": ("admin", "change one setting in backends.conf, and nothing else in it"),
    "login": ("admin", "sign in to GitHub Copilot, or check Kiro's sign-in"),
    "trust": ("admin", "let this directory's .ollie-sandbox.yaml widen the sandbox"),
    "install-models": ("admin", "download the model that matches skills to prompts by meaning"),
    "completion": ("completion", "print the completion script of o and ollie for bash, zsh or fish"),
    "editors": ("admin", "print where the files for Emacs and acme are"),
    "doctor": ("doctor", "say what works on this machine, and how to mend the rest"),
}


def usage() -> str:
    commands = console.table([["", name, summary] for name, (_, summary) in COMMANDS.items()])
    return (
        "usage: ollie [COMMAND] [options]\n\nA coding agent that works in a sandbox, and that any program can "
        f'drive.\n\n{commands}\n\nTry: ollie run "fix the failing test"\n`ollie COMMAND --help` says more.'
    )


def function(command: str) -> Command:
    name = command.replace("-", "_")
    found: Command = getattr(__import__(f"gateway9p.frontends.cli.{COMMANDS[command][0]}", fromlist=[name]), name)
    return found


def dispatch(words: list[str]) -> int | None:
    name, *rest = words or ["chat"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("-h", "--help", "help"):
        print(usage())
        return 0
    if name in ("-V", "--version"):
        print(f"ollie {__version__}")
        return 0
    if name.startswith("-") or " " in name:  # An option of the chat's, or a first prompt.
        name, rest = "chat", words
    if name not in COMMANDS:
        raise ConfigError(f"unknown command {name[:40]!r}; {did_you_mean(name, list(COMMANDS))}")
    summary = COMMANDS[name][1]
    parser = argparse.ArgumentParser(
        f"ollie {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
        # With no width, argparse imports shutil and three compressors to find the terminal's.
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=100),
    )
    return function(name)(parser, rest)


def main() -> int:
    return console.guarded("ollie", lambda: dispatch(sys.argv[1:]))
