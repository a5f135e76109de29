"""The resident that holds a project's language servers, and answers the calls' questions.

Its working directory is the project. Each call's line arrives on its standard input.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
from collections.abc import Awaitable, Callable

from protocol.errors import ConfigError
from toolhost import registry
from toolhost.tools.common.call import ToolError
from toolhost.tools.lsp import problems, queries, rename, servers
from toolhost.tools.lsp.client import LARGEST, WAIT_SECONDS
from toolhost.tools.lsp.queries import Inquiry, Question
from toolhost.tools.lsp.rpc import Declined, Gone
from toolhost.tools.lsp.servers import Spec
from toolhost.tools.lsp.source import Ruler, Source
from toolhost.tools.lsp.workspace import Workspace

_TOOLS: dict[str, Callable[[Inquiry], Awaitable[object]]] = {
    "hover": queries.hover,
    "definition": queries.definition,
    "references": queries.references,
    "completion": queries.completion,
    "rename": rename.rename,
    "symbols": queries.symbols,
    "diagnostics": problems.diagnostics,
    "edited": problems.edited,
}
_QUESTION_BYTES = 16 * LARGEST  # JSON spells a character in up to 12 bytes.


class Seat:
    """The place of one server. Questions take turns at it, and start a server if none is there."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._turn = asyncio.Lock()
        self._workspace: Workspace | None = None
        self._greeting: asyncio.Task[None]
        self._expiry: asyncio.TimerHandle | None = None

    def is_warm(self, spec: Spec) -> bool:
        workspace = self._workspace
        return bool(workspace and workspace.spec == spec and not workspace.server.peer.gone)

    async def answer(self, spec: Spec, question: Question) -> object:
        async with self._turn:
            if self._expiry:
                self._expiry.cancel()
            try:
                if self.is_warm(spec):
                    with contextlib.suppress(Gone):  # It may have died of something else, so try a new one.
                        return await self._put(question)
                if question.tool == "edited":
                    return ""
                await self._start(spec)
                return await self._put(question)
            finally:
                self._expiry = asyncio.get_running_loop().call_later(self._idle_seconds, self.end)

    def end(self) -> None:
        if self._workspace:
            self._workspace.server.peer.end("was ended")

    async def ended(self) -> None:
        if self._workspace:
            await self._workspace.server.peer.ended()

    async def _start(self, spec: Spec) -> None:
        self.end()
        workspace = Workspace(spec)
        await workspace.server.start()
        self._workspace = workspace
        # A task of its own, so that the handshake goes on if the call that began it is stopped.
        self._greeting = asyncio.create_task(workspace.greet())

    async def _put(self, question: Question) -> object:
        workspace = self._workspace
        assert workspace
        spec, server = workspace.spec, workspace.server
        try:
            async with asyncio.timeout(spec.timeout):
                try:
                    await asyncio.shield(self._greeting)
                except Exception:
                    self.end()
                    raise
                workspace.tidy()
                workspace.notice_changes()
                inquiry = Inquiry(workspace, question)
                await server.until(lambda: not server.loading)
                await workspace.catch_up(but=question.path)
                if question.tool != "edited":
                    await workspace.show(question.path, inquiry.source.text)
                return await _TOOLS[question.tool](inquiry)
        except TimeoutError:
            if await server.is_at_work():
                raise ToolError(f"{spec.name} is still reading the project; try again in a while") from None
            self.end()
            raise ToolError(
                f"{spec.name} did not answer in {spec.timeout:g} s, and was ended; try again, "
                f"or have the user raise its `timeout` in {servers.FILE}"
            ) from None
        finally:
            workspace.hide_litter(question.path)


class Keeper:
    def __init__(self) -> None:
        self._idle_seconds = float(os.environ.get("OLLIE_IDLE_SECONDS", "inf"))
        self._directories = os.environ.get("OLLIE_TOOLS", "\n".join(registry.directories())).split("\n")
        self._seats: dict[str, Seat] = {}

    async def answer(self, line: bytes) -> bytes:
        try:
            reply = {"result": await self._answer(Question(**json.loads(line)))}
        except (ToolError, ConfigError) as error:
            reply = {"failure": str(error)}
        return json.dumps(reply).encode() + b"\n"

    async def close(self) -> None:
        for seat in self._seats.values():
            seat.end()
            await seat.ended()

    async def _answer(self, question: Question) -> object:
        spec = servers.choose(servers.load(self._directories), question.path)
        seat = self._seats.setdefault(spec.name, Seat(self._idle_seconds))
        try:
            if question.tool != "edited":
                Source.read(question.path).position(question.line, question.column, Ruler())
                return await seat.answer(spec, question)
            if not seat.is_warm(spec):
                return ""
            return await asyncio.wait_for(seat.answer(spec, question), WAIT_SECONDS)
        except TimeoutError:
            return "[Diagnostics are pending; lsp_diagnostics will give them.]"
        except Gone as error:
            raise ToolError(f"{spec.name} {error}; try again, or {servers.cure([spec])} anew") from None
        except Declined as error:
            raise ToolError(f"{spec.name} declines: {error}") from None
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ToolError(f"{spec.name} gave an answer that makes no sense ({error!r:.200})") from None


async def _attend(keeper: Keeper, fd: int) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=fd), limit=_QUESTION_BYTES)
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        if (line := await reader.readline()).endswith(b"\n"):
            answer, hang_up = asyncio.create_task(keeper.answer(line)), asyncio.create_task(reader.read(1))
            await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
            hang_up.cancel()
            if not answer.cancel():
                writer.write(answer.result())
                await writer.drain()


async def _serve() -> None:
    keeper, desk = Keeper(), socket.socket(fileno=0)
    calls: set[asyncio.Task[None]] = set()
    closed = asyncio.Event()

    def admit() -> None:
        data, fds, _, _ = socket.recv_fds(desk, 1, 1)
        if not data:
            closed.set()
        for fd in fds:
            calls.add(call := asyncio.create_task(_attend(keeper, fd)))
            call.add_done_callback(calls.discard)

    asyncio.get_running_loop().add_reader(0, admit)
    await closed.wait()
    await keeper.close()


def answer_once(line: bytes) -> bytes:
    async def answer() -> bytes:
        keeper = Keeper()
        try:
            return await keeper.answer(line)
        finally:
            await keeper.close()

    return asyncio.run(answer())


def main() -> None:
    if sys.argv[1:] or os.isatty(0):
        sys.exit("ollie-lsp is started by Ollie's tool host; to try a server by hand, see `ollie-tool --help`")
    asyncio.run(_serve())
