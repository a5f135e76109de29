"""A pseudo-terminal for a background process. The tool host holds the master: it reads the output, and types."""

import asyncio
import contextlib
import fcntl
import os
import re
import struct
import termios
from collections.abc import Callable

from protocol.errors import OllieError
from toolhost.launcher.syscalls import OwnedFd
from toolhost.screen import COLUMNS, ROWS

# Two requests that `termios` lacks. Their numbers are the same on every architecture that the sandbox supports.
_TIOCSPTLCK = 0x40045431
_TIOCGPTPEER = 0x5441

_OPEN_FLAGS = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
_LOCAL_MODES = 3
"""Where `tcgetattr` has the flags that include ICANON."""
_MAX_LINE_BYTES = 4095
"""The kernel drops the rest of a longer line, while the program leaves line editing to it."""
_MAX_UNREAD_INPUT_BYTES = 1 << 20
_BATCH_BYTES = 64 << 10
_MAX_DRAIN_BYTES = 1 << 20


class Terminal:
    """A terminal whose output goes to a callback as it arrives. The process gets `write_end`, which is the slave."""

    def __init__(self, on_output: Callable[[bytes], None], devpts: OwnedFd | None) -> None:
        """Open a terminal in a sandbox's own /dev/pts, or else in the machine's."""
        self._on_output = on_output
        self._loop = asyncio.get_running_loop()
        self._unread_input = bytearray()

        if devpts:
            self._master = OwnedFd(os.open("ptmx", _OPEN_FLAGS | os.O_NONBLOCK, dir_fd=devpts.fd))
        else:
            self._master = OwnedFd(os.open("/dev/ptmx", _OPEN_FLAGS | os.O_NONBLOCK))
        fcntl.ioctl(self._master.fd, _TIOCSPTLCK, struct.pack("i", 0))
        self.write_end = OwnedFd(fcntl.ioctl(self._master.fd, _TIOCGPTPEER, _OPEN_FLAGS))
        termios.tcsetwinsize(self._master.fd, (ROWS, COLUMNS))
        self._loop.add_reader(self._master.fd, self._read, _BATCH_BYTES)

    def type(self, data: bytes) -> None:
        """Queue input for the program. Raise OllieError, with nothing typed, if some of it would be lost."""
        if len(self._unread_input) + len(data) > _MAX_UNREAD_INPUT_BYTES:
            raise OllieError("invalid input: more than 1 MiB would be waiting to be read; put it in a file")
        is_line_mode = termios.tcgetattr(self._master.fd)[_LOCAL_MODES] & termios.ICANON
        if is_line_mode and max(map(len, re.split(rb"[\r\n]", data))) > _MAX_LINE_BYTES:
            raise OllieError(f"invalid input: the terminal cuts a line at {_MAX_LINE_BYTES} bytes; put it in a file")
        self._unread_input += data
        self._loop.add_writer(self._master.fd, self._write)

    def close(self) -> None:
        """Read what the terminal holds now, and close it."""
        self._read(_MAX_DRAIN_BYTES)
        self._loop.remove_reader(self._master.fd)
        self._loop.remove_writer(self._master.fd)
        del self._master, self.write_end

    def _read(self, max_bytes: int) -> None:
        """Pass on what has arrived. The kernel gives 4 KiB at a time, so several reads make one piece."""
        data = b""
        with contextlib.suppress(BlockingIOError):
            while len(data) < max_bytes and (piece := os.read(self._master.fd, _BATCH_BYTES)):
                data += piece
        if data:
            self._on_output(data)

    def _write(self) -> None:
        with contextlib.suppress(BlockingIOError):
            written = os.write(self._master.fd, self._unread_input)
            del self._unread_input[:written]
        if not self._unread_input:
            self._loop.remove_writer(self._master.fd)
