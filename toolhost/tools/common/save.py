"""Writes files atomically, and changes nothing about a file but its contents.

The new contents go to a temporary file, which gets the original's owner, mode and extended attributes and is then
renamed over it. Where that cannot be done, the file is written in place.
"""

import contextlib
import errno
import os
import signal
import stat
from collections.abc import Iterator

_STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
# The errors that mean a file may be writable, yet cannot be replaced by another: its directory is not writable, its
# owner or an attribute cannot be copied, or it is a mount point.
_CANNOT_REPLACE = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EBUSY,
    errno.EXDEV,
    errno.EINVAL,
    errno.ENOTSUP,
    errno.ENOENT,
}


def create(path: str, data: bytes) -> None:
    """Create a file and any missing folders above it. If that fails, remove the folders again."""
    with creating(path, data):
        pass


@contextlib.contextmanager
def creating(path: str, data: bytes, original_fd: int | None = None) -> Iterator[None]:
    """Do as `create` does, and take it back if the block raises. The file gets the metadata of `original_fd`."""
    _block_stop_signals()
    path = _resolve_link(path)
    missing = []
    folder = os.path.dirname(path)
    while folder and not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)

    with contextlib.ExitStack() as rollback:
        rollback.callback(_remove_folders, missing)
        if missing:
            os.makedirs(missing[0], exist_ok=True)
        _write_and_rename(path, data, original_fd)
        rollback.callback(os.unlink, path)
        yield
        rollback.pop_all()


@contextlib.contextmanager
def deleting(path: str) -> Iterator[None]:
    """Delete a file, unless the block raises. Until then it has a hidden name, which shows that it can be deleted."""
    _block_stop_signals()
    hidden_path = os.path.join(os.path.dirname(path), _temp_name())
    os.rename(path, hidden_path)
    try:
        yield
    except BaseException:
        os.rename(hidden_path, path)
        raise
    os.unlink(hidden_path)


def overwrite(path: str, fd: int, data: bytes) -> None:
    """Replace the contents of the file that is open, for reading and writing, as `fd`."""
    _block_stop_signals()
    if os.fstat(fd).st_nlink == 1:  # A rename would separate the file from its other hard links.
        with _suppress_cannot_replace():
            _write_and_rename(_resolve_link(path), data, fd)
            return
    _write_in_place(fd, data)


def overwrite_all(writes: list[tuple[str, int, bytes]]) -> None:
    """Overwrite several files, or none. Each item holds the arguments of `overwrite`.

    No file changes until all the temporary files are on disk.
    """
    _block_stop_signals()
    temp_paths: dict[str, str] = {}
    overwritten: list[tuple[str, bytes]] = []
    try:
        try:
            for path, fd, data in writes:
                with _suppress_cannot_replace():
                    if os.fstat(fd).st_nlink == 1:
                        temp_paths[path] = _write_temp_file(_resolve_link(path), data, fd)
                if _STOP_SIGNALS & signal.sigpending():  # SIGKILL will follow, perhaps between two renames.
                    raise OSError(errno.EINTR, "stopped")

            # The writes in place come first, because only they can still run out of room.
            for path, fd, data in sorted(writes, key=lambda write: write[0] in temp_paths):
                old_data = os.pread(fd, os.fstat(fd).st_size, 0)
                _commit(path, fd, data, temp_paths.get(path))
                overwritten.append((path, old_data))
        finally:
            for temp_path in temp_paths.values():
                if os.path.lexists(temp_path):
                    os.unlink(temp_path)
    except OSError:
        for path, old_data in overwritten:
            overwrite(path, os.open(path, os.O_RDWR), old_data)
        raise


def _commit(path: str, fd: int, data: bytes, temp_path: str | None) -> None:
    """Rename a file's temporary file over it. If it has none, or the rename is not possible, write it in place."""
    if temp_path:
        with _suppress_cannot_replace():
            os.rename(temp_path, _resolve_link(path))
            return
    _write_in_place(fd, data)


@contextlib.contextmanager
def _suppress_cannot_replace() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE:
            raise


def _block_stop_signals() -> None:
    """Keep a request to stop from interrupting a write. The process exits soon after, so they are never unblocked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _remove_folders(folders: list[str]) -> None:
    for folder in folders:
        # It may never have been made, or another call may have put a file in it.
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _temp_name() -> str:
    return f".ollie-{os.urandom(6).hex()}"


def _resolve_link(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def _write_and_rename(path: str, data: bytes, original_fd: int | None) -> None:
    temp_path = _write_temp_file(path, data, original_fd)
    try:
        os.rename(temp_path, path)
    except OSError:
        os.unlink(temp_path)
        raise


def _write_temp_file(path: str, data: bytes, original_fd: int | None) -> str:
    """Write a hidden file beside `path`, ready to replace it, and return the hidden file's path."""
    folder = os.path.dirname(path)
    folder_fd = os.open(folder or ".", os.O_PATH | os.O_DIRECTORY)
    name = _temp_name()
    mode = 0o666 if original_fd is None else 0o600
    try:
        try:
            # The file has no name until it is complete, so that a kill leaves nothing behind.
            fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder_fd)
            _fill_temp_file(fd, data, original_fd)
            os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=folder_fd)
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE:
                raise
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder_fd)
            _fill_temp_file(fd, data, original_fd)
        os.close(fd)
    except OSError:
        if os.access(name, os.F_OK, dir_fd=folder_fd):
            os.unlink(name, dir_fd=folder_fd)
        raise
    finally:
        os.close(folder_fd)
    return os.path.join(folder, name)


def _fill_temp_file(fd: int, data: bytes, original_fd: int | None) -> None:
    _write_at(fd, data, 0)
    if original_fd is not None:
        _copy_metadata(original_fd, fd)
        os.fdatasync(fd)  # Otherwise a power cut after the rename could lose both versions.


def _copy_metadata(source_fd: int, target_fd: int) -> None:
    """Copy a file's owner, extended attributes and mode."""
    source = os.fstat(source_fd)
    target = os.fstat(target_fd)
    if (source.st_uid, source.st_gid) != (target.st_uid, target.st_gid):
        os.fchown(target_fd, source.st_uid, source.st_gid)

    attributes = _read_xattrs(source_fd)
    inherited = _read_xattrs(target_fd)
    for name in inherited.keys() - attributes.keys():
        os.removexattr(target_fd, name)
    for name, value in attributes.items() - inherited.items():
        os.setxattr(target_fd, name, value)

    os.fchmod(target_fd, stat.S_IMODE(source.st_mode))  # Last, because chown clears the set-id bits.


def _read_xattrs(fd: int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(fd, name) for name in os.listxattr(fd)}
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def _write_in_place(fd: int, data: bytes) -> None:
    """Overwrite an open file. This is safe against a full disk, but not against SIGKILL or a power cut."""
    before = os.fstat(fd)
    size = before.st_size
    backup = os.pread(fd, min(size, len(data)), 0)
    try:
        _write_at(fd, data[size:], size)  # Grow first, so that a full disk shows before any old byte is gone.
        _write_at(fd, data[:size], 0)
        os.fdatasync(fd)
    except OSError:
        os.ftruncate(fd, size)
        if os.pread(fd, len(backup), 0) != backup:
            _write_at(fd, backup, 0)
        raise

    os.ftruncate(fd, len(data))
    if os.fstat(fd).st_mode != before.st_mode and before.st_uid == os.geteuid():
        os.fchmod(fd, stat.S_IMODE(before.st_mode))  # Writing clears the set-id bits.


def _write_at(fd: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)
