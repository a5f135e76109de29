"""client_9p: `ollie-9p`, with the verb, the path and the data as arguments."""

import os

from protocol.system import linux
from toolhost.tools.common.call import Arguments, explain


def run(arguments: Arguments) -> str:
    op, path, data = arguments.word("op"), arguments.word("path"), arguments.text("data", "")
    return become([*op.split(), path if path[:1].isalpha() else f"/{path}", *[data.strip()] * (op == "mv")], data)


def become(words: list[str], data: str) -> str:
    stdin = linux.memfd_create("data")
    os.pwrite(stdin, data.encode("utf-8", "replace"), 0)
    os.dup2(stdin, 0)
    try:
        os.execvp("ollie-9p", ["ollie-9p", *words])
    except OSError as error:
        raise explain("start ollie-9p", error) from None
