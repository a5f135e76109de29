"""Finds the sessions of a project that has been moved, and has them follow it."""

import os

from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef, SessionRow
from protocol.errors import ConfigError
from protocol.system import linux, paths


def list_renamed(sessions: list[SessionRow], cwd: str) -> list[SessionRow]:
    """Return the sessions whose directory is known to be the very one that is now at `cwd`, under another path."""
    try:
        inode = f"{os.stat(cwd).st_ino}:"
    except OSError:
        return []
    # The inode is compared first, since reading the whole id takes a slow import.
    candidates = [session for session in sessions if session.directory_id.startswith(inode) and session.cwd != cwd]
    directory_id = linux.directory_id(cwd) if candidates else ""
    return [session for session in candidates if session.directory_id == directory_id]


def list_stranded(sessions: list[SessionRow]) -> list[SessionRow]:
    """Return the local conversations whose directory is gone."""
    local = [
        session for session in sessions if session.cwd and session.title and not (session.remote or session.ephemeral)
    ]
    gone = {cwd for cwd in {session.cwd for session in local} if not os.path.isdir(cwd)}
    return [session for session in local if session.cwd in gone]


def plan_move(sessions: list[SessionRow], old_root: str, new_root: str) -> list[tuple[SessionRow, str]]:
    """Return the local sessions in or beneath a directory that has moved, with their new directories that exist."""
    is_moved_deeper = new_root.startswith(old_root + "/")
    moves = []
    for session in sessions:
        if session.remote or not session.cwd or (is_moved_deeper and f"{session.cwd}/".startswith(new_root + "/")):
            continue
        cwd = paths.rebase(session.cwd, old_root, new_root)
        if cwd != session.cwd and os.path.isdir(cwd):
            moves.append((session, cwd))
    return moves


def move(tree: NinePClient, session: SessionRow, cwd: str) -> None:
    """Have a session work in another directory from now on. This is idempotent."""
    if "\n" in cwd:
        raise ConfigError("the directory has a line break in its name, which Ollie cannot use")
    AgentRef(session.id).control(tree, f"move {cwd}/")  # The slash keeps any space at the end of the name.
