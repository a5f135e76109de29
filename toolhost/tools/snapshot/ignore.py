"""Decides what snapshots leave out: what git ignores, repositories' own folders, caches and Ollie's own data.

Applying the rules is slow, so a scan does it only for a folder whose names or rules have changed. The version of a set
of rules is a hash of the ctimes of the files that hold them.
"""

import contextlib
import os
from collections.abc import Sequence

from protocol.system import paths
from toolhost.tools.common.search.tree import in_repository

_ALWAYS_IGNORED = {".git", ".hg", ".jj", ".svn", "__pycache__", "node_modules"}
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A folder that holds one of these files is a cache, or a virtual environment."""


def is_project_ignored() -> bool:
    """Return whether rules from above hide the whole project, as `*` does in a repository of dotfiles."""
    project = os.path.join(os.getcwd(), "")
    if os.path.exists(".git") or not _outer_rule_ctimes():
        return False
    return _list_not_ignored(project, use_outer_rules=True) <= {"."}


def outer_rules_version(project_ignored: bool) -> int:
    """Return the version of the rules that the project's top folder inherits."""
    return hash((project_ignored, *_outer_rule_ctimes()))


def folder_rules_version(inherited_version: int, folder_fd: int) -> int:
    """Return the version of the rules in a folder that has a `.gitignore`."""
    return hash((inherited_version, os.lstat(".gitignore", dir_fd=folder_fd).st_ctime_ns))


def find_ignored(folder: str, names: Sequence[str], project_ignored: bool) -> set[str]:
    """Return those of a folder's names that snapshots leave out. Rules that hide the whole project do not count."""
    absolute_folder = os.path.join(os.getcwd(), folder)
    not_ignored = _list_not_ignored(absolute_folder, use_outer_rules=not project_ignored)
    own_directories = paths.own_directories()
    return {
        name
        for name in names
        if (name not in not_ignored and _is_utf8(name))
        or absolute_folder + name in own_directories
        or _is_cache_or_repository(folder + name)
    }


def is_never_saved(folder: str) -> bool:
    """Return whether a folder is left out whatever git's rules say."""
    return _is_cache_or_repository(folder) or os.path.abspath(folder) in paths.own_directories()


def _is_cache_or_repository(path: str) -> bool:
    if os.path.basename(path) in _ALWAYS_IGNORED:
        return True
    return any(os.access(f"{path}/{marker}", os.F_OK) for marker in _CACHE_MARKERS)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def _outer_rule_ctimes() -> list[int]:
    """Return the ctimes of each `.gitignore` above the project in its repository, and of the repository's `exclude`."""
    rule_files = []
    folder = os.getcwd().rstrip("/")
    while folder and not os.path.exists(f"{folder}/.git"):
        folder = folder.rpartition("/")[0]
        rule_files.append(f"{folder}/.gitignore")
    rule_files.append(f"{folder}/.git/info/exclude")
    return [os.stat(path).st_ctime_ns for path in rule_files if os.path.exists(path)]


def _list_not_ignored(folder: str, use_outer_rules: bool) -> set[str]:
    """Return `.` and the names in a folder that git does not ignore. The library omits names that are not UTF-8."""
    # The imports are late because most scans find no folder to judge.
    from pathlib import Path

    import rignore

    names: set[str] = set()
    with contextlib.chdir(folder):  # The library applies the parents' rules correctly only from inside.
        walker = rignore.walk(
            Path("."),
            ignore_hidden=False,
            read_ignore_files=False,
            read_parents_ignores=use_outer_rules,
            read_git_exclude=use_outer_rules,
            require_git=use_outer_rules and in_repository(folder),
            max_depth=1,
        )
        while True:
            with contextlib.suppress(OSError, ValueError):  # The walk can go on after a bad rule or a bad name.
                names.update(map(str, walker))
                return names
