"""The service's log file. Each actor appends to it directly, so one's death loses none of another's lines."""

import contextlib
import logging
import os

from protocol.system import paths
from protocol.text import strip_controls

MAX_BYTES = 5 << 20
"""Past this size the log is renamed to `ollie.log.1`, and a new one begins."""


class _AppendHandler(logging.Handler):
    """Opens the log for each record, so that any process may rotate it."""

    def emit(self, record: logging.LogRecord) -> None:
        """Append one record. A full disk loses the line, and must not turn a warning into a crash."""
        line = strip_controls(self.format(record)).encode("utf-8", "replace") + b"\n"
        with contextlib.suppress(OSError):
            with open(os.open(path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(line)
            if os.path.getsize(path()) > MAX_BYTES:
                os.replace(path(), path() + ".1")


_handler = _AppendHandler()


def path() -> str:
    """Return the path of the current log file."""
    return paths.state("log", "ollie.log")


def setup(address: str) -> None:
    """Send this process's logging to the service's log, under an actor's address."""
    set_actor(address)
    logging.basicConfig(level=logging.WARNING, handlers=[_handler], force=True)
    # Libraries stay at WARNING, because httpx would log every URL.
    for package in ("actors", "gateway9p", "protocol", "toolhost"):
        logging.getLogger(package).setLevel(logging.INFO)


def set_actor(address: str) -> None:
    """Change the address on this process's lines. A forked actor inherits the rest of `setup`."""
    _handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {address}: %(message)s"))
