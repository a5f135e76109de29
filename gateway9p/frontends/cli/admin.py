"""The subcommands that set Ollie up: `init`, `backend`, `login`, `trust`, `install-models` and `editors`.

None of them needs the service, and no other subcommand writes configuration. `login` and `install-models` execute a
module of `actors` as a program, because a front end may not import that package.
"""

import os
import sys
from argparse import ArgumentParser

from gateway9p.client import backends_file
from gateway9p.frontends import console
from protocol.config import backends, sandbox
from protocol.system import disk, paths
from protocol.text import strip_ansi


def init(parser: ArgumentParser, argv: list[str]) -> None:
    """Write a first backends.conf, unless there is one."""
    parser.epilog = "It looks for API key variables and a local Ollama. It writes no key, and overwrites nothing."
    parser.parse_args(argv)
    with backends_file.write_lock() as path:
        if os.path.exists(path):
            console.warn(f"{backends.path()} exists and is left as it is; edit it, or use `ollie backend`")
            return
        disk.write_atomic(path, backends.starter_file(dict(os.environ)).encode())
    print(f"wrote {backends.path()}, with {backends.choose('', dict(os.environ)).name} as the default")


def backend(parser: ArgumentParser, argv: list[str]) -> None:
    """Change one setting in backends.conf."""
    parser.epilog = "example: ollie backend ollama model qwen3:8b"
    parser.add_argument("name", help="its section, which is added if it is new")
    parser.add_argument("setting", help="such as model, url, key_env or default")
    parser.add_argument("value", help="an empty one removes the setting")
    args = parser.parse_args(argv)
    backends_file.rewrite(
        lambda text: backends.with_setting(backends.path(), text, args.name, args.setting, args.value)
    )


def login(parser: ArgumentParser, argv: list[str]) -> None:
    """Sign in to a backend, or out of it."""
    parser.epilog = (
        "For copilot it takes $COPILOT_GITHUB_TOKEN, or the GitHub CLI's sign-in. With a client_id in\n"
        "backends.conf, it shows a code to enter at GitHub. For kiro it checks the Kiro CLI's sign-in."
    )
    parser.add_argument("backend", nargs="?", default="copilot", help="copilot (the default), kiro or a section")
    parser.add_argument("--out", action="store_true", help="delete the stored sign-in")
    args = parser.parse_args(argv)
    _exec_module("actors.backends.login", "out" if args.out else "in", args.backend)


def trust(parser: ArgumentParser, argv: list[str]) -> None:
    """Trust this directory's sandbox policy, and print what it grants."""
    parser.epilog = "It prints what the file grants. The trust ends when the file changes."
    parser.parse_args(argv)
    print(strip_ansi("\n".join(sandbox.trust(os.getcwd()))))


def install_models(parser: ArgumentParser, argv: list[str]) -> None:
    """Download the embedding model. A running service uses it from its next prompt."""
    parser.epilog = (
        "It checks a copy that is there, and a download that was cut off goes on where it stopped.\n"
        "HF_ENDPOINT names a mirror of the Hugging Face hub."
    )
    parser.parse_args(argv)
    _exec_module("actors.skills.install")


def editors(parser: ArgumentParser, argv: list[str]) -> None:
    """Print the folder of the files for Emacs, for acme, or for both."""
    parser.epilog = "Put emacs's on load-path, and acme's on PATH. Zed, JetBrains and Neovim use `ollie acp`."
    parser.add_argument("editor", nargs="?", choices=("emacs", "acme"), help="leave it out for the folder of both")
    editor = parser.parse_args(argv).editor
    folder = paths.shipped("data", "editors")
    print(os.path.join(folder, editor) if editor else folder)


def _exec_module(module: str, *arguments: str) -> None:
    os.execv(sys.executable, [sys.executable, "-I", "-m", module, *arguments])
