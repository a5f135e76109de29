"""`ollie logs`."""

import contextlib
import os
import sys
import time
from argparse import ArgumentParser
from typing import BinaryIO, NoReturn

from gateway9p.frontends import console
from protocol.system import logs as service_log
from protocol.text import decode_utf8, strip_ansi


def logs(parser: ArgumentParser, words: list[str]) -> None:
    path = service_log.path()
    parser.epilog = f"The log is {path}. supervisord's own is beside it."
    parser.add_argument("-n", "--lines", type=int, default=200, metavar="N", help="show the last N lines (200)")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing new lines")
    chosen = parser.parse_args(words)
    with _open(path + ".1") as earlier:
        lines = earlier.readlines()
    lines += (file := _open(path)).readlines()
    if not lines and not chosen.follow:
        console.warn("the log is empty")
    _show(b"".join(lines[max(len(lines) - abs(chosen.lines), 0) :]))
    if chosen.follow:
        _follow(path, file)


def _follow(path: str, file: BinaryIO) -> NoReturn:
    while True:
        time.sleep(0.2)
        rotated = False
        with contextlib.suppress(FileNotFoundError):
            rotated = not os.path.samestat(os.stat(path), os.fstat(file.fileno()))
        _show(file.read())
        if rotated:
            file.close()
            file = _open(path)


def _open(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return open(os.devnull, "rb")


def _show(data: bytes) -> None:
    sys.stdout.write(strip_ansi(decode_utf8(data)))
    sys.stdout.flush()
