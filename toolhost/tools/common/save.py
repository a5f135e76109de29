"""Changes a file's contents wholly or not at all, and nothing else about it."""

import contextlib
import errno
import os
import signal
import stat
from collections.abc import Iterator

_STOPS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
# Where a file may be written but no twin can take its place: a closed directory, a foreign owner or
# attribute, a mount point.
_NO_TWIN = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.EINVAL, errno.ENOTSUP, errno.ENOENT}


def create(path: str, data: bytes) -> None:
    _finish_undisturbed()
    path = _target(path)
    missing = []
    folder = os.path.dirname(path)
    while folder and not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    try:
        if missing:
            os.makedirs(missing[0], exist_ok=True)
        _swap_in(path, data, None)
    except OSError:
        for folder in missing:
            try:
                os.rmdir(folder)
            except OSError:
                continue  # never made, or another call has put a file there
        raise


def overwrite(path: str, fd: int, data: bytes) -> None:
    """Replace the contents of the file that is open, for reading and writing, as `fd`."""
    _finish_undisturbed()
    if os.fstat(fd).st_nlink == 1:  # a rename would part it from its other names
        with _unless_no_twin():
            return _swap_in(_target(path), data, fd)
    return _in_place(fd, data)


def together(changes: list[tuple[str, int, bytes]]) -> None:
    """Overwrite several files, or none. No file changes until a draft of each is on the disk."""
    _finish_undisturbed()
    drafts: dict[str, str] = {}
    done: list[tuple[str, bytes]] = []
    try:
        try:
            for path, fd, data in changes:
                with _unless_no_twin():
                    if os.fstat(fd).st_nlink == 1:
                        drafts[path] = _draft(_target(path), data, fd)
                if _STOPS & signal.sigpending():  # SIGKILL will follow, perhaps among the renames.
                    raise OSError(errno.EINTR, "stopped")
            # Those without a draft come first, since only they can still run out of room.
            for path, fd, data in sorted(changes, key=lambda change: change[0] in drafts):
                old = os.pread(fd, os.fstat(fd).st_size, 0)
                _commit(path, fd, data, drafts.get(path))
                done.append((path, old))
        finally:
            for draft in filter(os.path.lexists, drafts.values()):
                os.unlink(draft)
    except OSError:
        for path, old in done:
            overwrite(path, os.open(path, os.O_RDWR), old)
        raise


def _commit(path: str, fd: int, data: bytes, draft: str | None) -> None:
    with _unless_no_twin():
        if draft:
            return os.rename(draft, _target(path))
    return _in_place(fd, data)


@contextlib.contextmanager
def _unless_no_twin() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_TWIN:
            raise


def _finish_undisturbed() -> None:
    """Hold back the polite signals for the moments that this process has left."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)


def _target(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def _swap_in(path: str, data: bytes, original: int | None) -> None:
    draft = _draft(path, data, original)
    try:
        os.rename(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _draft(path: str, data: bytes, original: int | None) -> str:
    """A hidden file beside `path`, ready to take its place."""
    parent = os.path.dirname(path)
    folder = os.open(parent or ".", os.O_PATH | os.O_DIRECTORY)
    draft = f".ollie-{os.urandom(6).hex()}"
    mode = 0o666 if original is None else 0o600
    try:
        try:
            # Nameless until it is complete, so that a kill leaves no litter.
            fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder)
            _fill(fd, data, original)
            os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        except OSError as error:
            if error.errno not in _NO_TWIN:
                raise
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            _fill(fd, data, original)
        os.close(fd)
    except OSError:
        if os.access(draft, os.F_OK, dir_fd=folder):
            os.unlink(draft, dir_fd=folder)
        raise
    finally:
        os.close(folder)
    return os.path.join(parent, draft)


def _fill(fd: int, data: bytes, original: int | None) -> None:
    _write(fd, data, 0)
    if original is not None:
        _copy_metadata(original, fd)
        os.fdatasync(fd)  # or a power cut after the rename could lose both versions


def _copy_metadata(source: int, twin: int) -> None:
    wanted, given = os.fstat(source), os.fstat(twin)
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        os.fchown(twin, wanted.st_uid, wanted.st_gid)
    attributes, inherited = _attributes(source), _attributes(twin)
    for name in inherited.keys() - attributes.keys():
        os.removexattr(twin, name)
    for name, value in attributes.items() - inherited.items():
        os.setxattr(twin, name, value)
    os.fchmod(twin, stat.S_IMODE(wanted.st_mode))  # last: chown clears the set-id bits


def _attributes(fd: int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(fd, name) for name in os.listxattr(fd)}
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def _in_place(fd: int, data: bytes) -> None:
    """Safe against a full disk, though not against SIGKILL or a power cut in mid-write."""
    before = os.fstat(fd)
    size = before.st_size
    covered = os.pread(fd, min(size, len(data)), 0)
    try:
        _write(fd, data[size:], size)  # grow first: a full disk shows before any old byte is gone
        _write(fd, data[:size], 0)
        os.fdatasync(fd)
    except OSError:
        os.ftruncate(fd, size)
        if os.pread(fd, len(covered), 0) != covered:
            _write(fd, covered, 0)
        raise
    os.ftruncate(fd, len(data))
    if os.fstat(fd).st_mode != before.st_mode and before.st_uid == os.geteuid():
        os.fchmod(fd, stat.S_IMODE(before.st_mode))  # writing clears the set-id bits


def _write(fd: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, memoryview(data)[done:], offset + done)
