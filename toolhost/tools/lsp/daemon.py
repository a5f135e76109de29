"""`ollie-lsp`: the resident that holds a project's language servers, and answers the tool calls' requests.

Its working directory is the project. For each call, the tool host passes it a connected socket over standard input.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
from collections.abc import Awaitable, Callable

from protocol.errors import ConfigError
from protocol.system import paths
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.jsonrpc import PeerClosedError, PeerResponseError
from toolhost.tools.lsp import diagnostics, navigation, rename
from toolhost.tools.lsp.client import EDIT_CHECK_SECONDS, MAX_FILE_BYTES
from toolhost.tools.lsp.config import CONFIG_FILE, LspServerConfig, choose_server, install_remedy, load_server_configs
from toolhost.tools.lsp.query import LspQuery, LspRequest
from toolhost.tools.lsp.source import ColumnMetric, LspSource
from toolhost.tools.lsp.workspace import LspWorkspace

_EDITED = "edited"
"""The request that follows an edit. It never starts a server, and waits only briefly."""
_HANDLERS: dict[str, Callable[[LspQuery], Awaitable[object]]] = {
    "hover": navigation.hover,
    "definition": navigation.definition,
    "references": navigation.references,
    "completion": navigation.completion,
    "symbols": navigation.symbols,
    "rename": rename.plan_rename,
    "diagnostics": diagnostics.check_file,
    _EDITED: diagnostics.check_edit,
}
_MAX_REQUEST_BYTES = 16 * MAX_FILE_BYTES  # A request may hold a whole file, and JSON takes up to 12 bytes a character.


class ServerSlot:
    """Runs one configured server on demand. It gives it one request at a time, and stops it when it is idle."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._lock = asyncio.Lock()
        self._workspace: LspWorkspace | None = None
        self._handshake: asyncio.Task[None]
        self._idle_timer: asyncio.Task[None] | None = None

    def is_running(self, config: LspServerConfig) -> bool:
        """Return whether the server is alive, and was started with this very config."""
        workspace = self._workspace
        return workspace is not None and workspace.config == config and not workspace.server.peer.close_reason

    async def answer(self, config: LspServerConfig, request: LspRequest) -> object:
        """Answer a request, and start or replace the server first if need be."""
        async with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            try:
                if self.is_running(config):
                    # If an old server dies now, this request need not be the cause, so a new one gets a try.
                    with contextlib.suppress(PeerClosedError):
                        return await self._run_request(request)
                if request.tool == _EDITED:
                    return ""
                await self._start(config)
                return await self._run_request(request)
            finally:
                self._idle_timer = asyncio.create_task(self._shut_down_when_idle())

    async def close(self) -> None:
        """Shut the server down, if there is one."""
        async with self._lock:
            await self._shut_down()

    async def _shut_down_when_idle(self) -> None:
        await asyncio.sleep(self._idle_seconds)
        await self.close()

    async def _shut_down(self) -> None:
        if self._workspace:
            await self._workspace.server.shut_down()

    def _kill(self) -> None:
        if self._workspace:
            self._workspace.server.peer.close("was ended")

    async def _start(self, config: LspServerConfig) -> None:
        await self._shut_down()
        workspace = LspWorkspace(config)
        await workspace.server.start()
        self._workspace = workspace
        # The handshake is a task of its own, so that it goes on if the call that began it is cancelled.
        self._handshake = asyncio.create_task(workspace.initialize())

    async def _run_request(self, request: LspRequest) -> object:
        workspace = self._workspace
        assert workspace
        config = workspace.config
        try:
            async with asyncio.timeout(config.timeout):
                await self._finish_handshake()
                query = await _prepare_query(workspace, request)
                return await _HANDLERS[request.tool](query)
        except TimeoutError:
            if await workspace.server.is_busy():
                raise ToolError(f"{config.name} is still reading the project; try again in a while") from None
            self._kill()
            raise ToolError(
                f"{config.name} did not answer in {config.timeout:g} s, and was ended; try again, "
                f"or have the user raise its `timeout` in {CONFIG_FILE}"
            ) from None
        finally:
            workspace.ignore_index_directories(request.path)

    async def _finish_handshake(self) -> None:
        try:
            await asyncio.shield(self._handshake)
        except Exception:
            self._kill()
            raise


