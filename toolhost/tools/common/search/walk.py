"""Lists a tree by ripgrep's rules, through the same Rust library."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import rignore

from toolhost.tools.common.search.tree import Tree


def entries(tree: Tree) -> list[str]:
    """All that is not ignored, folders and links too: a caller that looks at fewer saves the stats."""
    walker = rignore.walk(
        Path("."),
        ignore_hidden=False,
        read_ignore_files=tree.ignoring,
        read_git_ignore=tree.ignoring,
        read_git_exclude=tree.ignoring,
        read_global_git_ignore=tree.ignoring,
        additional_ignore_paths=[".rgignore"] if tree.ignoring else None,
        require_git=tree.in_repository,
        overrides=["!.git"],
        max_depth=tree.glob.depth if tree.glob else None,
    )
    found: list[str] = []
    undecodable = False
    while True:
        try:
            found.extend(map(str, walker))
        except OSError:
            continue  # a closed folder, or a bad line in an ignore file; the walker goes on after it
        except ValueError:
            undecodable = True
        else:
            return [*found, *_undecodable(tree, found)] if undecodable else found


def is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return False


def _undecodable(tree: Tree, found: list[str]) -> Iterator[str]:
    """rignore cannot return a name that is not UTF-8, so look for those in the folders that it entered."""
    for folder in found:
        with contextlib.suppress(OSError):
            for name in () if os.path.islink(folder) else os.listdir(folder):
                if name == name.encode(errors="replace").decode():
                    continue
                path = os.path.normpath(f"{folder}/{name}")
                yield path
                if os.path.isdir(path) and not os.path.islink(path):
                    with contextlib.chdir(path):
                        inside = entries(tree)
                    yield from (f"{path}/{each}" for each in inside)
