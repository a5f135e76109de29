"""Safe edits of backends.conf, for the commands and for the chat's first run."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from protocol.config import backends, files
from protocol.encoding import read_bom
from protocol.errors import ConfigError
from protocol.system import disk, paths

_NEW_FILE_MODE = 0o600


@contextlib.contextmanager
def write_lock() -> Iterator[str]:
    """Exclude other writers of backends.conf, and yield its real path.

    The file may be a link into a repository of dotfiles, and an atomic write must replace the target, not the link.
    """
    fd = os.open(paths.make_private_dir(paths.config()), os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield os.path.realpath(backends.path())
    finally:
        os.close(fd)


def rewrite(change: Callable[[str], str]) -> None:
    """Replace the text of backends.conf with `change(text)`, keeping the file's BOM, encoding and mode.

    `change` never sees the BOM. If the file does not exist yet, it gets an empty string.
    """
    with write_lock() as path:
        data = b""
        mode = _NEW_FILE_MODE
        if os.path.exists(path):
            data = files.read_bytes(path)
            mode = os.stat(path).st_mode & 0o777

        bom, encoding = read_bom(data)
        try:
            text = change(data.removeprefix(bom).decode(encoding, "surrogateescape"))
            disk.write_atomic(path, bom + text.encode(encoding, "surrogateescape"), mode)
        except UnicodeError:
            raise ConfigError(f"{backends.path()} is not valid {encoding}; save it as UTF-8") from None
