"""Takes snapshots of a project before a turn's first write and after its last, and restores them for undo.

This module decides when. The work is done by `toolhost.tools.snapshot`, in the project's own sandbox. There it reads
nothing that is hidden from tools, and no link that a tool has made can lead it to write elsewhere.
"""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import shutil
import time
import weakref
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.config.tools import ToolMeta
from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.messages.undo import (
    MAX_CHANGED_PATHS,
    ApplyCheckpoint,
    Checkpoint,
    DiffCheckpoints,
    FileChanges,
    FinishCheckpoint,
    FinishedCheckpoint,
    RecoverFiles,
)
from protocol.system import paths
from protocol.text import decode_utf8, replace_surrogates, truncate_line
from protocol.workspace import Workspace
from toolhost import git_mirror
from toolhost.folder_watcher import FolderWatcher
from toolhost.locks import LockRequest
from toolhost.paths import beneath, within, within_any
from toolhost.registry import ResolvedTool
from toolhost.runner import Runner
from toolhost.tools.snapshot import objects, periods
from toolhost.write_log import WriteLog, Writer, WriterTable

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 120
_DAY_SECONDS = 86400
_RETENTION_SECONDS = 14 * _DAY_SECONDS
_MAX_OPEN_CHECKPOINTS = 1000
"""Only an agent that is killed in mid-turn leaves one open for good."""
_MAX_ERROR_CHARS = 3000
_YOLO_MARKER = b"yolo"


@dataclass(slots=True)
class _OpenCheckpoint:
    """A turn's checkpoint, from its first call that can write until the turn ends."""

    first_snapshot: asyncio.Task[list[str] | OllieError]
    """Its result is the paths that the snapshot leaves out, or the reason why there is none."""
    edited_paths: set[str] = field(default_factory=set)
    """The files that calls have said they will write, relative to the project's root."""
    write_log: WriteLog | None = None
    """Set once there is a snapshot."""


