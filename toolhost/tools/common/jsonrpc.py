"""JSON-RPC 2.0 with a child process, over its standard input and output.

The child is not trusted: it may crash, send garbage or flood its output, and each of those closes the peer with a
reason. Each message is framed by a `Content-Length` header; only `_send` and `_read_message` know that.
"""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from protocol.text import decode_utf8, strip_ansi, truncate_line

_MAX_MESSAGE_BYTES = 32 << 20
_MAX_UNPROMPTED_BYTES = 128 << 20
"""How much the child may write after our last request or notification."""
_MIN_COUNTED_BYTES = 1024
"""A message counts as at least this much, because a flood of tiny ones costs time, if not memory."""
_STDERR_TAIL_BYTES = 400
_READ_BYTES = 1 << 16
_CONTENT_LENGTH = re.compile(rb"(?i)content-length: *(\d{1,18})")
_METHOD_NOT_FOUND = -32601


class PeerClosedError(Exception):
    """The child is no longer running. The message reads on from its name, as in "clangd exited"."""


class PeerResponseError(Exception):
    """The child has answered a request with an error."""

    def __init__(self, code: object, message: object) -> None:
        super().__init__(truncate_line(str(message), 1000))
        self.code = code


class PeerCallbacks(NamedTuple):
    """What the protocol on top of JSON-RPC does when something happens."""

    on_message: Callable[[str, Any], Any]
    """Takes the method and the parameters of a request or a notification, and returns the result. It raises KeyError
    for a method that it does not know."""
    on_cancel: Callable[[int], None]
    """Takes the id of a request of ours that is no longer awaited."""
    on_close: Callable[[], None]


class JsonRpcPeer:
    """Our end of the connection to one child process."""

    def __init__(self, process: Process, protocol_name: str, callbacks: PeerCallbacks) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin = process.stdin
        self._protocol_name = protocol_name
        self._callbacks = callbacks
        self._request_ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._unprompted_bytes = 0
        self._stderr_tail = b""
        self.close_reason = ""
        """Why the peer was closed. It is empty while the child runs."""
        self._stderr_reader = asyncio.create_task(self._read_stderr(process.stderr))
        self._stdout_reader = asyncio.create_task(self._read_stdout(process.stdout))

    @classmethod
    async def start(cls, argv: list[str], protocol_name: str, callbacks: PeerCallbacks) -> Self:
        """Start the child in a process group of its own. `protocol_name` is for error messages."""
        process = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
        return cls(process, protocol_name, callbacks)

    def notify(self, method: str, params: object) -> None:
        """Send a notification. After the peer is closed, this does nothing."""
        self._unprompted_bytes = 0
        self._send(method=method, params=params)

    async def request(self, method: str, params: object) -> Any:
        """Send a request and return its result, or raise `PeerResponseError` or `PeerClosedError`."""
        if self.close_reason:
            raise PeerClosedError(self.close_reason)
        self._unprompted_bytes = 0
        request_id = next(self._request_ids)
        self._pending[request_id] = asyncio.get_running_loop().create_future()
        self._send(id=request_id, method=method, params=params)
        try:
            return await self._pending[request_id]
        except asyncio.CancelledError:
            self._callbacks.on_cancel(request_id)
            raise
        finally:
            del self._pending[request_id]

    def close_input(self) -> None:
        """Close the child's standard input, once it has read what was sent."""
        self._stdin.close()

    def close(self, reason: str) -> None:
        """Kill the child's process group, and fail the pending requests. Only the first reason is kept."""
        if self.close_reason:
            return
        self.close_reason = reason
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._stdin.close()
        for response in self._pending.values():
            if not response.done():
                response.set_exception(PeerClosedError(reason))
        self._callbacks.on_close()

    async def wait_closed(self) -> None:
        """Wait up to a second for the child to be reaped."""
        await asyncio.wait([self._stdout_reader], timeout=1)

    def _send(self, **message: object) -> None:
        if not self.close_reason and not self._stdin.is_closing():
            if message.get("params", ()) is None:  # JSON-RPC lets it be left out, but not be null.
                del message["params"]
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            self._stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    async def _read_message(self, stdout: asyncio.StreamReader) -> Any:
        header = _CONTENT_LENGTH.search(await stdout.readuntil(b"\r\n\r\n"))
        if not header:
            raise ValueError("no Content-Length")
        size = int(header[1])
        self._count_output(size, limit=_MAX_MESSAGE_BYTES)
        body = await stdout.readexactly(size)
        return json.loads(body.decode(errors="replace"))

    async def _read_stdout(self, stdout: asyncio.StreamReader) -> None:
        try:
            while not self.close_reason:
                self._dispatch(await self._read_message(stdout))
                await asyncio.sleep(0)  # While the buffer is full, the reads above never yield.
        except asyncio.IncompleteReadError:
            await asyncio.wait([self._stderr_reader], timeout=0.2)
            stderr = " ".join(strip_ansi(decode_utf8(self._stderr_tail)).split())
            self.close(f"exited, and its last words were: {stderr}" if stderr else "exited")
        except (asyncio.LimitOverrunError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.close(f"sent something that is not the {self._protocol_name}")

        while await stdout.read(_READ_BYTES):  # asyncio closes only a pipe that has been read to its end.
            pass
        await self._process.wait()

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(_READ_BYTES):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            self._count_output(len(data), limit=_MAX_UNPROMPTED_BYTES)

    def _count_output(self, size: int, limit: int) -> None:
        """Close the peer if this piece of output is over `limit`, or if the child is flooding."""
        self._unprompted_bytes += max(size, _MIN_COUNTED_BYTES)
        if size > limit or self._unprompted_bytes > _MAX_UNPROMPTED_BYTES:
            self.close("flooded its output, and was ended")

    def _dispatch(self, message: dict[str, Any]) -> None:
        if "method" in message:
            self._handle_request(message)
        else:
            self._handle_response(message)

    def _handle_request(self, message: dict[str, Any]) -> None:
        try:
            reply = {"result": self._callbacks.on_message(message["method"], message.get("params"))}
        except KeyError:
            reply = {"error": {"code": _METHOD_NOT_FOUND, "message": "not supported"}}
        if "id" in message:  # A notification has no id, and gets no reply.
            self._send(id=message["id"], **reply)

    def _handle_response(self, message: dict[str, Any]) -> None:
        response = self._pending.get(message.get("id", 0))
        if not response or response.done():
            return
        if error := message.get("error"):
            response.set_exception(PeerResponseError(error.get("code"), error.get("message")))
        else:
            response.set_result(message.get("result"))
