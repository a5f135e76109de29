"""One project's snapshots, in an SQLite database.

`contents` has each file's content once, by digest. `folders` has every folder as the last scan saw it, which is the
latest snapshot. `turns` has the checkpoints, and `kept` what `recover` can bring back. Python values are stored with
`marshal`.
"""

import contextlib
import hashlib
import marshal
import os
import sqlite3
import stat
import time
from typing import Any, NamedTuple, Self

from toolhost.tools.snapshot.entries import DIGEST, SIZE, UNSAVED_PREFIX, Change, Entry

MAX_FILE_BYTES = 16 << 20
"""The content of a larger file is not saved."""
MAX_CHECKPOINTS = 100
MAX_CHECKPOINT_BYTES = 1 << 30
"""The limit on the contents of all checkpoints together."""
_PRUNE_EVERY = 10

_SCHEMA = """
PRAGMA temp_store = MEMORY;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contents (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, listing BLOB, entries BLOB);
CREATE TABLE IF NOT EXISTS turns (number INTEGER PRIMARY KEY, key TEXT UNIQUE, time REAL, open INT, fields BLOB);
CREATE TABLE IF NOT EXISTS kept (number INTEGER PRIMARY KEY, path BLOB, time REAL, reason TEXT, entries BLOB);
"""

# Each attribute of a checkpoint, and the name under which it is stored. The stored names must never change.
_STORED_NAMES = {
    "key": "key",
    "skipped": "skipped",
    "caveat": "caveat",
    "is_open": "open",
    "changes": "changes",
    "kept": "named",
    "changed_by_others": "others",
    "started_ns": "start",
    "moved_in": "brought",
}


class StoredCheckpoint:
    """What one turn has changed. While it is open, every scan adds the changes that it finds."""

    def __init__(self, key: str, skipped: list[str], caveat: str = "") -> None:
        self.key = key
        self.skipped = skipped
        """The paths that the turn's first snapshot left out."""
        self.caveat = caveat
        """Why the changes are incomplete, if they are."""
        self.is_open = True
        self.changes: dict[str, Change] = {}
        self.kept: dict[str, Entry | None] = {}
        """Paths that scans leave out, as they were before a tool wrote them."""
        self.changed_by_others: list[str] = []
        """Files that somebody else was the last to change."""
        self.started_ns = 0
        self.moved_in: list[str] = []
        """Files that the turn moved from where no snapshot reaches. Undo would delete their only copy."""

    @classmethod
    def decode(cls, key: str, data: bytes) -> Self:
        """Read a checkpoint from its row. A field that the row lacks has its default."""
        checkpoint = cls(key, skipped=[])
        fields = marshal.loads(data)
        for attribute, stored_name in _STORED_NAMES.items():
            if stored_name in fields:
                setattr(checkpoint, attribute, fields[stored_name])
        return checkpoint

    def encode(self) -> bytes:
        """Return the bytes for the `fields` column."""
        return marshal.dumps({_STORED_NAMES[attribute]: value for attribute, value in vars(self).items()})

    @property
    def is_worth_keeping(self) -> bool:
        """Whether undo would have anything to do, or to report."""
        return bool(self.changes or self.changed_by_others or self.moved_in or self.caveat)

    def add_change(self, path: str, old: Entry | None, new: Entry | None) -> None:
        """Merge a change with any earlier one to the same path. Two that cancel out leave none."""
        original, _ = self.changes.pop(path, (old, None))
        if original != new:
            self.changes[path] = (original, new)

    def all_entries(self) -> list[Entry]:
        """Return every entry whose content this checkpoint needs."""
        changed = [entry for change in self.changes.values() for entry in change]
        return [entry for entry in (*changed, *self.kept.values()) if entry]


class KeptVersion(NamedTuple):
    """Something that was removed or overwritten, and that `recover` can bring back."""

    number: int
    path: str
    time: float
    reason: str
    """What removed it, such as "undo"."""
    entries: dict[str, Entry]


