"""The tool `client_9p`: runs `ollie-9p` with an operation, a path and data."""

import os

from protocol.system import linux
from toolhost.tools.common.call import Arguments, wrap_os_error


def run(arguments: Arguments) -> str:
    """Replace this process with `ollie-9p OP PATH`."""
    operation = arguments.nonempty_text("op")
    path = arguments.nonempty_text("path")
    data = arguments.text("data", "")
    if not path[:1].isalpha():  # So that it cannot be taken for an option.
        path = f"/{path}"

    argv = [*operation.split(), path]
    if operation == "mv":
        argv.append(data.strip())
    return exec_ollie_9p(argv, data)


def exec_ollie_9p(argv: list[str], data: str = "") -> str:
    """Replace this process with `ollie-9p`, which gets `data` on standard input. This never returns."""
    stdin = linux.memfd_create("data")
    os.pwrite(stdin, data.encode("utf-8", "replace"), 0)
    os.dup2(stdin, 0)
    try:
        os.execvp("ollie-9p", ["ollie-9p", *argv])
    except OSError as error:
        raise wrap_os_error("start ollie-9p", error) from None
