"""A line for every request to a model, in a file for each month. It outlasts the agents that made them."""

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


class Entry(msgspec.Struct):
    format: int
    time: int
    session: str
    backend: str
    model: str
    usage: Usage


_decode = msgspec.json.Decoder(Entry).decode


def totals(usage: Usage, steps: int = 0) -> Totals:
    tokens = usage.input_tokens, usage.output_tokens, usage.cached_tokens
    return Totals(1, *tokens, usage.cost or 0, int(usage.cost is None), steps)


def enter(session: str, backend: str, model: str, usage: Usage) -> None:
    """Many processes append, each a whole line in one write. A full disk costs the line, and not the turn."""
    line = msgspec.json.encode(Entry(FORMAT, int(time.time()), session, backend, model, usage)) + b"\n"
    try:
        path = os.path.join(paths.make_private_dir(paths.data("usage")), time.strftime("%Y-%m.jsonl", time.gmtime()))
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", buffering=0) as file:
            file.write(line)
    except OSError as error:
        log.warning("a request is left out of the usage book: %s", error)


def entries(since: float) -> Iterator[Entry]:
    folder, first = paths.data("usage"), time.strftime("%Y-%m", time.gmtime(since))
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.endswith(".jsonl") and name >= first:
            with open(os.path.join(folder, name), "rb") as file:
                for line in file:
                    try:
                        entry = _decode(line[max(line.rfind(b'{"format":'), 0) :])  # It may follow a torn one.
                    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                        continue
                    if entry.format <= FORMAT and entry.time >= since:
                        yield entry
