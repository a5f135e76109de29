"""JSON-RPC 2.0, a message to a line. Each request is answered in a thread of its own."""

import contextlib
import itertools
import json
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import msgspec

from gateway9p.frontends import console
from protocol.errors import NotFound, OllieError
from protocol.text import replace_surrogates, truncate_line

Json = dict[str, Any]
T = TypeVar("T")

UNPARSED, INVALID, NO_METHOD, BAD_PARAMS, FAILED, NOT_FOUND = -32700, -32600, -32601, -32602, -32603, -32002
LINE_BYTES = 64 << 20


class Fault(OllieError):
    def __init__(self, message: str, code: int = BAD_PARAMS) -> None:
        super().__init__(message)
        self.code = code


@dataclass(eq=False)
class Request:
    id: object
    method: str
    params: Any
    cancelled: threading.Event = field(default_factory=threading.Event)
    afterwards: Callable[[], object] | None = None
    """Runs once the answer is out."""

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.convert({} if self.params is None else self.params, shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Fault(f"invalid params of {self.method}: {error}") from None


def background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    def run() -> None:
        try:
            work(*arguments)
        except OllieError as error:
            console.warn(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


class Peer:
    def __init__(self, out: BinaryIO) -> None:
        self._out, self._writing = out, threading.Lock()
        self._numbers = itertools.count(1)
        self._asked: dict[object, Callable[[Any], object]] = {}
        self.running: dict[Request, threading.Thread] = {}

    def _send(self, **message: object) -> None:
        line = replace_surrogates(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, separators=(",", ":")))
        with self._writing, contextlib.suppress(OSError):  # The editor has left, and its input ends next.
            self._out.write(line.encode() + b"\n")
            self._out.flush()

    def _refuse(self, id: object, code: int, message: str) -> None:
        self._send(id=id, error={"code": code, "message": message})

    def notify(self, method: str, **params: object) -> None:
        self._send(method=method, params=params)

    def ask(self, method: str, answered: Callable[[Any], object], **params: object) -> int:
        """`answered` gets the result, or None for an error."""
        self._asked[id := next(self._numbers)] = answered
        self._send(id=id, method=method, params=params)
        return id

    def withdraw(self, id: int) -> None:
        if self._asked.pop(id, None):
            self.notify("$/cancel_request", requestId=id)

    def serve(
        self,
        source: BinaryIO,
        methods: Mapping[str, Callable[[Request], Json]],
        notifications: Mapping[str, Callable[[Request], None]],
    ) -> None:
        """Until the input ends. Notifications are taken in order, so a cancel cannot overtake its request."""
        while line := source.readline(LINE_BYTES):
            if len(line) == LINE_BYTES and not line.endswith(b"\n"):
                while line and not line.endswith(b"\n"):
                    line = source.readline(1 << 20)
                self._refuse(None, INVALID, f"a message holds at most {LINE_BYTES >> 20} MiB; send less")
            elif line.strip() and (message := self._decode(line)):
                request = Request(message.get("id"), message.get("method", ""), message.get("params"))
                if "method" not in message:
                    if answered := self._asked.pop(request.id, None):
                        background(answered, message.get("result"))
                elif "id" not in message:
                    self._notice(request, notifications)
                elif request.method in methods:
                    thread = threading.Thread(target=self._answer, args=(request, methods), daemon=True)
                    self.running[request] = thread
                    thread.start()
                else:
                    known = ", ".join(methods)
                    self._refuse(request.id, NO_METHOD, f"no method {truncate_line(request.method)!r}; known: {known}")

    def _decode(self, line: bytes) -> Json | None:
        try:
            message = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError) as error:
            self._refuse(None, UNPARSED, f"a line is not JSON ({error}); send one message to a line")
            return None
        fields: Json = message if isinstance(message, dict) else {}
        usable = type(id := fields.get("id")) in (int, str, type(None))
        whole = isinstance(fields["method"], str) if "method" in fields else {"result", "error"} & set(fields)
        if usable and whole and fields.get("jsonrpc") == "2.0":
            return fields
        cure = 'send one object with "jsonrpc": "2.0", a method, and a string or an integer for an id'
        self._refuse(id if usable else None, INVALID, f"invalid request; {cure}")
        return None

    def _notice(self, request: Request, notifications: Mapping[str, Callable[[Request], None]]) -> None:
        try:
            if request.method == "$/cancel_request":
                for each in list(self.running):
                    if each.id == request.parse(dict).get("requestId"):
                        each.cancelled.set()
            elif request.method in notifications:
                notifications[request.method](request)
        except OllieError as error:
            console.warn(error)

    def _answer(self, request: Request, methods: Mapping[str, Callable[[Request], Json]]) -> None:
        try:
            self._send(id=request.id, result=methods[request.method](request))
            if request.afterwards:
                background(request.afterwards)
        except Fault as error:
            self._refuse(request.id, error.code, str(error))
        except (OllieError, OSError) as error:
            self._refuse(request.id, NOT_FOUND if isinstance(error, NotFound) else FAILED, str(error))
        except Exception as error:  # The editor must not wait for ever.
            traceback.print_exc()
            self._refuse(request.id, FAILED, f"a fault in Ollie ({type(error).__name__}); stderr has the details")
        finally:
            del self.running[request]
