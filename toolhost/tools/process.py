"""The tool `process`: sends one request to the agent's `process` file in the tree. The runtime does the rest."""

import json
import os
import subprocess

from toolhost.tools.common.call import Arguments, ToolError

_PROCESS_FILE = "session/{OLLIE_SESSION_ID}/agent/{OLLIE_UNAME}/process"


def run(arguments: Arguments) -> str:
    """Read from, wait for, type into or kill one of the agent's background processes."""
    request = {
        "id": arguments.nonempty_text("id").strip().removeprefix("id="),
        "op": arguments.nonempty_text("op"),
        "data": arguments.text("data", ""),
        "timeout": arguments.number("timeout"),
        # With an id of its own, the request can be sent again after a crash and still be typed only once.
        "request": os.urandom(8).hex(),
    }
    if "OLLIE_UNAME" not in os.environ:
        raise ToolError("this tool works only inside an agent's call; use the files in the agent's proc/ instead")
    path = _PROCESS_FILE.format_map(os.environ)
    client = subprocess.run(
        ["ollie-9p", "-r", "rdwr", path],
        input=json.dumps(request),
        capture_output=True,
        encoding="utf-8",
        close_fds=False,  # It needs the tool socket.
        check=False,
    )
    if client.returncode:
        raise ToolError(client.stderr.removeprefix(f"ollie-9p: {path}: "))
    return client.stdout
