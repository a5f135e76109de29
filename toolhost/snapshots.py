"""Has the project's files recorded before a turn's first write and after its last, and put back on request.

The work is `toolhost.tools.snapshot`'s, in the project's own sandbox: it reads nothing that is closed to tools, and
no link that a tool has laid can lead it to write elsewhere.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from protocol.bus import Bus, handles
from protocol.config.tools import ToolMeta
from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.messages.undo import ApplyCheckpoint, Checkpoint, FinishCheckpoint
from protocol.system import linux, paths
from protocol.text import decode_utf8, replace_surrogates, truncate_line
from protocol.workspace import Workspace
from toolhost.locks import Claim
from toolhost.paths import beneath, within_any
from toolhost.registry import Runnable
from toolhost.runner import Runner

_SECONDS = 120
_DAY = 86400
_KEPT_SECONDS = 14 * _DAY
_MOST_TURNS = 1000


@dataclass(slots=True)
class Recording:
    """One turn, from its first call that can write."""

    begun: asyncio.Task[list[str] | OllieError]
    """The first snapshot. It gives the paths that it leaves out."""
    written: set[str] = field(default_factory=set)
    writers: int = 0
    lulls: list[tuple[int, int]] = field(default_factory=list)
    """When none of its calls could write, in nanoseconds."""
    quiet_since: int = 0

    def end_lull(self, end: int) -> None:
        if not self.writers and 0 < self.quiet_since < end:
            self.lulls.append((self.quiet_since, end))


class Snapshots:
    def __init__(self, bus: Bus, runner: Runner) -> None:
        self._bus, self._runner = bus, runner
        self._recordings: dict[Checkpoint, Recording] = {}
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._swept = 0.0

    @contextlib.contextmanager
    def around(self, caller: Caller, claim: Claim, background: bool) -> Iterator[asyncio.Task[Any] | None]:
        """Gives what a call must wait for before it writes. A snapshot that fails keeps no tool from running."""
        if not caller.checkpoint or caller.read_only or claim.scope == "read":
            yield None
            return
        point = Checkpoint(caller.checkpoint, caller.workspace.root)
        if point not in self._recordings:
            if len(self._recordings) >= _MOST_TURNS:  # Of agents that were killed in mid-turn.
                del self._recordings[next(iter(self._recordings))]
            self._recordings[point] = Recording(self._bus.spawn(self._begin(caller, point)))
        recording = self._recordings[point]
        recording.end_lull(linux.coarse_time_ns())
        recording.writers += 1
        try:
            yield self._preparation(caller, point, recording, claim)
        finally:
            recording.writers -= not background  # That may write for the rest of the turn.
            recording.quiet_since = time.time_ns()

    def _preparation(
        self, caller: Caller, point: Checkpoint, recording: Recording, claim: Claim
    ) -> asyncio.Task[Any] | None:
        if claim.named and beneath(claim.path, point.root) and "/.git/" not in claim.path:
            path = claim.path[len(point.root) + 1 :]
            if path not in recording.written:
                recording.written.add(path)
                return self._bus.spawn(self._keep(caller, point, recording, path))
        return None if recording.begun.done() else recording.begun

    @handles
    async def seal(self, request: FinishCheckpoint) -> Checkpoint | None:
        """The agent's working directory may have changed since the turn wrote."""
        points = {point for point in self._recordings if point.key == request.checkpoint.key}
        sealed = [await self._seal(request.session, point) for point in points | {request.checkpoint}]
        changed = [point for point in sealed if point]
        if len(changed) > 1:
            return replace(changed[0], error="it wrote in more than one working directory")
        return changed[0] if changed else None

    async def _seal(self, session: str, point: Checkpoint) -> Checkpoint | None:
        recording, known = self._recordings.pop(point, None), {}
        if recording:
            recording.end_lull(time.time_ns() + _SECONDS * 10**9)
            known = {"paths": "\0".join(recording.written), "lulls": json.dumps(recording.lulls)}
        begun = recording.begun if recording else None
        if begun and begun.cancel():  # The turn was stopped before any call could write.
            return None
        if begun and isinstance(refusal := begun.result(), OllieError):
            return replace(point, error=str(refusal))
        try:
            with open(_marker(point), "rb") as file:
                point = replace(point, yolo=file.read() == b"yolo")
        except OSError:
            if not begun:
                return None
        try:
            return point if await self._run(session, point, "end", **known) else None
        except OllieError as error:
            return replace(point, error=str(error))

    @handles
    async def revisit(self, request: ApplyCheckpoint) -> str:
        work = self._run(request.session, request.checkpoint, request.step, partly=request.partly)
        return replace_surrogates(await self._bus.shielded(work))

    async def _begin(self, caller: Caller, point: Checkpoint) -> list[str] | OllieError:
        if time.time() - self._swept > _DAY:
            self._swept = time.time()
            await asyncio.to_thread(_sweep)
        point, since = replace(point, yolo=caller.yolo), int(time.time() - _KEPT_SECONDS)
        try:
            skipped: list[str] = await self._run(caller.session, point, "begin", kept_since=since)
        except OllieError as error:
            return error
        # It tells this host's next life, without starting a process, that the turn has a snapshot.
        with contextlib.suppress(OSError), open(_marker(point), "wb") as file:
            file.write(b"yolo" * caller.yolo)
        return skipped

    async def _keep(self, caller: Caller, point: Checkpoint, recording: Recording, path: str) -> None:
        """A file that the snapshot leaves out is added when a tool says that it will write it."""
        skipped = await asyncio.shield(recording.begun)
        if isinstance(skipped, list) and (skipped == ["."] or within_any(path, skipped)):
            try:
                await self._run(caller.session, replace(point, yolo=caller.yolo), "keep", paths=path)
            except OllieError:
                recording.written.discard(path)  # Or it would pass for a new file, and undo would delete it.

    async def _run(self, session: str, point: Checkpoint, step: str, **more: object) -> Any:
        output, store = bytearray(), _store(point.root)
        async with self._turns.setdefault(store, asyncio.Lock()):
            try:
                store = os.path.realpath(paths.make_private_dir(store))
                tool = Runnable("snapshot", ToolMeta(grants={"rw": [store]}), [], warm="snapshot")
                caller = Caller(session, "", Workspace.at(point.root), {})
                arguments = json.dumps({"store": store, "key": point.key, "step": step, **more})
                status = await self._runner.complete(
                    caller, tool, arguments.encode(), output.extend, _SECONDS, confined=not point.yolo
                )
            except TimeoutError:
                raise OllieError(f"the project could not be read in {_SECONDS} s") from None
            except OSError as error:
                raise OllieError(f"cannot keep snapshots in {store}: {error.strerror}") from None
        if status:
            raise OllieError(
                truncate_line(decode_utf8(output), 3000) or "the process that reads the project was killed"
            )
        return json.loads(output.splitlines()[-1])


def _store(project: str) -> str:
    return paths.state("undo", hashlib.sha256(os.fsencode(project)).hexdigest()[:16])


def _marker(point: Checkpoint) -> str:
    return f"{_store(point.root)}/{point.key}.turn"


def _sweep() -> None:
    """Delete old markers, and the stores of projects in which no turn has written for long."""
    with contextlib.suppress(OSError):
        for store in list(os.scandir(paths.state("undo"))):
            files = list(os.scandir(store))
            old = [file for file in files if time.time() - file.stat().st_mtime > _KEPT_SECONDS]
            if files and old == files:
                shutil.rmtree(store)
            else:
                for file in old:
                    os.unlink(file)