class LspDaemon:
    """Routes each request to the server for its file, and turns errors into replies."""

    def __init__(self) -> None:
        self._idle_seconds = float(os.environ.get("OLLIE_IDLE_SECONDS", "inf"))
        self._config_directories = _config_directories()
        self._slots: dict[str, ServerSlot] = {}

    async def answer(self, line: bytes) -> bytes:
        """Return the reply to one encoded request."""
        try:
            request = LspRequest(**json.loads(line))
            reply = {"result": await self._route(request)}
        except (ToolError, ConfigError) as error:
            reply = {"failure": str(error)}
        return json.dumps(reply).encode() + b"\n"

    async def close(self) -> None:
        """Shut every server down."""
        await asyncio.gather(*(slot.close() for slot in self._slots.values()))

    async def _route(self, request: LspRequest) -> object:
        config = choose_server(load_server_configs(self._config_directories), request.path)
        slot = self._slots.setdefault(config.name, ServerSlot(self._idle_seconds))
        try:
            if request.tool != _EDITED:
                # Check the file and the position first, so that a bad request starts no server.
                LspSource.read(request.path).to_position(request.line, request.column, ColumnMetric())
                return await slot.answer(config, request)
            if not slot.is_running(config):
                return ""
            return await asyncio.wait_for(slot.answer(config, request), EDIT_CHECK_SECONDS)
        except TimeoutError:
            return "[Diagnostics are pending; lsp_diagnostics will give them.]"
        except PeerClosedError as error:
            raise ToolError(f"{config.name} {error}; try again, or {install_remedy([config])} anew") from None
        except PeerResponseError as error:
            raise ToolError(f"{config.name} declines: {error}") from None
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ToolError(f"{config.name} gave an answer that makes no sense ({error!r:.200})") from None


def answer_once(line: bytes) -> bytes:
    """Answer one request in this process, with a server that is started for it alone."""

    async def answer() -> bytes:
        daemon = LspDaemon()
        try:
            return await daemon.answer(line)
        finally:
            await daemon.close()

    return asyncio.run(answer())


def main() -> None:
    """Serve calls until the tool host closes standard input."""
    if sys.argv[1:] or os.isatty(0):
        sys.exit("ollie-lsp is started by Ollie's tool host; to try a server by hand, see `ollie-tool --help`")
    asyncio.run(_serve())


def _config_directories() -> list[str]:
    """Return the tool directories that the tool host names, or the standard ones for a tool that is run by hand."""
    if "OLLIE_TOOLS" in os.environ:
        return os.environ["OLLIE_TOOLS"].split("\n")
    return [paths.config("tools"), paths.shipped("data", "tools")]


async def _prepare_query(workspace: LspWorkspace, request: LspRequest) -> LspQuery:
    """Bring the server up to date with the disk. After an edit, the edited file is left to `check_edit`."""
    workspace.close_old_documents()
    workspace.poll_changes()
    query = LspQuery(workspace, request)
    await workspace.server.wait_until(lambda: not workspace.server.loading)
    await workspace.sync_outdated(except_path=request.path)
    if request.tool != _EDITED:
        await workspace.send_text(request.path, query.source.text, is_saved=True)
    return query


async def _serve() -> None:
    daemon = LspDaemon()
    host_socket = socket.socket(fileno=0)
    host_closed = asyncio.Event()
    calls: set[asyncio.Task[None]] = set()

    def accept_call() -> None:
        data, fds, _, _ = socket.recv_fds(host_socket, bufsize=1, maxfds=1)
        if not data:
            asyncio.get_running_loop().remove_reader(0)
            host_closed.set()
        for fd in fds:
            call = asyncio.create_task(_serve_call(daemon, fd))
            calls.add(call)
            call.add_done_callback(calls.discard)

    asyncio.get_running_loop().add_reader(0, accept_call)
    await host_closed.wait()
    await daemon.close()


async def _serve_call(daemon: LspDaemon, fd: int) -> None:
    """Answer the one request on a call's socket. If the call hangs up first, cancel the work."""
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=fd), limit=_MAX_REQUEST_BYTES)
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        line = await reader.readline()
        if not line.endswith(b"\n"):
            return

        reply = asyncio.create_task(daemon.answer(line))
        hang_up = asyncio.create_task(reader.read(1))
        await asyncio.wait([reply, hang_up], return_when=asyncio.FIRST_COMPLETED)
        hang_up.cancel()
        if reply.done():
            writer.write(reply.result())
            await writer.drain()
        else:
            reply.cancel()