class SnapshotStore:
    """A connection to the database. As a context manager it is one transaction, which commits unless it raises."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        os.close(os.open(database_path(folder), os.O_RDONLY | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(database_path(folder), timeout=60, isolation_level=None)
        self._checkpoints: dict[str, StoredCheckpoint] = {}
        """Those read so far, so that a scan and its caller change the same object."""

    def __enter__(self) -> Self:
        # This pragma is a write, and undo must work on a full disk. So only a new database gets it.
        if not os.path.getsize(database_path(self.folder)):
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.executescript(_SCHEMA)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with contextlib.closing(self._db):
            if not error_type:
                self._db.commit()

    def commit(self) -> None:
        """Make all that was stored so far durable, and start another transaction."""
        self._db.commit()
        self._db.execute("BEGIN IMMEDIATE")

    def roll_back(self) -> None:
        """Drop all that was stored since the last commit, and start another transaction."""
        self._db.rollback()
        self._checkpoints.clear()
        self._db.execute("BEGIN IMMEDIATE")

    def capture(self, path: str, info: os.stat_result | None = None) -> Entry | None:
        """Return the entry for what is at a path now, and save its content if possible. `info` spares an `lstat`."""
        try:
            info = info or os.lstat(path)
            mode = info.st_mode
            if stat.S_ISDIR(mode):
                return mode, 0, b""
            if stat.S_ISLNK(mode):
                return mode, 0, self._save_content(os.fsencode(os.readlink(path)))
            if stat.S_ISREG(mode) and info.st_size <= MAX_FILE_BYTES:
                # The flags guard against a file that has just been replaced with a link or a FIFO.
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                    data = file.readall()
                return mode, len(data), self._save_content(data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            if not info:
                return 0, 0, UNSAVED_PREFIX
        # With the mtime in its digest, a change to an unsaved file is still noticed.
        return info.st_mode, 0, UNSAVED_PREFIX + b"%d" % info.st_mtime_ns

    def read_content(self, digest: bytes) -> bytes:
        """Return the saved content with this digest."""
        data: bytes = self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()[0]
        return data

    def _save_content(self, data: bytes) -> bytes:
        digest = hashlib.sha256(data).digest()
        self._db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, data))
        return digest

    def read_listings(self) -> dict[str, tuple[Any, ...]]:
        """Return the fields of every folder's `FolderListing`, by the folder's path."""
        rows = self._db.execute("SELECT path, listing FROM folders")
        return {os.fsdecode(path): marshal.loads(listing) for path, listing in rows}

    def read_entries(self, folder: str) -> dict[str, Entry]:
        """Return the entries in a folder, by name."""
        row = self._db.execute("SELECT entries FROM folders WHERE path = ?", (os.fsencode(folder),)).fetchone()
        return marshal.loads(row[0]) if row else {}

    def write_folder(self, folder: str, listing: tuple[Any, ...], entries: dict[str, Entry]) -> None:
        """Replace what is known of a folder."""
        row = (os.fsencode(folder), marshal.dumps(listing), marshal.dumps(entries))
        self._db.execute("REPLACE INTO folders VALUES (?, ?, ?)", row)

    def delete_folder(self, folder: str) -> None:
        """Forget a folder, but not the folders in it."""
        self._db.execute("DELETE FROM folders WHERE path = ?", (os.fsencode(folder),))

    def keep_files(self, entries: dict[str, Entry], reason: str) -> None:
        """Keep each of these files, whose contents are saved, as a version of its own."""
        for path, entry in entries.items():
            self.keep_version(path, {path: entry}, reason)

    def keep_version(self, path: str, entries: dict[str, Entry], reason: str) -> None:
        """Keep saved entries for `recover`, under one path."""
        row = (os.fsencode(path), time.time(), reason, marshal.dumps(entries))
        self._db.execute("INSERT INTO kept VALUES (NULL, ?, ?, ?, ?)", row)

    def kept_versions(self) -> list[KeptVersion]:
        """Return what `recover` can bring back, newest first."""
        rows = self._db.execute("SELECT number, path, time, reason, entries FROM kept ORDER BY number DESC")
        return [
            KeptVersion(number=number, path=os.fsdecode(path), time=when, reason=reason, entries=marshal.loads(entries))
            for number, path, when, reason, entries in rows
        ]

    def find_checkpoint(self, key: str) -> StoredCheckpoint | None:
        """Return a checkpoint, or None if it was never begun or has been pruned."""
        found = self._select_checkpoints("key = ?", key)
        return found[0] if found else None

    def open_checkpoints(self) -> list[StoredCheckpoint]:
        """Return the checkpoints of the turns that have not ended."""
        return self._select_checkpoints("open")

    def add_checkpoint(self, checkpoint: StoredCheckpoint, kept_since: float) -> None:
        """Store a new checkpoint. Now and then, prune those from before `kept_since` and those over the limits."""
        row = (checkpoint.key, time.time(), checkpoint.encode())
        number = self._db.execute("INSERT INTO turns VALUES (NULL, ?, ?, 1, ?)", row).lastrowid or 0
        if number % _PRUNE_EVERY == 0:
            self._prune(kept_since)

    def update_checkpoint(self, checkpoint: StoredCheckpoint) -> None:
        """Store a checkpoint's present state."""
        row = (checkpoint.is_open, checkpoint.encode(), checkpoint.key)
        self._db.execute("UPDATE turns SET open = ?, fields = ? WHERE key = ?", row)

    def _select_checkpoints(self, condition: str, *values: object) -> list[StoredCheckpoint]:
        """Return the checkpoints that meet an SQL condition, newest first."""
        query = f"SELECT key, fields FROM turns WHERE {condition} ORDER BY number DESC"
        rows = self._db.execute(query, values).fetchall()
        for key, fields in rows:
            if key not in self._checkpoints:
                self._checkpoints[key] = StoredCheckpoint.decode(key, fields)
        return [self._checkpoints[key] for key, _ in rows]

    def _prune(self, kept_since: float) -> None:
        """Delete old and empty checkpoints, and then the contents that nothing refers to."""
        kept_keys: set[str] = set()
        used_digests: set[bytes] = set()
        room = MAX_CHECKPOINT_BYTES
        for checkpoint in self._select_checkpoints("time > ?", kept_since):
            fits = len(kept_keys) < MAX_CHECKPOINTS and room > 0
            if checkpoint.is_open or (checkpoint.is_worth_keeping and fits):
                entries = checkpoint.all_entries()
                kept_keys.add(checkpoint.key)
                used_digests.update(entry[DIGEST] for entry in entries)
                room -= sum(entry[SIZE] for entry in entries)
        for (key,) in self._db.execute("SELECT key FROM turns").fetchall():
            if key not in kept_keys:
                self._db.execute("DELETE FROM turns WHERE key = ?", (key,))

        # Kept versions go only by age. Each may be the last copy of somebody's work.
        self._db.execute("DELETE FROM kept WHERE time <= ?", (kept_since,))
        for (encoded,) in self._db.execute("SELECT entries FROM folders UNION ALL SELECT entries FROM kept"):
            used_digests.update([entry[DIGEST] for entry in marshal.loads(encoded).values()])
        unused = [row for row in self._db.execute("SELECT digest FROM contents") if row[0] not in used_digests]
        self._db.executemany("DELETE FROM contents WHERE digest = ?", unused)


def database_path(folder: str) -> str:
    """Return the database's path in a project's store. The number in its name is the format."""
    return f"{folder}/snapshots-1.sqlite"
