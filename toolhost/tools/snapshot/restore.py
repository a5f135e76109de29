"""Puts a turn's files back as they were before it, or after it: all of them, or none."""

import contextlib
import errno
import os
import signal
import stat

from protocol.text import pluralize
from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, explain
from toolhost.tools.common.display import quoted
from toolhost.tools.snapshot.store import Change, Entry, Store, Turn, capture, is_folder, is_saved

_NAMED = 20
Move = tuple[str, Entry | None, Entry | None]


def apply(store: Store, turn: Turn, backwards: bool, partly: bool) -> str:
    """`partly` leaves conflicting files alone. Answers with an account of what was done."""
    wanted = {path: pair[::-1] if backwards else pair for path, pair in turn.changes.items()}
    unsaved = sorted(path for path, pair in wanted.items() if not all(map(is_saved, pair)))
    steps: dict[str, Change] = {}
    conflicts = []
    for path in sorted(wanted.keys() - unsaved):
        (expected, target), blocker = wanted[path], _blocker(path)
        present = None if blocker else capture(store, path)
        if present == target:
            continue
        is_ours = present == expected or _is_half_way(present, expected, target)
        if not is_ours or (blocker and blocker not in steps) or _is_occupied(path, wanted):
            conflicts += [path] * (not is_folder(present) or target is not None)
        else:
            steps[path] = present, target
    if conflicts and not partly:
        raise ToolError(f"{_names(conflicts)} changed since")
    _take_all(store, steps)
    files = [path for path, pair in steps.items() if not all(is_folder(each) or not each for each in pair)]
    lines = [f"Put back {pluralize(len(files), 'file')}: {_names(files)}."] if files else []
    lines += [f"Left alone, as changed since: {_names(conflicts)}."] * bool(conflicts)
    lines += [f"Left alone, as changed by others during the turn: {_names(turn.others)}."] * bool(turn.others)
    lines += [f"Left alone, as moved from a place that undo misses: {_names(turn.brought)}."] * bool(turn.brought)
    lines += [f"Left alone, as too large or not readable: {_names(unsaved)}."] * bool(unsaved)
    return "\n".join([*lines, *[f"Note that {turn.caveat}."] * bool(turn.caveat)])


def _names(paths: list[str]) -> str:
    more = f" and {len(paths) - _NAMED:,} more" * (len(paths) > _NAMED)
    return ", ".join(map(quoted, paths[:_NAMED])) + more


def _is_half_way(present: Entry | None, old: Entry | None, new: Entry | None) -> bool:
    """Whether an earlier try was killed here: after opening or clearing the place, or before setting the mode."""
    if not present:
        return bool(old and _must_go(old, new))
    return bool(old and present == _opened(old)) or _substance(present) == _substance(new) != _substance(old)


def _substance(entry: Entry | None) -> tuple[int, bytes] | None:
    return (stat.S_IFMT(entry[0]), entry[2]) if entry else None


def _must_go(old: Entry, new: Entry | None) -> bool:
    return not (new and stat.S_IFMT(old[0]) == stat.S_IFMT(new[0]) != stat.S_IFLNK)


def _opened(entry: Entry) -> Entry:
    return (entry[0] | stat.S_IRWXU, *entry[1:]) if is_folder(entry) else entry


def _blocker(path: str) -> str:
    """The file or link that stands where one of the path's folders should. No link is ever followed."""
    for end in (index for index, char in enumerate(path) if char == "/" and index):
        if os.path.islink(path[:end]) or (os.path.exists(path[:end]) and not os.path.isdir(path[:end])):
            return path[:end]
    return ""


def _is_occupied(path: str, wanted: dict[str, Change]) -> bool:
    """Whether a folder that has to make way for a file holds something that is to stay."""
    old, new = wanted[path]
    if not (is_folder(old) and new and not is_folder(new)):
        return False
    return any(f"{top}/{name}" not in wanted for top, *lists in os.walk(path) for each in lists for name in each)


def _moves(steps: dict[str, Change]) -> list[Move]:
    """Clear away from the leaves up, then build from the top down. Read-only folders are open meanwhile."""
    opening: list[Move] = []
    clearing: list[Move] = []
    building: list[Move] = []
    closing: list[Move] = []
    for path, (old, new) in sorted(steps.items()):
        if old and old != _opened(old):
            opening.append((path, old, _opened(old)))
            old = _opened(old)
        if old and _must_go(old, new):
            clearing.append((path, old, None))
            old = None
        if new:
            building.append((path, old, _opened(new)))
            closing += [(path, _opened(new), new)] * (new != _opened(new))
    return [*opening, *clearing[::-1], *building, *closing[::-1]]


def _take_all(store: Store, steps: dict[str, Change]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    for done, (path, old, new) in enumerate(moves := _moves(steps)):
        try:
            _move(store, path, old, new)
        except OSError as error:
            for earlier, before, after in reversed(moves[:done]):
                with contextlib.suppress(OSError):
                    _move(store, earlier, after, before)
            raise explain(f"put {quoted(path)} back", error) from None


def _move(store: Store, path: str, old: Entry | None, new: Entry | None) -> None:
    if new:
        _put(store, path, old, new)
        return
    try:
        (os.rmdir if is_folder(old) else os.unlink)(path)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # What is in it is the user's, or ignored.
            raise


def _put(store: Store, path: str, old: Entry | None, new: Entry) -> None:
    mode, _, digest = new
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    if stat.S_ISLNK(mode):
        os.symlink(store.get(digest), os.fsencode(path))
    elif stat.S_ISDIR(mode):
        os.makedirs(path, exist_ok=True)
    elif not old or (old[2] != digest and not os.access(path, os.W_OK)):
        save.create(path, store.get(digest))
    elif old[2] != digest:
        with open(path, "r+b", buffering=0) as file:
            save.overwrite(path, file.fileno(), store.get(digest))
    if os.lstat(path).st_mode != mode:
        os.chmod(path, stat.S_IMODE(mode))
