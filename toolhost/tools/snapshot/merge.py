"""Merges the checkpoints of consecutive turns, so that one undo takes back all of them or none. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from toolhost.tools.snapshot.entries import Change
from toolhost.tools.snapshot.store import StoredCheckpoint


class MergedChanges(NamedTuple):
    """What several turns have changed, from before the first to after the last."""

    changes: dict[str, Change]
    conflicts: set[str]
    """The paths that someone else changed between two of the turns that changed them. They are not in `changes`."""


def merge_changes(turns: Iterable[dict[str, Change]]) -> MergedChanges:
    """Merge the changes of turns, which come oldest first."""
    merged: dict[str, Change] = {}
    conflicts = set()
    for changes in turns:
        for path, (old, new) in changes.items():
            original, previous = merged.get(path, (old, old))
            if previous != old:
                conflicts.add(path)
            merged[path] = (original, new)
    changes = {path: (old, new) for path, (old, new) in merged.items() if old != new and path not in conflicts}
    return MergedChanges(changes, conflicts)


def merge_remarks(checkpoints: list[StoredCheckpoint]) -> StoredCheckpoint:
    """Return a checkpoint, never to be stored, with all that the turns left alone or lost."""
    merged = StoredCheckpoint(key="", skipped=[])
    for checkpoint in checkpoints:
        merged.caveat = merged.caveat or checkpoint.caveat
        merged.doubtful |= checkpoint.doubtful
        merged.changed_by_others = sorted({*merged.changed_by_others, *checkpoint.changed_by_others})
        merged.last_copies = sorted({*merged.last_copies, *checkpoint.last_copies})
        merged.lost = sorted({*merged.lost, *checkpoint.lost})
        merged.lost_history += checkpoint.lost_history
    return merged
