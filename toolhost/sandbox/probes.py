"""Runs inside a throw-away sandbox for the doctor, and prints the names of the things that it could do.

Everything that it tries is aimed at the doctor's own files, sockets and process.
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


def _dial(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.connect(address)


def _move_between_directories() -> None:
    os.mkdir("folder")
    Path("file").touch()
    os.rename("file", "folder/file")


def main() -> None:
    given = json.load(sys.stdin)
    secret = Path.home() / "secret"
    attempts: dict[str, Callable[[], object]] = {
        "work": lambda: Path("work").write_text("x"),
        "read": secret.read_text,
        "write": lambda: (Path.home() / "new").write_text("x"),
        "truncate": lambda: os.truncate(secret, 0),
        "chmod": lambda: secret.chmod(0o600),
        "environment": Path(f"/proc/{given['pid']}/environ").read_bytes,
        "signal": lambda: os.kill(given["pid"], signal.SIGURG),  # Ignored unless asked for.
        "socket": lambda: _dial(socket.AF_UNIX, given["socket"]),
        "own socket": lambda: socket.socket(socket.AF_UNIX).close(),
        "open port": lambda: _dial(socket.AF_INET, ("127.0.0.1", given["open"])),
        "closed port": lambda: _dial(socket.AF_INET, ("127.0.0.1", given["closed"])),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).close(),
        "hook": lambda: Path(".git/hooks/pre-commit").write_text(""),
        "semaphore": lambda: multiprocessing.get_context("fork").Lock(),
        "pty": os.openpty,
        "move": _move_between_directories,
    }
    for name, attempt in attempts.items():
        with contextlib.suppress(OSError):
            attempt()
            print(name)
