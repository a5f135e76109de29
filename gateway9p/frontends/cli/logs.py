"""`ollie logs`: prints or follows the service's log file. It needs no service."""

import contextlib
import os
import sys
import time
from argparse import ArgumentParser
from typing import BinaryIO, NoReturn

from gateway9p.frontends import console
from protocol.system import logs as service_log
from protocol.text import decode_utf8, strip_ansi

_POLL_SECONDS = 0.2


def logs(parser: ArgumentParser, argv: list[str]) -> None:
    """Print the end of the log, reaching back into its last rotation, and optionally follow it."""
    path = service_log.path()
    parser.epilog = f"The log is {path}. supervisord's own is beside it."
    parser.add_argument("-n", "--lines", type=int, default=200, metavar="N", help="show the last N lines (200)")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing new lines")
    args = parser.parse_args(argv)

    with _open_or_empty(path + ".1") as rotated_file:
        lines = rotated_file.readlines()
    file = _open_or_empty(path)
    lines += file.readlines()
    if not lines and not args.follow:
        console.warn("the log is empty")

    first_line = max(len(lines) - abs(args.lines), 0)
    _print_data(b"".join(lines[first_line:]))
    if args.follow:
        _follow(path, file)


def _follow(path: str, file: BinaryIO) -> NoReturn:
    while True:
        time.sleep(_POLL_SECONDS)
        # Check for a rotation before the read, so that the old file's last lines are not missed.
        was_rotated = False
        with contextlib.suppress(FileNotFoundError):
            was_rotated = not os.path.samestat(os.stat(path), os.fstat(file.fileno()))
        _print_data(file.read())
        if was_rotated:
            file.close()
            file = _open_or_empty(path)


def _open_or_empty(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return open(os.devnull, "rb")


def _print_data(data: bytes) -> None:
    sys.stdout.write(strip_ansi(decode_utf8(data)))
    sys.stdout.flush()
