"""Runs git so that it starts no program that a configuration names: no hook, monitor, filter or merge driver.

Even the user's own configuration often names a script in the work tree, which a job may have written.
"""

import contextlib
import fcntl
import functools
import os
import re
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path

MIN_VERSION = (2, 38)
"""The first with `merge-tree --write-tree`."""
FALLBACK_IDENTITY = {"user.name": "Ollie", "user.email": "ollie@localhost"}
GITLINK_MODE = "160000"

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.ignoreStat": "false",
    "core.splitIndex": "false",
    "core.quotePath": "true",
    "core.safecrlf": "false",
    "core.fsync": "committed,reference",
    "core.fsyncMethod": "batch",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_DRIVER_SETTINGS = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "git merge-file -q %A %O %B"},
    "hook": {"event": ""},
}
"""By section, what replaces the settings of each of its subsections."""
_REF_LOCK_SECONDS = 1
"""Git holds a ref's lock for a moment. One that stays for this long after an interrupted update was left by it."""
_MAX_LISTED_PATHS = 20


class Git:
    """One repository. The configuration is read once, so make a new object after files that it may include change."""

    def __init__(self, folder: str, bare: bool = False) -> None:
        """`folder` is the top of a checkout, or a bare repository."""
        self.folder = folder
        self._environment = os.environ | {
            "GIT_DIR" if bare else "GIT_WORK_TREE": folder,
            "GIT_CEILING_DIRECTORIES": os.path.dirname(folder),
            "GIT_ALLOW_PROTOCOL": "file" if bare else "",  # Only a mirror fetches.
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_LITERAL_PATHSPECS": "1",
            "LC_ALL": "C",
        }
        self.config = dict(entry.partition("\n")[::2] for entry in self.split("config", "-z", "--list"))
        identity = {key: value for key, value in FALLBACK_IDENTITY.items() if not self.config.get(key)}
        settings = _SETTINGS | identity | self.disable_drivers(_DRIVER_SETTINGS)
        self._environment["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            self._environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def disable_drivers(self, sections: Collection[str]) -> dict[str, str]:
        """Return the settings that turn off each program that is configured in these sections."""
        settings: dict[str, str] = {}
        for key in self.config:
            section, _, rest = key.partition(".")
            name, dot, _ = rest.rpartition(".")
            if dot and section in sections:
                settings |= {f"{section}.{name}.{field}": value for field, value in _DRIVER_SETTINGS[section].items()}
        return settings

    def run(
        self,
        *arguments: str,
        stdin: bytes | int = b"",
        stdout: int = subprocess.PIPE,
        index: str = "",
        may_exit: Collection[int] = (),
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command. Raise ToolError with git's words unless it succeeds, or exits with a code in `may_exit`.

        `stdin` and `stdout` may be descriptors, and `index` replaces the repository's own.
        """
        done = subprocess.run(
            ["git", *arguments],
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=stdin if isinstance(stdin, int) else None,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env=self._environment | ({"GIT_INDEX_FILE": index} if index else {}),
            check=False,
        )
        if done.returncode and done.returncode not in may_exit:
            cause = done.stderr.decode(errors="replace").strip() or f"it ended with {done.returncode}"
            raise ToolError(f"git failed in {self.folder}: {cause}")
        return done

    def text(self, *arguments: str, stdin: bytes = b"", index: str = "", may_exit: Collection[int] = ()) -> str:
        """Run a command, and return its output without the last newline."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, index=index, may_exit=may_exit).stdout).removesuffix("\n")

    def split(self, *arguments: str, stdin: bytes = b"", index: str = "", may_exit: Collection[int] = ()) -> list[str]:
        """Run a command that ends each item with a NUL, and return the items."""
        return self.text(*arguments, stdin=stdin, index=index, may_exit=may_exit).split("\0")[:-1]

    @functools.cached_property
    def git_dir(self) -> str:
        """The git directory of this checkout."""
        return self.text("rev-parse", "--absolute-git-dir")

    @functools.cached_property
    def common_dir(self) -> str:
        """The git directory that all the repository's checkouts share."""
        return self.text("rev-parse", "--path-format=absolute", "--git-common-dir")

    @functools.cached_property
    def empty_tree(self) -> str:
        """The id of the tree with no files, which stands in for the commit of an unborn branch."""
        return self.text("hash-object", "-t", "tree", "--stdin")

    def has_file(self, path: str) -> bool:
        """Return whether a path is a file in the git directory. A link that a tool made there may lead anywhere."""
        return os.path.isfile(path) and os.path.realpath(path).startswith(os.path.realpath(self.common_dir) + "/")

    def resolve(self, name: str) -> str:
        """Return the id that a name has, or "" if it has none."""
        return self.text("rev-parse", "--quiet", "--verify", name, may_exit=[1])

    def tree_of(self, commit: str) -> str:
        """Return the tree of a commit, or the empty tree for no commit."""
        return self.text("rev-parse", f"{commit}^{{tree}}") if commit else self.empty_tree

    def current_branch(self) -> str:
        """Return the full name of the branch that is checked out, or "" if HEAD is detached."""
        return self.text("symbolic-ref", "--quiet", "HEAD", may_exit=[1])

    def list_refs(self, *prefixes: str) -> dict[str, str]:
        """Return the id of each ref under some prefixes, by its full name."""
        output = self.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.partition(" ")[::2] for line in output.split("\n") if line)

    def is_ancestor(self, commit: str, descendant: str) -> bool:
        """Return whether a commit is in the history of another."""
        return not self.run("merge-base", "--is-ancestor", commit, descendant, may_exit=[1]).returncode

    def select_commits(self, ids: Iterable[str]) -> list[str]:
        """Return those of some ids that are commits in this repository."""
        output = self.text("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=join_lines(filter(None, ids)))
        return [line.removesuffix(" commit") for line in output.split("\n") if line.endswith(" commit")]

    def write_pack(self, commits: Iterable[str], known: Iterable[str], descriptor: int) -> None:
        """Write a pack with the history of some commits, apart from that of the `known` ones."""
        revisions = [*commits, *(f"^{commit}" for commit in self.select_commits(known))]
        self.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=join_lines(revisions), stdout=descriptor)

    def merge_trees(self, ours: str, theirs: str) -> tuple[str, list[str] | None]:
        """Merge two commits in memory. Return the tree, and the paths in conflict, or None if it is clean."""
        options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
        done = self.run("merge-tree", *options, ours, theirs, may_exit=[1])
        if not done.stdout:
            raise ToolError(f"git cannot merge in {self.folder}: {done.stderr.decode(errors='replace').strip()}")
        tree, *conflicts = os.fsdecode(done.stdout).rstrip("\0").split("\0")
        return tree, conflicts if done.returncode else None


class RepositoryLock:
    """Keeps other runs of this program out of a repository, and changes its refs.

    The lock's file names the refs that are being changed, so the next run can remove the locks of a killed git.
    """

    def __init__(self, git: Git) -> None:
        self._git = git
        self._path = f"{git.common_dir}/ollie-lock"

    def __enter__(self) -> "RepositoryLock":
        self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        names = os.fsdecode(os.pread(self._fd, os.fstat(self._fd).st_size, 0)).split("\0")[:-1]
        locks = [f"{self._git.common_dir}/{name}.lock" for name in names]
        if left := [path for path in locks if self._git.has_file(path)]:
            time.sleep(_REF_LOCK_SECONDS)
            for path in left:
                _remove_if_old(path)
        os.ftruncate(self._fd, 0)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def update_refs(self, changes: dict[str, tuple[str, str]], reason: str) -> None:
        """Move refs from their old ids to their new ones, all or none. An empty id stands for no ref."""
        commands = []
        for name, (old, new) in changes.items():
            verb = "update" if old and new else "create" if new else "delete"
            commands.append(" ".join(filter(None, (verb, name, new, old))))
        head = os.path.relpath(f"{self._git.git_dir}/HEAD", self._git.common_dir)
        with self._naming([*(name for name in changes if name != "HEAD"), head, "packed-refs"]):
            self._git.run("update-ref", "-m", reason, "--stdin", stdin=join_lines(commands))

    @contextlib.contextmanager
    def _naming(self, names: list[str]) -> Iterator[None]:
        os.pwrite(self._fd, join_paths(names), 0)
        yield  # After a failure the names stay, since git may have been killed.
        os.ftruncate(self._fd, 0)


def check_version() -> None:
    """Raise ToolError unless a git that is new enough is installed."""
    needed = "a worktree needs git {}.{} or later".format(*MIN_VERSION)
    try:
        output = subprocess.run(["git", "version"], capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:
        raise ToolError(f"{needed}; install it") from None
    if tuple(map(int, re.findall(r"\d+", output)[:2])) < MIN_VERSION:
        raise ToolError(f"{needed}, and this is {output.strip()}; upgrade it")


def join_lines(lines: Iterable[str]) -> bytes:
    """Return a command's input, with an item on each line."""
    return os.fsencode("".join(f"{line}\n" for line in lines))


def join_paths(items: Iterable[str]) -> bytes:
    """Return the input for a command with `-z`."""
    return os.fsencode("".join(f"{item}\0" for item in items))


def format_paths(paths: Collection[str]) -> str:
    """Return the first of some paths as a list for a message."""
    shown = ", ".join(map(quote_path, sorted(paths)[:_MAX_LISTED_PATHS]))
    return shown if len(paths) <= _MAX_LISTED_PATHS else f"{shown} and {len(paths) - _MAX_LISTED_PATHS} more"


def _remove_if_old(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if time.time() - os.lstat(path).st_mtime >= _REF_LOCK_SECONDS:
            os.unlink(path)
