"""Lists files and finds lines in them, sorted by path. It uses ripgrep where it can, and Python where it cannot.

`fallback` is imported only when it is needed: with rignore, it would slow every fork of the launcher.
"""

import os
from collections.abc import Iterator

from toolhost.tools.common.search import ripgrep
from toolhost.tools.common.search.ripgrep import LineMatch, RipgrepError
from toolhost.tools.common.search.tree import SearchTree

_PLACEHOLDER_FILES = (".gitignore", ".gitkeep")


def list_files(tree: SearchTree) -> list[str]:
    """Return the sorted paths of a tree's regular files, relative to its top."""
    try:
        paths = ripgrep.list_files(tree)
    except RipgrepError:
        from toolhost.tools.common.search import fallback

        paths = fallback.list_files(tree)
    return sorted(paths)


def unignore_if_hidden(tree: SearchTree) -> bool:
    """Turn off a tree's ignore rules if, like `build/*`, they hide all of a folder that was asked for by name.

    Return whether they are now off, in which case the search is worth repeating.
    """
    if not tree.is_explicit:
        return False
    glob = tree.glob
    tree.glob = None
    tree.uses_ignore_rules = any(os.path.basename(path) not in _PLACEHOLDER_FILES for path in list_files(tree))
    tree.glob = glob
    return not tree.uses_ignore_rules


def grep(target: SearchTree | str, pattern: str, limit: int) -> tuple[dict[str, int], Iterator[LineMatch]]:
    """Search a tree or one file. Return each file's count of matching lines, and at least the first `limit` lines.

    Counting first lets the walk run in parallel, and keeps a million matches as cheap as a few.
    """
    try:
        if isinstance(target, SearchTree):
            counts = ripgrep.count_in_tree(target, pattern)
        else:
            counts = {target: ripgrep.count_in_file(target, pattern)}
        find_lines = ripgrep.find_lines
    except RipgrepError:
        from toolhost.tools.common.search import fallback

        if isinstance(target, SearchTree):
            counts = fallback.count_in_tree(target, pattern)
        else:
            counts = {target: fallback.count_in_file(target, pattern)}
        find_lines = fallback.find_lines

    first_paths = []
    remaining = limit
    for path in sorted(counts):
        if remaining > 0 and counts[path]:
            first_paths.append(path)
            remaining -= counts[path]
    if not first_paths:
        return counts, iter(())
    return counts, find_lines(first_paths, pattern, limit)


def read_around(path: str, numbers: list[int], context: int) -> dict[int, str]:
    """Return the lines of a file that lie within `context` of the given ones, by number."""
    from toolhost.tools.common.search import fallback

    wanted = {near for number in numbers for near in range(max(number - context, 1), number + context + 1)}
    return fallback.read_lines(path, wanted)
