"""JSON-RPC 2.0 with an editor, one message to a line. Each request is handled in a thread of its own."""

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
from protocol import encoding
from protocol.errors import NotFound, OllieError
from protocol.text import replace_surrogates, truncate_line

Json = dict[str, Any]
T = TypeVar("T")

# The error codes of JSON-RPC, and the one that ACP adds.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002

MAX_LINE_BYTES = 64 << 20


class AcpError(OllieError):
    """An error that the editor gets with a particular JSON-RPC code."""

    def __init__(self, message: str, code: int = INVALID_PARAMS) -> None:
        super().__init__(message)
        self.code = code


@dataclass(eq=False)
class EditorRequest:
    """A request or a notification from the editor."""

    id: object
    method: str
    params: Any
    cancelled: threading.Event = field(default_factory=threading.Event)
    after_response: Callable[[], object] | None = None
    """A handler may set this. It runs in a new thread once the response has been sent."""

    def parse_params(self, params_type: type[T]) -> T:
        """Convert the parameters to a type, or raise `AcpError` if they do not fit it."""
        try:
            return msgspec.convert({} if self.params is None else self.params, params_type)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise AcpError(f"invalid params of {self.method}: {error}") from None


RequestHandler = Callable[[EditorRequest], Json]
NotificationHandler = Callable[[EditorRequest], None]


class EditorConnection:
    """This end of the JSON-RPC connection. Any thread may send on it."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._output_lock = threading.Lock()
        self._request_ids = itertools.count(1)
        self._response_callbacks: dict[object, Callable[[Any], object]] = {}
        self.running: dict[EditorRequest, threading.Thread] = {}
        """The editor's requests that have no response yet, with the thread of each."""

    def notify(self, method: str, **params: object) -> None:
        """Send a notification."""
        self._send(method=method, params=params)

    def send_request(self, method: str, on_response: Callable[[Any], object], **params: object) -> int:
        """Send a request and return its id. `on_response` gets the result, or None for an error, in a new thread."""
        request_id = next(self._request_ids)
        self._response_callbacks[request_id] = on_response
        self._send(id=request_id, method=method, params=params)
        return request_id

    def cancel_request(self, request_id: int) -> None:
        """Take back a request that the editor has not answered yet. A late response is ignored."""
        if self._response_callbacks.pop(request_id, None):
            self.notify("$/cancel_request", requestId=request_id)

    def serve(
        self,
        source: BinaryIO,
        request_handlers: Mapping[str, RequestHandler],
        notification_handlers: Mapping[str, NotificationHandler],
    ) -> None:
        """Read and dispatch messages until the input ends.

        Notifications are handled in this thread and in order, so that a cancellation cannot overtake its request.
        """
        while line := source.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                _skip_rest_of_line(source)
                self._send_error(
                    None, INVALID_REQUEST, f"a message holds at most {MAX_LINE_BYTES >> 20} MiB; send less"
                )
                continue
            message = self._parse_message(line) if line.strip() else None
            if not message:
                continue

            if "method" not in message:
                self._handle_response(message)
                continue
            request = EditorRequest(id=message.get("id"), method=message["method"], params=message.get("params"))
            if "id" in message:
                self._start_request(request, request_handlers)
            else:
                self._handle_notification(request, notification_handlers)

    def _parse_message(self, line: bytes) -> Json | None:
        """Return a valid message, or else send the error and return None."""
        try:
            parsed = json.loads(encoding.decode(line))
        except (ValueError, RecursionError) as error:
            self._send_error(None, PARSE_ERROR, f"a line is not JSON ({error}); send one message to a line")
            return None

        message: Json = parsed if isinstance(parsed, dict) else {}
        message_id = message.get("id")
        has_valid_id = type(message_id) in (int, str, type(None))  # `isinstance` would accept a bool.
        if "method" in message:
            has_valid_body = isinstance(message["method"], str)
        else:
            has_valid_body = "result" in message or "error" in message
        if has_valid_id and has_valid_body and message.get("jsonrpc") == "2.0":
            return message

        remedy = 'send one object with "jsonrpc": "2.0", a method, and a string or an integer for an id'
        self._send_error(message_id if has_valid_id else None, INVALID_REQUEST, f"invalid request; {remedy}")
        return None

    def _handle_response(self, message: Json) -> None:
        if on_response := self._response_callbacks.pop(message.get("id"), None):
            start_thread(on_response, message.get("result"))

    def _handle_notification(self, notification: EditorRequest, handlers: Mapping[str, NotificationHandler]) -> None:
        try:
            if notification.method == "$/cancel_request":
                for request in list(self.running):
                    if request.id == notification.parse_params(dict).get("requestId"):
                        request.cancelled.set()
            elif notification.method in handlers:
                handlers[notification.method](notification)
        except OllieError as error:
            console.warn(error)

    def _start_request(self, request: EditorRequest, handlers: Mapping[str, RequestHandler]) -> None:
        if request.method not in handlers:
            message = f"no method {truncate_line(request.method)!r}; known: {', '.join(handlers)}"
            self._send_error(request.id, METHOD_NOT_FOUND, message)
            return
        thread = threading.Thread(target=self._respond, args=(request, handlers[request.method]), daemon=True)
        self.running[request] = thread
        thread.start()

    def _respond(self, request: EditorRequest, handler: RequestHandler) -> None:
        try:
            self._send(id=request.id, result=handler(request))
            if request.after_response:
                start_thread(request.after_response)
        except AcpError as error:
            self._send_error(request.id, error.code, str(error))
        except NotFound as error:
            self._send_error(request.id, RESOURCE_NOT_FOUND, str(error))
        except (OllieError, OSError) as error:
            self._send_error(request.id, INTERNAL_ERROR, str(error))
        except Exception as error:  # Even after a bug, the editor must not wait for ever.
            traceback.print_exc()
            message = f"a fault in Ollie ({type(error).__name__}); stderr has the details"
            self._send_error(request.id, INTERNAL_ERROR, message)
        finally:
            del self.running[request]

    def _send_error(self, request_id: object, code: int, message: str) -> None:
        self._send(id=request_id, error={"code": code, "message": message})

    def _send(self, **fields: object) -> None:
        text = json.dumps({"jsonrpc": "2.0", **fields}, ensure_ascii=False, separators=(",", ":"))
        line = replace_surrogates(text).encode() + b"\n"
        # A failed write means that the editor has left, and `serve` is about to see the end of its input.
        with self._output_lock, contextlib.suppress(OSError):
            self._output.write(line)
            self._output.flush()


def start_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    """Run a function in a daemon thread. If it raises an `OllieError`, print that as a warning."""

    def run() -> None:
        try:
            function(*arguments)
        except OllieError as error:
            console.warn(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _skip_rest_of_line(source: BinaryIO) -> None:
    while chunk := source.readline(1 << 20):
        if chunk.endswith(b"\n"):
            return
