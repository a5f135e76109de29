"""The `ollie` command: its table of subcommands, and the dispatch to them."""

import argparse
import sys
from collections.abc import Callable

from gateway9p.frontends import console
from protocol import __version__
from protocol.errors import ConfigError, did_you_mean

CommandFunction = Callable[[argparse.ArgumentParser, list[str]], int | None]
"""A subcommand. It adds its options to the parser, parses the arguments, runs, and may return an exit code."""

COMMANDS = {
    "chat": ("chat", "talk to an agent in this terminal; `ollie` alone does the same"),
    "run": ("run", "do one job in the current directory"),
    "jobs": ("jobs", "list the jobs and how each stands, those that need you first"),
    "wait": ("wait", "wait for jobs to end, and print their answers"),
    "export": ("export", "print a job's conversation as Markdown"),
    "diff": ("changes", "print all that a job has changed, as a patch"),
    "merge": ("changes", "merge a job's worktree into the current branch"),
    "drop": ("changes", "delete a job, with its worktree and its branch"),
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
    "doctor": ("doctor", "say what works on this machine, and how to fix the rest"),
}
"""The module and the summary of each subcommand. Its function in that module has the subcommand's name."""


def main() -> int:
    """Run `ollie`, and return its exit code."""
    return console.run_command("ollie", lambda: dispatch(sys.argv[1:]))


def dispatch(argv: list[str]) -> int | None:
    """Run the subcommand that the arguments name. The default is the chat."""
    name, *arguments = argv or ["chat"]
    if name == "help" and arguments:
        name = arguments[0]
        arguments = ["--help"]
    if name in ("-h", "--help", "help"):
        print(_usage())
        return 0
    if name in ("-V", "--version"):
        print(f"ollie {__version__}")
        return 0
    if name.startswith("-") or " " in name:  # It is an option of the chat, or a first prompt.
        name = "chat"
        arguments = argv
    if name not in COMMANDS:
        raise ConfigError(f"unknown command {name[:40]!r}; {did_you_mean(name, list(COMMANDS))}")

    _, summary = COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"ollie {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
        # With no width, argparse imports shutil and three compressors to find the terminal's.
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=100),
    )
    return load_command(name)(parser, arguments)


def load_command(name: str) -> CommandFunction:
    """Import a subcommand's module, and return its function."""
    module_name, _ = COMMANDS[name]
    function_name = name.replace("-", "_")
    module = __import__(f"gateway9p.frontends.cli.{module_name}", fromlist=[function_name])
    function: CommandFunction = getattr(module, function_name)
    return function


def _usage() -> str:
    commands = console.format_table([["", name, summary] for name, (_, summary) in COMMANDS.items()])
    return (
        "usage: ollie [COMMAND] [options]\n\n"
        "A coding agent that works in a sandbox, and that any program can drive.\n\n"
        f"{commands}\n\n"
        'Try: ollie run "fix the failing test"\n'
        "`ollie COMMAND --help` says more."
    )
