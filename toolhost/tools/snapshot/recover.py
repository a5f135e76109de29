"""The `recover` verb: lists what is kept, such as the files that undo and redo have removed, and puts it back."""

import os
import re
import time

from protocol.text import format_row, pluralize
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path
from toolhost.tools.snapshot import history, restore
from toolhost.tools.snapshot.entries import SIZE, Change, is_folder, is_saved, list_parents
from toolhost.tools.snapshot.store import KeptVersion, SnapshotStore

_NUMBERED_PATH = re.compile(r"(.+)@([0-9]{1,18})", re.DOTALL)


def list_kept(store: SnapshotStore) -> str:
    """Return a table of the kept versions, newest first."""
    rows = []
    for version in store.kept_versions():
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(version.time))
        size = sum(entry[SIZE] for entry in version.entries.values())
        rows.append(format_row(quote_path(version.path), f"@{version.number}", when, size, version.reason))
    return "".join(rows)


def recover(store: SnapshotStore, name: str) -> str:
    """Put back a kept file or repository, or all those in a folder, and return a report."""
    versions = _select_versions(store.kept_versions(), name)
    files = _without_clashes([version for version in versions if version.reason != history.LOST])
    lines = [_recover_files(store, files, name)] if files else []
    lines += [history.restore(store, version) for version in versions if version.reason == history.LOST]
    return "\n".join(lines)


def _recover_files(store: SnapshotStore, versions: list[KeptVersion], name: str) -> str:
    """Put files back. What that overwrites is kept first."""
    changes: dict[str, Change] = {}
    for version in versions:
        path = version.path
        if blocker := restore.find_blocker(path):
            raise ToolError(f"{quote_path(blocker)} is no longer a folder; move it away first")
        current = store.capture(path)
        if is_folder(current) or not is_saved(current):
            raise ToolError(f"what is now at {quote_path(path)} cannot be kept; move it away first")
        if current != version.entries[path]:
            changes[path] = (current, version.entries[path])
    if not changes:
        return f"{quote_path(name)} is there already."

    replaced = restore.find_removed(changes)
    store.keep_files(replaced, reason="recover")
    store.commit()
    restore.apply_changes(store, changes)

    report = f"Recovered {pluralize(len(changes), 'file')}: {restore.list_paths(sorted(changes))}."
    if replaced:
        report += "\nWhat was there is kept too, and `recover` lists it."
    return report


def _select_versions(versions: list[KeptVersion], name: str) -> list[KeptVersion]:
    """Return the newest version of each path at or under `name`, or the one version that `PATH@NUMBER` names.

    What an earlier `recover` replaced is chosen only by its number, so that repeating the verb changes nothing.
    """
    matches = [version for version in versions if version.reason != "recover" and _is_named(version.path, name)]
    if not matches and (numbered := _NUMBERED_PATH.fullmatch(name)):
        number = int(numbered[2])
        matches = [version for version in versions if version.number == number and _is_named(version.path, numbered[1])]
    if not matches:
        raise ToolError("nothing is kept under that name; `recover` alone lists what is")

    newest: dict[str, KeptVersion] = {}
    for version in matches:
        newest.setdefault(version.path, version)
    return list(newest.values())


def _without_clashes(versions: list[KeptVersion]) -> list[KeptVersion]:
    """Return files that can exist together. If a path was once a file and once a folder, the newer of the two wins."""
    selected: dict[str, KeptVersion] = {}
    folders: set[str] = set()
    for version in versions:
        path = version.path
        parents = list_parents(path)
        if path not in folders and selected.keys().isdisjoint(parents):
            selected[path] = version
            folders.update(parents)
    return list(selected.values())


def _is_named(path: str, name: str) -> bool:
    """Return whether the user's `name` is this path, as it is or as it is listed, or a folder above it."""
    wanted = os.path.relpath(name)
    return name == quote_path(path) or wanted in (".", path) or path.startswith(f"{wanted}/")
