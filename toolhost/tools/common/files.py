"""Opens and reads regular files, and refuses anything that could block or never end."""

import os
import stat

from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.encoding import TextFormat

MAX_FILE_BYTES = 128 << 20
"""The size of the largest file that a tool will hold in memory."""

_ANY_WRITE_PERMISSION = 0o222
_SPECIAL_FILES = {
    stat.S_IFDIR: "a directory; name a file in it",
    stat.S_IFIFO: "a named pipe, not a file; use the shell, with a timeout",
    stat.S_IFSOCK: "a socket, not a file; use a program that speaks to it",
}


def open_regular(path: str, access: int = os.O_RDONLY) -> int:
    """Open a regular file and return its descriptor. Raise ToolError for any other kind of file."""
    # Check before opening, because merely opening a pipe or a device has effects.
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        kind = _SPECIAL_FILES.get(stat.S_IFMT(mode), "a device, not a file; use the shell, with a timeout")
        raise ToolError(f"{quote_path(path)} is {kind}")
    # The kernel would let root write to a read-only file.
    if access != os.O_RDONLY and not mode & _ANY_WRITE_PERMISSION:
        raise ToolError(f"{quote_path(path)} is read-only; if it is meant to change, run `chmod u+w` on it first")
    return os.open(path, access | os.O_NONBLOCK | os.O_NOCTTY)


def read_all(fd: int) -> bytes | None:
    """Return the contents of an open file, or None if it is larger than MAX_FILE_BYTES."""
    if os.fstat(fd).st_size > MAX_FILE_BYTES:
        return None
    with open(fd, "rb", buffering=0, closefd=False) as file:
        return file.readall()


def read_file(path: str, max_bytes: int, remedy: str) -> bytes:
    """Return the contents of a regular file, or raise ToolError. If the file is too large, the error gives `remedy`."""
    try:
        with open(open_regular(path), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise ToolError(f"{quote_path(path)} is over {max_bytes >> 20} MiB; {remedy}")
            return file.readall()
    except OSError as error:
        raise wrap_os_error(f"read {quote_path(path)}", error) from None


def decode_file(path: str, text_format: TextFormat, data: bytes) -> str:
    """Decode a file's contents. Raise ToolError if they are damaged, which only UTF-16 and UTF-32 can be."""
    try:
        return text_format.decode(data)
    except UnicodeDecodeError as error:
        damage = f"damaged {text_format.codec.upper()} ({error.reason})"
        raise ToolError(f"{quote_path(path)} is {damage}; mend it with `iconv -c`") from None
