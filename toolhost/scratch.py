"""The private directories that a call gets. Tools can write inside them, but never the directories above."""

import contextlib
import functools
import glob
import hashlib
import logging
import os
import re
import shlex
import shutil
import stat
from typing import NamedTuple

from protocol.system import disk, paths
from toolhost import installation

log = logging.getLogger(__name__)

_READ_ONLY_SUFFIX = "-ro"
_TMP_NAME_CHARS = 12
_STAT_BLOCK_BYTES = 512


class ScratchDirs(NamedTuple):
    """One call's directories, all inside Ollie's cache."""

    tmp: str
    """The session's TMPDIR. Its path is short, because sockets are made in it."""
    cache: str
    """The project's cache, for package managers and compilers."""
    bin: str
    """Holds Ollie's commands for tools, without the other programs of the environment that it is installed in."""


def locate(session: str, root: str, read_only: bool) -> ScratchDirs:
    """Return a call's directories, which may not exist."""
    return _locate(paths.cache(), session, root, read_only)


def prepare(session: str, root: str, read_only: bool) -> ScratchDirs:
    """Return a call's directories, and create any that are missing: people empty their cache whenever they like."""
    dirs = locate(session, root, read_only)
    paths.make_private_dir(dirs.tmp)
    if not os.path.isdir(dirs.cache):
        _create_project_cache(dirs.cache)
    for name, script in _command_scripts().items():
        path = f"{dirs.bin}/{name}"
        if not os.access(path, os.X_OK):
            paths.make_private_dir(dirs.bin)
            disk.write_atomic(path, script, 0o700)
    return dirs


def session_tmp(session: str) -> str:
    """Return the path of a session's TMPDIR.

    Its name is a digest of the whole id, and not the id's start, which UUIDv7s of the same minute have in common. An id
    that is a word shorter than the digest, such as a resident's, is used as it is.
    """
    is_short_word = len(session) < _TMP_NAME_CHARS and re.fullmatch(r"\w+", session, re.ASCII)
    return paths.cache("tmp", session if is_short_word else _digest(session)[:_TMP_NAME_CHARS])


def session_directories(session: str) -> list[str]:
    """Return the TMPDIR of a session's agents that write, and that of its read-only ones."""
    tmp = session_tmp(session)
    return [tmp, tmp + _READ_ONLY_SUFFIX]


def legacy_name(session: str) -> str | None:
    """Return the name that earlier releases gave a session's directory: the first group of its UUID.

    No session uses such a directory any more, so it can be deleted with any session that may have.
    """
    match = re.match(r"([0-9a-f]{8})-", session)
    return match[1] if match else None


def delete(session: str) -> None:
    """Delete a session's temporary files."""
    directories = session_directories(session)
    if name := legacy_name(session):
        directories += [paths.cache("tmp", name), paths.cache("tmp", name + _READ_ONLY_SUFFIX)]
    for directory in directories:
        delete_tree(directory)


def delete_by_prefix(prefix: str) -> None:
    """Delete the temporary files of every session whose id is a short word that starts with `prefix`."""
    for directory in glob.glob(glob.escape(paths.cache("tmp", prefix)) + "*"):
        delete_tree(directory)


def delete_tree(top: str) -> None:
    """Delete a directory with all that is in it, and only log a failure."""
    try:
        shutil.rmtree(top, ignore_errors=True)
        if os.path.isdir(top):
            _make_directories_writable(top)
            shutil.rmtree(top, ignore_errors=True)
    except (OSError, RecursionError) as error:
        log.warning("cannot delete %s: %s", top, error)
        return
    if os.path.lexists(top):
        log.warning("cannot delete all of %s", top)


def list_tmp() -> list[str]:
    """Return the paths of all TMPDIRs, and of any files beside them."""
    return glob.glob(glob.escape(paths.cache("tmp")) + "/*")


def list_caches() -> list[str]:
    """Return the paths of all projects' caches."""
    return glob.glob(glob.escape(paths.cache("projects")) + "/*")


def measure(top: str) -> int:
    """Return about how many bytes of the disk a directory takes. An empty file counts too, since inodes can run out."""
    total = 0
    with contextlib.suppress(RecursionError):
        for directory, subdirectories, files in os.walk(top):
            for name in subdirectories + files:
                with contextlib.suppress(OSError):
                    total += max(os.lstat(f"{directory}/{name}").st_blocks, 1) * _STAT_BLOCK_BYTES
    return total


@functools.lru_cache(256)
def _locate(cache_root: str, session: str, root: str, read_only: bool) -> ScratchDirs:
    # Each installation has its own directory of commands, because the scripts hold its paths.
    bin_directory = f"{cache_root}/bin/{_digest(repr(_command_scripts()))}"
    if read_only:
        # A read-only agent shares nothing with agents that write, or it could plant code for them to run.
        tmp = session_tmp(session) + _READ_ONLY_SUFFIX
        return ScratchDirs(tmp=tmp, cache=tmp, bin=bin_directory)
    return ScratchDirs(tmp=session_tmp(session), cache=f"{cache_root}/projects/{_digest(root)}", bin=bin_directory)


def _create_project_cache(cache: str) -> None:
    # Cargo keeps its config in the same directory as its cache, so moving the cache would lose the user's mirrors.
    paths.make_private_dir(f"{cache}/cargo")
    os.symlink(f"{paths.home()}/.cargo/config.toml", f"{cache}/cargo/config.toml")


@functools.cache
def _command_scripts() -> dict[str, bytes]:
    """Return the shell script for each of Ollie's commands, by name."""
    return {
        name: os.fsencode(f'#!/bin/sh\nexec {shlex.join(installation.python_command(module))} "$@"\n')
        for name, module in installation.COMMANDS.items()
    }


def _make_directories_writable(top: str) -> None:
    """Give the owner full access to every directory in a tree. Go's module cache, for one, makes them read-only."""
    os.chmod(top, stat.S_IRWXU)
    for directory, names, _ in os.walk(top):
        for name in names:
            path = os.path.join(directory, name)
            if not os.path.islink(path):
                os.chmod(path, stat.S_IRWXU)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
