"""Decides which tool calls may run side by side, across all the agents on this host."""

import asyncio
from collections.abc import Collection, Sequence

from toolhost.paths import overlap, resolve


class LockRequest:
    """What one call may touch, and its place in the queue."""

    def __init__(
        self,
        scope: str,
        cwd: str,
        paths: Sequence[str],
        batch: object,
        grants: Sequence[tuple[str, object]] = (),
        ancestors: Collection[str] = (),
    ) -> None:
        """`scope` and `grants` are the tool's. `paths` are those that the call names."""
        self.batch = batch
        """Equal for the calls of one model reply."""
        self.ancestors = ancestors
        """For a sub-agent's call, the agents above it."""
        self.waiting_agent = ""
        """The call's agent, once the call has used the file tree. From then on it may be waiting for a sub-agent."""
        self.granted = asyncio.Event()

        self.has_path = bool(paths) and scope != "global"
        self.paths = [resolve(cwd, path) for path in paths] if self.has_path else [cwd]
        self.is_edit = scope == "write"
        # An edit that does not say where could write anywhere.
        self.scope = "global" if self.is_edit and not self.has_path else scope
        self._granted_paths = {pattern for _, pattern in grants}
        self._writable_grants = {pattern for access, pattern in grants if "w" in access}

    def conflicts(self, other: "LockRequest") -> bool:
        """Return whether the later of the two calls must wait for the earlier."""
        same_batch = self.batch == other.batch
        if same_batch and (self._writes_grant_of(other) or other._writes_grant_of(self)):
            return True  # One call stores a note, for example, and the next searches the notes.
        if self.scope == "read":
            return same_batch and self._reads_edit_of(other)
        if other.scope == "read":
            return same_batch and other._reads_edit_of(self)
        if "ordered" in (self.scope, other.scope):
            return same_batch
        return self._overlaps(other) or (same_batch and "global" in (self.scope, other.scope))

    def _overlaps(self, other: "LockRequest") -> bool:
        return any(overlap(path, other_path) for path in self.paths for other_path in other.paths)

    def _writes_grant_of(self, other: "LockRequest") -> bool:
        return not self._writable_grants.isdisjoint(other._granted_paths)

    def _reads_edit_of(self, other: "LockRequest") -> bool:
        """A read waits for no lock, but a reply that both edits a file and reads it means them in that order."""
        return self.has_path and other.is_edit and self._overlaps(other)


class LockTable:
    """The queue of calls. A request is granted when no earlier one conflicts with it, so none starves or overtakes."""

    def __init__(self) -> None:
        self._blockers: dict[LockRequest, set[LockRequest]] = {}
        """Every granted or queued request, with the earlier ones that it still waits for."""
        self._deferred: dict[LockRequest, list[LockRequest]] = {}
        """The parent calls that gave up their lock early, each with the calls of its batch that must still follow."""

    def enqueue(self, request: LockRequest) -> None:
        """Add a request. Its `granted` event is set when the call may run, which may be at once."""
        for parent_call in self._deferred:
            if self._defer_behind(request, parent_call):
                return
        self._blockers[request] = {earlier for earlier in self._blockers if request.conflicts(earlier)}
        if self._blockers[request]:
            self.avoid_deadlock()
        else:
            request.granted.set()

    def release(self, request: LockRequest) -> None:
        """Give up a lock, or a place in the queue. Doing so twice does no harm."""
        self._remove([request])
        for follower in self._deferred.pop(request, ()):
            if not follower.granted.is_set():  # It is set if the call was stopped meanwhile.
                self.enqueue(follower)

    def find_blockers(self, request: LockRequest) -> list[LockRequest]:
        """Return the requests that one is waiting for, oldest first."""
        blockers = self._blockers.get(request, ())
        return [earlier for earlier in self._blockers if earlier in blockers]

    def avoid_deadlock(self) -> None:
        """Release the lock of each call that may be waiting for a sub-agent, if a call of that sub-agent is queued.

        Otherwise neither could finish. The rest of the parent call's batch leaves the queue too, until that call ends.
        """
        queued = [request for request in self._blockers if not request.granted.is_set()]
        ancestors = {agent for request in queued for agent in request.ancestors}
        parent_calls = [request for request in self._blockers if request.waiting_agent in ancestors]
        for parent_call in parent_calls:
            self._deferred[parent_call] = []
            for request in queued:
                if request in self._blockers:
                    self._defer_behind(request, parent_call)
            self._remove([parent_call, *self._deferred[parent_call]])

    def _defer_behind(self, request: LockRequest, parent_call: LockRequest) -> bool:
        """Set a request aside until `parent_call` ends, and return True, if their batch's order requires that."""
        followers = self._deferred[parent_call]
        if request.batch != parent_call.batch:
            return False
        if not any(request.conflicts(earlier) for earlier in (parent_call, *followers)):
            return False
        followers.append(request)
        return True

    def _remove(self, requests: list[LockRequest]) -> None:
        """Take requests out of the queue, and grant those that were waiting only for them."""
        for request in requests:
            self._blockers.pop(request, None)
        for waiting, blockers in self._blockers.items():
            blockers.difference_update(requests)
            if not blockers:
                waiting.granted.set()
