"""The link's handlers for background processes, which may be on either machine."""

import contextlib
import os
from typing import NamedTuple, TypeVar

import msgspec

from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages import TOOLHOST, Request
from protocol.messages.toolhost import (
    AwaitProc,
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
from protocol.system import disk, paths
from toolhost.output import MAX_TAIL_BYTES
from toolhost.remote.client import RemoteClient, sanitize_text
from toolhost.remote.relay import AgentKey

R = TypeVar("R")


class _ProcKey(NamedTuple):
    """The ids that identify a background process."""

    session: str
    agent: str
    id: str


class RemoteProcs:
    """Passes each request about a background process to the tool host that runs it.

    A remote process may use the file tree while it runs. The list of those is kept on disk, because a restarted link
    could not trust the remote machine to say which agents have that right.
    """

    def __init__(self, bus: Bus, client: RemoteClient) -> None:
        self._bus = bus
        self._client = client
        self._path = paths.state("links", client.link_id)
        self._running: set[_ProcKey] = set()
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._path, "rb") as file:
            for key in msgspec.json.decode(file.read(), type=list[_ProcKey]):
                self.track(AgentKey(key.session, key.agent), key.id)

    def track(self, agent: AgentKey, proc_id: str) -> None:
        """Let a remote process use the file tree as its agent, until it ends."""
        key = _ProcKey(agent.session, agent.agent, proc_id)
        if key not in self._running:
            self._running.add(key)
            self._save()
            self._client.relay.grant(agent)
            self._bus.spawn(self._release_at_exit(key))

    @handles
    async def list_procs(self, request: ListProcs) -> list[ProcInfo]:
        """Return an agent's processes on the remote machine, and then those on this one."""
        remote_procs = await self._client.ask(request)
        local_procs = await self._bus.ask(TOOLHOST, request)
        return remote_procs + local_procs

    @handles
    async def read_proc(self, request: ReadProc) -> tuple[bytes, int]:
        """Wait for more of a process's output, even through an outage."""
        return await self._ask_host_of(request.agent, request.id, request, persistent=True)

    @handles
    async def read_proc_tail(self, request: ReadProcTail) -> OutputTail:
        """Return the last lines of a process's output."""
        tail = await self._ask_host_of(request.agent, request.id, request)
        return OutputTail(sanitize_text(tail.text, MAX_TAIL_BYTES), tail.size)

    @handles
    async def await_proc(self, request: AwaitProc) -> tuple[ProcInfo, str]:
        """Wait for a process to end, even through an outage."""
        proc, output = await self._ask_host_of(request.agent, request.id, request, persistent=True)
        return proc, sanitize_text(output)

    @handles
    async def poll_proc(self, request: PollProc) -> tuple[ProcInfo, str]:
        """Wait for a process, even through an outage, and return its new output."""
        proc, output = await self._ask_host_of(request.agent, request.id, request, persistent=True)
        return proc, sanitize_text(output)

    @handles
    async def write_proc(self, request: WriteProc) -> None:
        """Type into a process. This waits out an outage too: if it failed, the input might still arrive."""
        await self._ask_host_of(request.agent, request.id, request, persistent=True)

    @handles
    async def signal_proc(self, request: SignalProc) -> None:
        """Send a process a signal."""
        await self._ask_host_of(request.agent, request.id, request)

    @handles
    async def dismiss_proc(self, request: DismissProc) -> None:
        """End a process and forget it."""
        await self._ask_host_of(request.agent, request.id, request)

    async def _ask_host_of(self, agent: str, proc_id: str, request: Request[R], persistent: bool = False) -> R:
        """Ask the local tool host if it has the process, and otherwise the remote one."""
        local_procs = await self._bus.ask(TOOLHOST, ListProcs(agent))
        if any(proc.id == proc_id for proc in local_procs):
            return await self._bus.ask(TOOLHOST, request)
        return await self._client.ask(request, persistent)

    async def _release_at_exit(self, key: _ProcKey) -> None:
        # This open request also tells the remote server that it has work, so that it waits out a long outage.
        with contextlib.suppress(OllieError):
            await self._client.ask(AwaitProc(key.agent, key.id), persistent=True)
        self._client.relay.release(AgentKey(key.session, key.agent))
        self._running.remove(key)
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError, disk.DiskError):
            paths.make_private_dir(os.path.dirname(self._path))
            disk.write_atomic(self._path, msgspec.json.encode(self._running))
