"""Shows the checkpoints of several turns as one patch."""

from protocol.text import pluralize
from toolhost.tools.snapshot import patch
from toolhost.tools.snapshot.merge import merge_changes, merge_remarks
from toolhost.tools.snapshot.scan import ProjectScan
from toolhost.tools.snapshot.store import SnapshotStore, StoredCheckpoint


def format_changes(store: SnapshotStore, checkpoints: list[StoredCheckpoint]) -> str:
    """Return the turns' changes as one patch. A file that someone else changed in between has a diff for each turn."""
    merged = merge_changes(checkpoint.changes for checkpoint in checkpoints)
    changes = list(merged.changes.items())
    for checkpoint in checkpoints:
        changes += [(path, change) for path, change in checkpoint.changes.items() if path in merged.conflicts]
    return patch.format_patch(store, changes)


def format_job(store: SnapshotStore, finished: list[str], running: list[str]) -> str:
    """Return the changes of the turns with these keys, and a line for each thing that is missing from them.

    A running turn has a checkpoint only once it has written, and all changes since then count as its own.
    """
    checkpoints = store.find_checkpoints({*finished, *running})
    if any(checkpoint.is_open and not checkpoint.caveat for checkpoint in checkpoints):
        ProjectScan(store, drop_newly_ignored=False).run()

    remarks = merge_remarks(checkpoints)
    notes = [remarks.caveat] if remarks.caveat else []
    if pruned := set(finished) - {checkpoint.key for checkpoint in checkpoints}:
        notes.append(f"The changes of {pluralize(len(pruned), 'earlier turn')} are no longer kept")
    if remarks.doubtful:
        notes.append(f"Not shown: {pluralize(len(remarks.doubtful), 'changed path')} that undo would leave alone")
    return format_changes(store, checkpoints) + "".join(f"[{note}.]\n" for note in notes)
