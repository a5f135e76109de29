"""Finds the files that git tracks although they match an ignore rule: they were added by force, or before the rule."""

import bisect
import contextlib
import marshal
import os
from collections.abc import Iterator

from toolhost.tools.common.search.tree import in_repository

# The monitor is turned off because a repository's configuration can name any program as one.
_LIST_COMMAND = ("git", "-c", "core.fsmonitor=", "ls-files", "-z")


def find_tracked(skipped: list[str], store_folder: str) -> list[str]:
    """Return the tracked files at or under the paths that a scan left out.

    The answer is cached in the store's folder until those paths change, or a repository's index does.
    """
    repositories = {path.removesuffix(".git") for path in skipped if os.path.basename(path) == ".git"}
    try:
        index_ctimes = [os.stat(f"{root}.git/index").st_ctime_ns for root in sorted(repositories | {""})]
    except OSError:  # A repository has no index, or keeps it elsewhere, so a change could not be noticed.
        return _ask_repositories(skipped, repositories)

    cache_key = (sorted(skipped), index_ctimes)
    cache_path = f"{store_folder}/tracked"
    with contextlib.suppress(OSError, EOFError, ValueError), open(cache_path, "rb") as file:
        cached_key, cached_files = marshal.load(file)
        if cached_key == cache_key:
            return list(cached_files)

    files = _ask_repositories(skipped, repositories)
    with contextlib.suppress(OSError), open(cache_path, "wb") as cache:
        marshal.dump((cache_key, files), cache)
    return files


def _ask_repositories(skipped: list[str], repositories: set[str]) -> list[str]:
    """Ask the project's repository, and each submodule or nested repository, which has an index of its own.

    A repository is named by its folder, with a final slash. The project's own folder is the empty string.
    """
    candidates = {path for path in skipped if os.path.basename(path) not in (".git", "__pycache__")}
    if in_repository(os.path.join(os.getcwd(), "")):
        repositories = repositories | {""}

    files = []
    for root in repositories:
        inside = [path.removeprefix(root) for path in candidates if path.startswith(root)]
        if inside:
            files += [root + path for path in _list_tracked(root, inside)]
    return files


def _list_tracked(root: str, paths: list[str]) -> Iterator[str]:
    """Yield a repository's tracked files at or under the paths.

    The whole list is bisected here, because git would test every one of the paths against every file.
    """
    import subprocess  # Late, because the cache usually answers.

    try:
        output = subprocess.run(_LIST_COMMAND, cwd=root or ".", capture_output=True, check=False).stdout
    except OSError:  # Git is not installed.
        return
    names = sorted(os.fsdecode(output).split("\0")[:-1])

    def names_between(low: str, high: str) -> list[str]:
        return names[bisect.bisect_left(names, low) : bisect.bisect_left(names, high)]

    for path in paths:
        yield from names_between(path, path + "\0")  # The path itself.
        yield from names_between(path + "/", path + "0")  # All under it, since "0" is the character after "/".
