"""Mirrors of git's object files in a project's store.

An object file never changes, so a hard link to it is a backup that takes no room. It keeps the history, and the content
of each file that equals a blob. A mirror is a bare repository without refs, so that git can read from it.
"""

import bisect
import contextlib
import functools
import mmap
import os
import re
import struct
from collections.abc import Collection
from typing import IO, NamedTuple

OBJECT_FOLDER = re.compile(r"[0-9a-f]{2}|pack")
OBJECT_FILE = re.compile(r"[0-9a-f]{38}|[0-9a-f]{62}|[\w-]+\.(pack|idx|promisor)")
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_INDEX_NAMES_OFFSET = len(_INDEX_HEADER) + 256 * 4


class Mirror(NamedTuple):
    """One mirror, and the git directory whose objects it holds."""

    folder: str
    git_dir: str


def list_mirrors(store_folder: str) -> list[Mirror]:
    """Return a store's mirrors. Each names its git directory in a file `source`."""
    mirrors = []
    for name in _list_folder(f"{store_folder}/git"):
        folder = f"{store_folder}/git/{name}"
        with contextlib.suppress(OSError), open(f"{folder}/source", "rb") as source:
            mirrors.append(Mirror(folder, os.fsdecode(source.read())))
    return mirrors


def list_object_files(git_dir: str) -> set[str]:
    """Return the object files of a git directory or a mirror, as paths from it."""
    folders = filter(OBJECT_FOLDER.fullmatch, _list_folder(f"{git_dir}/objects"))
    return {
        f"objects/{folder}/{name}"
        for folder in folders
        for name in _list_folder(f"{git_dir}/objects/{folder}")
        if OBJECT_FILE.fullmatch(name)
    }


def _list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


class ObjectSet:
    """The ids of the objects in a git directory or a mirror, read without running git."""

    def __init__(self, git_dir: str, without: Collection[str] = ()) -> None:
        """`without` has object files that do not count."""
        self._git_dir = git_dir
        self._without = without

    def __contains__(self, object_id: str) -> bool:
        loose = f"objects/{object_id[:2]}/{object_id[2:]}"
        if self._has_file(loose):
            return True
        name = bytes.fromhex(object_id)
        return any(_index_has(index, name) for index in self._pack_indexes)

    def _has_file(self, path: str) -> bool:
        return path not in self._without and os.access(f"{self._git_dir}/{path}", os.F_OK)

    @functools.cached_property
    def _pack_indexes(self) -> list[mmap.mmap]:
        indexes = []
        for name in _list_folder(f"{self._git_dir}/objects/pack"):
            stem = f"objects/pack/{name.removesuffix('.idx')}"
            if self._has_file(f"{stem}.idx") and self._has_file(f"{stem}.pack"):
                with contextlib.suppress(OSError, ValueError):
                    with open(os.open(f"{self._git_dir}/{stem}.idx", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                        index = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                    if len(index) > _INDEX_NAMES_OFFSET and index[: len(_INDEX_HEADER)] == _INDEX_HEADER:
                        indexes.append(index)
        return indexes


def _index_has(index: mmap.mmap, name: bytes) -> bool:
    """Search a pack index of version 2, in which a table of 256 running counts is followed by the sorted ids."""

    def name_at(position: int) -> bytes:
        offset = _INDEX_NAMES_OFFSET + position * len(name)
        return index[offset : offset + len(name)]

    (count,) = struct.unpack_from(">I", index, _INDEX_NAMES_OFFSET - 4)
    position = bisect.bisect_left(range(count), name, key=name_at)
    return position < count and name_at(position) == name


class BlobReader:
    """Reads blobs from a mirror, through one `git cat-file`. That sees no configuration of the project's."""

    def __init__(self, mirror_folder: str) -> None:
        import subprocess  # Late, because most steps read no blob.

        environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", f"--git-dir={mirror_folder}", "cat-file", "--batch"]
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._process.stdin and self._process.stdout
        self._requests: IO[bytes] = self._process.stdin
        self._answers: IO[bytes] = self._process.stdout

    def read(self, object_id: str) -> bytes:
        """Return a blob's content, or nothing if git cannot find it."""
        self._requests.write(f"{object_id}\n".encode())
        self._requests.flush()
        header = self._answers.readline().split()
        if header[1:2] != [b"blob"]:
            return b""
        return self._answers.read(int(header[2]) + 1)[:-1]

    def close(self) -> None:
        """End the process."""
        with contextlib.suppress(OSError):
            self._process.communicate()
