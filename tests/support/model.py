"""A scripted Chat Completions server. Like a real one, it refuses a history whose calls lack results.

`script(...)` gives a prompt. Its steps answer in order, counted from the history, so a retry or a
restart gets the same step again. A step is text to say, a Call, a list of Calls, or a function of the
Exchange.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAG = re.compile(r"<job (\d+)>")


@dataclass
class Call:
    name: str
    arguments: dict | str


def call(name, /, **arguments):
    return Call(name, arguments)


def shell(cmd, **more):
    return Call("shell", {"cmd": cmd, **more})


def refuse(status, message, **headers):
    return lambda exchange: exchange.refuse(status, message, **headers)


def attempts(*steps):
    """Another step for each try at the same point. The last one repeats."""
    remaining = list(steps)
    return lambda exchange: exchange.play(remaining.pop(0) if remaining[1:] else remaining[0])


class Held:
    """Says `before`, then waits for `release()` before it goes on with `after`."""

    def __init__(self, after, before="", field="content"):
        self.after, self.before, self.field = after, before, field
        self.reached, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, exchange):
        if self.before:
            exchange.delta({self.field: self.before})
        self.reached.set()
        self._released.wait(100)
        exchange.play(self.after)


def broken_rule(messages):
    owed = []
    for message in messages:
        if message["role"] == "tool":
            if owed[:1] != [message["tool_call_id"]]:
                return "a result is out of place"
            del owed[0]
        elif owed:
            break
        elif not (message.get("content") or message.get("tool_calls")):
            return "a message is empty"
        for made in message.get("tool_calls") or ():
            owed.append(made["id"])
            if not isinstance(json.loads(made["function"]["arguments"]), dict):
                return "arguments are not an object"
    return "a call has no result" if owed else None


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._json(200, {"data": [{"id": "m"}, {"id": "other"}]})

    def do_POST(self):
        model, raw = self.server.model, self.rfile.read(int(self.headers["Content-Length"]))
        self.body, self.size, self._streaming = json.loads(raw), len(raw), False
        self.messages = self.body["messages"]
        job, position = model.locate(self.messages)
        model.record(job, self)
        if fault := broken_rule(self.messages):
            model.faults.append(fault)
            return self.refuse(400, fault)
        steps = model.scripts.get(job, ())
        return self.play(model.brain(self) or (steps[position] if position < len(steps) else "ok"))

    def play(self, step):
        if callable(step):
            return step(self)
        if isinstance(step, str):
            return self.finish_with({"content": step}, "stop")
        made = [
            {
                "index": index,
                "id": f"call_{next(self.server.model.numbers)}",
                "function": {
                    "name": each.name,
                    "arguments": each.arguments if isinstance(each.arguments, str) else json.dumps(each.arguments),
                },
            }
            for index, each in enumerate(step if isinstance(step, list) else [step])
        ]
        return self.finish_with({"tool_calls": made}, "tool_calls")

    def delta(self, *deltas):
        self._send(b"".join(_event({"choices": [{"delta": delta}]}) for delta in deltas))

    def finish_with(self, delta, reason, prompt_tokens=None):
        usage = {"prompt_tokens": prompt_tokens or self.size // 4, "completion_tokens": 5}
        last = _event({"choices": [{"delta": delta, "finish_reason": reason}], "usage": usage})
        self._send(last + b"data: [DONE]\n\n", end=b"0\r\n\r\n")

    def hang_up(self):
        self.close_connection = True

    def refuse(self, status, message, **headers):
        self._json(status, {"error": {"message": message}}, headers)

    def _send(self, data, end=b""):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        self.wfile.write(head * (not self._streaming) + b"%x\r\n%s\r\n%s" % (len(data), data, end))
        self._streaming = True

    def _json(self, status, value, headers=()):
        data = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name.replace("_", "-"), str(text))
        self.end_headers()
        self.wfile.write(data)


def _event(value):
    return b"data: " + json.dumps(value).encode() + b"\n\n"


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Agents are killed in the middle of answers on purpose."""


class Model:
    def __init__(self):
        self.scripts, self.faults, self.numbers = {}, [], itertools.count()
        self.brain = lambda exchange: None
        """Set it to choose steps by the request. None falls back to the script."""
        self._last, self._counts = {}, {}
        self._server = Server(("127.0.0.1", 0), Exchange)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def script(self, *steps):
        self.scripts[job := next(self.numbers)] = steps
        return f"please do <job {job}>"

    def locate(self, messages):
        for back, message in enumerate(reversed(messages)):
            if message["role"] == "user" and (jobs := TAG.findall(str(message["content"]))):
                return int(jobs[-1]), sum(m["role"] == "assistant" for m in messages[len(messages) - back :])
        return None, 0

    def record(self, job, exchange):
        self._last[job] = {**exchange.body, "headers": dict(exchange.headers)}
        self._counts[job] = self._counts.get(job, 0) + 1

    def count(self, prompt):
        return self._counts.get(int(TAG.search(prompt)[1]), 0)

    def request(self, prompt):
        """The last request made for a scripted prompt, with its headers."""
        return self._last.get(int(TAG.search(prompt)[1]))

    def results(self, prompt):
        """What the model was shown for each of that prompt's calls."""
        messages = self.request(prompt)["messages"]
        start = max(n for n, m in enumerate(messages) if m["role"] == "user" and prompt in m["content"])
        return [message["content"] for message in messages[start:] if message["role"] == "tool"]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
