"""What every command needs of its shell and terminal: warnings, exit codes, the keyboard and tables."""

import gc
import os
import sys

from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def warn(message: object, program: str = "ollie") -> None:
    """Print a message on stderr, after the program's name and without terminal control sequences."""
    print(f"{program}: {strip_ansi(str(message))}", file=sys.stderr)


def run_command(program: str, command: "Callable[[], int | None]") -> int:
    """Run a command's main function and return its exit code. An expected error becomes a message, not a traceback."""
    _reopen_closed_streams()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        exit_code = command() or 0
        sys.stdout.flush()
        gc.freeze()  # The collection at exit would take 4 ms.
        return exit_code
    except OllieError as error:
        warn(error, program)
        return EXIT_USAGE if isinstance(error, ConfigError) else EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os._exit(EXIT_BROKEN_PIPE)
    except OSError as error:
        try:
            if error.filename:
                warn(f"{error.filename}: {error.strerror}", program)
            else:
                warn(error.strerror or error, program)
            sys.stdout.flush()
        finally:
            os._exit(EXIT_FAILED)  # If stdout is what failed, a normal exit would flush it and report it again.


def _reopen_closed_streams() -> None:
    """Open /dev/null for each standard stream that the caller closed, so that no socket takes its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def open_keyboard() -> int | None:
    """Return a descriptor from which the user's answers can be read, or None if nobody is at a terminal."""
    if not (os.isatty(0) or os.isatty(2)):
        return None
    try:
        fd = 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None
    try:
        in_foreground = os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return fd  # It is not the controlling terminal, so job control does not apply.
    return fd if in_foreground else None  # A background job would be stopped for reading.


def format_table(rows: list[list[str]]) -> str:
    """Lay out rows of equal length in left-aligned columns."""
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(pad_text, row, widths)).rstrip() for row in rows)


def text_width(text: str) -> int:
    """Return the terminal columns that a printable text takes. `wcwidth` takes longer to import than a command runs."""
    if text.isascii():
        return len(text)
    from unicodedata import category, east_asian_width

    spacing = [char for char in text if category(char) not in ("Mn", "Me", "Cf")]
    return len(spacing) + sum(east_asian_width(char) in ("W", "F") for char in spacing)


def pad_text(text: str, width: int) -> str:
    """Add spaces to a text until it takes `width` columns."""
    return text + " " * (width - text_width(text))


def clip_text(text: str, width: int) -> str:
    """Cut a text that takes more than `width` columns, and end it with an ellipsis."""
    if text_width(text) <= width:
        return text
    start = text[: width - 1]
    while (excess := text_width(start) + 1 - width) > 0:
        start = start[: -max(excess // 2, 1)]
    return start + "…"
