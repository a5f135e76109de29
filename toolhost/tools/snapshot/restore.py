"""Undo and redo: puts a checkpoint's files back as they were before its turn, or after it.

A restore that fails is rolled back, and one that is killed can be finished by running it again.
"""

import contextlib
import errno
import hashlib
import os
import signal
import sqlite3
import stat
from pathlib import Path
from typing import NamedTuple

from protocol.text import pluralize
from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.snapshot import history
from toolhost.tools.snapshot.entries import DIGEST, MODE, Change, Entry, file_type, is_folder, is_saved, list_parents
from toolhost.tools.snapshot.merge import merge_changes, merge_remarks
from toolhost.tools.snapshot.store import SnapshotStore, StoredCheckpoint

_MAX_LISTED_PATHS = 20
_POSTPONED_SUFFIX = "postponed"
"""An empty file `KEY.VERB.postponed`, which takes no room, says that what a restore removed is not yet listed."""


class _RestoreStep(NamedTuple):
    """One operation on one path. Swapping `old` and `new` reverses it."""

    path: str
    old: Entry | None
    new: Entry | None


def undo(store: SnapshotStore, checkpoints: list[StoredCheckpoint], skip_conflicts: bool, with_doubtful: bool) -> str:
    """Take back the changes of consecutive turns, which come oldest first, and return a report for the owner.

    A file that has changed since is a conflict. Then nothing is restored, unless `skip_conflicts` is set.
    """
    for checkpoint in checkpoints:
        if checkpoint.undid_doubtful != with_doubtful:
            checkpoint.undid_doubtful = with_doubtful
            store.update_checkpoint(checkpoint)
            store.commit()
    lines = _restore(store, checkpoints, "undo", skip_conflicts)

    changes = {path for checkpoint in checkpoints for path in checkpoint.undone_changes}
    checkpoint = merge_remarks(checkpoints)
    lost = set(checkpoint.lost)
    lines += _restore_history(store, checkpoint)
    left_alone = {
        "perhaps changed by others during the turn": checkpoint.changed_by_others,
        "perhaps the only copy of something that undo cannot bring back": checkpoint.last_copies,
    }
    for reason, paths in left_alone.items():
        if left := _without_parents([path for path in paths if path not in changes and path not in lost]):
            lines.append(f"Left alone, as {reason}: {list_paths(left)}.")
    if checkpoint.doubtful.keys() - changes - lost:
        lines.append("To take those back too, `redo` and then `undo all`.")
    if lost:
        lines.append(f"Cannot bring back, as too large or ignored: {list_paths(checkpoint.lost)}.")
    if checkpoint.caveat:
        lines.append(f"Note that {checkpoint.caveat}.")
    return "\n".join(lines)


def redo(store: SnapshotStore, checkpoints: list[StoredCheckpoint], skip_conflicts: bool) -> str:
    """Make the changes again that the last undo took back, and return a report for the owner."""
    return "\n".join(_restore(store, checkpoints, "redo", skip_conflicts))


def keep_postponed(store: SnapshotStore) -> bool:
    """List for `recover` what restores removed while the disk was full. Return False if there is still no room."""
    for marker in Path(store.folder).glob(f"*.{_POSTPONED_SUFFIX}"):
        key, _, verb = marker.stem.rpartition(".")
        if checkpoint := store.find_checkpoint(key):
            changes = checkpoint.undone_changes
            candidates = find_removed(_reverse(changes) if verb == "undo" else changes)
            removed = {path: old for path, old in candidates.items() if is_saved(old) and store.capture(path) != old}
            if not _try_to_keep(store, removed, verb):
                return False
        marker.unlink()
    return True


def _reverse(changes: dict[str, Change]) -> dict[str, Change]:
    return {path: (new, old) for path, (old, new) in changes.items()}


def _restore(store: SnapshotStore, checkpoints: list[StoredCheckpoint], verb: str, skip_conflicts: bool) -> list[str]:
    """Undo or redo changes on disk, keeping what that removes, and return the lines of a report."""
    merged = merge_changes(checkpoint.undone_changes for checkpoint in checkpoints)
    lost = {path for checkpoint in checkpoints for path in checkpoint.lost}
    changes = {path: change for path, change in merged.changes.items() if path not in lost}
    if verb == "undo":
        changes = _reverse(changes)

    unsaved = sorted(path for path, (old, new) in changes.items() if not is_saved(old) or not is_saved(new))
    to_apply, conflicts = _compare_with_disk(store, changes, sorted(changes.keys() - unsaved))
    if verb == "undo":
        conflicts = sorted({*conflicts, *merged.conflicts})
    if conflicts and not skip_conflicts:
        raise ToolError(f"{list_paths(conflicts)} changed since")

    removed = find_removed(to_apply)
    is_kept = _try_to_keep(store, removed, verb)
    if not is_kept:
        for checkpoint in checkpoints:
            _postpone_keeping(store, checkpoint.key, verb)
    apply_changes(store, to_apply)
    is_kept = is_kept or keep_postponed(store)  # The restore may have made room.

    lines = []
    files = [path for path, change in to_apply.items() if any(entry and not is_folder(entry) for entry in change)]
    if files:
        lines.append(f"Put back {pluralize(len(files), 'file')}: {list_paths(files)}.")
    left_alone = {"changed since": conflicts, "too large or not readable": unsaved}
    lines += [f"Left alone, as {reason}: {list_paths(paths)}." for reason, paths in left_alone.items() if paths]
    if not is_kept:
        lines.append("The disk is full, so `recover` lists what this removed only when there is room again.")
    return lines


