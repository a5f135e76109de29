"""Takes a snapshot: brings the store up to date with the project, and adds the changes to every open checkpoint.

A folder is named by its path in the project with a final slash, and the project's own folder by the empty string. So a
file's path is always `folder + name`.
"""

import contextlib
import os
import stat
import time
from typing import NamedTuple

from toolhost.tools.common.call import ToolError
from toolhost.tools.snapshot import ignore
from toolhost.tools.snapshot.entries import Change, is_folder
from toolhost.tools.snapshot.listings import RECHECK, FolderListing, find_unchanged, pack_ctimes
from toolhost.tools.snapshot.store import MAX_FILE_BYTES, RACY_NANOSECONDS, SnapshotStore

MAX_FILES = 100_000
MAX_BYTES = 1 << 30
"""The limit on what one scan reads."""
_POSTPONE_SECONDS = 600


class ProjectTooLargeError(ToolError):
    """The project is over the limits for a snapshot, or the disk has no room for one."""


def postpone_scans(store: SnapshotStore, error: ProjectTooLargeError) -> None:
    """Have the first scans of the next turns fail at once in the same way, for a while."""
    if not _postponement(store):
        with contextlib.suppress(OSError), open(f"{store.folder}/too-large", "w") as marker:
            marker.write(str(error))


def _postponement(store: SnapshotStore) -> str:
    with contextlib.suppress(FileNotFoundError), open(f"{store.folder}/too-large") as marker:
        if time.time() - os.fstat(marker.fileno()).st_mtime < _POSTPONE_SECONDS:
            return marker.read()
    return ""


class _ChangedFolder(NamedTuple):
    """A folder that no longer matches its stored listing."""

    touched: dict[str, os.stat_result]
    """The names whose ctimes have changed."""
    was_unseen: bool
    """Whether the folder existed, but earlier scans did not look into it. Its files are then not new."""


