"""Hard-links the object files of a project's repository into its store of snapshots, before a turn's first write.

This is the one part of a snapshot that is done outside the sandbox, whose mounts no link can cross. Tools can write the
repository, so it follows no symbolic link in there, and takes only regular files that are named like objects.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import stat
import time
from collections.abc import Iterator

from protocol.system import paths
from toolhost.paths import within
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import FsView
from toolhost.tools.snapshot import room
from toolhost.tools.snapshot.objects import OBJECT_FILE, OBJECT_FOLDER

log = logging.getLogger(__name__)

MAX_COPIED_BYTES = 1 << 30
"""The limit on what one update copies, where links fail."""
_RACY_NANOSECONDS = 2 * 10**9
"""File systems have coarse clocks, so a time this recent may stay the same at the next write."""


def update(root: str, store_folder: str) -> None:
    """Bring the mirrors of a project's repository and its submodules up to date, as far as that is possible."""
    view = FsView()
    repository = git.find_repository(view, root)
    if not repository or within(paths.home(), repository.top):  # A repository of dotfiles is not the project's.
        return
    for git_dir in git.walk_git_directories(view, repository.common_dir):
        name = hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:16]
        try:
            _update_mirror(git_dir, f"{store_folder}/git/{name}")
        except OSError as error:
            log.info("cannot keep the history in %s: %s", git_dir, error)


def _update_mirror(git_dir: str, mirror: str) -> None:
    with _open_folder(f"{git_dir}/objects") as objects_fd:
        if os.readlink(f"/proc/self/fd/{objects_fd}") != f"{git_dir}/objects":
            return  # It was reached through a link.
        _create_mirror(git_dir, mirror)

        # A mirror's folder gets its source's ctime as its mtime once it is complete, so an unchanged one is not listed.
        outdated = {}
        unlinked = []
        for folder in filter(OBJECT_FOLDER.fullmatch, os.listdir(objects_fd)):
            target = f"{mirror}/objects/{folder}"
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                ctime = os.lstat(folder, dir_fd=objects_fd).st_ctime_ns
                if ctime != _mtime(target):
                    unlinked += _link_folder(objects_fd, folder, target)
                    outdated[target] = ctime

        size = sum(size for _, _, size in unlinked)
        if size > min(MAX_COPIED_BYTES, room.available_bytes(mirror)):
            raise OSError(f"it cannot be linked, and a copy of {size >> 20} MiB is too large")
        for folder, name, _ in unlinked:
            _copy_file(objects_fd, folder, name, mirror)

    for target, ctime in outdated.items():
        if ctime < time.time_ns() - _RACY_NANOSECONDS:
            os.utime(target, ns=(ctime, ctime))


def _create_mirror(git_dir: str, mirror: str) -> None:
    if os.path.exists(f"{mirror}/source"):
        return
    for folder in ("objects", "refs"):
        paths.make_private_dir(f"{mirror}/{folder}")
    for name, content in (("HEAD", b"ref: refs/heads/none\n"), ("source", os.fsencode(git_dir))):
        with open(f"{mirror}/draft", "wb") as file:
            file.write(content)
        os.rename(f"{mirror}/draft", f"{mirror}/{name}")


def _link_folder(objects_fd: int, folder: str, target: str) -> list[tuple[str, str, int]]:
    """Link a folder's new object files. Return the folder, name and size of each that has to be copied instead."""
    unlinked = []
    with _open_folder(folder, objects_fd) as folder_fd:
        present = set(os.listdir(paths.make_private_dir(target)))
        for name in filter(OBJECT_FILE.fullmatch, set(os.listdir(folder_fd)) - present):
            with contextlib.suppress(FileNotFoundError):  # Git has just packed it.
                info = os.lstat(name, dir_fd=folder_fd)
                if stat.S_ISREG(info.st_mode) and info.st_size and not _link(folder_fd, name, f"{target}/{name}"):
                    unlinked.append((folder, name, info.st_size))
    return unlinked


def _link(folder_fd: int, name: str, target: str) -> bool:
    try:
        os.link(name, target, src_dir_fd=folder_fd, follow_symlinks=False)
    except FileExistsError:
        pass
    except OSError:  # The store is on another file system, or the file is another user's.
        return False
    return True


def _copy_file(objects_fd: int, folder: str, name: str, mirror: str) -> None:
    draft = f"{mirror}/draft-{os.urandom(6).hex()}"
    try:
        with _open_folder(folder, objects_fd) as folder_fd:
            source_fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd)
        with open(source_fd, "rb") as source, open(draft, "wb") as copy:
            shutil.copyfileobj(source, copy)
        os.chmod(draft, 0o444)
        os.rename(draft, f"{mirror}/objects/{folder}/{name}")
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _mtime(path: str) -> int | None:
    try:
        return os.lstat(path).st_mtime_ns
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _open_folder(path: str, parent_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
    try:
        yield fd
    finally:
        os.close(fd)