def _postpone_keeping(store: SnapshotStore, key: str, verb: str) -> None:
    try:
        Path(store.folder, f"{key}.{verb}.{_POSTPONED_SUFFIX}").touch(0o600)
    except OSError as error:
        raise wrap_os_error(f"keep what {verb} would remove", error) from None


def _restore_history(store: SnapshotStore, checkpoint: StoredCheckpoint) -> list[str]:
    """Put back the history that went during a turn. The files are restored already, so a failure is only reported."""
    lines = []
    versions = store.kept_versions() if checkpoint.lost_history else []
    for version in reversed(versions):
        if version.number in checkpoint.lost_history:
            try:
                lines.append(history.restore(store, version))
            except ToolError as error:
                lines.append(f"The history is not back: {error}. `recover {quote_path(version.path)}` tries again.")
    return lines


def _without_parents(paths: list[str]) -> list[str]:
    parents = {parent for path in paths for parent in list_parents(path)}
    return [path for path in paths if path not in parents]


def find_removed(changes: dict[str, Change]) -> dict[str, Entry]:
    """Return the files and links that these changes remove or overwrite."""
    return {path: old for path, (old, _) in changes.items() if old and not is_folder(old)}


def apply_changes(store: SnapshotStore, changes: dict[str, Change]) -> None:
    """Make all the changes on disk, or raise ToolError and make none."""
    _apply_steps(store, _plan_steps(changes))


def _try_to_keep(store: SnapshotStore, removed: dict[str, Entry], reason: str) -> bool:
    """List files for `recover`, and return False if the disk is too full. The checkpoint has their contents anyway."""
    try:
        store.keep_files(removed, reason)
        store.commit()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        store.roll_back()
        return False
    return True


def list_paths(paths: list[str]) -> str:
    """Return paths as one line for a report, which counts those that do not fit."""
    listed = ", ".join(map(quote_path, paths[:_MAX_LISTED_PATHS]))
    unlisted = len(paths) - _MAX_LISTED_PATHS
    return f"{listed} and {unlisted:,} more" if unlisted > 0 else listed


def _compare_with_disk(
    store: SnapshotStore, changes: dict[str, Change], paths: list[str]
) -> tuple[dict[str, Change], list[str]]:
    """Return the changes that are still to be made, starting from what is on disk now, and the paths in conflict.

    `paths` is sorted, so a folder is judged before the paths in it.
    """
    to_apply: dict[str, Change] = {}
    conflicts = []
    for path in paths:
        expected, target = changes[path]
        blocker = find_blocker(path)
        current = None if blocker else store.capture(path)
        if current == target:
            continue

        is_as_expected = current == expected or _is_half_restored(current, expected, target)
        stays_blocked = blocker and blocker not in to_apply
        if is_as_expected and not stays_blocked and not _would_displace_other_files(path, changes):
            to_apply[path] = (current, target)
        elif target is not None or not is_folder(current):  # A changed folder that was to be removed just stays.
            conflicts.append(path)
    return to_apply, conflicts


def find_blocker(path: str) -> str:
    """Return the file or link that stands where one of the path's folders should be. No link is ever followed."""
    for parent in list_parents(path):
        if os.path.islink(parent) or (os.path.exists(parent) and not os.path.isdir(parent)):
            return parent
    return ""


def _is_half_restored(current: Entry | None, old: Entry | None, new: Entry | None) -> bool:
    """Return whether a path is in a state between `old` and `new`, in which a killed restore may have left it."""
    if not current:  # The old one was removed, and the new one is not yet there.
        return old is not None and _needs_removal(old, new)
    if old and current == _writable(old):
        return True
    # The new content was written, and its mode is not yet set.
    return _type_and_digest(current) == _type_and_digest(new) != _type_and_digest(old)


