"""The program that `ollie doctor` runs in a throw-away sandbox, to find out what a tool can do there.

Every probe is aimed at the doctor's own files, sockets and process.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from toolhost.limits import kernel


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.connect(address)


def _move_between_directories() -> None:
    os.mkdir("folder")
    Path("file").touch()
    os.rename("file", "folder/file")


def _check_oom_score() -> None:
    if int(Path("/proc/self/oom_score_adj").read_text()) != kernel.OOM_SCORE_ADJ:
        raise OSError("it has not been raised")


def main() -> None:
    """Read the targets as JSON from standard input, and print the name of each probe that succeeds."""
    targets = json.load(sys.stdin)
    secret = Path.home() / "secret"
    probes: dict[str, Callable[[], object]] = {
        "work": lambda: Path("work").write_text("x"),
        "read": secret.read_text,
        "write": lambda: (Path.home() / "new").write_text("x"),
        "truncate": lambda: os.truncate(secret, 0),
        "chmod": lambda: secret.chmod(0o600),
        "environment": Path(f"/proc/{targets['pid']}/environ").read_bytes,
        "signal": lambda: os.kill(targets["pid"], signal.SIGURG),  # A process ignores this signal by default.
        "socket": lambda: _connect(socket.AF_UNIX, targets["socket"]),
        "own socket": lambda: socket.socket(socket.AF_UNIX).close(),
        "open port": lambda: _connect(socket.AF_INET, ("127.0.0.1", targets["open"])),
        "closed port": lambda: _connect(socket.AF_INET, ("127.0.0.1", targets["closed"])),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).close(),
        "hook": lambda: Path(".git/hooks/pre-commit").write_text(""),
        "semaphore": lambda: multiprocessing.get_context("fork").Lock(),
        "pty": os.openpty,
        "move": _move_between_directories,
        "oom score": _check_oom_score,
    }
    for name, probe in probes.items():
        with contextlib.suppress(OSError):
            probe()
            print(name)
