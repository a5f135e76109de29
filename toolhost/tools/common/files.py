"""Opens regular files, and nothing that could block or never end."""

import os
import stat

from toolhost.tools.common.call import ToolError, explain
from toolhost.tools.common.display import quoted
from toolhost.tools.common.encoding import TextFormat

LARGEST = 128 << 20  # bytes that a tool will hold in memory

_KINDS = {
    stat.S_IFDIR: "a directory; name a file in it",
    stat.S_IFIFO: "a named pipe, not a file; use the shell, with a timeout",
    stat.S_IFSOCK: "a socket, not a file; use a program that speaks to it",
}


def open_regular(path: str, access: int = os.O_RDONLY) -> int:
    # Look before opening: merely opening a pipe or a device has effects.
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        kind = _KINDS.get(stat.S_IFMT(mode), "a device, not a file; use the shell, with a timeout")
        raise ToolError(f"{quoted(path)} is {kind}")
    if access != os.O_RDONLY and not mode & 0o222:  # which the kernel would let root overlook
        raise ToolError(f"{quoted(path)} is read-only; if it is meant to change, run `chmod u+w` on it first")
    return os.open(path, access | os.O_NONBLOCK | os.O_NOCTTY)


def contents(fd: int) -> bytes | None:
    """All that a file holds, unless that is too much."""
    if os.fstat(fd).st_size > LARGEST:
        return None
    with open(fd, "rb", buffering=0, closefd=False) as file:
        return file.readall()


def read_whole(path: str, largest: int, cure: str) -> bytes:
    """Raises Failure, with `cure` if the file has over `largest` bytes."""
    try:
        with open(open_regular(path), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > largest:
                raise ToolError(f"{quoted(path)} is over {largest >> 20} MiB; {cure}")
            return file.readall()
    except OSError as error:
        raise explain(f"read {quoted(path)}", error) from None


def decoded(path: str, layout: TextFormat, data: bytes) -> str:
    try:
        return layout.decode(data)
    except UnicodeDecodeError as error:
        damage = f"damaged {layout.codec.upper()} ({error.reason})"
        raise ToolError(f"{quoted(path)} is {damage}; mend it with `iconv -c`") from None
