"""Requests for undo, redo and forks. An agent owns the conversation, and a tool host the files."""

from typing import Literal

import msgspec

from protocol.messages import Request

MAX_CHANGED_PATHS = 10_000


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """A reference to one turn's changes to files, which a tool host keeps. It is stored in journals."""

    key: str
    root: str = msgspec.field(name="project")
    """The root of the workspace that the turn ran in."""
    yolo: bool = False
    error: str = msgspec.field(default="", name="fault")
    """Why the changes could not be recorded."""
    former_root: str = ""
    """Where that workspace was at the time, if it has moved since. Its snapshots stay under that name."""


class FileChanges(msgspec.Struct, frozen=True, omit_defaults=True):
    """The files that a turn is known to have changed. It is stored in journals."""

    paths: tuple[str, ...] = ()
    """From the root of the workspace, in order, and at most MAX_CHANGED_PATHS."""
    incomplete: bool = False
    """It may have changed others too."""


class FinishedCheckpoint(msgspec.Struct, frozen=True):
    """The checkpoint of a turn that has ended, and the files in it."""

    checkpoint: Checkpoint
    changes: FileChanges = FileChanges(incomplete=True)


class FinishCheckpoint(Request[FinishedCheckpoint | None]):
    """To a tool host: a turn's tools have ended, so record their changes. The answer is None if there are none."""

    session: str
    checkpoint: Checkpoint
    wait_for_host: bool = True
    """Wait for a remote host that cannot be reached now."""


class ApplyCheckpoint(Request[str]):
    """To a tool host: undo or redo a turn's changes and say which files that touched, or return their diff."""

    session: str
    checkpoint: Checkpoint
    step: Literal["undo", "redo", "diff"]
    partly: bool = False
    """Skip the files that have changed since, instead of refusing the whole step."""
    with_doubtful: bool = False
    """Also take back the changes that are not known to be the turn's."""
    later_keys: tuple[str, ...] = ()
    """The checkpoints, in the same project and oldest first, of turns that followed. They are applied with it."""


class DiffCheckpoints(Request[str]):
    """To a tool host: return the changes of several turns in one project as one patch."""

    session: str
    root: str
    yolo: bool
    finished: list[str]
    """The keys of their checkpoints."""
    running: list[str]
    former_root: str = ""
    """That of their checkpoints."""


class DropSnapshots(Request[None]):
    """To a tool host: these agents are gone, so delete the snapshots of each project in which no other has any."""

    agents: list[str]


class RecoverFiles(Request[str]):
    """To a tool host: put back a path that undo has kept in a project, or list what is kept if `path` is empty."""

    session: str
    root: str
    yolo: bool
    path: str
    former_root: str = ""
    """Look among what was kept while the project had this path."""


class Recover(Request[str]):
    """To an agent: `RecoverFiles`, for the project that it works in."""

    path: str


class UndoTurn(Request[str]):
    """To an agent: undo the owner's last turn with its follow-ups, or redo what was last undone."""

    id: str
    step: Literal["undo", "redo"]
    partly: bool = False
    with_doubtful: bool = False


class ReadDiff(Request[str]):
    """To an agent: return the changes that `undo` would take back."""


class TurnCheckpoints(msgspec.Struct):
    """The answer to ListCheckpoints."""

    finished: list[Checkpoint]
    running: list[Checkpoint]
    """That of the running turn, which exists only if the turn has written."""


class ListCheckpoints(Request[TurnCheckpoints]):
    """To an agent: return the checkpoints of its turns that have not been undone."""


class Fork(Request[str]):
    """To an agent: write a temporary file with the journal that a copy of it starts with, and return its path."""

    settings: dict[str, str]
    """The keys of `cfg` that are to differ."""
