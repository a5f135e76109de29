"""Brings a checkout's files and index from one commit to another, without touching any uncommitted work.

`git merge` will not do: killed half-way, it leaves files missing or cut short, and refuses to go on. Here each file is
replaced in one step, and one that is already in its new state is accepted. So a repeat finishes the update.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from toolhost.tools.common.call import ToolError
from toolhost.tools.snapshot.entries import list_parents
from toolhost.tools.worktree.git import GITLINK_MODE, Git, format_paths, join_paths

_STAGING = "ollie-merge"
_NO_MODE = "000000"


class _Change(NamedTuple):
    """A path's entries in the two commits, each as "MODE ID", or "" where there is none."""

    old: str
    new: str


class CheckoutUpdate:
    """One update. Use it inside `lock_index`."""

    def __init__(self, git: Git, old: str, new: str) -> None:
        """`old` is the commit that is checked out, or "" on an unborn branch."""
        self._git = git
        self._old = old or git.empty_tree
        self._new = new
        self._staging = f"{git.git_dir}/{_STAGING}"
        self._index = f"{self._staging}/index"
        self._changes = self._list_changes()
        self._old_files = {path: change.old for path, change in self._changes.items() if _is_file(change.old)}
        self._new_files = {path: change.new for path, change in self._changes.items() if _is_file(change.new)}
        self._deleted = self._old_files.keys() - self._new_files.keys()

    @property
    def paths(self) -> Collection[str]:
        """The paths that differ between the commits."""
        return self._changes.keys()

    def apply(self) -> None:
        """Update the files and the index. If uncommitted work is in the way, raise ToolError and change nothing."""
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(f"{self._git.git_dir}/index", self._index)
        staged, sparse = self._inspect_index()
        not_old = self._find_differing(self._old_files)
        to_write = self._find_differing(self._new_files) - sparse
        obstacles = staged.union(*(self._find_obstacles(path, not_old) for path in to_write | self._deleted))
        if obstacles:
            raise ToolError(self._describe_obstacles(obstacles))

        self._git.run("read-tree", "-i", "-m", "--no-recurse-submodules", self._old, self._new, index=self._index)
        # The index that `_find_differing` made last has just the new files.
        arguments = ("checkout-index", f"--prefix={self._staging}/files/", "-z", "--stdin")
        self._git.run(*arguments, stdin=join_paths(to_write), index=f"{self._staging}/compared")

        for path in self._deleted - not_old:
            os.unlink(self._absolute(path))
        self._remove_empty_folders({folder for path in self._deleted for folder in list_parents(path)})
        for path in sorted(to_write):
            self._place(path)
        self._update_submodule_folders()
        Git(self._git.folder).run("update-index", "-q", "--ignore-submodules", "--refresh", index=self._index)
        os.rename(self._index, f"{self._git.git_dir}/index")

    def find_filtered(self, paths: Collection[str]) -> list[str]:
        """Return those of some paths for which git would have run a filter."""
        configured = {key.removeprefix("filter.").rpartition(".")[0] for key in self._git.disable_drivers(["filter"])}
        if not configured:
            return []
        fields = Git(self._git.folder).split("check-attr", "-z", "--stdin", "filter", stdin=join_paths(paths))
        return [path for path, name in zip(fields[::3], fields[2::3], strict=True) if name in configured]

    def _list_changes(self) -> dict[str, _Change]:
        options = ("-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
        fields = self._git.split("diff-tree", *options, self._old, self._new)
        changes = {}
        for summary, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = summary.removeprefix(":").split()
            old = "" if old_mode == _NO_MODE else f"{old_mode} {old_id}"
            new = "" if new_mode == _NO_MODE else f"{new_mode} {new_id}"
            changes[path] = _Change(old, new)
        return changes

    def _inspect_index(self) -> tuple[set[str], set[str]]:
        """Return the changed paths for which the user has staged something else, and those left out of the checkout."""
        entries = {}
        sparse = set()
        for line in self._git.split("ls-files", "-z", "-t", "--stage", index=self._index):
            summary, _, path = line.partition("\t")
            tag, mode, object_id, _ = summary.split()
            entries[path] = f"{mode} {object_id}"
            if tag == "S" and path in self._changes and not self._file_type(path):
                sparse.add(path)
        return {path for path, change in self._changes.items() if entries.get(path, "") not in change}, sparse

    def _find_differing(self, entries: dict[str, str]) -> set[str]:
        """Return the paths whose files are missing or differ from these entries.

        An index of their own makes git read each file, even one that the user has told it to assume unchanged.
        """
        index = f"{self._staging}/compared"
        self._git.run("read-tree", "--empty", index=index)
        lines = (f"{entry}\t{path}" for path, entry in entries.items())
        self._git.run("update-index", "-z", "--index-info", stdin=join_paths(lines), index=index)
        self._git.run("update-index", "-q", "--refresh", index=index)
        return set(self._git.split("diff-files", "-z", "--name-only", index=index))

    def _find_obstacles(self, path: str, not_old: set[str]) -> Iterator[str]:
        """Yield the uncommitted work that writing or deleting a path would destroy."""
        kind = self._file_type(path)
        if path in self._deleted:
            if path in not_old and kind not in (0, stat.S_IFDIR):
                yield path
        elif path in self._old_files:
            if path in not_old:
                yield path
        elif kind == stat.S_IFDIR:
            yield from (inner for inner in self._list_files(path) if inner not in self._deleted)
        elif kind:
            yield path
        else:
            for parent in list_parents(path):
                if self._file_type(parent) not in (0, stat.S_IFDIR) and parent not in self._deleted:
                    yield parent

    def _describe_obstacles(self, paths: set[str]) -> str:
        if filtered := self.find_filtered(paths):
            return (
                f"it changes {format_paths(filtered)}, for which git runs a filter, and Ollie runs none; "
                "review the work, and merge its branch with git"
            )
        return f"it would overwrite your uncommitted work in {format_paths(paths)}; commit, stash or move that"

    def _file_type(self, path: str) -> int:
        """Return the type of what is at a path, or 0 if nothing is, or if a link leads there."""
        kind = stat.S_IFDIR
        for step in (*list_parents(path), path):
            if kind != stat.S_IFDIR:
                return 0
            try:
                kind = stat.S_IFMT(os.lstat(self._absolute(step)).st_mode)
            except FileNotFoundError:
                return 0
        return kind

    def _list_files(self, folder: str) -> Iterator[str]:
        for entry in os.scandir(self._absolute(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from self._list_files(f"{folder}/{entry.name}")
            else:
                yield f"{folder}/{entry.name}"

    def _remove_empty_folders(self, folders: set[str]) -> None:
        needed = {folder for path in self._new_files for folder in list_parents(path)}
        for folder in sorted(folders - needed, reverse=True):
            if self._file_type(folder) == stat.S_IFDIR:
                with contextlib.suppress(OSError):
                    os.rmdir(self._absolute(folder))

    def _place(self, path: str) -> None:
        self._make_folders(list_parents(path))
        target = self._absolute(path)
        if self._file_type(path) == stat.S_IFDIR:
            for folder, _, _ in os.walk(target, topdown=False):
                os.rmdir(folder)
        draft = f"{self._staging}/files/{path}"
        try:
            os.rename(draft, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            neighbour = f"{os.path.dirname(target)}/.ollie-{os.urandom(6).hex()}"
            shutil.copy2(draft, neighbour, follow_symlinks=False)
            os.rename(neighbour, target)

    def _make_folders(self, folders: list[str]) -> None:
        """Make each of a chain of folders that is missing. Unlike `makedirs`, this fails at a link."""
        for folder in folders:
            if self._file_type(folder) != stat.S_IFDIR:
                os.mkdir(self._absolute(folder))

    def _update_submodule_folders(self) -> None:
        """Make an empty folder for each new submodule, and remove that of an old one. Their files are left alone."""
        for path, change in self._changes.items():
            with contextlib.suppress(OSError):
                if change.new.startswith(GITLINK_MODE):
                    self._make_folders([*list_parents(path), path])
                elif change.old.startswith(GITLINK_MODE) and self._file_type(path) == stat.S_IFDIR:
                    os.rmdir(self._absolute(path))

    def _absolute(self, path: str) -> str:
        return f"{self._git.folder}/{path}"


@contextlib.contextmanager
def lock_index(git: Git) -> Iterator[None]:
    """Hold git's lock on a checkout's index. The caller must hold the `RepositoryLock`.

    The lock is made as a link, which git's own never is. So one that a killed run has left can be told, and taken over.
    """
    lock = f"{git.git_dir}/index.lock"
    staging = f"{git.git_dir}/{_STAGING}"
    try:
        os.symlink(_STAGING, lock)
    except FileExistsError:
        if not os.path.islink(lock):
            raise ToolError(f"another git is at work in {git.folder}; if none is, remove {lock}") from None
    try:
        shutil.rmtree(staging, ignore_errors=True)
        os.mkdir(staging)
        yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        os.unlink(lock)


def _is_file(entry: str) -> bool:
    """Return whether an entry is a file or a link."""
    return bool(entry) and not entry.startswith(GITLINK_MODE)
