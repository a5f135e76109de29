"""Saves a repository's state before a turn, notices if the turn destroys its history, and puts that back.

The objects are in a mirror. Restoring only adds, so it rewinds no branch. Hooks are never saved or restored.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator

from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.snapshot import objects
from toolhost.tools.snapshot.entries import DIGEST, MODE, Entry, is_saved
from toolhost.tools.snapshot.objects import ObjectSet
from toolhost.tools.snapshot.store import KeptVersion, SnapshotStore

LOST = "lost history"
"""The reason of a kept version that is a repository's state. Its entries are named from the git directory."""

_FILES = ("HEAD", "config", "index", "packed-refs", "shallow", "info/exclude", "objects/info/alternates")
_FOLDERS = ("refs", "logs", "reftable")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PACKED_REF = re.compile(r"^([0-9a-f]{40,64}) (refs/\S+)$", re.MULTILINE)

RepositoryState = tuple[dict[str, Entry], list[str]]
"""The files of a git directory apart from its objects, and the commits at which its branches stand."""


def save_states(store: SnapshotStore) -> dict[str, RepositoryState]:
    """Save each repository that has a mirror, and return the states by git directory."""
    states = {}
    for _, git_dir in objects.list_mirrors(store.folder):
        if not _is_repository(git_dir):
            continue
        captured = store.capture_unless_cached(f"{git_dir}/{name}" for name in _list_state_files(git_dir))
        entries = {
            path.removeprefix(f"{git_dir}/"): entry
            for path, entry in captured.items()
            if stat.S_ISREG(entry[MODE]) and is_saved(entry)
        }
        present = ObjectSet(git_dir)
        branches = {value for name, value in _saved_refs(store, entries).items() if _is_local(name)}
        states[git_dir] = (entries, [tip for tip in branches if _OBJECT_ID.fullmatch(tip) and tip in present])
    return states


def keep_if_lost(store: SnapshotStore, states: dict[str, RepositoryState]) -> tuple[list[int], list[str]]:
    """Keep the state of each repository that has lost history.

    Return the numbers of the kept versions, and the git directories whose objects were not saved.
    """
    numbers = []
    unsaved = []
    for folder, git_dir in objects.list_mirrors(store.folder):
        if git_dir not in states:
            continue
        entries, tips = states[git_dir]
        present = ObjectSet(git_dir)
        if _is_repository(git_dir) and all(tip in present for tip in tips):
            continue
        mirrored = ObjectSet(folder)
        if "HEAD" in entries and all(tip in mirrored for tip in tips):
            numbers.append(store.keep_version(os.path.relpath(git_dir), entries, LOST))
        else:
            unsaved.append(os.path.relpath(git_dir))
    return numbers, unsaved


def restore(store: SnapshotStore, version: KeptVersion) -> str:
    """Add to a git directory what it has lost, and return a report. Doing so again changes nothing."""
    git_dir = os.path.abspath(version.path)
    name = quote_path(version.path)
    try:
        mirror = next((mirror for mirror in objects.list_mirrors(store.folder) if mirror.git_dir == git_dir), None)
        if not mirror:
            raise ToolError(f"{name} was kept under another path; move the project back there first")
        _restore_objects(mirror)
        diverged = _restore_refs(store, git_dir, version.entries)
        _restore_files(store, git_dir, version)
    except OSError as error:
        raise wrap_os_error(f"put the history in {name} back", error) from None

    report = f"Put back the history in {name}, without any hooks that were deleted."
    if diverged:
        report += " Refs that have moved since stay, and their old commits are under refs/recovered/."
    return report


def _restore_objects(mirror: objects.Mirror) -> None:
    missing = objects.list_object_files(mirror.folder) - objects.list_object_files(mirror.git_dir)
    for name in sorted(missing, key=lambda name: name.endswith(".idx")):  # Git looks for a pack once it has an index.
        target = _make_parents(f"{mirror.git_dir}/{name}")
        try:
            os.link(f"{mirror.folder}/{name}", target)
        except OSError:  # The sandbox has the two on different mounts.
            draft = f"{os.path.dirname(target)}/tmp_obj_{os.urandom(6).hex()}"
            try:
                shutil.copy(f"{mirror.folder}/{name}", draft)
                os.rename(draft, target)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
    for folder in ("objects", "refs"):
        _make_parents(f"{mirror.git_dir}/{folder}/.")


