"""The snapshot tool, which records what each turn changes in a project, and can undo it.

No model calls it. The tool host runs it in the project's sandbox, with the project as its working directory, and with
one of these steps:

    begin       take a snapshot before a turn's first write
    keep        add files that the snapshot left out, before a tool writes them
    end         take another snapshot, and store the difference as the turn's checkpoint
    diff        show a checkpoint as a patch
    undo, redo  put a checkpoint's files back as they were before the turn, or after it
    recover     list what those two have removed, or put some of it back

Any step may be repeated, because its asker may have died before the answer.
"""

import json
import os
import sqlite3
from collections.abc import Iterable

from protocol.system.linux import coarse_time_ns
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.snapshot import file_times, patch, recover, restore, tracked
from toolhost.tools.snapshot.entries import DIGEST, is_saved
from toolhost.tools.snapshot.file_times import IdlePeriod
from toolhost.tools.snapshot.scan import ProjectScan, ProjectTooLargeError
from toolhost.tools.snapshot.store import SnapshotStore, StoredCheckpoint, database_path


def run(arguments: Arguments) -> str:
    """Run one step in one transaction, and return its answer as JSON."""
    folder = arguments.nonempty_text("store")
    key = arguments.text("key", "")
    step = arguments.nonempty_text("step")
    paths = [path for path in arguments.text("paths", "").split("\0") if path]
    try:
        with SnapshotStore(folder) as store:
            if step == "begin":
                return json.dumps(_begin(store, key, kept_since=arguments.integer("kept_since", 0)))
            if step == "recover":
                return json.dumps(recover.recover(store, paths[0]) if paths else recover.list_kept(store))
            checkpoint = store.find_checkpoint(key)
            if not checkpoint:
                raise ToolError("its snapshot has been pruned")
            if step == "keep":
                _keep(store, checkpoint, paths)
                return json.dumps(None)
            if step == "end":
                idle_periods = json.loads(arguments.text("idle_periods", "[]"))
                return json.dumps(_end(store, checkpoint, paths, idle_periods))
            if step == "diff":
                return json.dumps(patch.format_patch(store, checkpoint.changes))
            report = restore.restore(store, checkpoint, undo=step == "undo", skip_conflicts=arguments.flag("partly"))
            return json.dumps(report)
    except sqlite3.Error as error:
        primary_code = error.sqlite_errorcode & 0xFF
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            os.replace(database_path(folder), f"{folder}/damaged")  # The next turn then starts a new database.
        raise ToolError(f"the snapshots in {folder} cannot be used ({error})") from None


def _begin(store: SnapshotStore, key: str, kept_since: int) -> list[str]:
    """Take a snapshot and open a checkpoint. Return the paths that the snapshot leaves out, which may be `["."]`."""
    if checkpoint := store.find_checkpoint(key):
        return checkpoint.skipped
    try:
        skipped = ProjectScan(store, drop_newly_ignored=True).run()
        checkpoint = StoredCheckpoint(key, skipped)
    except ProjectTooLargeError as error:
        caveat = f"{error}, so only the file tools' changes were recorded"
        checkpoint = StoredCheckpoint(key, skipped=["."], caveat=caveat)
    checkpoint.started_ns = coarse_time_ns()
    store.add_checkpoint(checkpoint, kept_since)
    _keep(store, checkpoint, tracked.find_tracked(checkpoint.skipped, store.folder))
    return checkpoint.skipped


def _keep(store: SnapshotStore, checkpoint: StoredCheckpoint, paths: Iterable[str]) -> None:
    """Capture files that the snapshot left out, and the folders above them that it left out too."""
    if checkpoint.is_open:
        skipped = set(checkpoint.skipped)
        for path in paths:
            while path and path not in checkpoint.kept:
                checkpoint.kept[path] = store.capture(path)
                if path in skipped:  # The snapshot has the folders above this.
                    break
                path = os.path.dirname(path)
    store.update_checkpoint(checkpoint)


def _end(
    store: SnapshotStore, checkpoint: StoredCheckpoint, written: list[str], idle_periods: list[IdlePeriod]
) -> bool:
    """Close a checkpoint, and return whether undo has anything to do or to report.

    `written` has the paths that the turn's file tools said that they would write.
    """
    if not checkpoint.is_open:
        return checkpoint.is_worth_keeping

    scan = ProjectScan(store, drop_newly_ignored=False)
    if not checkpoint.caveat:
        scan.run()

    # A written file that the scan does not cover is new. Had it existed, it would have been kept first.
    created = {path: None for path in written if not scan.covers(path)}
    for path, old in (created | checkpoint.kept).items():
        checkpoint.add_change(path, old, store.capture(path))

    checkpoint.changed_by_others = file_times.changed_during(idle_periods, sorted(checkpoint.changes))
    only_copies = _files_undo_would_destroy(checkpoint).difference(checkpoint.changed_by_others)
    checkpoint.moved_in = file_times.created_before(checkpoint.started_ns, sorted(only_copies))
    for path in (*checkpoint.changed_by_others, *checkpoint.moved_in):
        del checkpoint.changes[path]

    checkpoint.is_open = False
    checkpoint.skipped = []
    checkpoint.kept = {}
    store.update_checkpoint(checkpoint)
    return checkpoint.is_worth_keeping


def _files_undo_would_destroy(checkpoint: StoredCheckpoint) -> set[str]:
    """Return the paths that undo would delete, without putting their content back under another name."""
    restored_digests = {old[DIGEST] for old, _ in checkpoint.changes.values() if old}
    created = {path: new for path, (old, new) in checkpoint.changes.items() if new and not old}
    return {path for path, new in created.items() if is_saved(new) and new[DIGEST] not in restored_digests}
