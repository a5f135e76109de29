"""The service's log. Every actor appends to it for itself, so no death loses another's lines."""

import contextlib
import logging
import os

from protocol.system import paths
from protocol.text import strip_controls

MAX_BYTES = 5 << 20


def path() -> str:
    return paths.state("log", "ollie.log")


class _Appender(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A full disk must not turn a warning into a crash.
        with contextlib.suppress(OSError):
            with open(os.open(path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(strip_controls(self.format(record)).encode("utf-8", "replace") + b"\n")
            if os.path.getsize(path()) > MAX_BYTES:
                os.replace(path(), path() + ".1")


_appender = _Appender()


def set_actor(address: str) -> None:
    """Name this process in its lines. A forked actor needs no more than this."""
    _appender.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {address}: %(message)s"))


def setup(address: str) -> None:
    set_actor(address)
    logging.basicConfig(level=logging.WARNING, handlers=[_appender], force=True)
    # Libraries stay at WARNING: httpx would log every URL.
    for package in ("actors", "gateway9p", "protocol", "toolhost"):
        logging.getLogger(package).setLevel(logging.INFO)
