"""JSON-RPC with a child process, which may crash, babble or flood."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from typing import Any, Self

from protocol.text import decode_utf8, strip_ansi, truncate_line

_MESSAGE_BYTES = 32 << 20
_FLOOD_BYTES = 128 << 20
"""What a server may send without having been sent anything of ours."""
_LAST_WORDS = 400
_LENGTH = re.compile(rb"(?i)content-length: *(\d{1,18})")
_UNKNOWN_METHOD = -32601


class Gone(Exception):
    """The server is no more. The message completes a sentence about it."""


class Declined(Exception):
    def __init__(self, code: object, message: object) -> None:
        super().__init__(truncate_line(str(message), 1000))
        self.code = code


class Peer:
    def __init__(self, process: Process, hear: Callable[[str, Any], Any]) -> None:
        """`hear` takes the server's requests and notifications, and raises KeyError at one it does not know."""
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input, self._hear = process, process.stdin, hear
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._unasked = 0
        self._last_words = b""
        self.gone = ""
        self._complaints = asyncio.create_task(self._read_complaints(process.stderr))
        self._messages = asyncio.create_task(self._read_messages(process.stdout))

    @classmethod
    async def start(cls, argv: list[str], hear: Callable[[str, Any], Any]) -> Self:
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        return cls(await asyncio.create_subprocess_exec(*argv, **pipes, process_group=0), hear)

    def tell(self, method: str, params: object) -> None:
        self._unasked = 0
        self._send(method=method, params=params)

    async def ask(self, method: str, params: object) -> Any:
        if self.gone:
            raise Gone(self.gone)
        id, self._unasked = next(self._ids), 0
        self._waiting[id] = asyncio.get_running_loop().create_future()
        self._send(id=id, method=method, params=params)
        try:
            return await self._waiting[id]
        except asyncio.CancelledError:
            self.tell("$/cancelRequest", {"id": id})
            raise
        finally:
            del self._waiting[id]

    def end(self, why: str) -> None:
        if self.gone:
            return
        self.gone = why
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._input.close()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(Gone(why))
        self._hear("exit", None)

    async def ended(self) -> None:
        await asyncio.wait([self._messages], timeout=1)

    def _send(self, **message: object) -> None:
        if not self.gone and not self._input.is_closing():
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            self._input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    async def _read_messages(self, stream: asyncio.StreamReader) -> None:
        try:
            while not self.gone:
                length = _LENGTH.search(await stream.readuntil(b"\r\n\r\n"))
                if not length:
                    raise ValueError("no Content-Length")
                self._count(size := int(length[1]), _MESSAGE_BYTES)
                self._take(json.loads((await stream.readexactly(size)).decode(errors="replace")))
                await asyncio.sleep(0)  # A full buffer would never make this loop yield.
        except asyncio.IncompleteReadError:
            await asyncio.wait([self._complaints], timeout=0.2)
            words = " ".join(strip_ansi(decode_utf8(self._last_words)).split())
            self.end(f"exited{words and f', and its last words were: {words}'}")
        except (asyncio.LimitOverrunError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.end("sent something that is not the Language Server Protocol")
        while await stream.read(1 << 16):  # asyncio closes only a pipe that was read to its end.
            pass
        await self._process.wait()

    async def _read_complaints(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self._last_words = (self._last_words + data)[-_LAST_WORDS:]
            self._count(len(data), _FLOOD_BYTES)

    def _count(self, size: int, most: int) -> None:
        self._unasked += max(size, 1024)  # A flood of tiny messages costs time, if not memory.
        if size > most or self._unasked > _FLOOD_BYTES:
            self.end("flooded its output, and was ended")

    def _take(self, message: dict[str, Any]) -> None:
        if "method" in message:
            try:
                reply = {"result": self._hear(message["method"], message.get("params"))}
            except KeyError:
                reply = {"error": {"code": _UNKNOWN_METHOD, "message": "not supported"}}
            if "id" in message:
                self._send(id=message["id"], **reply)
        elif (answer := self._waiting.get(message.get("id", 0))) and not answer.done():
            if error := message.get("error"):
                answer.set_exception(Declined(error.get("code"), error.get("message")))
            else:
                answer.set_result(message.get("result"))
