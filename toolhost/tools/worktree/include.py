"""Copies the ignored files that `.worktreeinclude` names into a new worktree. Its syntax is that of `.gitignore`."""

import os
import re
import shutil
import tempfile

from protocol import encoding
from toolhost.tools.snapshot.entries import list_parents
from toolhost.tools.worktree.git import Git, join_lines

INCLUDE_FILE = ".worktreeinclude"
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored")


def copy_included(project: Git, top: str, exclude_path: str) -> None:
    """Copy the files to the empty folder `top`.

    They are also added to the rules in `exclude_path`, so that they stay out of commits whatever `.gitignore` becomes.
    """
    try:
        with open(f"{project.folder}/{INCLUDE_FILE}", "rb") as file:
            patterns = encoding.decode(file.read()).splitlines()
    except FileNotFoundError:
        return
    with tempfile.NamedTemporaryFile() as rules:
        rules.write("\n".join(map(_trim, patterns)).encode())
        rules.flush()
        named = project.split(*_LIST_IGNORED, f"--exclude-from={rules.name}")
    ignored = set(project.split(*_LIST_IGNORED, "--exclude-standard", "--directory"))

    excluded = set()
    for path in named:
        covering = ignored.intersection([*(f"{folder}/" for folder in list_parents(path)), path])
        if covering and _copy(f"{project.folder}/{path}", f"{top}/{path}"):
            excluded.add(max(covering, key=len))
    with open(exclude_path, "ab") as file:
        file.write(join_lines(["", *("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in sorted(excluded))]))


def _trim(pattern: str) -> str:
    """Remove the white space around a pattern, unless it is escaped. Git itself removes only trailing spaces."""
    return re.sub(r"(?<!\\)\s+$", "", pattern.lstrip())


def _copy(source: str, target: str) -> bool:
    """Copy a file, a link or an inner repository. Return False if it is gone, or closed to a parent agent's sandbox."""
    os.makedirs(os.path.dirname(target.removesuffix("/")), exist_ok=True)
    try:
        if source.endswith("/"):
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
    except (FileNotFoundError, PermissionError):
        return False
    return True
