"""Writes backends.conf, for the commands and for the chat's first run."""

import codecs
import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from protocol.config import backends, files
from protocol.errors import ConfigError
from protocol.system import disk, paths


@contextlib.contextmanager
def sole_writer() -> Iterator[str]:
    """Yields the real path of backends.conf, which may be a link into a repository of dotfiles."""
    fd = os.open(paths.make_private_dir(paths.config()), os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield os.path.realpath(backends.path())
    finally:
        os.close(fd)


def rewrite(change: Callable[[str], str]) -> None:
    """Change the text of backends.conf, and keep its encoding and its mode."""
    with sole_writer() as path:
        exists = os.path.exists(path)
        data, mode = (files.read_bytes(path), os.stat(path).st_mode & 0o777) if exists else (b"", 0o600)
        encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
        try:
            text = change(data.decode(encoding, "surrogateescape"))
            disk.write_atomic(path, text.encode(encoding, "surrogateescape"), mode)
        except UnicodeError:
            raise ConfigError(f"{backends.path()} is not valid {encoding}; save it as UTF-8") from None