def _restore_refs(store: SnapshotStore, git_dir: str, entries: dict[str, Entry]) -> bool:
    """Create the refs that are missing. Return whether any has another value now, and so got a second name."""
    saved = _saved_refs(store, entries)
    present = _parse_refs(list(_list_state_files(git_dir)), lambda name: _read_file(f"{git_dir}/{name}"))
    head = present.get("HEAD", "")
    if head.startswith("ref: ") and head.removeprefix("ref: ") not in present:
        del present["HEAD"]  # It is that of a new, empty repository.

    diverged = False
    for name, value in saved.items():
        if name in present:
            if present[name] == value or not _OBJECT_ID.fullmatch(value):
                continue
            diverged = True
            name = f"refs/recovered/{name.removeprefix('refs/')}"
        _write_file(f"{git_dir}/{name}", f"{value}\n".encode())
    return diverged


def _restore_files(store: SnapshotStore, git_dir: str, version: KeptVersion) -> None:
    """Create the missing files other than refs. A `config` that the turn left in place of the user's is set aside."""
    config = f"{git_dir}/config"
    if (entry := version.entries.get("config")) and os.path.isfile(config):
        is_the_turns = os.stat(config).st_ctime <= version.time
        if is_the_turns and _read_file(config) != store.read_content(entry[DIGEST]):
            with contextlib.suppress(OSError):  # If the sandbox protects the file, no tool has written it.
                os.rename(config, f"{config}.replaced-{os.urandom(3).hex()}")

    for name, entry in version.entries.items():
        path = f"{git_dir}/{name}"
        if not _holds_refs(name) and not os.path.lexists(path):
            _write_file(path, store.read_content(entry[DIGEST]))
            os.chmod(path, stat.S_IMODE(entry[MODE]))


def _is_repository(git_dir: str) -> bool:
    return all(os.path.exists(f"{git_dir}/{name}") for name in ("HEAD", "objects", "refs"))


def _is_local(ref: str) -> bool:
    return ref == "HEAD" or ref.startswith("refs/heads/")


def _holds_refs(name: str) -> bool:
    return name in ("HEAD", "packed-refs") or name.startswith("refs/")


def _list_state_files(git_dir: str) -> Iterator[str]:
    yield from (name for name in _FILES if os.path.isfile(f"{git_dir}/{name}"))
    yield from (name for name in os.listdir(git_dir) if name.startswith("sharedindex."))
    with contextlib.suppress(OSError):
        for worktree in os.listdir(f"{git_dir}/worktrees"):
            yield from (f"worktrees/{worktree}/{name}" for name in ("HEAD", "index"))
    for top in _FOLDERS:
        for folder, _, names in os.walk(f"{git_dir}/{top}"):
            prefix = folder.removeprefix(f"{git_dir}/")
            yield from (f"{prefix}/{name}" for name in names if not name.endswith(".lock"))


def _saved_refs(store: SnapshotStore, entries: dict[str, Entry]) -> dict[str, str]:
    return _parse_refs(list(entries), lambda name: store.read_content(entries[name][DIGEST]))


def _parse_refs(names: list[str], read: Callable[[str], bytes]) -> dict[str, str]:
    """Return the value of `HEAD` and of each ref. A loose ref overrides a packed one."""
    refs = {}
    if "packed-refs" in names:
        packed = _PACKED_REF.findall(os.fsdecode(read("packed-refs")))
        refs = {name: value for value, name in packed if ".." not in name}
    for name in names:
        if _holds_refs(name) and name != "packed-refs":
            refs[name] = os.fsdecode(read(name)).strip()
    return refs


def _read_file(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read() or b""


def _write_file(path: str, data: bytes) -> None:
    save.create(_make_parents(path), data)


def _make_parents(path: str) -> str:
    """Create the folders above a path, and return it. A link on the way, which a tool may have made, is refused."""
    if os.path.realpath(path) != os.path.normpath(path):
        raise ToolError(f"{quote_path(os.path.relpath(path))} is behind a link; remove the link first")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
