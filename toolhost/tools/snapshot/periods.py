"""A turn's write log: who could write in the project at each moment of the turn, and which paths changed then.

The tool host appends a period when it ends, so the log survives a restart. Time that no period covers, such as an
interrupted call, is evidence of nothing. Paths are relative to the project, which is itself `EVERYWHERE`.
"""

import contextlib
import json
from typing import NamedTuple

EVERYWHERE = "."


class Period(NamedTuple):
    """A time during which the same calls of a turn were running, or none of them."""

    start: int
    """In nanoseconds, by the clock that stamps files. It lags, so a period overlaps the one before by up to a tick."""
    end: int
    own: list[str]
    """Where the turn's running calls could write."""
    rivals: list[str]
    """Where the calls and background processes of other turns could write."""
    touched: dict[str, bool]
    """The paths that were seen to change, each with whether something was there afterwards."""
    replaced_folders: list[str]
    """The folders that were seen to be moved or deleted, which changes every path in them."""
    is_complete: bool
    """Whether every change in the snapshot's folders was seen."""

    def encode(self) -> bytes:
        """Return a line of the log. It starts with its line break, so that a torn line spoils no other."""
        return b"\n" + json.dumps(self._asdict()).encode()


def log_path(store_folder: str, key: str) -> str:
    """Return the path of a turn's log."""
    return f"{store_folder}/{key}.writes"


def read_log(store_folder: str, key: str) -> list[Period]:
    """Return a turn's periods, oldest first."""
    periods = []
    with contextlib.suppress(FileNotFoundError), open(log_path(store_folder, key), "rb") as log:
        for line in log:
            with contextlib.suppress(ValueError, TypeError):
                periods.append(Period(**json.loads(line)))
    return periods
