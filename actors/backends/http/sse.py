"""Splits a stream of bytes into lines and server-sent events. This module does no I/O.

Bytes are split before they are decoded, because `str.splitlines` also splits at U+2028, which a JSON string may hold.
"""

from typing import NamedTuple

from actors.backends.errors import Diagnosis, ProviderError
from actors.backends.types import ErrorKind
from protocol.encoding import read_bom

MAX_BYTES = 32 << 20
"""The limit on one line, one event or one reply. Some servers send a whole reply as a single event."""
PLAIN_BODY = b"body"
"""The name of the pseudo-event that holds the lines of a response that are not part of any event."""


def oversized() -> ProviderError:
    """Return the error for a reply that is larger than MAX_BYTES."""
    diagnosis = Diagnosis(ErrorKind.PERMANENT, "the model may be looping: set maxTokens in the profile")
    return ProviderError.diagnosed(f"the answer passed {MAX_BYTES >> 20} MiB", diagnosis)


class LineSplitter:
    """An incremental splitter of UTF-8 lines that end with LF, CRLF or CR. A byte-order mark is dropped."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that these bytes complete, without their endings."""
        if not data:
            return []
        if self._after_cr:  # A CRLF may be split between two reads.
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")

        lines = data.splitlines()
        unfinished = lines.pop() if lines and not data.endswith((b"\n", b"\r")) else b""
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line + lines[0])
            self._partial_line.clear()
        if lines and self._at_start:
            self._at_start = False
            bom, codec = read_bom(lines[0])
            if codec == "utf-8":
                lines[0] = lines[0].removeprefix(bom)

        self._partial_line += unfinished
        if len(self._partial_line) > MAX_BYTES:
            raise oversized()
        return lines

    def end(self) -> list[bytes]:
        """Return the last line, if it had no ending."""
        return self.feed(b"\n") if self._partial_line else []


class SseEvent(NamedTuple):
    """A server-sent event. Its name is empty unless the server gave one."""

    name: bytes
    data: bytes


class SseSplitter:
    """An incremental splitter of server-sent events.

    A body that is not events at all, such as a plain JSON reply, comes last as one event named PLAIN_BODY.
    """

    def __init__(self) -> None:
        self._lines = LineSplitter()
        self._name = b""
        self._data = bytearray()
        self._other_lines = bytearray()
        """The lines since the last event that are not fields of an event."""

    def feed(self, data: bytes) -> list[SseEvent]:
        """Return the events that these bytes complete."""
        events = []
        for line in self._lines.feed(data):
            field, _, value = line.partition(b":")
            if field == b"data" or field == b"error":
                self._data += value.removeprefix(b" ") + b"\n"
                if field == b"error":  # Old builds of llama.cpp send this field.
                    self._name = field
            elif field == b"event":
                self._name = value.strip()
            elif field not in (b"", b"id", b"retry"):
                self._other_lines += line + b"\n"

            # A blank line ends an event. `[DONE]` is not always followed by one, or by anything.
            if not line or self._data == b"[DONE]\n":
                if self._data:
                    if self._other_lines.startswith(b"{"):  # A bare JSON error among the events.
                        events.append(SseEvent(PLAIN_BODY, bytes(self._other_lines)))
                    self._other_lines.clear()
                    events.append(SseEvent(self._name, bytes(self._data[:-1])))
                    self._data.clear()
                self._name = b""

        if len(self._data) + len(self._other_lines) > MAX_BYTES:
            raise oversized()
        return events

    def end(self) -> list[SseEvent]:
        """Return an unfinished last event, and then any lines that were not events."""
        # One newline may only complete a CRLF. The next ends the line, and the last ends the event.
        events = self.feed(b"\n\n\n")
        if body := self._other_lines.strip():
            events.append(SseEvent(PLAIN_BODY, bytes(body)))
        return events
