"""Where jobs' worktrees are kept. They lie beside Ollie's data directory, since the sandbox closes all of that.

ollie-worktrees/KEY/
    PROJECT/        the worktree, with a `.git` of its own: all that the job can write
    .mirror/        a bare copy of the project's repository, whose objects the job borrows
    .origin.json    which project and session it belongs to
"""

import functools
import glob
import hashlib
import os

import msgspec

from protocol.system import disk, paths

MIRROR_STATE_FILE = "ollie.json"
"""A mirror without it is incomplete."""
DRAFT_MARKER = ".git/ollie-draft"
"""It is in a worktree while its repository is being made."""
_KEY_CHARS = 12


class WorktreeSpec(msgspec.Struct, frozen=True, kw_only=True):
    """Whose worktree is meant, and all that is needed to make it, or to make it again."""

    session: str
    agent: str = ""
    """The sub-agent that it is for. Without one, it is the session's."""
    cwd: str
    """The directory in the project that the job was started from."""
    name: str
    """What a new branch is named after."""
    branch: str = ""
    """Its branch, if it has had one."""
    title: str = ""
    """The message for a commit of what the job has left uncommitted."""
    environment: dict[str, str] = {}
    parent_root: str = ""
    """For a sub-agent, the root of its parent's sandbox, in which all work on the parent's repository is done."""
    yolo: bool = False


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `.origin.json`, which no tool can write."""

    spec: WorktreeSpec
    project: str
    """The top of the checkout that the worktree was made from."""
    folder: str
    """The path from there to the job's directory, which is empty or starts with a slash."""
    tree_name: str
    is_checked_out: bool = False
    deletes_branch: bool = False
    """Whether the branch is to go with the worktree."""


def directory(session: str, agent: str = "") -> str:
    """Return the directory KEY of a session, or of one of its sub-agents, whose name starts with the session's."""
    digests = [hashlib.sha256(id.encode()).hexdigest()[:_KEY_CHARS] for id in (session, agent) if id]
    return f"{root()}/{'-'.join(digests)}"


def list_directories(session: str) -> list[str]:
    """Return the directories that a session and its sub-agents have."""
    return glob.glob(glob.escape(directory(session)) + "*")


def root() -> str:
    """Return the real path of the directory that holds all worktrees."""
    return _resolve_root(paths.xdg("XDG_DATA_HOME"))


def top_of(path: str) -> str:
    """Return the top of the job's worktree that holds a real path, or "" if none does."""
    prefix = root() + "/"
    names = path.removeprefix(prefix).split("/")
    return prefix + "/".join(names[:2]) if path.startswith(prefix) and len(names) >= 2 else ""


def mirror_of(top: str) -> str:
    """Return the mirror of a worktree."""
    return f"{os.path.dirname(top)}/.mirror"


def has_repository(top: str) -> bool:
    """Return whether a worktree has a repository that was completed."""
    return os.path.exists(f"{top}/.git/HEAD") and not os.path.exists(f"{top}/{DRAFT_MARKER}")


def find_checkout(path: str) -> str:
    """Return the nearest directory at or above a real path that has a `.git`, or "" if there is none.

    A repository that holds the home directory is one of dotfiles, and no project's.
    """
    home = os.path.realpath(paths.home())
    while path.startswith("/") and os.path.commonpath([path, home]) != path:
        if os.path.lexists(f"{path}/.git"):
            return path
        path = os.path.dirname(path)
    return ""


def read_origin(key_directory: str) -> Origin | None:
    """Return a worktree's origin, or None if that file is missing or damaged."""
    try:
        with open(f"{key_directory}/.origin.json", "rb") as file:
            return msgspec.json.decode(file.read(), type=Origin)
    except (OSError, msgspec.DecodeError):
        return None


def write_origin(key_directory: str, origin: Origin) -> None:
    """Store a worktree's origin."""
    disk.write_atomic(f"{key_directory}/.origin.json", msgspec.json.encode(origin))


@functools.cache
def _resolve_root(data_home: str) -> str:
    return os.path.realpath(f"{data_home}/ollie-worktrees")
