"""One project's snapshots, in an SQLite database. Python values are stored with `marshal`.

contents    each file's content once, by digest
blobs       the contents that are in a mirror of git's objects instead
orphans     the mirrors' files that git has deleted, and since when
folders     every folder as the last scan saw it, which is the latest snapshot
stamps      the files that were last captured apart from a scan, with their ctimes
turns       the checkpoints
kept        what `recover` can bring back
"""

import contextlib
import errno
import functools
import hashlib
import marshal
import os
import sqlite3
import stat
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from toolhost.tools.common.call import which
from toolhost.tools.snapshot import objects, room
from toolhost.tools.snapshot.entries import DIGEST, SIZE, UNSAVED_PREFIX, Change, Entry, is_saved, unsaved_entry
from toolhost.tools.snapshot.objects import BlobReader, ObjectSet

MAX_FILE_BYTES = 16 << 20
"""The content of a larger file is not saved."""
MAX_CHECKPOINTS = 100
MAX_CHECKPOINT_BYTES = 1 << 30
"""The limit on the contents of all checkpoints together."""
RACY_NANOSECONDS = 2 * 10**9
"""File systems have coarse clocks, so a ctime this recent may stay the same at the next write."""
_MIN_BLOB_BYTES = 1024
"""A smaller content is copied even if git has it."""
_PRUNE_EVERY = 10

OVERWRITTEN = "overwritten"
"""The reason of a kept version of an ignored file. A log or a database gets one in every turn, so few are kept."""
_MAX_OVERWRITTEN_VERSIONS = 10
_DELETE_OLD_OVERWRITTEN = """
DELETE FROM kept WHERE number IN (
    SELECT number
    FROM (SELECT number, row_number() OVER (PARTITION BY path ORDER BY number DESC) AS age FROM kept WHERE reason = ?)
    WHERE age > ?
)
"""

