"""`ollie doctor`: checks what works on this machine.

It needs no service. Each part of Ollie has a module that checks that part, and those are run as programs, because a
front end may not import them. A finding is a row of three fields: `ok`, `warn` or `fail`, a subject, and a detail.
"""

import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator

from gateway9p.client.ninep import DisconnectedError, NinePClient, NotAnsweringError
from gateway9p.frontends import console
from protocol import __version__
from protocol.config import limits, profiles
from protocol.errors import OllieError
from protocol.text import parse_rows, strip_ansi

EXAMINERS = ("toolhost.doctor", "actors.doctor", "toolhost.instructions.doctor", "actors.skills.doctor")
"""The modules that are run as programs. Each prints a table of findings."""


def doctor(parser: ArgumentParser, argv: list[str]) -> int:
    """Run all the checks at once, print their findings, and fail if any of them does."""
    parser.epilog = "It tries the sandbox for real and contacts each backend. Exit 1 if any line says fail."
    parser.parse_args(argv)
    processes = [
        subprocess.Popen([sys.executable, "-I", "-m", module], stdout=subprocess.PIPE, text=True, errors="replace")
        for module in EXAMINERS
    ]
    findings = [_check_service(), *_check_config(), *_check_ripgrep()]
    for module, process in zip(EXAMINERS, processes, strict=True):
        output, _ = process.communicate()
        findings += parse_rows(output) or [["fail", module, "it ended without a word"]]

    rows = [[" ".join(strip_ansi(field).split()) for field in finding[:3]] for finding in findings]
    print(console.format_table(rows))
    return console.EXIT_FAILED if any(finding[0] == "fail" for finding in findings) else 0


def _check_service() -> list[str]:
    try:
        version = NinePClient().read("version").strip()
    except NotAnsweringError as error:
        return ["fail", "service", str(error)]
    except DisconnectedError:
        return ["ok", "service", f"{__version__}, down; `ollie run` starts it"]
    if version != __version__:
        return ["warn", "service", f"{version} is running and {__version__} is installed; `ollie restart`"]
    return ["ok", "service", f"{version}, up"]


def _check_config() -> Iterator[list[str]]:
    try:
        limits.load()
    except OllieError as error:
        yield ["fail", "ollie.conf", str(error)]
    for name in profiles.names():
        try:
            profiles.system_prompt(profiles.load(name))
        except OllieError as error:
            yield ["fail", f"profile {name}", str(error)]


def _check_ripgrep() -> Iterator[list[str]]:
    if not shutil.which("rg"):
        yield ["warn", "search", "file_grep and file_glob are slower without rg; install the package ripgrep"]
