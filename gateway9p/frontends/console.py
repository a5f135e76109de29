"""How every command meets its shell: messages, exit codes and signals."""

import gc
import os
import sys

from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FAILED, USAGE, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141


def warn(text: object, program: str = "ollie") -> None:
    print(f"{program}: {strip_ansi(str(text))}", file=sys.stderr)


def guarded(program: str, command: "Callable[[], int | None]") -> int:
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # Closed by the caller. A socket must not take its number.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w" if fd else "r"))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = command() or 0
        sys.stdout.flush()
        gc.freeze()  # The collection at exit would take 4 ms.
        return status
    except OllieError as error:
        warn(error, program)
        return USAGE if isinstance(error, ConfigError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os._exit(BROKEN_PIPE)
    except OSError as error:
        try:
            warn(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error, program)
            sys.stdout.flush()
        finally:
            os._exit(FAILED)  # If it is stdout that failed, a usual exit would try it again and complain.


def keyboard() -> int | None:
    """Where a person can answer, if one is watching."""
    if not (os.isatty(0) or os.isatty(2)):
        return None
    try:
        fd = 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None
    try:
        return fd if os.tcgetpgrp(fd) == os.getpgrp() else None  # A background job would be stopped for reading.
    except OSError:
        return fd


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
