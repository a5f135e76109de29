"""`ollie doctor`. It needs no service: the parts that own the knowledge are asked as programs."""

import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator

from gateway9p.client.ninep import answering
from gateway9p.frontends import console
from protocol import __version__
from protocol.config import limits, profiles
from protocol.errors import OllieError
from protocol.text import parse_rows, strip_ansi

EXAMINERS = ("toolhost.doctor", "actors.backends.doctor", "toolhost.instructions.doctor", "actors.skills.doctor")
"""Each prints lines of verdict, subject and detail."""


def doctor(parser: ArgumentParser, words: list[str]) -> int:
    parser.epilog = "It tries the sandbox for real and contacts each backend. Exit 1 if any line says fail."
    parser.parse_args(words)
    examiners = [
        subprocess.Popen([sys.executable, "-I", "-m", module], stdout=subprocess.PIPE, text=True, errors="replace")
        for module in EXAMINERS
    ]
    findings = list(_own_findings())
    for module, examiner in zip(EXAMINERS, examiners, strict=True):
        findings += parse_rows(examiner.communicate()[0]) or [["fail", module, "it ended without a word"]]
    print(console.table([[" ".join(strip_ansi(field).split()) for field in finding[:3]] for finding in findings]))
    return console.FAILED if any(finding[0] == "fail" for finding in findings) else 0


def _own_findings() -> Iterator[list[str]]:
    tree = answering()
    version = tree.read("version").strip() if tree else __version__
    if version != __version__:
        yield ["warn", "service", f"{version} is running and {__version__} is installed; `ollie restart`"]
    else:
        yield ["ok", "service", f"{version}, {'up' if tree else 'down; `ollie run` starts it'}"]
    yield from _faults("ollie.conf", limits.load)
    for name in profiles.names():
        yield from _faults(f"profile {name}", lambda name=name: profiles.system_prompt(profiles.load(name)))  # type: ignore[misc]
    if not shutil.which("rg"):
        yield ["warn", "search", "file_grep and file_glob are slower without rg; install the package ripgrep"]


def _faults(subject: str, load: Callable[[], object]) -> Iterator[list[str]]:
    try:
        load()
    except OllieError as error:
        yield ["fail", subject, str(error)]
