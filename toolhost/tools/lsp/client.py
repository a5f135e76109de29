"""A tool call's connection to the language-server daemon: one line of JSON each way.

The tools that edit files import this module, and the launcher preloads them, so it must stay light.
"""

import json
import os
import select
import stat

from protocol.system import tool_socket
from toolhost.tools.common.call import ToolError

MAX_FILE_BYTES = 4 << 20
"""No server is sent a larger file."""
EDIT_CHECK_SECONDS = 3.0
"""How long an edit waits for a server's diagnostics."""


def is_connected() -> bool:
    """Return whether the tool host has given this call a socket to the daemon."""
    try:
        return stat.S_ISSOCK(os.fstat(tool_socket.RESIDENT_FD).st_mode)
    except OSError:
        return False


def encode_request(tool: str, path: str, **details: object) -> bytes:
    """Return the line for a request. Its fields are those of `query.LspRequest`."""
    request = {"tool": tool, "path": os.path.realpath(path), "cwd": os.getcwd(), **details}
    return json.dumps(request).encode() + b"\n"


def exchange(request: bytes, timeout: float | None = None) -> bytes:
    """Send a request, and return as much of the reply as comes. Raise TimeoutError after `timeout` of silence."""
    fd = tool_socket.RESIDENT_FD
    os.set_blocking(fd, False)
    unsent = request
    chunks = [b""]
    try:
        while not chunks[-1].endswith(b"\n"):
            readable, writable, _ = select.select([fd], [fd] if unsent else [], [], timeout)
            if readable:
                chunk = os.read(fd, 1 << 20)
                if not chunk:
                    break
                chunks.append(chunk)
            elif writable:
                unsent = unsent[os.write(fd, unsent) :]
            else:
                raise TimeoutError
    except ConnectionError:
        return b""
    return b"".join(chunks)


def decode_reply(line: bytes) -> object:
    """Return the result in a reply, or raise ToolError with the daemon's message."""
    if not line.endswith(b"\n"):
        raise ToolError("the daemon of the language servers has died; try again, or see `ollie logs`")
    reply = json.loads(line)
    if "failure" in reply:
        raise ToolError(reply["failure"])
    return reply["result"]


def append_new_errors(report: str, path: str, before: str) -> str:
    """Add to an edit's report the errors that it has caused, if a server for the file is running already.

    `before` is the file's old text. The file has been saved by now, so nothing that goes wrong here may fail the call.
    """
    if not is_connected() or len(before) > MAX_FILE_BYTES:
        return report
    try:
        request = encode_request("edited", path, before=before)
        note = decode_reply(exchange(request, timeout=EDIT_CHECK_SECONDS + 1))
    except (ToolError, OSError, ValueError):
        return report
    return f"{report}\n{note}" if note else report
