"""Background processes: calls that go on after they have been answered."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from protocol.bus import Bus, handles
from protocol.errors import ActorDied, NotFound, OllieError
from protocol.messages.toolhost import AwaitProc, Caller, DismissProc, ListProcs, ProcInfo, ReadProc, SignalProc
from toolhost.launcher.client import Job
from toolhost.output import Output

KEPT_BYTES = 1 << 20
MOST_RUNNING = 32
MOST_ENDED = 64
FORGET_SECONDS = 600


class Process:
    job: Job

    def __init__(self, id: str, command: str, caller: Caller, tmp: str) -> None:
        self.facts, self.caller = ProcInfo(id, command, time.time()), caller
        self.output = Output(tmp)
        self.shown = ""
        """What the model is told, once it has ended."""
        self.ended = asyncio.Event()
        self.touched = time.monotonic()
        self._recent, self._size = bytearray(), 0
        self._news = asyncio.Event()

    def take(self, data: bytes) -> None:
        self.output.take(data)
        self._recent += data
        del self._recent[:-KEPT_BYTES]
        self._size += len(data)
        self._news.set()
        self._news.clear()

    async def read(self, offset: int) -> tuple[bytes, int]:
        while offset >= self._size and not self.ended.is_set():
            await self._news.wait()
        first = self._size - len(self._recent)
        if offset < first:
            note = f"[... {first - offset:,} bytes were not kept ...]\n".encode()
            return note + self._recent, self._size
        return bytes(self._recent[offset - first :]), self._size

    async def follow(self, ending: Awaitable[int], judge: Callable[[int], str]) -> None:
        try:
            status = await ending
            self.facts.exit = status if status >= 0 else 128 - status
            if self.facts.status == "running":
                self.facts.status = "exited" if status >= 0 else "killed"
            self.shown = judge(status)
        except OllieError as error:
            self.facts.status = "interrupted"
            if not isinstance(error, ActorDied):
                self.take(f"cannot start it: {error}\n".encode("utf-8", "replace"))
            self.shown = self.output.text()
        self.touched = time.monotonic()
        self.ended.set()
        self._news.set()


class Procs:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._all: dict[tuple[str, str], Process] = {}

    def _of(self, agent: str) -> list[Process]:
        return [process for process in self._all.values() if process.caller.agent == agent]

    def get(self, agent: str, id: str) -> Process | None:
        return self._all.get((agent, id))

    def has_room(self, agent: str) -> bool:
        return sum(not process.ended.is_set() for process in self._of(agent)) < MOST_RUNNING

    def add(self, process: Process, ending: Awaitable[int], judge: Callable[[int], str]) -> None:
        agent = process.caller.agent
        for old in [each for each in self._of(agent) if each.ended.is_set()][:-MOST_ENDED]:
            del self._all[agent, old.facts.id]
        self._all[agent, process.facts.id] = process
        self._bus.spawn(self._keep((agent, process.facts.id), process.follow(ending, judge)))

    async def _keep(self, key: tuple[str, str], running: Awaitable[None]) -> None:
        await running
        with contextlib.suppress(KeyError):
            while (left := self._all[key].touched + FORGET_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
            del self._all[key]

    async def end(self, agent: str = "", session: str = "") -> None:
        doomed = [
            key for key, each in self._all.items() if agent == each.caller.agent or session == each.caller.session
        ]
        await asyncio.gather(*[_dismiss(self._all.pop(key)) for key in doomed])

    def _find(self, agent: str, id: str) -> Process:
        if not (process := self.get(agent, id)):
            raise NotFound("file not found: no such background process; proc/ lists them")
        process.touched = time.monotonic()
        return process

    @handles
    async def list_all(self, request: ListProcs) -> list[ProcInfo]:
        return [process.facts for process in self._of(request.agent) if process.facts.status != "dismissed"]

    @handles
    async def read(self, request: ReadProc) -> tuple[bytes, int]:
        return await self._find(request.agent, request.id).read(request.offset)

    @handles
    async def wait(self, request: AwaitProc) -> tuple[ProcInfo, str]:
        process = self._find(request.agent, request.id)
        await process.ended.wait()
        return process.facts, process.shown

    @handles
    async def signal(self, request: SignalProc) -> None:
        process = self._find(request.agent, request.id)
        if process.ended.is_set():
            raise OllieError("invalid request: the process has already ended")
        process.job.signal(request.number)

    @handles
    async def dismiss(self, request: DismissProc) -> None:
        # It stays on file for now, or its agent would take it for one that a crash has lost.
        await _dismiss(self._find(request.agent, request.id))


async def _dismiss(process: Process) -> None:
    process.facts.status = "dismissed"
    process.job.stop()
    await process.ended.wait()
