"""Background processes: tool calls that keep running after they have been answered. They are the tree's `proc/`."""

import asyncio
import collections
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable

from protocol.bus import Bus, handles
from protocol.errors import ActorDied, NotFound, OllieError
from protocol.messages.toolhost import (
    AwaitProc,
    Caller,
    DismissProc,
    ListProcs,
    OutputTail,
    PollProc,
    ProcInfo,
    ReadProc,
    ReadProcTail,
    SignalProc,
    WriteProc,
)
from toolhost import results, screen
from toolhost.launcher.client import Execution
from toolhost.output import OutputBuffer, render_tail
from toolhost.terminal import Terminal

MAX_RUNNING = 32
"""For each agent."""
_MAX_ENDED = 64
"""For each agent."""
_RECENT_OUTPUT_BYTES = 1 << 20
_EXPIRY_SECONDS = 600
"""How long a process that has ended is kept after it was last asked about."""
_QUIET_SECONDS = 0.25
"""A program that has printed nothing for this long is taken to have finished its answer."""
_SETTLE_SECONDS = 2
"""How long an answer may go on before a poll returns its first part."""
_REMEMBERED_WRITES = 256


class HostedProcess:
    """One background process, with its output."""

    execution: Execution
    """Set by the call, as soon as it has started the process."""

    terminal: Terminal | None = None
    """Also set by the call, if the process has one."""

    def __init__(self, id: str, command: str, caller: Caller, tmp: str, has_terminal: bool) -> None:
        self.info = ProcInfo(id=id, command=command, started=time.time())
        self.caller = caller
        self._new_buffer = functools.partial(OutputBuffer, tmp, has_terminal)
        self.output = self._new_buffer()
        """What the model has not been shown."""
        self.result_text = ""
        """What the model is told, once the process has ended."""
        self.ended = asyncio.Event()
        self.last_used = time.monotonic()
        self._recent_output = bytearray()
        """The end of the raw output, for readers that follow it."""
        self._output_size = 0
        self._changed = asyncio.Event()
        self._unfinished = b""
        """The start of a sequence or a character. It is kept out of `output`, so that a poll cannot cut it in two."""
        self._has_news = False
        """Whether there has been output since the last poll or input."""
        self._write_ids: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_WRITES)
        self._last_poll = ("", "")
        """The id of the last poll that took output, and that output."""

    def append_output(self, data: bytes) -> None:
        """Add the next piece of output, and wake its readers."""
        finished, self._unfinished = screen.split_unfinished(self._unfinished + data)
        self.output.append(finished)
        self._has_news = self._has_news or bool(finished)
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

    def tail(self) -> OutputTail:
        """Return the last lines of the output, whether or not the model has been shown them."""
        return render_tail(self._recent_output, self._output_size)

    def type(self, data: bytes, request_id: str) -> None:
        """Type into the process's terminal, unless this request has done so already."""
        if request_id in self._write_ids:
            return
        if self.ended.is_set():
            raise OllieError("invalid request: the process has already ended; read what it printed")
        if not self.terminal:
            raise OllieError("invalid request: the process has no input; start it again with `tty`")
        self.terminal.type(data)
        self._write_ids.append(request_id)
        self._has_news = False

    async def wait_for_answer(self) -> None:
        """Wait for new output, and then briefly for the rest of it. On a terminal, that ends with a prompt."""
        while not self._has_news and not self.ended.is_set():
            await self._changed.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                while not self.ended.is_set():
                    is_mid_answer = self.terminal and self._recent_output.endswith(b"\n")
                    async with asyncio.timeout(None if is_mid_answer else _QUIET_SECONDS):
                        await self._changed.wait()

    def take_output(self, request_id: str) -> str:
        """Return the text that the model has not been shown. A repeated request gets the same again."""
        last_id, last_text = self._last_poll
        text = last_text if request_id == last_id else ""
        if self.ended.is_set():
            return text + self.result_text
        text += self.output.render()
        self.output = self._new_buffer()
        self._has_news = False
        self._last_poll = (request_id, text)
        return text

    async def record_exit(self, exit_status: Awaitable[int], render_result: Callable[[int], str]) -> None:
        """Wait for the process to end, and record how it did."""
        try:
            status = await exit_status
            self.info.exit = results.exit_code(status)
            if self.info.status == "running":
                self.info.status = "exited" if status >= 0 else "killed"
            self.output.append(self._unfinished)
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

    def __init__(self, bus: Bus, find_caller: Callable[[str, str], Caller | None]) -> None:
        """`find_caller` takes the ids of an agent and of one of its running calls."""
        self._bus = bus
        self._find_caller = find_caller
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
    async def read_tail(self, request: ReadProcTail) -> OutputTail:
        """Return the last lines of a process's output."""
        return self._use(request.agent, request.id).tail()

    @handles
    async def wait(self, request: AwaitProc) -> tuple[ProcInfo, str]:
        """Wait for a process to end, and return its status with the text for the model."""
        process = self._use(request.agent, request.id)
        await process.ended.wait()
        return process.info, process.result_text

    @handles
    async def poll(self, request: PollProc) -> tuple[ProcInfo, str]:
        """Wait for a process as the request says, and return its status with the text that is new to the model."""
        process = self._use(request.agent, request.id)
        if request.until == "killed":
            process.execution.stop()
            await process.ended.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(request.timeout):
                await (process.wait_for_answer() if request.until == "answer" else process.ended.wait())
        return process.info, process.take_output(request.request)

    @handles
    async def write(self, request: WriteProc) -> None:
        """Type into a process. A tool may not do so if the process has rights that the tool's own call lacks."""
        process = self._use(request.agent, request.id)
        if request.call and not _has_rights_of(self._find_caller(request.agent, request.call), process.caller):
            raise OllieError("permission denied: the process has more rights than this call; start it again")
        process.type(request.data, request.request)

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


def _has_rights_of(caller: Caller | None, other: Caller) -> bool:
    """Return whether a call may do all that another could. An agent's rights can change from one turn to the next."""
    if not caller:
        return False
    if caller.yolo:
        return True
    return not other.yolo and (other.read_only or not caller.read_only)
