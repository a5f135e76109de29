"""Cuts a stream of bytes into lines and server-sent events. No I/O.

Bytes are split before they are decoded, since text splits at U+2028 too, which a JSON string may hold.
"""

import codecs
from typing import NamedTuple

from actors.backends.errors import Complaint
from actors.backends.types import ErrorKind

MAX_BYTES = 32 << 20
"""Of one line or one event. Some servers send a whole reply as one."""


def oversized() -> Complaint:
    return Complaint(
        f"the answer passed {MAX_BYTES >> 20} MiB",
        trouble=ErrorKind.PERMANENT,
        cure="the model may be looping: set maxTokens in the profile",
    )


class Lines:
    """Lines end with LF, CRLF or CR."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\n", b"\r")) else b""
        if lines and self._rest:
            lines[0] = bytes(self._rest + lines[0])
            self._rest.clear()
        if lines and self._first:
            lines[0], self._first = lines[0].removeprefix(codecs.BOM_UTF8), False
        self._rest += rest
        if len(self._rest) > MAX_BYTES:
            raise oversized()
        return lines

    def end(self) -> list[bytes]:
        """The last line, if it had no ending."""
        return self.feed(b"\n") if self._rest else []


class Event(NamedTuple):
    name: bytes
    data: bytes


class Events:
    """A body that is not events at all, such as a plain JSON answer, comes last as an event named `body`."""

    def __init__(self) -> None:
        self._lines = Lines()
        self._name = b""
        self._data = bytearray()
        self._body = bytearray()

    def feed(self, data: bytes) -> list[Event]:
        events = []
        for line in self._lines.feed(data):
            field, _, value = line.partition(b":")
            if field == b"data" or field == b"error":
                self._data += value.removeprefix(b" ") + b"\n"
                if field == b"error":  # Old builds of llama.cpp.
                    self._name = field
            elif field == b"event":
                self._name = value.strip()
            elif field not in (b"", b"id", b"retry"):
                self._body += line + b"\n"
            # The last marker is not always followed by its blank line, or by anything.
            if not line or self._data == b"[DONE]\n":
                if self._data:
                    if self._body.startswith(b"{"):  # A bare error amid the events.
                        events.append(Event(b"body", bytes(self._body)))
                    self._body.clear()
                    events.append(Event(self._name, bytes(self._data[:-1])))
                    self._data.clear()
                self._name = b""
        if len(self._data) + len(self._body) > MAX_BYTES:
            raise oversized()
        return events

    def end(self) -> list[Event]:
        events = self.feed(b"\n\n\n")
        return [*events, Event(b"body", bytes(self._body.strip()))] if self._body.strip() else events
