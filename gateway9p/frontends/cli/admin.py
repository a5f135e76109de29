"""init, backend and trust: the only commands that write configuration."""

import os
import sys
from argparse import ArgumentParser

from gateway9p.client.backends_file import rewrite, write_lock
from gateway9p.frontends import console
from protocol.config import backends, sandbox
from protocol.system import disk, paths
from protocol.text import strip_ansi


def init(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "It looks for API key variables and a local Ollama. It writes no key, and overwrites nothing."
    parser.parse_args(words)
    with write_lock() as path:
        if os.path.exists(path):
            console.warn(f"{backends.path()} exists and is left as it is; edit it, or use `ollie backend`")
            return
        disk.write_atomic(path, backends.starter_file(dict(os.environ)).encode())
    print(f"wrote {backends.path()}, with {backends.choose('', dict(os.environ)).name} as the default")


def backend(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "example: ollie backend ollama model qwen3:8b"
    parser.add_argument("name", help="its section, which is added if it is new")
    parser.add_argument("setting", help="such as model, url, key_env or default")
    parser.add_argument("value", help="an empty one removes the setting")
    chosen = parser.parse_args(words)
    rewrite(lambda text: backends.with_setting(backends.path(), text, chosen.name, chosen.setting, chosen.value))


def trust(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "It prints what the file grants. The trust ends when the file changes."
    parser.parse_args(words)
    print(strip_ansi("\n".join(sandbox.trust(os.getcwd()))))


# `ollie login`. It needs no service: the part that knows the backends is run as a program.


def login(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "For copilot it shows a code to enter at GitHub. For kiro it checks the Kiro CLI's sign-in."
    parser.add_argument("backend", nargs="?", default="copilot", help="copilot (the default), kiro or a section")
    parser.add_argument("--out", action="store_true", help="delete the stored token")
    chosen = parser.parse_args(words)
    way = "out" if chosen.out else "in"
    os.execv(sys.executable, [sys.executable, "-I", "-m", "actors.backends.login", way, chosen.backend])


# `ollie install-models`. It needs no service, and one that is running uses the model from its next prompt.


def install_models(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = (
        "It checks a copy that is there, and a download that was cut off goes on where it stopped.\n"
        "HF_ENDPOINT names a mirror of the Hugging Face hub."
    )
    parser.parse_args(words)
    os.execv(sys.executable, [sys.executable, "-I", "-m", "actors.skills.install"])


# `ollie editors`.


def editors(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "Put emacs's on load-path, and acme's on PATH. Zed, JetBrains and Neovim use `ollie acp`."
    parser.add_argument("editor", nargs="?", choices=("emacs", "acme"), help="leave it out for the folder of both")
    editor = parser.parse_args(words).editor
    print(paths.shipped("data", "editors", *filter(None, [editor])))
