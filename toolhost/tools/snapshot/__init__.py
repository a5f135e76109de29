"""Snapshots of a project, for undo. No model calls this: the tool host runs it, in the project's sandbox."""

import json
import os
import sqlite3
from collections.abc import Iterable

from protocol.system.linux import coarse_time_ns
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.snapshot import idle_periods, patch, restore, scan
from toolhost.tools.snapshot.scan import Scan, TooLarge
from toolhost.tools.snapshot.store import Store, Turn, capture, is_saved


def run(arguments: Arguments) -> str:
    """Any step may be repeated, since whoever asked for it may have died before the answer."""
    os.umask(0o077)
    folder, key, step = arguments.word("store"), arguments.word("key"), arguments.word("step")
    paths = list(filter(None, arguments.text("paths", "").split("\0")))
    try:
        with Store(folder) as store:
            if step == "begin":
                return json.dumps(_begin(store, key, arguments.number("kept_since", 0)))
            if not (turn := store.turn(key)):
                raise ToolError("its snapshot has been pruned")
            if step == "keep":
                _keep(store, turn, paths)
                return "null"
            if step == "end":
                return json.dumps(_end(store, turn, paths, json.loads(arguments.text("lulls", "[]"))))
            if step == "diff":
                return json.dumps(patch.of(store, turn.changes))
            return json.dumps(restore.apply(store, turn, step == "undo", arguments.flag("partly")))
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            os.replace(Store.file(folder), f"{folder}/damaged")  # So that the next turn starts afresh.
        raise ToolError(f"the snapshots in {folder} cannot be used ({error})") from None


def _begin(store: Store, key: str, kept_since: int) -> list[str]:
    """Answers with the paths that the snapshot leaves out."""
    if turn := store.turn(key):
        return turn.skipped
    try:
        turn = Turn(key, Scan(store, forgetting=True).run())
    except TooLarge as error:
        turn = Turn(key, ["."], caveat=f"{error}, so only the file tools' changes were recorded")
    turn.start = coarse_time_ns()
    store.add(turn, kept_since)
    _keep(store, turn, scan.among(turn.skipped, store.folder))
    return turn.skipped


def _keep(store: Store, turn: Turn, paths: Iterable[str]) -> None:
    """Add files that were left out, with the folders that were, before a tool writes them."""
    skipped = set(turn.skipped)
    for path in paths if turn.open else ():
        while path and path not in turn.named:
            turn.named[path] = capture(store, path)
            path = "" if path in skipped else os.path.dirname(path)
    store.update(turn)


def _end(store: Store, turn: Turn, written: list[str], quiet: list[idle_periods.Lull]) -> bool:
    """Answers whether there is anything to undo."""
    if turn.open:
        scan = Scan(store, forgetting=False)
        if not turn.caveat:
            scan.run()
        # What a tool wrote and the scan passed over is new, or it would have been kept first.
        new = {path: None for path in written if not scan.follows(path)}
        for path, old in (new | turn.named).items():
            turn.note(path, old, capture(store, path))
        turn.others = idle_periods.changed_in(quiet, sorted(turn.changes))
        turn.brought = idle_periods.older_than(turn.start, sorted(_fresh(turn).difference(turn.others)))
        for path in (*turn.others, *turn.brought):
            del turn.changes[path]
        turn.open, turn.skipped, turn.named = False, [], {}
        store.update(turn)
    return turn.has_news


def _fresh(turn: Turn) -> set[str]:
    """The new paths whose content undo would put nowhere else."""
    restored = {old[2] for old, _ in turn.changes.values() if old}
    made = {path: new for path, (old, new) in turn.changes.items() if new and not old}
    return {path for path, new in made.items() if is_saved(new) and new[2] not in restored}
