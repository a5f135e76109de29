"""Brings the store up to date with the project, and tells every open turn what has changed."""

import bisect
import contextlib
import marshal
import os
import stat
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from protocol.system import paths
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search.tree import in_repository
from toolhost.tools.snapshot.store import LARGEST, Change, Store, capture, is_folder

# A folder as it was last seen, and the quick check that it still is so: one `lstat` a file, on every core.


RACY_NANOSECONDS = 2 * 10**9
"""The clocks of file systems are coarse, so a stamp this fresh may not move at the next write."""
_SHARE = 3000
"""The fewest files that are worth a process."""
_MOST_PROCESSES = 8


class Listing(NamedTuple):
    """A stamp is a ctime, which no program can set back, or 0 to have it looked at again."""

    stamp: int = 0
    above: int = 0
    rules: int = 0
    """These two change with the ignore files: those above the folder, and those with its own."""
    size: int = 0
    packed: bytes = marshal.dumps(((), ()))
    """The names and their stamps. Most are unpacked only by the process that checks them."""
    folders: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def stamps(self) -> dict[str, int]:
        return dict(zip(*marshal.loads(self.packed), strict=True))


def pack(stamps: dict[str, int]) -> bytes:
    return marshal.dumps((list(stamps), list(stamps.values())))


def unchanged(listings: dict[str, Listing]) -> set[str]:
    files, work = sum(listing.size for listing in listings.values()), list(listings.items())
    count = max(min(files // _SHARE, len(os.sched_getaffinity(0)), _MOST_PROCESSES), 1)
    children = {}
    for share in range(1, count):
        outlet, inlet = os.pipe()
        if not (pid := os.fork()):
            try:
                with open(inlet, "wb") as pipe:
                    marshal.dump(_check(work[share::count]), pipe)
            finally:
                os._exit(0)
        os.close(inlet)
        children[pid] = outlet
    found = _check(work[::count])
    for pid, outlet in children.items():
        with open(outlet, "rb") as answer:
            found += marshal.loads(answer.read())
        os.waitpid(pid, 0)
    return set(found)


def _check(work: list[tuple[str, Listing]]) -> list[str]:
    found, lstat = [], os.lstat
    for folder, listing in work:
        try:
            fd = os.open(folder or ".", os.O_PATH | os.O_DIRECTORY)
            try:
                names, stamps = marshal.loads(listing.packed)
                now = [lstat(name, dir_fd=fd).st_ctime_ns for name in names]
                if now == stamps and os.fstat(fd).st_ctime_ns == listing.stamp:
                    found.append(folder)
            finally:
                os.close(fd)
        except OSError:
            continue
    return found


# What snapshots leave out: what git ignores, repositories' own folders, and what is plainly a cache.


_NEVER = {".git", ".hg", ".jj", ".svn", "__pycache__", "node_modules"}
_TELLTALES = ("CACHEDIR.TAG", "pyvenv.cfg")


def is_disowned() -> bool:
    """Whether rules from above hide the whole project, as `*` does in a repository of dotfiles."""
    here = os.path.join(os.getcwd(), "")
    return not os.path.exists(".git") and bool(_rules_above()) and _not_ignored_by_git(here, True) <= {"."}


def outer_rules(disowned: bool) -> int:
    return hash((disowned, *_rules_above()))


def _rules_above() -> list[int]:
    """The ctimes of the repository's own rules, and of those in the folders above."""
    paths, folder = [], os.getcwd().rstrip("/")
    while folder and not os.path.exists(f"{folder}/.git"):
        folder = folder.rpartition("/")[0]
        paths.append(f"{folder}/.gitignore")
    return [os.stat(path).st_ctime_ns for path in (*paths, f"{folder}/.git/info/exclude") if os.path.exists(path)]


def read_rules(inherited: int, folder: int) -> int:
    return hash((inherited, os.lstat(".gitignore", dir_fd=folder).st_ctime_ns))


def ignored(folder: str, names: Sequence[str], disowned: bool) -> set[str]:
    here = os.path.join(os.getcwd(), folder)
    allowed, own = _not_ignored_by_git(here, not disowned), paths.own_directories()
    return {
        name
        for name in names
        if (name not in allowed and name.encode(errors="replace").decode() == name)
        or name in _NEVER
        or here + name in own
        or any(os.access(f"{folder}{name}/{telltale}", os.F_OK) for telltale in _TELLTALES)
    }


def _not_ignored_by_git(here: str, inherit: bool) -> set[str]:
    """Without the names that are not UTF-8, which the library cannot return."""
    from pathlib import Path

    import rignore

    found: set[str] = set()
    with contextlib.chdir(here):  # Only from inside does it apply the parents' rules rightly.
        walker = rignore.walk(
            Path("."),
            ignore_hidden=False,
            read_ignore_files=False,
            read_parents_ignores=inherit,
            read_git_exclude=inherit,
            require_git=inherit and in_repository(here),
            max_depth=1,
        )
        while True:
            with contextlib.suppress(OSError, ValueError):  # It goes on after a bad line or a bad name.
                found.update(map(str, walker))
                return found


MOST_FILES = 100_000
MOST_BYTES = 1 << 30
_VERDICT_SECONDS = 3600


class TooLarge(ToolError):
    pass


class Scan:
    def __init__(self, store: Store, forgetting: bool) -> None:
        """With `forgetting`, files that have become ignored are let go. A turn's end still needs them."""
        self._store, self._forgetting = store, forgetting
        self._old = {path: Listing._make(fields) for path, fields in store.listings().items()}
        self._new: dict[str, Listing] = {}
        self._stale: dict[str, tuple[dict[str, os.stat_result], bool]] = {}
        """Folders with changes: the files to read, and whether the folder was there unseen."""
        self._settled = time.time_ns() - RACY_NANOSECONDS
        self._changes: dict[str, Change] = {}
        self._files = self._bytes = 0
        self._disowned = is_disowned()

    def run(self) -> list[str]:
        """Answers with the paths that it left out."""
        self._survey()
        for folder, (touched, unseen) in self._stale.items():
            self._absorb(folder, touched, unseen)
        for turn in self._store.open_turns() if self._changes else ():
            for path, (old, new) in self._changes.items():
                turn.note(path, old, new)
            self._store.update(turn)
        return [folder + name for folder, listing in self._new.items() for name in listing.skipped]

    def follows(self, path: str) -> bool:
        folder, slash, name = path.rpartition("/")
        return name in self._new.get(folder + slash, Listing()).stamps

    def _survey(self) -> None:
        """Reads no file, so that a project past the limits is turned down quickly. And for an hour, at once."""
        verdict = f"{self._store.folder}/too-large"
        refusal = TooLarge(f"the project has over {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB that are not ignored")
        with contextlib.suppress(FileNotFoundError):
            if time.time() - os.stat(verdict).st_mtime < _VERDICT_SECONDS:
                raise refusal
        quiet = unchanged(self._old)
        waiting = [("", outer_rules(self._disowned), "" not in self._old)]
        while waiting:
            folder, rules, unseen = waiting.pop()
            old = self._old.get(folder) or Listing()
            try:
                new = old if folder in quiet and rules == old.above else self._look(folder, old, rules, unseen)
            except OSError:  # Closed, or gone just now. What is known of it stands.
                new = old
            self._new[folder] = new
            self._files += new.size
            if max(self._files / MOST_FILES, self._bytes / MOST_BYTES) > 1:
                open(verdict, "w").close()
                self._new.clear()
                raise refusal
            for name in new.folders:
                inner = f"{folder}{name}/"
                never_read = inner not in self._old and name in old.folders
                waiting.append((inner, new.rules, unseen or never_read or name in old.skipped))

    def _look(self, folder: str, old: Listing, above: int, unseen: bool) -> Listing:
        fd = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            stamp, present = os.fstat(fd).st_ctime_ns, os.listdir(fd)
            rules = read_rules(above, fd) if ".gitignore" in present else above
            known = old.stamps
            if rules == old.rules and {*known, *old.skipped}.issuperset(present):
                skipped = set(old.skipped).intersection(present)
            else:
                skipped = ignored(folder, present, self._disowned)
            if not self._forgetting and not skipped.isdisjoint(known):
                skipped, stamp, rules = skipped.difference(known), 0, rules + 1  # To be judged again.
            found = {}
            for name in present:
                with contextlib.suppress(FileNotFoundError):
                    if name not in skipped:
                        found[name] = os.lstat(name, dir_fd=fd)
        finally:
            os.close(fd)
        touched = {name: each for name, each in found.items() if each.st_ctime_ns != known.get(name)}
        self._bytes += sum(each.st_size for each in touched.values() if each.st_size <= LARGEST)
        self._stale[folder] = touched, unseen
        folders = tuple(name for name, each in found.items() if stat.S_ISDIR(each.st_mode))
        stamps = pack({name: self._trusted(each.st_ctime_ns) for name, each in found.items()})
        return Listing(self._trusted(stamp), above, rules, len(found), stamps, folders, tuple(skipped))

    def _trusted(self, stamp: int) -> int:
        return stamp if stamp < self._settled else 0

    def _absorb(self, folder: str, touched: dict[str, os.stat_result], unseen: bool) -> None:
        listing, before = self._new[folder], self._store.entries(folder)
        after = {name: before[name] for name in listing.stamps if name not in touched and name in before}
        for name, found in touched.items():
            if entry := capture(self._store, folder + name, found):
                after[name] = entry
        # A file that merely starts or stops being ignored has not changed.
        unwatched = {*listing.skipped, *self._old.get(folder, Listing()).skipped}
        for name in before.keys() | after.keys():
            old, new, counts = before.get(name), after.get(name), not unseen and name not in unwatched
            if old != new and counts:
                self._changes[folder + name] = old, new
            if is_folder(old) and not is_folder(new):
                self._drop(f"{folder}{name}/", counts)
        self._store.set_folder(folder, tuple(listing), after)

    def _drop(self, top: str, removed: bool) -> None:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            for name, old in self._store.entries(folder).items():
                if removed:
                    self._changes[folder + name] = old, None
                if is_folder(old):
                    waiting.append(f"{folder}{name}/")
            self._store.drop_folder(folder)


# Files that git tracks although they look ignored: added by force, or before the rule was.


# A repository's settings can name a program as its monitor.
_LIST = "git", "-c", "core.fsmonitor=", "ls-files", "-z"


def among(skipped: list[str], store: str) -> list[str]:
    """Those at or under the paths that a scan left out. Git is asked again only when an index has changed."""
    tops = {path.removesuffix(".git") for path in skipped if os.path.basename(path) == ".git"}
    try:
        question = sorted(skipped), [os.stat(f"{top}.git/index").st_ctime_ns for top in sorted(tops | {""})]
    except OSError:  # It has none, or keeps it elsewhere.
        return list(_ask_git(skipped, tops))
    found: list[str]
    with contextlib.suppress(OSError, EOFError, ValueError), open(f"{store}/tracked", "rb") as file:
        asked, found = marshal.load(file)
        if asked == question:
            return list(found)
    found = list(_ask_git(skipped, tops))
    with contextlib.suppress(OSError), open(f"{store}/tracked", "wb") as note:
        marshal.dump((question, found), note)
    return found


def _ask_git(skipped: list[str], tops: set[str]) -> Iterator[str]:
    """A submodule or nested repository has its own list."""
    left_out = {path for path in skipped if os.path.basename(path) not in (".git", "__pycache__")}
    for top in tops | ({""} if in_repository(os.path.join(os.getcwd(), "")) else set()):
        if inside := [path.removeprefix(top) for path in left_out if path.startswith(top)]:
            yield from (top + path for path in _listed(top, inside))


def _listed(top: str, paths: list[str]) -> Iterator[str]:
    """The list is searched here, since git would try every one of the paths on every file."""
    import subprocess

    try:
        answer = subprocess.run(_LIST, cwd=top or ".", capture_output=True, check=False).stdout
    except OSError:  # There is no git.
        return
    names = os.fsdecode(answer).split("\0")[:-1]
    names.sort()
    for path in paths:
        for low, high in ((path, path + "\0"), (path + "/", path + "0")):  # "0" follows "/".
            yield from names[bisect.bisect_left(names, low) : bisect.bisect_left(names, high)]