class SnapshotManager:
    """Tracks the checkpoints of running turns, and handles the requests to finish and to apply one."""

    def __init__(self, bus: Bus, runner: Runner) -> None:
        self._bus = bus
        self._runner = runner
        self._open: dict[Checkpoint, _OpenCheckpoint] = {}
        """Oldest first."""
        self._writers = WriterTable()
        self._store_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        """Only one process at a time works on a project's store."""
        self._last_cleanup = 0.0

    def prepare_call(self, caller: Caller, lock: LockRequest) -> asyncio.Task[Any] | None:
        """Return the task that saves what a call may overwrite, or None if there is nothing to wait for.

        A snapshot that fails does not keep the tool from running.
        """
        if not caller.checkpoint or not _can_write(caller, lock):
            return None

        checkpoint = Checkpoint(caller.checkpoint, caller.workspace.root)
        if checkpoint not in self._open:
            if len(self._open) >= _MAX_OPEN_CHECKPOINTS:
                self._close(next(iter(self._open)))
            self._open[checkpoint] = _OpenCheckpoint(self._bus.spawn(self._take_first_snapshot(caller, checkpoint)))
        state = self._open[checkpoint]

        named = lock.paths if lock.has_path else []
        inside = [path for path in named if beneath(path, checkpoint.root) and "/.git/" not in path]
        if new_paths := {path[len(checkpoint.root) + 1 :] for path in inside} - state.edited_paths:
            state.edited_paths |= new_paths
            return self._bus.spawn(self._add_if_skipped(caller, checkpoint, state, new_paths))
        return None if state.first_snapshot.done() else state.first_snapshot

    def track_call(self, caller: Caller, lock: LockRequest) -> contextlib.AbstractContextManager[None]:
        """Count a call as a writer while the block runs. One without a checkpoint matters to other agents' turns."""
        if not _can_write(caller, lock):
            return contextlib.nullcontext()
        return self._writers.counting(_describe_writer(caller, lock, is_background=False))

    def track_background(self, caller: Caller, lock: LockRequest, ended: asyncio.Event) -> None:
        """Count a background process as a writer until it has ended."""
        if _can_write(caller, lock):
            writer = _describe_writer(caller, lock, is_background=True)
            self._writers.add(writer)
            self._bus.spawn(ended.wait()).add_done_callback(lambda _: self._writers.remove(writer))

    def store_lock(self, store: str) -> asyncio.Lock:
        """Return the lock that is held while a process works on a store."""
        return self._store_locks.setdefault(store, asyncio.Lock())

    @handles
    async def finish_checkpoint(self, request: FinishCheckpoint) -> FinishedCheckpoint | None:
        """Take a turn's last snapshot. Return its checkpoint, or None if the turn changed nothing."""
        # The agent's directory may have changed since the turn wrote, so look for the key in every project.
        checkpoints = {checkpoint for checkpoint in self._open if checkpoint.key == request.checkpoint.key}
        checkpoints.add(request.checkpoint)
        changed = []
        for checkpoint in checkpoints:
            if finished := await self._take_last_snapshot(request.session, checkpoint):
                changed.append(finished)
        if len(changed) > 1:
            return FinishedCheckpoint(
                replace(changed[0].checkpoint, error="it wrote in more than one working directory")
            )
        return changed[0] if changed else None

    @handles
    async def apply_checkpoint(self, request: ApplyCheckpoint) -> str:
        """Run the step that the request names on a finished checkpoint. It completes even if the asker goes away."""
        arguments = {
            "partly": request.partly,
            "doubtful": request.with_doubtful,
            "later_keys": " ".join(request.later_keys),
        }
        step = self._run_step(request.session, request.checkpoint, request.step, **arguments)
        if request.step != "diff":
            step = self.as_writer(request.checkpoint.root, step)
        return replace_surrogates(await self._bus.shielded(step))

    @handles
    async def diff_checkpoints(self, request: DiffCheckpoints) -> str:
        """Return the changes of several turns as one patch."""
        project = Checkpoint(key="", root=request.root, yolo=request.yolo, former_root=request.former_root)
        turns = {"finished": " ".join(request.finished), "running": " ".join(request.running)}
        return replace_surrogates(await self._run_step(request.session, project, "series", **turns))

    @handles
    async def recover_files(self, request: RecoverFiles) -> str:
        """List or put back what is kept for a project. It completes even if the asker goes away."""
        project = Checkpoint(key="", root=request.root, yolo=request.yolo, former_root=request.former_root)
        step = self._run_step(request.session, project, "recover", path=request.path)
        if request.path:
            step = self.as_writer(request.root, step)
        return replace_surrogates(await self._bus.shielded(step))

    async def as_writer(self, root: str, step: Awaitable[Any]) -> Any:
        """Run a step that changes the project, so that no running turn takes those changes for its own."""
        with self._writers.counting(Writer([root])):
            return await step

    async def _take_first_snapshot(self, caller: Caller, checkpoint: Checkpoint) -> list[str] | OllieError:
        if time.time() - self._last_cleanup > _DAY_SECONDS:
            self._last_cleanup = time.time()
            await asyncio.to_thread(_delete_expired)

        state = self._open[checkpoint]
        checkpoint = replace(checkpoint, yolo=caller.yolo)
        kept_since = int(time.time() - _RETENTION_SECONDS)
        try:
            skipped, folders = await self._run_step(caller.session, checkpoint, "begin", kept_since=kept_since)
        except OllieError as error:
            return error
        try:
            with open(_marker_path(checkpoint), "wb") as marker:
                marker.write(_YOLO_MARKER if caller.yolo else b"")
        except OSError as error:
            log.warning("cannot record that a turn has a snapshot: %s", error)

        watcher = None
        try:
            watcher = await asyncio.to_thread(FolderWatcher, checkpoint.root, folders)
        except OSError as error:
            log.info("cannot watch %s, so undo goes by files' times alone: %s", checkpoint.root, error)
        state.write_log = WriteLog(
            path=_log_path(checkpoint), root=checkpoint.root, key=checkpoint.key, watcher=watcher
        )
        self._writers.open_log(state.write_log)
        return list(skipped)

    async def _add_if_skipped(
        self, caller: Caller, checkpoint: Checkpoint, state: _OpenCheckpoint, files: set[str]
    ) -> None:
        """Add the files that a call is about to write to the first snapshot, if that left them out."""
        skipped = await asyncio.shield(state.first_snapshot)
        if isinstance(skipped, OllieError):
            return
        for path in sorted(files):
            if skipped != ["."] and not within_any(path, skipped):
                continue
            try:
                await self._run_step(caller.session, replace(checkpoint, yolo=caller.yolo), "keep", path=path)
            except OllieError as error:
                log.warning("cannot add %s to a snapshot, so undo will not restore it: %s", path, error)

    async def _take_last_snapshot(self, session: str, checkpoint: Checkpoint) -> FinishedCheckpoint | None:
        """Close a checkpoint. Return it, with an error if it cannot be undone, or None if nothing was changed."""
        state = self._close(checkpoint)  # There is none if the turn began under an earlier tool host.
        was_logged = bool(state and state.write_log)
        if state and state.first_snapshot.done() and isinstance(outcome := state.first_snapshot.result(), OllieError):
            return FinishedCheckpoint(replace(checkpoint, error=str(outcome)))

        try:
            with open(_marker_path(checkpoint), "rb") as marker:
                checkpoint = replace(checkpoint, yolo=marker.read() == _YOLO_MARKER)
        except OSError:
            if not was_logged:  # No call has written, perhaps because the turn was stopped during its snapshot.
                return None
        try:
            changes = await self._run_step(session, checkpoint, "end", interrupted=not was_logged)
        except OllieError as error:
            return FinishedCheckpoint(replace(checkpoint, error=str(error)))
        with contextlib.suppress(OSError):
            os.unlink(_log_path(checkpoint))
        if not changes:
            return None
        files, has_others = changes
        listed = tuple(map(replace_surrogates, files[:MAX_CHANGED_PATHS]))
        return FinishedCheckpoint(checkpoint, FileChanges(listed, incomplete=has_others or len(files) > len(listed)))

    def _close(self, checkpoint: Checkpoint) -> _OpenCheckpoint | None:
        """Stop tracking a turn, and return what was known of it."""
        state = self._open.pop(checkpoint, None)
        if state:
            state.first_snapshot.cancel()
            if state.write_log:
                self._writers.close_log(state.write_log)
        return state

    async def _run_step(self, session: str, checkpoint: Checkpoint, step: str, **arguments: object) -> Any:
        """Run the snapshot program once, and return the JSON on its last line. Raise OllieError if it fails."""
        output = bytearray()
        store = store_path(checkpoint.former_root or checkpoint.root)
        async with self.store_lock(store):
            try:
                store = os.path.realpath(paths.make_private_dir(store))
                if step == "begin":
                    await asyncio.to_thread(git_mirror.update, checkpoint.root, store)
                git_dirs = [] if checkpoint.former_root else _outside_git_dirs(store, checkpoint.root, step)
                meta = ToolMeta(grants={"rw": [store, *git_dirs]})
                program = ResolvedTool(name="snapshot", meta=meta, argv=[], shipped_tool="snapshot")
                caller = Caller(session=session, agent="", workspace=Workspace.at(checkpoint.root), environment={})
                stdin = json.dumps({"store": store, "key": checkpoint.key, "step": step, **arguments}).encode()
                status = await self._runner.run_to_completion(
                    caller, program, stdin, output.extend, timeout=_TIMEOUT_SECONDS, confined=not checkpoint.yolo
                )
            except TimeoutError:
                raise OllieError(f"the project could not be read in {_TIMEOUT_SECONDS} s") from None
            except OSError as error:
                raise OllieError(f"cannot keep snapshots in {store}: {error.strerror}") from None
        if status:
            message = truncate_line(decode_utf8(output), _MAX_ERROR_CHARS)
            raise OllieError(message or "the process that reads the project was killed")
        return json.loads(output.splitlines()[-1])