_SCHEMA = """
PRAGMA temp_store = MEMORY;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contents (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS blobs (digest BLOB PRIMARY KEY, mirror TEXT, id TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS orphans (mirror TEXT, path TEXT, since REAL);
CREATE TABLE IF NOT EXISTS stamps (path BLOB PRIMARY KEY, ctime INT, entry BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, listing BLOB, entries BLOB);
CREATE TABLE IF NOT EXISTS turns (number INTEGER PRIMARY KEY, key TEXT UNIQUE, time REAL, open INT, fields BLOB);
CREATE TABLE IF NOT EXISTS kept (
    number INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, time REAL, reason TEXT, entries BLOB
);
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
    "last_copies": "brought",
    "spare": "spare",
    "repositories": "repositories",
    "was_interrupted": "interrupted",
    "doubted": "doubted",
    "doubtful": "doubtful",
    "undid_doubtful": "undid_doubtful",
    "lost": "lost",
    "lost_history": "lost_history",
}


class StoredCheckpoint:
    """What one turn has changed. While it is open, every scan adds the changes that it finds, whoever made them."""

    def __init__(self, key: str, skipped: list[str], caveat: str = "") -> None:
        self.key = key
        self.caveat = caveat
        """Why the changes are incomplete, if they are."""
        self.is_open = True
        self.started_ns = 0
        self.changes: dict[str, Change] = {}

        # These matter only while it is open.
        self.skipped = skipped
        """The paths that the turn's first snapshot left out."""
        self.kept: dict[str, Entry | None] = {}
        """Paths that scans leave out, as they were before a tool wrote them."""
        self.spare: dict[str, Entry] = {}
        """Small ignored files, as they were before the turn."""
        self.repositories: dict[str, tuple[dict[str, Entry], list[str]]] = {}
        """The `RepositoryState` of each git directory before the turn."""
        self.was_interrupted = False
        self.doubted: list[str] = []
        """The changes that were found doubtful after an interruption."""

        # These are set when it is closed.
        self.changed_by_others: list[str] = []
        """Paths whose changes are not known to be the turn's."""
        self.last_copies: list[str] = []
        """New files that may be all that is left of something that no snapshot has."""
        self.doubtful: dict[str, Change] = {}
        """The changes to the paths of both lists, which only `undo all` takes back."""
        self.undid_doubtful = False
        self.lost: list[str] = []
        """What went during the turn, and cannot be brought back."""
        self.lost_history: list[int] = []
        """The numbers of the kept versions of the repositories that lost history."""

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
        return any((self.changes, self.changed_by_others, self.last_copies, self.lost, self.lost_history, self.caveat))

    @property
    def undone_changes(self) -> dict[str, Change]:
        """The changes that the last undo set out to take back."""
        return self.changes | self.doubtful if self.undid_doubtful else self.changes

    def add_change(self, path: str, old: Entry | None, new: Entry | None) -> None:
        """Merge a change with any earlier one to the same path. Two that cancel out leave none."""
        original, _ = self.changes.pop(path, (old, None))
        if original != new:
            self.changes[path] = (original, new)

    def set_aside(self, paths: list[str]) -> None:
        """Take changes out of those that a plain undo takes back."""
        for path in paths:
            self.doubtful[path] = self.changes.pop(path)

    def close(self) -> None:
        """Mark the turn as ended, and drop what only a running one needs."""
        self.is_open = False
        self.skipped = []
        self.kept = {}
        self.spare = {}
        self.repositories = {}
        self.doubted = []

    def all_entries(self) -> list[Entry]:
        """Return every entry whose content this checkpoint needs."""
        changed = [entry for change in (self.changes | self.doubtful).values() for entry in change]
        of_git = [entry for entries, _ in self.repositories.values() for entry in entries.values()]
        return [entry for entry in (*changed, *of_git, *self.kept.values(), *self.spare.values()) if entry]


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
        _upgrade_format_1(folder)
        os.close(os.open(database_path(folder), os.O_RDONLY | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(database_path(folder), timeout=60, isolation_level=None)
        self._checkpoints: dict[str, StoredCheckpoint] = {}
        """Those read so far, so that a scan and its caller change the same object."""
        self._room = room.available_bytes(folder)
        self.is_out_of_room = False
        """Whether a file has gone unsaved for lack of room."""
        self._blob_readers: dict[str, BlobReader] = {}

    def __enter__(self) -> Self:
        # This pragma is a write, and undo must work on a full disk. So only a new database gets it.
        if not os.path.getsize(database_path(self.folder)):
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.executescript(_SCHEMA)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for reader in self._blob_readers.values():
            reader.close()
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
        self._room = room.available_bytes(self.folder)
        self._db.executescript(_SCHEMA)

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
        return unsaved_entry(info)

    def capture_unless_cached(self, paths: Iterable[str]) -> dict[str, Entry]:
        """Capture those of the paths that exist, reading only the files whose ctimes have moved since last time."""
        racy_after = time.time_ns() - RACY_NANOSECONDS
        entries = {}
        for path in paths:
            try:
                info = os.lstat(path)
            except OSError:
                continue
            stamp = (os.fsencode(path), info.st_ctime_ns)
            if row := self._db.execute("SELECT entry FROM stamps WHERE path = ? AND ctime = ?", stamp).fetchone():
                entries[path] = marshal.loads(row[0])
            elif entry := self.capture(path, info):
                entries[path] = entry
                if info.st_ctime_ns < racy_after and is_saved(entry):
                    self._db.execute("REPLACE INTO stamps VALUES (?, ?, ?)", (*stamp, marshal.dumps(entry)))
        return entries

    def read_content(self, digest: bytes) -> bytes:
        """Return the saved content with this digest. Raise OSError if git had it, and has it no longer."""
        if row := self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone():
            return bytes(row[0])
        data = b""
        for mirror, object_id in self._db.execute("SELECT mirror, id FROM blobs WHERE digest = ?", (digest,)):
            if mirror not in self._blob_readers:
                self._blob_readers[mirror] = BlobReader(f"{self.folder}/git/{mirror}")
            data = self._blob_readers[mirror].read(object_id)
        if hashlib.sha256(data).digest() != digest:
            for reader in self._blob_readers.values():  # Git exits when it meets a damaged object.
                reader.close()
            self._blob_readers.clear()
            raise OSError(errno.EIO, "git's object with its content is damaged")
        return data

    def _save_content(self, data: bytes) -> bytes:
        """Save a content and return its digest. Raise OSError if there is no room."""
        digest = hashlib.sha256(data).digest()
        query = "SELECT 1 FROM contents WHERE digest = ?1 UNION ALL SELECT 1 FROM blobs WHERE digest = ?1"
        if not self._db.execute(query, (digest,)).fetchone() and not self._refer_to_blob(digest, data):
            self._copy_content(digest, data)
        return digest

    def _copy_content(self, digest: bytes, data: bytes) -> None:
        if len(data) > self._room:
            self.is_out_of_room = True
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._room -= len(data)
        self._db.execute("INSERT INTO contents VALUES (?, ?)", (digest, data))

    def _refer_to_blob(self, digest: bytes, data: bytes) -> bool:
        """Record that a mirror has this very content, if one has.

        The id is computed from the file's bytes. The index would mislead, as filters and CRLF conversion change those.
        """
        if len(data) < _MIN_BLOB_BYTES or not self._mirrored_objects:
            return False
        hasher = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
        hasher.update(data)
        object_id = hasher.hexdigest()
        for mirror, object_ids in self._mirrored_objects.items():
            if object_id in object_ids:
                self._db.execute("INSERT INTO blobs VALUES (?, ?, ?)", (digest, mirror, object_id))
                return True
        return False

    @functools.cached_property
    def _mirrored_objects(self) -> dict[str, ObjectSet]:
        """Each mirror's objects, by its name. There are none to use without a git to read them."""
        mirrors = objects.list_mirrors(self.folder) if which("git") else []
        return {os.path.basename(mirror.folder): ObjectSet(mirror.folder) for mirror in mirrors}

    def read_listings(self) -> dict[str, tuple[Any, ...]]:
        """Return the fields of every folder's `FolderListing`, by the folder's path."""
        rows = self._db.execute("SELECT path, listing FROM folders")
        return {os.fsdecode(path): marshal.loads(listing) for path, listing in rows}

    def list_folders(self) -> list[str]:
        """Return the folders of the latest snapshot."""
        return [os.fsdecode(path) for (path,) in self._db.execute("SELECT path FROM folders")]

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

    def keep_version(self, path: str, entries: dict[str, Entry], reason: str) -> int:
        """Keep saved entries for `recover`, under one path, and return the version's number."""
        row = (os.fsencode(path), time.time(), reason, marshal.dumps(entries))
        return self._db.execute("INSERT INTO kept VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0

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

    def find_checkpoints(self, keys: set[str]) -> list[StoredCheckpoint]:
        """Return the checkpoints that there are for some keys, oldest first."""
        stored_keys = [key for (key,) in self._db.execute("SELECT key FROM turns ORDER BY number") if key in keys]
        return [checkpoint for key in stored_keys for checkpoint in self._select_checkpoints("key = ?", key)]

    def open_checkpoints(self) -> list[StoredCheckpoint]:
        """Return the checkpoints of the turns that have not ended."""
        return self._select_checkpoints("open")

    def add_checkpoint(self, checkpoint: StoredCheckpoint) -> None:
        """Store a new checkpoint."""
        row = (checkpoint.key, time.time(), checkpoint.encode())
        self._db.execute("INSERT INTO turns VALUES (NULL, ?, ?, 1, ?)", row)

    def prune_if_due(self, kept_since: float) -> None:
        """Every few turns, delete what is from before `kept_since`, and the checkpoints that are over the limits."""
        (turns,) = self._db.execute("PRAGMA user_version").fetchone()
        self._db.execute(f"PRAGMA user_version = {(turns + 1) % _PRUNE_EVERY}")
        if turns + 1 >= _PRUNE_EVERY:
            self._prune(kept_since)
            for mirror in objects.list_mirrors(self.folder):
                self._prune_mirror(mirror, kept_since)
            self.commit()  # A snapshot that does not fit must not take this back.
            self._room = room.available_bytes(self.folder)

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
        bytes_left = MAX_CHECKPOINT_BYTES
        for checkpoint in self._select_checkpoints("time > ?", kept_since):
            fits = len(kept_keys) < MAX_CHECKPOINTS and bytes_left > 0
            if checkpoint.is_open or (checkpoint.is_worth_keeping and fits):
                entries = checkpoint.all_entries()
                kept_keys.add(checkpoint.key)
                used_digests.update(entry[DIGEST] for entry in entries)
                bytes_left -= sum(entry[SIZE] for entry in entries)
        for (key,) in self._db.execute("SELECT key FROM turns").fetchall():
            if key not in kept_keys:
                self._db.execute("DELETE FROM turns WHERE key = ?", (key,))

        # What undo has removed goes only by age. It may be the last copy of somebody's work.
        self._db.execute("DELETE FROM kept WHERE time <= ?", (kept_since,))
        self._db.execute(_DELETE_OLD_OVERWRITTEN, (OVERWRITTEN, _MAX_OVERWRITTEN_VERSIONS))
        for (encoded,) in self._db.execute("SELECT entries FROM folders UNION ALL SELECT entries FROM kept"):
            used_digests.update([entry[DIGEST] for entry in marshal.loads(encoded).values()])
        for table in ("contents", "blobs"):
            unused = [row for row in self._db.execute(f"SELECT digest FROM {table}") if row[0] not in used_digests]
            self._db.executemany(f"DELETE FROM {table} WHERE digest = ?", unused)
        self._db.execute("DELETE FROM stamps")

    def _prune_mirror(self, mirror: objects.Mirror, kept_since: float) -> None:
        """Delete the object files that git deleted before `kept_since`, after copying the contents still in use."""
        name = os.path.basename(mirror.folder)
        known = dict(self._db.execute("SELECT path, since FROM orphans WHERE mirror = ?", (name,)))
        orphans = objects.list_object_files(mirror.folder) - objects.list_object_files(mirror.git_dir)
        rows = [(name, path, known.get(path, time.time())) for path in orphans]
        self._db.execute("DELETE FROM orphans WHERE mirror = ?", (name,))
        self._db.executemany("INSERT INTO orphans VALUES (?, ?, ?)", rows)

        expired = {path for _, path, since in rows if since <= kept_since}
        if not expired:
            return
        remaining = ObjectSet(mirror.folder, without=expired)
        with contextlib.suppress(OSError):  # If a content cannot be copied, the files stay.
            for digest, object_id in self._db.execute(
                "SELECT digest, id FROM blobs WHERE mirror = ?", (name,)
            ).fetchall():
                if object_id not in remaining:
                    self._copy_content(digest, self.read_content(digest))
                    self._db.execute("DELETE FROM blobs WHERE digest = ?", (digest,))
            self.commit()
            for path in expired:
                os.unlink(f"{mirror.folder}/{path}")
        self.is_out_of_room = False


def database_path(folder: str) -> str:
    """Return the database's path in a project's store. The number in its name is the format."""
    return f"{folder}/snapshots-2.sqlite"


def _upgrade_format_1(folder: str) -> None:
    """Rename a database of format 1, which only lacks some tables. An older Ollie would misread it once it has them."""
    old_path = f"{folder}/snapshots-1.sqlite"
    if os.path.exists(old_path) and not os.path.exists(database_path(folder)):
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(old_path)) as old:
            old.execute("PRAGMA schema_version")  # Any read rolls back what a crash left in its journal.
        os.rename(old_path, database_path(folder))