def _type_and_digest(entry: Entry | None) -> tuple[int, bytes] | None:
    return (file_type(entry), entry[DIGEST]) if entry else None


def _needs_removal(old: Entry, new: Entry | None) -> bool:
    """Return whether `old` must be removed. Only a file or a folder that stays one can be changed in place."""
    return not new or file_type(old) != file_type(new) or file_type(new) == stat.S_IFLNK


def _writable(entry: Entry) -> Entry:
    """Return a folder's entry with all its owner's permissions, and any other entry as it is."""
    mode, size, digest = entry
    return (mode | stat.S_IRWXU, size, digest) if is_folder(entry) else entry


def _would_displace_other_files(path: str, changes: dict[str, Change]) -> bool:
    """Return whether a folder that is to become a file holds anything that the checkpoint does not know."""
    old, new = changes[path]
    if not is_folder(old) or not new or is_folder(new):
        return False
    for parent, folders, files in os.walk(path):
        if any(f"{parent}/{name}" not in changes for name in folders + files):
            return True
    return False


def _plan_steps(changes: dict[str, Change]) -> list[_RestoreStep]:
    """Order the work: remove from the leaves up, then write from the top down. Folders are writable meanwhile."""
    unlock = []
    remove = []
    write = []
    relock = []
    for path, (old, new) in sorted(changes.items()):
        if old and old != _writable(old):
            unlock.append(_RestoreStep(path, old, _writable(old)))
            old = _writable(old)
        if old and _needs_removal(old, new):
            remove.append(_RestoreStep(path, old, None))
            old = None
        if new:
            write.append(_RestoreStep(path, old, _writable(new)))
            if new != _writable(new):
                relock.append(_RestoreStep(path, _writable(new), new))
    return [*unlock, *reversed(remove), *write, *reversed(relock)]


def _apply_steps(store: SnapshotStore, steps: list[_RestoreStep]) -> None:
    """Apply all the steps. If one fails, or finds that its file has just changed, reverse those before it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # A stop must not leave the project half restored.
    for index, step in enumerate(steps):
        try:
            if _apply_unless_changed(store, step):
                continue
            failure = ToolError(f"{quote_path(step.path)} changed since")
        except OSError as error:
            failure = wrap_os_error(f"put {quote_path(step.path)} back", error)
        for done in reversed(steps[:index]):
            with contextlib.suppress(OSError):
                _apply_unless_changed(store, _RestoreStep(done.path, old=done.new, new=done.old))
        raise failure


def _apply_unless_changed(store: SnapshotStore, step: _RestoreStep) -> bool:
    """Apply a step. If somebody has written its file since the step was planned, leave that and return False."""
    is_about_folder = is_folder(step.old) or is_folder(step.new)
    if not is_about_folder and store.capture(step.path) != step.old:
        return False
    if not step.old or file_type(step.old) != stat.S_IFREG:
        _apply_step(store, step)
        return True

    # Replacing a file takes a sync, which is long enough for a write to slip in. The open file still shows it.
    with open(step.path, "rb") as replaced:
        _apply_step(store, step)
        if os.fstat(replaced.fileno()).st_nlink:
            return True
        data = replaced.read()
    if hashlib.sha256(data).digest() == step.old[DIGEST]:
        return True
    _create_private(step.path, data)
    os.chmod(step.path, stat.S_IMODE(step.old[MODE]))
    return False


def _apply_step(store: SnapshotStore, step: _RestoreStep) -> None:
    if step.new:
        _write_entry(store, step.path, step.old, step.new)
        return
    try:
        if is_folder(step.old):
            os.rmdir(step.path)
        else:
            os.unlink(step.path)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # Such a folder stays: what is in it is the owner's, or is ignored.
            raise


def _write_entry(store: SnapshotStore, path: str, old: Entry | None, new: Entry) -> None:
    mode = new[MODE]
    digest = new[DIGEST]
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    if stat.S_ISLNK(mode):
        os.symlink(store.read_content(digest), os.fsencode(path))
    elif stat.S_ISDIR(mode):
        os.makedirs(path, exist_ok=True)
    elif not old or (old[DIGEST] != digest and not os.access(path, os.W_OK)):
        _create_private(path, store.read_content(digest))
    elif old[DIGEST] != digest:
        with open(path, "r+b", buffering=0) as file:
            save.overwrite(path, file.fileno(), store.read_content(digest))
    if os.lstat(path).st_mode != mode:
        os.chmod(path, stat.S_IMODE(mode))


def _create_private(path: str, data: bytes) -> None:
    """Create a file that only its owner can read. It may be a secret, and gets its own mode afterwards."""
    umask = os.umask(0o077)
    try:
        save.create(path, data)
    finally:
        os.umask(umask)
