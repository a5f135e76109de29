"""Walks a tree by ripgrep's ignore rules, using rignore, which wraps the same Rust library."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import rignore

from toolhost.tools.common.search.tree import SearchTree


def list_entries(tree: SearchTree) -> list[str]:
    """Return every path in a tree that is not ignored.

    Folders and links are included, so that a caller which filters by name first needs fewer calls to `stat`.
    """
    walker = rignore.walk(
        Path("."),
        ignore_hidden=False,
        read_ignore_files=tree.uses_ignore_rules,
        read_git_ignore=tree.uses_ignore_rules,
        read_git_exclude=tree.uses_ignore_rules,
        read_global_git_ignore=tree.uses_ignore_rules,
        additional_ignore_paths=[".rgignore"] if tree.uses_ignore_rules else None,
        require_git=tree.in_repository,
        overrides=["!.git"],
        max_depth=tree.glob.max_depth if tree.glob else None,
    )
    paths: list[str] = []
    has_undecodable_names = False
    while True:  # The walker carries on after an error.
        try:
            paths.extend(map(str, walker))
            break
        except OSError:  # An unreadable folder, or a bad line in an ignore file.
            continue
        except ValueError:
            has_undecodable_names = True
    if has_undecodable_names:
        return [*paths, *_find_undecodable(tree, paths)]
    return paths


def is_regular_file(path: str) -> bool:
    """Return whether a path is a regular file itself, rather than a link to one."""
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return False


def _find_undecodable(tree: SearchTree, walked: list[str]) -> Iterator[str]:
    """Yield the paths that rignore cannot return because they are not UTF-8, by listing the folders that it entered."""
    for folder in walked:
        if os.path.islink(folder):
            continue
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if name == name.encode(errors="replace").decode():
                    continue
                path = os.path.normpath(f"{folder}/{name}")
                yield path
                if os.path.isdir(path) and not os.path.islink(path):
                    with contextlib.chdir(path):
                        children = list_entries(tree)
                    yield from (f"{path}/{child}" for child in children)