class ProjectScan:
    """One scan of the project, in two passes: it lists the folders, and then reads the files that have changed."""

    def __init__(self, store: SnapshotStore, drop_newly_ignored: bool) -> None:
        """Without `drop_newly_ignored`, a file that has become ignored is still covered, as a turn's end needs."""
        self._store = store
        self._drop_newly_ignored = drop_newly_ignored
        self._old_listings = {path: FolderListing._make(fields) for path, fields in store.read_listings().items()}
        self._new_listings: dict[str, FolderListing] = {}
        self._changed_folders: dict[str, _ChangedFolder] = {}
        self._changes: dict[str, Change] = {}
        self._racy_after = time.time_ns() - RACY_NANOSECONDS
        self._file_count = 0
        self._bytes_to_read = 0
        self._project_ignored = ignore.is_project_ignored()

    def run(self, must_fit: bool = False) -> list[str]:
        """Scan the project, and return the paths that were left out.

        When the disk has no more room, the other files go unsaved, or with `must_fit` the scan fails.
        """
        if must_fit and (reason := _postponement(self._store)):
            raise ProjectTooLargeError(reason)
        self._list_project()
        for folder, changed in self._changed_folders.items():
            self._store_folder(folder, changed)
            if must_fit and self._store.is_out_of_room:
                raise ProjectTooLargeError("the disk had no room for a snapshot")

        if self._changes:
            for checkpoint in self._store.open_checkpoints():
                for path, (old, new) in self._changes.items():
                    checkpoint.add_change(path, old, new)
                self._store.update_checkpoint(checkpoint)
        return [folder + name for folder, listing in self._new_listings.items() for name in listing.skipped]

    def covers(self, path: str) -> bool:
        """Return whether this scan has seen a path, and has not left it out."""
        folder, slash, name = path.rpartition("/")
        listing = self._new_listings.get(folder + slash)
        return listing is not None and name in listing.unpack_ctimes()

    def _list_project(self) -> None:
        """List every folder. This reads no file, so a project that is too large fails quickly."""
        unchanged = find_unchanged(self._old_listings)
        is_first_scan = "" not in self._old_listings
        stack = [("", ignore.outer_rules_version(self._project_ignored), is_first_scan)]
        while stack:
            folder, inherited_rules, was_unseen = stack.pop()
            old = self._old_listings.get(folder) or FolderListing()
            new = old
            if folder not in unchanged or inherited_rules != old.inherited_rules:
                with contextlib.suppress(OSError):  # If it is unreadable, or has just gone, the old listing stands.
                    new = self._list_folder(folder, old, inherited_rules, was_unseen)
            self._new_listings[folder] = new

            self._file_count += new.file_count
            if self._file_count > MAX_FILES or self._bytes_to_read > MAX_BYTES:
                limits = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
                raise ProjectTooLargeError(f"the project has over {limits} that are not ignored")

            for name in new.subfolders:
                subfolder = f"{folder}{name}/"
                was_unreadable = subfolder not in self._old_listings and name in old.subfolders
                stack.append((subfolder, new.rules, was_unseen or was_unreadable or name in old.skipped))

    def _list_folder(self, folder: str, old: FolderListing, inherited_rules: int, was_unseen: bool) -> FolderListing:
        """Return a folder's new listing, and note which of its files are to be read."""
        fd = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            ctime = os.fstat(fd).st_ctime_ns
            names = os.listdir(fd)
            rules = ignore.folder_rules_version(inherited_rules, fd) if ".gitignore" in names else inherited_rules
            old_ctimes = old.unpack_ctimes()

            if rules == old.rules and {*old_ctimes, *old.skipped}.issuperset(names):
                skipped = set(old.skipped).intersection(names)  # No rule and no name is new.
            else:
                skipped = ignore.find_ignored(folder, names, self._project_ignored)
            if not self._drop_newly_ignored and not skipped.isdisjoint(old_ctimes):
                skipped = skipped.difference(old_ctimes)
                # Spoil the listing, so that the next scan applies the rules again.
                ctime = RECHECK
                rules += 1

            infos = {}
            for name in names:
                if name not in skipped:
                    with contextlib.suppress(FileNotFoundError):
                        infos[name] = os.lstat(name, dir_fd=fd)
        finally:
            os.close(fd)

        touched = {name: info for name, info in infos.items() if info.st_ctime_ns != old_ctimes.get(name)}
        self._bytes_to_read += sum(info.st_size for info in touched.values() if info.st_size <= MAX_FILE_BYTES)
        self._changed_folders[folder] = _ChangedFolder(touched, was_unseen)
        return FolderListing(
            ctime=self._unless_racy(ctime),
            inherited_rules=inherited_rules,
            rules=rules,
            file_count=len(infos),
            packed_ctimes=pack_ctimes({name: self._unless_racy(info.st_ctime_ns) for name, info in infos.items()}),
            subfolders=tuple(name for name, info in infos.items() if stat.S_ISDIR(info.st_mode)),
            skipped=tuple(skipped),
        )

    def _unless_racy(self, ctime: int) -> int:
        return ctime if ctime < self._racy_after else RECHECK

    def _store_folder(self, folder: str, changed: _ChangedFolder) -> None:
        """Capture a folder's touched files, collect the changes, and store its new listing and entries."""
        listing = self._new_listings[folder]
        before = self._store.read_entries(folder)
        untouched = [name for name in listing.unpack_ctimes() if name not in changed.touched]
        after = {name: before[name] for name in untouched if name in before}
        for name, info in changed.touched.items():
            if entry := self._store.capture(folder + name, info):
                after[name] = entry

        # A file that merely starts or stops being ignored has not changed.
        old_listing = self._old_listings.get(folder) or FolderListing()
        ignored = {*listing.skipped, *old_listing.skipped}
        for name in before.keys() | after.keys():
            old = before.get(name)
            new = after.get(name)
            counts_as_change = not changed.was_unseen and name not in ignored
            if old != new and counts_as_change:
                self._changes[folder + name] = (old, new)
            if is_folder(old) and not is_folder(new):
                self._forget_tree(f"{folder}{name}/", was_deleted=counts_as_change)
        self._store.write_folder(folder, tuple(listing), after)

    def _forget_tree(self, top: str, was_deleted: bool) -> None:
        """Delete a folder and all below it from the store. It has been deleted, or else has become ignored."""
        stack = [top]
        while stack:
            folder = stack.pop()
            for name, old in self._store.read_entries(folder).items():
                if was_deleted:
                    self._changes[folder + name] = (old, None)
                if is_folder(old):
                    stack.append(f"{folder}{name}/")
            self._store.delete_folder(folder)
