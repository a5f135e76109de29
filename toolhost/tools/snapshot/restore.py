"""Undo and redo: puts a checkpoint's files back as they were before its turn, or after it.

A restore that fails is rolled back, and one that is killed can be finished by running it again.
"""

import contextlib
import errno
import os
import signal
import sqlite3
import stat
from typing import NamedTuple

from protocol.text import pluralize
from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.snapshot import history
from toolhost.tools.snapshot.entries import DIGEST, MODE, Change, Entry, file_type, is_folder, is_saved, list_parents
from toolhost.tools.snapshot.store import SnapshotStore, StoredCheckpoint

_MAX_LISTED_PATHS = 20


class _RestoreStep(NamedTuple):
    """One operation on one path. Swapping `old` and `new` reverses it."""

    path: str
    old: Entry | None
    new: Entry | None


def undo(store: SnapshotStore, checkpoint: StoredCheckpoint, skip_conflicts: bool, with_doubtful: bool) -> str:
    """Take a checkpoint's changes back, and return a report for the owner.

    A file that has changed since is a conflict. Then nothing is restored, unless `skip_conflicts` is set.
    """
    changes = checkpoint.changes | checkpoint.doubtful if with_doubtful else checkpoint.changes
    lost = set(checkpoint.lost)
    reverse = {path: (new, old) for path, (old, new) in changes.items() if path not in lost}
    lines = _restore(store, reverse, "undo", skip_conflicts)
    if checkpoint.undid_doubtful != with_doubtful:
        checkpoint.undid_doubtful = with_doubtful
        store.update_checkpoint(checkpoint)

    lines += _restore_history(store, checkpoint)
    left_alone = {
        "perhaps changed by others during the turn": checkpoint.changed_by_others,
        "perhaps the only copy of something that undo cannot bring back": checkpoint.last_copies,
    }
    for reason, paths in left_alone.items():
        if left := _without_parents([path for path in paths if path not in changes and path not in lost]):
            lines.append(f"Left alone, as {reason}: {list_paths(left)}.")
    if checkpoint.doubtful.keys() - changes.keys() - lost:
        lines.append("To take those back too, `redo` and then `undo all`.")
    if lost:
        lines.append(f"Cannot bring back, as too large or ignored: {list_paths(checkpoint.lost)}.")
    if checkpoint.caveat:
        lines.append(f"Note that {checkpoint.caveat}.")
    return "\n".join(lines)


def redo(store: SnapshotStore, checkpoint: StoredCheckpoint, skip_conflicts: bool) -> str:
    """Make the changes again that the last undo took back, and return a report for the owner."""
    changes = checkpoint.changes | checkpoint.doubtful if checkpoint.undid_doubtful else checkpoint.changes
    lost = set(checkpoint.lost)
    restorable = {path: change for path, change in changes.items() if path not in lost}
    return "\n".join(_restore(store, restorable, "redo", skip_conflicts))


def _restore(store: SnapshotStore, changes: dict[str, Change], verb: str, skip_conflicts: bool) -> list[str]:
    """Make changes on disk, keeping what they remove, and return the lines of a report."""
    unsaved = sorted(path for path, (old, new) in changes.items() if not is_saved(old) or not is_saved(new))
    to_apply, conflicts = _compare_with_disk(store, changes, sorted(changes.keys() - unsaved))
    if conflicts and not skip_conflicts:
        raise ToolError(f"{list_paths(conflicts)} changed since")

    removed = find_removed(to_apply)
    is_kept = _try_to_keep(store, removed, verb)
    apply_changes(store, to_apply)
    is_kept = is_kept or _try_to_keep(store, removed, verb)  # The restore may have made room.

    lines = []
    files = [path for path, change in to_apply.items() if any(entry and not is_folder(entry) for entry in change)]
    if files:
        lines.append(f"Put back {pluralize(len(files), 'file')}: {list_paths(files)}.")
    left_alone = {"changed since": conflicts, "too large or not readable": unsaved}
    lines += [f"Left alone, as {reason}: {list_paths(paths)}." for reason, paths in left_alone.items() if paths]
    if not is_kept:
        reverse = "redo" if verb == "undo" else "undo"
        lines.append(f"The disk is full, so only `{reverse}` can bring back what this removed, and `recover` cannot.")
    return lines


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
    """Apply all the steps. If one fails, reverse those before it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # A stop must not leave the project half restored.
    for index, step in enumerate(steps):
        try:
            _apply_step(store, step)
        except OSError as error:
            for done in reversed(steps[:index]):
                with contextlib.suppress(OSError):
                    _apply_step(store, _RestoreStep(done.path, old=done.new, new=done.old))
            raise wrap_os_error(f"put {quote_path(step.path)} back", error) from None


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
        umask = os.umask(0o077)  # The file may be a secret, and gets its own mode only below.
        try:
            save.create(path, store.read_content(digest))
        finally:
            os.umask(umask)
    elif old[DIGEST] != digest:
        with open(path, "r+b", buffering=0) as file:
            save.overwrite(path, file.fileno(), store.read_content(digest))
    if os.lstat(path).st_mode != mode:
        os.chmod(path, stat.S_IMODE(mode))