def _can_write(caller: Caller, lock: LockRequest) -> bool:
    return not caller.read_only and lock.scope != "read"


def _describe_writer(caller: Caller, lock: LockRequest, is_background: bool) -> Writer:
    places = lock.paths if lock.has_path else [caller.workspace.root]
    return Writer(places=places, key=caller.checkpoint, is_background=is_background)


def store_path(root: str) -> str:
    """Return the directory that holds a project's snapshots."""
    return paths.state("undo", hashlib.sha256(os.fsencode(root)).hexdigest()[:16])


def _outside_git_dirs(store: str, root: str, step: str) -> list[str]:
    """Return the git directories outside a project in which a step may have to restore history.

    The turn's tools could write them, but the sandbox no longer grants one that has stopped looking like a repository.
    """
    if step not in ("undo", "recover"):
        return []
    return [mirror.git_dir for mirror in objects.list_mirrors(store) if not within(mirror.git_dir, root)]


def _log_path(checkpoint: Checkpoint) -> str:
    return periods.log_path(store_path(checkpoint.root), checkpoint.key)


def _marker_path(checkpoint: Checkpoint) -> str:
    """Return the file that tells a restarted tool host, without running a process, that a turn has a snapshot.

    Its content says whether the snapshot was taken without the sandbox.
    """
    return f"{store_path(checkpoint.root)}/{checkpoint.key}.turn"


def _delete_expired() -> None:
    """Delete old markers, and the whole store of a project in which no turn has written for a long time."""
    try:
        for store in list(os.scandir(paths.state("undo"))):
            files = [file for file in os.scandir(store) if file.is_file()]
            expired = [file for file in files if time.time() - file.stat().st_mtime > _RETENTION_SECONDS]
            if files and expired == files:
                shutil.rmtree(store)
            else:
                for file in expired:
                    os.unlink(file)
    except FileNotFoundError:
        pass  # No turn has written yet, or a file was deleted meanwhile.
    except OSError as error:
        log.warning("cannot delete old snapshots: %s", error)
