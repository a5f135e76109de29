"""Records which conversations have snapshots in a project's store, and deletes the store with the last of them.

A file in the store names each owner, so this works on any host, with no list of the conversations that exist.
"""

import asyncio
import contextlib
import glob
import os

from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths
from toolhost import scratch, snapshots

_OWNER_SUFFIX = ".owner"
_CLAIM_SUFFIXES = (_OWNER_SUFFIX, ".turn")
"""The name of such a file starts with an agent's id. The stores of earlier releases have only turns' markers."""
_DELETED_SUFFIX = ".deleted"


class SnapshotOwners:
    """Adds and removes the owners of stores. An owner is a top-level agent, whose id starts its checkpoints' keys."""

    def __init__(self, manager: snapshots.SnapshotManager) -> None:
        self._manager = manager
        self._last_added = ("", "")
        """A checkpoint's key and root. Most calls belong to the same turn as the one before."""
        self._deletion_lock = asyncio.Lock()

    def add(self, caller: Caller) -> None:
        """Make a caller's conversation an owner of its project's store, ahead of a call that can write."""
        checkpoint = (caller.checkpoint, caller.workspace.root)
        if not caller.checkpoint or caller.read_only or checkpoint == self._last_added:
            return
        with contextlib.suppress(OSError):  # Then no snapshot can be stored either, and undo says why.
            store = paths.make_private_dir(snapshots.store_path(caller.workspace.root))
            path = f"{store}/{_owner_of(caller.checkpoint)}{_OWNER_SUFFIX}"
            # Truncating renews the file's time, so it expires no sooner than the snapshots do.
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600))
            self._last_added = checkpoint

    async def remove(self, agents: list[str]) -> None:
        """Remove agents from every store, and delete the stores that they leave without an owner."""
        self._last_added = ("", "")
        async with self._deletion_lock:
            try:
                for store in await asyncio.to_thread(_find_stores, set(agents)):
                    async with self._manager.store_lock(store):  # A killed agent's snapshot may still be running.
                        _remove_owners(store, set(agents))  # Not in a thread, or `add` could come between its steps.
            except OSError as error:
                raise OllieError(f"cannot delete the snapshots in {error.filename}: {error.strerror}") from None
            # These include any that a crash left.
            for store in glob.glob(glob.escape(paths.state("undo")) + f"/*{_DELETED_SUFFIX}"):
                await asyncio.to_thread(scratch.delete_tree, store)


def _owner_of(name: str) -> str:
    return name.partition(".")[0]


def _list_claims(store: str) -> list[str]:
    try:
        return [name for name in os.listdir(store) if name.endswith(_CLAIM_SUFFIXES)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _find_stores(agents: set[str]) -> list[str]:
    """Return the stores that any of these agents owns."""
    stores = glob.glob(glob.escape(paths.state("undo")) + "/*")
    return [store for store in stores if not agents.isdisjoint(map(_owner_of, _list_claims(store)))]


def _remove_owners(store: str, agents: set[str]) -> None:
    """Remove the claims of some agents. If there are no others, mark the whole store for deletion in one step."""
    claims = _list_claims(store)
    removed = [name for name in claims if _owner_of(name) in agents]
    if removed and removed == claims:
        os.rename(store, f"{store}.{os.urandom(4).hex()}{_DELETED_SUFFIX}")
    else:
        for name in removed:
            os.unlink(f"{store}/{name}")
