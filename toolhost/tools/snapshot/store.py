"""One project's snapshots, in SQLite: each content once, the folders as last seen, and what turns changed."""

import contextlib
import hashlib
import marshal
import os
import sqlite3
import stat
import time
from typing import Any, Self

Entry = tuple[int, int, bytes]
"""A mode, a size, and the digest of the content or of a link's target."""
Change = tuple[Entry | None, Entry | None]

KEPT_TURNS = 100
KEPT_BYTES = 1 << 30
_PRUNE_EVERY = 10
_SCHEMA = """
PRAGMA temp_store = MEMORY;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contents (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, listing BLOB, entries BLOB);
CREATE TABLE IF NOT EXISTS turns (number INTEGER PRIMARY KEY, key TEXT UNIQUE, time REAL, open INT, fields BLOB);
"""


class Turn:
    def __init__(self, key: str, skipped: list[str], caveat: str = "") -> None:
        self.key, self.skipped, self.caveat, self.open = key, skipped, caveat, True
        self.changes: dict[str, Change] = {}
        self.named: dict[str, Entry | None] = {}
        """Files that scans leave out, as they were before a tool wrote them."""
        self.others: list[str] = []
        """Files that somebody else was the last to change."""
        self.start = 0
        self.brought: list[str] = []
        """Files that it moved in from where no snapshot reaches. To take them back would delete the only copy."""

    @property
    def has_news(self) -> bool:
        return bool(self.changes or self.others or self.brought or self.caveat)

    def note(self, path: str, old: Entry | None, new: Entry | None) -> None:
        first = self.changes.pop(path, (old, None))[0]
        if first != new:
            self.changes[path] = first, new

    def entries(self) -> list[Entry]:
        return [entry for some in (*self.changes.values(), self.named.values()) for entry in some if entry]


class Store:
    """All that is done inside `with` is one transaction."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._db = sqlite3.connect(self.file(folder), timeout=60, isolation_level=None)
        self._turns: dict[str, Turn] = {}

    @staticmethod
    def file(folder: str) -> str:
        return f"{folder}/snapshots-1.sqlite"

    def __enter__(self) -> Self:
        if not os.path.getsize(self.file(self.folder)):  # It is a write, and undo must work on a full disk.
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.executescript(_SCHEMA)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with contextlib.closing(self._db):
            if not failure:
                self._db.commit()

    def put(self, data: bytes) -> bytes:
        digest = hashlib.sha256(data).digest()
        self._db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, data))
        return digest

    def get(self, digest: bytes) -> bytes:
        data: bytes = self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()[0]
        return data

    def listings(self) -> dict[str, Any]:
        rows = self._db.execute("SELECT path, listing FROM folders")
        return {os.fsdecode(path): marshal.loads(listing) for path, listing in rows}

    def entries(self, folder: str) -> dict[str, Entry]:
        row = self._db.execute("SELECT entries FROM folders WHERE path = ?", (os.fsencode(folder),)).fetchone()
        return marshal.loads(row[0]) if row else {}

    def set_folder(self, folder: str, listing: Any, entries: dict[str, Entry]) -> None:
        row = os.fsencode(folder), marshal.dumps(listing), marshal.dumps(entries)
        self._db.execute("REPLACE INTO folders VALUES (?, ?, ?)", row)

    def drop_folder(self, folder: str) -> None:
        self._db.execute("DELETE FROM folders WHERE path = ?", (os.fsencode(folder),))

    def turn(self, key: str) -> Turn | None:
        return next(iter(self._select("key = ?", key)), None)

    def open_turns(self) -> list[Turn]:
        return self._select("open")

    def add(self, turn: Turn, kept_since: float) -> None:
        row = turn.key, time.time(), marshal.dumps(vars(turn))
        number = self._db.execute("INSERT INTO turns VALUES (NULL, ?, ?, 1, ?)", row).lastrowid or 0
        if number % _PRUNE_EVERY == 0:
            self._prune(kept_since)

    def update(self, turn: Turn) -> None:
        row = turn.open, marshal.dumps(vars(turn)), turn.key
        self._db.execute("UPDATE turns SET open = ?, fields = ? WHERE key = ?", row)

    def _select(self, condition: str, *values: object) -> list[Turn]:
        """Newest first, and one object for each turn."""
        query = f"SELECT key, fields FROM turns WHERE {condition} ORDER BY number DESC"
        rows = self._db.execute(query, values).fetchall()
        for key, fields in rows:
            if key not in self._turns:
                self._turns[key] = Turn(key, [])
                vars(self._turns[key]).update(marshal.loads(fields))
        return [self._turns[key] for key, _ in rows]

    def _prune(self, kept_since: float) -> None:
        kept: set[str] = set()
        wanted: set[bytes] = set()
        room = KEPT_BYTES
        for turn in self._select("time > ?", kept_since):
            if turn.open or (turn.has_news and len(kept) < KEPT_TURNS and room > 0):
                kept.add(turn.key)
                wanted |= {digest for _, _, digest in turn.entries()}
                room -= sum(size for _, size, _ in turn.entries())
        for (key,) in self._db.execute("SELECT key FROM turns").fetchall():
            if key not in kept:
                self._db.execute("DELETE FROM turns WHERE key = ?", (key,))
        for (entries,) in self._db.execute("SELECT entries FROM folders"):
            wanted.update([entry[2] for entry in marshal.loads(entries).values()])
        unwanted = [row for row in self._db.execute("SELECT digest FROM contents") if row[0] not in wanted]
        self._db.executemany("DELETE FROM contents WHERE digest = ?", unwanted)


# What lies at one path, as far as undo cares: its kind, its mode and its content.


LARGEST = 16 << 20
_UNSAVED = b"unsaved "


def capture(store: Store, path: str, found: os.stat_result | None = None) -> Entry | None:
    """Saves the content too, if it can."""
    try:
        found = found or os.lstat(path)
        mode = found.st_mode
        if stat.S_ISDIR(mode):
            return mode, 0, b""
        if stat.S_ISLNK(mode):
            return mode, 0, store.put(os.fsencode(os.readlink(path)))
        if stat.S_ISREG(mode) and found.st_size <= LARGEST:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                data = file.readall()
            return mode, len(data), store.put(data)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        if not found:
            return 0, 0, _UNSAVED
    return found.st_mode, 0, _UNSAVED + b"%d" % found.st_mtime_ns


def is_saved(entry: Entry | None) -> bool:
    return not (entry and entry[2].startswith(_UNSAVED))


def is_folder(entry: Entry | None) -> bool:
    return bool(entry and stat.S_ISDIR(entry[0]))
