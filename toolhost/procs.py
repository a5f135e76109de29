"""Background processes: tool calls that keep running after they have been answered. They are the tree's `proc/`."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from protocol.bus import Bus, handles
from protocol.errors import ActorDied, NotFound, OllieError
from protocol.messages.toolhost import AwaitProc, Caller, DismissProc, ListProcs, ProcInfo, ReadProc, SignalProc
from toolhost.launcher.client import Execution
from toolhost.output import OutputBuffer

MAX_RUNNING = 32
"""For each agent."""
_MAX_ENDED = 64
"""For each agent."""
_RECENT_OUTPUT_BYTES = 1 << 20
_EXPIRY_SECONDS = 600
"""How long a process that has ended is kept after it was last asked about."""
_SIGNAL_EXIT_BASE = 128
"""Shells report death by signal N as exit code 128 + N."""


class HostedProcess:
    """One background process, with its output."""

    execution: Execution
    """Set by the call, as soon as it has started the process."""

    def __init__(self, id: str, command: str, caller: Caller, tmp: str) -> None:
        self.info = ProcInfo(id=id, command=command, started=time.time())
        self.caller = caller
        self.output = OutputBuffer(tmp)
        self.result_text = ""
        """What the model is told, once the process has ended."""
        self.ended = asyncio.Event()
        self.last_used = time.monotonic()
        self._recent_output = bytearray()
        """The end of the raw output, for readers that follow it."""
        self._output_size = 0
        self._changed = asyncio.Event()

    def append_output(self, data: bytes) -> None:
        """Add the next piece of output, and wake its readers."""
        self.output.append(data)
        self._recent_output += data
        del self._recent_output[:-_RECENT_OUTPUT_BYTES]
        self._output_size += len(data)
        self._changed.set()
        self._changed.clear()

    async def read_output(self, offset: int) -> tuple[bytes, int]:
        """Wait for output past `offset`, and return it with the next offset. It is empty at the end."""
        while offset >= self._output_size and not self.ended.is_set():
            await self._changed.wait()
        first_kept = self._output_size - len(self._recent_output)
        if offset < first_kept:
            note = f"[... {first_kept - offset:,} bytes were not kept ...]\n".encode()
            return note + self._recent_output, self._output_size
        return bytes(self._recent_output[offset - first_kept :]), self._output_size

    async def record_exit(self, exit_status: Awaitable[int], render_result: Callable[[int], str]) -> None:
        """Wait for the process to end, and record how it did."""
        try:
            status = await exit_status
            self.info.exit = status if status >= 0 else _SIGNAL_EXIT_BASE - status
            if self.info.status == "running":
                self.info.status = "exited" if status >= 0 else "killed"
            self.result_text = render_result(status)
        except OllieError as error:
            self.info.status = "interrupted"
            if not isinstance(error, ActorDied):
                self.append_output(f"cannot start it: {error}\n".encode("utf-8", "replace"))
            self.result_text = self.output.render()
        self.last_used = time.monotonic()
        self.ended.set()
        self._changed.set()

    async def dismiss(self) -> None:
        """End the process without its agent being prompted, and wait until it is gone."""
        self.info.status = "dismissed"
        self.execution.stop()
        await self.ended.wait()


class ProcessTable:
    """Holds every agent's background processes, and handles the requests about them."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._processes: dict[tuple[str, str], HostedProcess] = {}
        """By agent and process id, oldest first."""

    def get(self, agent: str, id: str) -> HostedProcess | None:
        """Return a process, if it is still in the table."""
        return self._processes.get((agent, id))

    def has_room(self, agent: str) -> bool:
        """Return whether an agent may start another process."""
        running = [process for process in self._list_for(agent) if not process.ended.is_set()]
        return len(running) < MAX_RUNNING

    def add(self, process: HostedProcess, exit_status: Awaitable[int], render_result: Callable[[int], str]) -> None:
        """Track a process that has just started. `render_result` turns its status into the text for the model."""
        agent = process.caller.agent
        ended = [other for other in self._list_for(agent) if other.ended.is_set()]
        for oldest in ended[:-_MAX_ENDED]:
            del self._processes[agent, oldest.info.id]
        key = (agent, process.info.id)
        self._processes[key] = process
        self._bus.spawn(self._expire_after(key, process.record_exit(exit_status, render_result)))

    async def remove_all(self, agent: str = "", session: str = "") -> None:
        """End and forget every process of an agent, or of a session."""
        keys = [
            key
            for key, process in self._processes.items()
            if process.caller.agent == agent or process.caller.session == session
        ]
        await asyncio.gather(*[self._processes.pop(key).dismiss() for key in keys])

    @handles
    async def list_processes(self, request: ListProcs) -> list[ProcInfo]:
        """Return an agent's processes, apart from those that were dismissed."""
        return [process.info for process in self._list_for(request.agent) if process.info.status != "dismissed"]

    @handles
    async def read_output(self, request: ReadProc) -> tuple[bytes, int]:
        """Wait for a process's output past an offset."""
        return await self._use(request.agent, request.id).read_output(request.offset)

    @handles
    async def wait(self, request: AwaitProc) -> tuple[ProcInfo, str]:
        """Wait for a process to end, and return its status with the text for the model."""
        process = self._use(request.agent, request.id)
        await process.ended.wait()
        return process.info, process.result_text

    @handles
    async def signal(self, request: SignalProc) -> None:
        """Signal a running process's group."""
        process = self._use(request.agent, request.id)
        if process.ended.is_set():
            raise OllieError("invalid request: the process has already ended")
        process.execution.signal(request.number)

    @handles
    async def dismiss(self, request: DismissProc) -> None:
        """End a process and hide it. It stays in the table, or its agent would think that a crash had lost it."""
        await self._use(request.agent, request.id).dismiss()

    def _list_for(self, agent: str) -> list[HostedProcess]:
        return [process for process in self._processes.values() if process.caller.agent == agent]

    def _use(self, agent: str, id: str) -> HostedProcess:
        """Return a process and postpone its expiry. Raise NotFound if there is none."""
        process = self.get(agent, id)
        if not process:
            raise NotFound("file not found: no such background process; proc/ lists them")
        process.last_used = time.monotonic()
        return process

    async def _expire_after(self, key: tuple[str, str], process_end: Awaitable[None]) -> None:
        """Wait for a process to end, and remove it once it has gone unused for long enough."""
        await process_end
        with contextlib.suppress(KeyError):  # It has been removed already.
            while (remaining := self._seconds_until_expiry(key)) > 0:
                await asyncio.sleep(remaining)
            del self._processes[key]

    def _seconds_until_expiry(self, key: tuple[str, str]) -> float:
        return self._processes[key].last_used + _EXPIRY_SECONDS - time.monotonic()
