"""The usage log: a JSON line for every request to a model, in a file for each month.

It is separate from the journals, so that the totals outlast the agents that made the requests.
"""

import logging
import os
import time
from collections.abc import Iterator

import msgspec

from actors.backends.types import Usage
from protocol.messages.agent import Totals
from protocol.system import paths

log = logging.getLogger(__name__)

FORMAT = 1
_ENTRY_START = b'{"format":'


class UsageEntry(msgspec.Struct):
    """One line of the log."""

    format: int
    time: int
    session: str
    """Empty for a one-shot request."""
    backend: str
    model: str
    usage: Usage


_decode_entry = msgspec.json.Decoder(UsageEntry).decode


def request_totals(usage: Usage, steps: int = 0) -> Totals:
    """Return the totals of a single request, to be added to others."""
    return Totals(
        requests=1,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        known_cost=usage.cost or 0,
        unpriced=1 if usage.cost is None else 0,
        steps=steps,
    )


def append(session: str, backend: str, model: str, usage: Usage) -> None:
    """Append a request to the log. A full disk loses the line, but does not fail the turn."""
    entry = UsageEntry(format=FORMAT, time=int(time.time()), session=session, backend=backend, model=model, usage=usage)
    line = msgspec.json.encode(entry) + b"\n"
    try:
        folder = paths.make_private_dir(paths.data("usage"))
        path = os.path.join(folder, time.strftime("%Y-%m.jsonl", time.gmtime()))
        # Many processes append to the file, so each line is a single unbuffered write.
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", buffering=0) as file:
            file.write(line)
    except OSError as error:
        log.warning("a request is left out of the usage book: %s", error)


def read_entries(since: float) -> Iterator[UsageEntry]:
    """Yield the entries from a time on, oldest first. Damaged lines, and those of a newer format, are skipped."""
    folder = paths.data("usage")
    first_month = time.strftime("%Y-%m", time.gmtime(since))
    if not os.path.isdir(folder):
        return
    for name in sorted(os.listdir(folder)):
        if not name.endswith(".jsonl") or name < first_month:
            continue
        with open(os.path.join(folder, name), "rb") as file:
            for line in file:
                entry = _parse_line(line)
                if entry and entry.format <= FORMAT and entry.time >= since:
                    yield entry


def _parse_line(line: bytes) -> UsageEntry | None:
    # After a torn write, which has no newline, the next entry shares its line.
    start = max(line.rfind(_ENTRY_START), 0)
    try:
        return _decode_entry(line[start:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
