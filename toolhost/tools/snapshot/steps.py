"""The steps of the snapshot program. The tool host runs one in each process:

    begin       take a snapshot before a turn's first write, or catch up with a turn that a restart interrupted
    keep        add files that the snapshot left out, before a tool writes them
    end         take another snapshot, and store the turn's share of the difference as its checkpoint
    diff        show a checkpoint as a patch
    series      show all that is kept of a job's turns as one patch
    undo, redo  put a checkpoint's files back as they were before the turn, or after it
    recover     list what is kept, or put some of it back

`diff`, `undo` and `redo` also take the checkpoints of later turns, and treat them all as one.
Any step may be repeated, because its asker may have died before the answer.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable

from protocol.system.linux import coarse_time_ns
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.snapshot import history, last_copies, periods, recover, restore, series, small_ignored, tracked
from toolhost.tools.snapshot.attribution import Attribution
from toolhost.tools.snapshot.entries import DIGEST, is_folder, is_saved, list_parents, unsaved_entry
from toolhost.tools.snapshot.scan import ProjectScan, ProjectTooLargeError, postpone_scans
from toolhost.tools.snapshot.store import OVERWRITTEN, SnapshotStore, StoredCheckpoint, database_path


def run(arguments: Arguments) -> str:
    """Run one step, and return its answer as JSON."""
    folder = arguments.nonempty_text("store")
    try:
        with SnapshotStore(folder) as store:
            return json.dumps(_run_step(store, arguments))
    except sqlite3.Error as error:
        primary_code = error.sqlite_errorcode & 0xFF
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            os.replace(database_path(folder), f"{folder}/damaged")  # The next turn then starts a new database.
        raise ToolError(f"the snapshots in {folder} cannot be used ({error})") from None


def _run_step(store: SnapshotStore, arguments: Arguments) -> object:
    step = arguments.nonempty_text("step")
    key = arguments.text("key", "")
    path = arguments.text("path", "")
    if step == "begin":
        return _begin(store, key, kept_since=arguments.integer("kept_since", 0))
    if step == "series":
        return series.format_job(store, arguments.text("finished").split(), arguments.text("running").split())
    if step == "recover":
        restore.keep_postponed(store)
        return recover.recover(store, path) if path else recover.list_kept(store)

    checkpoint = _get_checkpoint(store, key)
    if step == "keep":
        _keep(store, checkpoint, [path])
        return None
    if step == "end":
        if checkpoint.is_open:
            _end(store, checkpoint, was_interrupted=arguments.flag("interrupted"))
        return _list_changed_files(checkpoint) if checkpoint.is_worth_keeping else None

    later_keys = arguments.text("later_keys", "").split()
    checkpoints = [checkpoint, *(_get_checkpoint(store, later_key) for later_key in later_keys)]
    if step == "diff":
        return series.format_changes(store, checkpoints)
    if step == "undo":
        return restore.undo(store, checkpoints, arguments.flag("partly"), with_doubtful=arguments.flag("doubtful"))
    return restore.redo(store, checkpoints, arguments.flag("partly"))


def _get_checkpoint(store: SnapshotStore, key: str) -> StoredCheckpoint:
    checkpoint = store.find_checkpoint(key)
    if not checkpoint:
        raise ToolError("its snapshot has been pruned")
    return checkpoint


def _begin(store: SnapshotStore, key: str, kept_since: int) -> tuple[list[str], list[str]]:
    """Open a checkpoint. Return the paths that its snapshot leaves out, which may be `["."]`, and the folders in it."""
    checkpoint = store.find_checkpoint(key)
    if not checkpoint:
        checkpoint = _take_first_snapshot(store, key, kept_since)
    elif checkpoint.is_open:
        # Judge what happened while no log was kept, before the turn's next call writes over the files' times.
        checkpoint.was_interrupted = True
        if not checkpoint.caveat:
            ProjectScan(store, drop_newly_ignored=False).run()
        checkpoint.doubted = sorted(_find_doubtful(checkpoint, periods.read_log(store.folder, key)))
        store.update_checkpoint(checkpoint)
    else:
        return [], []

    folders = {os.path.dirname(path) for path in (*checkpoint.kept, *checkpoint.spare)}
    if not checkpoint.caveat:
        folders.update(folder.rstrip("/") for folder in store.list_folders())
    return checkpoint.skipped, sorted(folders)


def _take_first_snapshot(store: SnapshotStore, key: str, kept_since: int) -> StoredCheckpoint:
    if restore.keep_postponed(store):  # Until then, a checkpoint has the only copy.
        store.prune_if_due(kept_since)
    try:
        skipped = ProjectScan(store, drop_newly_ignored=True).run(must_fit=True)
        checkpoint = StoredCheckpoint(key, skipped)
    except ProjectTooLargeError as error:
        store.roll_back()
        postpone_scans(store, error)
        caveat = f"{error}, so only the file tools' changes were recorded"
        checkpoint = StoredCheckpoint(key, skipped=["."], caveat=caveat)

    checkpoint.repositories = history.save_states(store)
    chosen = small_ignored.choose(os.listdir() if checkpoint.caveat else checkpoint.skipped)
    checkpoint.spare = store.capture_unless_cached(path for path, is_small in chosen.items() if is_small)
    for path in chosen.keys() - checkpoint.spare.keys():
        with contextlib.suppress(OSError):
            checkpoint.spare[path] = unsaved_entry(os.lstat(path))

    checkpoint.started_ns = coarse_time_ns()
    store.add_checkpoint(checkpoint)
    _keep(store, checkpoint, tracked.find_tracked(checkpoint.skipped, store.folder))
    return checkpoint


def _keep(store: SnapshotStore, checkpoint: StoredCheckpoint, paths: Iterable[str]) -> None:
    """Capture files that the snapshot left out, and the folders above them that it left out too."""
    if checkpoint.is_open:
        skipped = set(checkpoint.skipped)
        for path in paths:
            while path and path not in checkpoint.kept:
                spare = checkpoint.spare.get(path)
                checkpoint.kept[path] = spare if spare and is_saved(spare) else store.capture(path) or spare
                if path in skipped:  # The snapshot has the folders above this.
                    break
                path = os.path.dirname(path)
    store.update_checkpoint(checkpoint)


def _end(store: SnapshotStore, checkpoint: StoredCheckpoint, was_interrupted: bool) -> None:
    """Close a checkpoint, keeping the changes that are the turn's own apart from the rest."""
    checkpoint.was_interrupted |= was_interrupted
    log = periods.read_log(store.folder, checkpoint.key)
    named = {path for period in log for path in period.own} - {periods.EVERYWHERE}
    lost_folders = _collect_changes(store, checkpoint, named)
    lost_files = last_copies.find_lost_files(checkpoint.changes)
    checkpoint.lost_history, unsaved_history = history.keep_if_lost(store, checkpoint.repositories)
    checkpoint.lost = sorted({*lost_files, *lost_folders, *unsaved_history})

    checkpoint.changed_by_others = sorted(_find_doubtful(checkpoint, log))
    checkpoint.set_aside(checkpoint.changed_by_others)
    found = last_copies.find_last_copies(checkpoint.changes, checkpoint.started_ns, lost_files, lost_folders, named)
    checkpoint.last_copies = sorted(found)
    checkpoint.set_aside(checkpoint.last_copies)

    checkpoint.close()
    store.update_checkpoint(checkpoint)


