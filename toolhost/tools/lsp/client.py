"""A call's end of its line to the keeper: a line of JSON each way."""

import json
import os
import select
import stat

from protocol.system import tool_socket
from toolhost.tools.common.call import ToolError


def connected() -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(tool_socket.RESIDENT_FD).st_mode)
    except OSError:
        return False


def ask(tool: str, path: str, seconds: float | None = None, **details: object) -> object:
    """Raises Failure with the keeper's words, or TimeoutError if it is silent for `seconds`."""
    question = {"tool": tool, "path": os.path.realpath(path), "cwd": os.getcwd(), **details}
    line = json.dumps(question).encode() + b"\n"
    if connected():
        reply = _exchange(line, seconds)
    else:  # Run by hand, a tool has a server to itself.
        from toolhost.tools.lsp import daemon

        reply = daemon.answer_once(line)
    if not reply.endswith(b"\n"):
        raise ToolError("the keeper of the language servers has died; try again, or see `ollie logs`")
    answer = json.loads(reply)
    if "failure" in answer:
        raise ToolError(answer["failure"])
    return answer["result"]


def _exchange(line: bytes, seconds: float | None) -> bytes:
    fd, pieces = tool_socket.RESIDENT_FD, [b""]
    os.set_blocking(fd, False)
    try:
        while not pieces[-1].endswith(b"\n"):
            readable, writable, _ = select.select([fd], [fd] if line else [], [], seconds)
            if readable:
                pieces.append(os.read(fd, 1 << 20))
                if not pieces[-1]:
                    break
            elif writable:
                line = line[os.write(fd, line) :]
            else:
                raise TimeoutError
    except ConnectionError:
        return b""
    return b"".join(pieces)


# What file_edit and file_write add to their result while a language server is warm.


WAIT_SECONDS = 3.0
LARGEST = 4 << 20
"""No server is shown a file of more bytes."""


def with_new_errors(report: str, path: str, before: str) -> str:
    """The file is saved by now, so nothing that goes wrong here may fail the call."""
    if not connected() or len(before) > LARGEST:
        return report
    try:
        note = ask("edited", path, WAIT_SECONDS + 1, before=before)
    except (ToolError, OSError, ValueError):
        note = ""
    return f"{report}\n{note}" if note else report
