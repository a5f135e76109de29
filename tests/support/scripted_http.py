"""A loopback HTTP server that gives prepared answers, byte for byte, and records what it was asked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class RecordedRequest(NamedTuple):
    """A request as the server received it."""

    method: str
    path: str
    headers: object
    body: bytes
    port: int
    """The client's, which tells its connections apart."""

    @property
    def json(self):
        return json.loads(self.body)


def whole(body, status=200, headers=None):
    """Return an answer that sends this body, as bytes or as JSON, with a Content-Length."""
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()

    def answer(http):
        http.begin(status, {"Content-Length": len(raw), **(headers or {})})
        if http.command != "HEAD":
            http.wfile.write(raw)

    return answer


def chunked(*pieces, then="end"):
    """Return an answer of these chunks. Then the body will `end`, the connection `drop` or the server `hang`."""

    def answer(http):
        http.begin(200, {"Transfer-Encoding": "chunked"})
        http.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces))
        {"end": lambda http: http.wfile.write(b"0\r\n\r\n"), "drop": drop, "hang": hang}[then](http)

    return answer


def drop(http):
    """Close the connection."""
    http.close_connection = True


def hang(http):
    """Say nothing until the client goes away."""
    http.server.hanging.set()
    with contextlib.suppress(OSError):
        http.rfile.read()
    http.server.abandoned.set()
    http.close_connection = True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(RecordedRequest(self.command, self.path, self.headers, body, self.client_address[1]))
        path = self.path.partition("?")[0]
        routes = self.server.routes
        answers = next((routes[end] for end in routes if path.endswith(end)), [whole(b"not found", 404)])
        (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    do_GET = do_HEAD = do_POST = do_CONNECT = _answer

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """The server. `on` sets its answers, and `asked` lists the requests that it has received."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.routes, self.asked = {}, []
        self.hanging, self.abandoned = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def on(self, path_end, *answers):
        """Give these answers in turn. The last one repeats."""
        self.routes[path_end] = list(answers)

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
