"""The private directories that a call gets. Tools write inside them, and never the directories above."""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import shutil
import stat
from typing import NamedTuple

from protocol.system import disk, paths
from toolhost import installation

_READ_ONLY = "-ro"


class Scratch(NamedTuple):
    tmp: str
    """The session's. It is short, because sockets get made in it."""
    cache: str
    """The project's, for package managers and compilers."""
    bin: str
    """Ollie's commands for tools, without the rest of its environment's."""


def prepare(session: str, cwd: str, read_only: bool) -> Scratch:
    """Makes what is missing, at every call: people empty their cache directory when they like."""
    scratch = _locate(paths.cache(), session, cwd, read_only)
    paths.make_private_dir(scratch.tmp)
    if not os.path.isdir(scratch.cache):
        _furnish(scratch.cache)
    for name, script in _commands()[1].items():
        if not os.access(f"{scratch.bin}/{name}", os.X_OK):
            disk.write_atomic(os.path.join(paths.make_private_dir(scratch.bin), name), script, 0o700)
    return scratch


@functools.lru_cache(256)
def _locate(root: str, session: str, cwd: str, read_only: bool) -> Scratch:
    # A read-only agent shares nothing with writers, or it could have them run what it planted.
    tmp = session_tmp(session) + _READ_ONLY * read_only
    cache = tmp if read_only else f"{root}/projects/{_digest(cwd)}"
    return Scratch(tmp, cache, f"{root}/bin/{_commands()[0]}")


def session_tmp(session: str) -> str:
    return paths.cache("tmp", session[:8] if re.match(r"\w{8}", session, re.ASCII) else _digest(session)[:8])


def delete(session: str) -> None:
    for tmp in (session_tmp(session), session_tmp(session) + _READ_ONLY):
        with contextlib.suppress(OSError, RecursionError):
            shutil.rmtree(tmp, ignore_errors=True)
            if os.path.isdir(tmp):
                _unlock(tmp)
                shutil.rmtree(tmp, ignore_errors=True)


def _unlock(top: str) -> None:
    """Go's module cache, for one, leaves directories that even their owner cannot write."""
    os.chmod(top, stat.S_IRWXU)
    for folder, names, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, stat.S_IRWXU)


def _furnish(cache: str) -> None:
    """Cargo keeps its settings in the same directory as its cache, so moving that would lose its mirrors."""
    paths.make_private_dir(f"{cache}/cargo")
    os.symlink(f"{paths.home()}/.cargo/config.toml", f"{cache}/cargo/config.toml")


@functools.cache
def _commands() -> tuple[str, dict[str, bytes]]:
    """A name for this installation, and its scripts."""
    scripts = {
        name: os.fsencode(f'#!/bin/sh\nexec {shlex.join(installation.command(module))} "$@"\n')
        for name, module in installation.COMMANDS.items()
    }
    return _digest(repr(scripts)), scripts


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
