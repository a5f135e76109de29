from typing import Literal

import msgspec

from protocol.messages import Request


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a tool host keeps what one turn changed."""

    key: str
    root: str = msgspec.field(name="project")
    yolo: bool = False
    error: str = msgspec.field(default="", name="fault")
    """Why the changes are not known."""


class FinishCheckpoint(Request[Checkpoint | None]):
    """The turn's tools have ended. The answer is None if they changed no file."""

    session: str
    checkpoint: Checkpoint
    wait_for_host: bool = True
    """Wait for a remote host that is out of reach."""


class ApplyCheckpoint(Request[str]):
    """Answers with the diff, or with what was put back."""

    session: str
    checkpoint: Checkpoint
    step: Literal["undo", "redo", "diff"]
    partly: bool = False
    """Leave the files that have changed since, rather than refuse."""


class UndoTurn(Request[str]):
    """To an agent: undo its last turn, or redo the last that was undone."""

    id: str
    step: Literal["undo", "redo"]
    partly: bool = False


class ReadDiff(Request[str]):
    """To an agent: the changes that `undo` would take back."""


class Fork(Request[str]):
    """To an agent: write the journal that a copy of it starts with, and answer with that draft's path."""

    settings: dict[str, str]
    """Keys of `cfg` that are to differ."""