def _list_changed_files(checkpoint: StoredCheckpoint) -> tuple[list[str], bool]:
    """Return the files that a turn is known to have changed, and whether it may have changed others."""
    others = set(checkpoint.changed_by_others)
    changes = checkpoint.changes | {path: change for path, change in checkpoint.doubtful.items() if path not in others}
    files = [path for path, change in changes.items() if any(entry and not is_folder(entry) for entry in change)]
    has_others = checkpoint.caveat or others or not changes.keys() >= set(checkpoint.lost)
    return sorted(files), bool(has_others)


def _collect_changes(store: SnapshotStore, checkpoint: StoredCheckpoint, named: set[str]) -> list[str]:
    """Add all that has changed to a checkpoint, whoever did it. Return the ignored paths that went without a copy."""
    scan = ProjectScan(store, drop_newly_ignored=False)
    still_skipped = set() if checkpoint.caveat else set(scan.run())

    # A named file that neither snapshot covers, and that the first did not leave out, is new and ignored.
    skipped = set(checkpoint.skipped)
    created = {
        path: None
        for path in named
        if skipped.isdisjoint([".", *list_parents(path), path]) and ".git" not in path.split("/")
        if not scan.covers(path) and path not in checkpoint.changes
    }
    for path, old in (created | checkpoint.kept).items():
        checkpoint.add_change(path, old, store.capture(path))

    # Builds and servers rewrite ignored files all the time, so undo takes back only their deletion.
    spare = {path: old for path, old in checkpoint.spare.items() if path not in checkpoint.kept}
    present = store.capture_unless_cached(path for path, old in spare.items() if is_saved(old))
    for path, old in spare.items():
        if not os.path.lexists(path):
            checkpoint.add_change(path, old, None)
        elif path in present and present[path][DIGEST] != old[DIGEST] and not is_folder(old):
            store.keep_files({path: old}, reason=OVERWRITTEN)

    known = {*checkpoint.spare, *map(os.path.relpath, checkpoint.repositories)}
    gone = [path for path in skipped - still_skipped - known if not os.path.lexists(path)]
    return [path for path in gone if os.path.basename(path) != "__pycache__"]


def _find_doubtful(checkpoint: StoredCheckpoint, log: list[periods.Period]) -> set[str]:
    attribution = Attribution(log, checkpoint.started_ns, checkpoint.was_interrupted, checkpoint.doubted)
    return attribution.find_doubtful(checkpoint.changes)
