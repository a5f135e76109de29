"""Searches with ripgrep where it can and with Python where it cannot, and puts the finds in order."""

import os
from collections.abc import Iterator

from toolhost.tools.common.search import ripgrep
from toolhost.tools.common.search.tree import Tree

# `scan` is imported late throughout: it and rignore would weigh on every fork of the launcher.


def files(tree: Tree) -> list[str]:
    try:
        found = ripgrep.files(tree)
    except ripgrep.Unable:
        from toolhost.tools.common.search import fallback

        found = fallback.files(tree)
    return sorted(found)


def lift_ignores(tree: Tree) -> bool:
    """Stop ignoring if rules such as `build/*` hide all of a folder that was asked for by name."""
    if not tree.named:
        return False
    glob, tree.glob = tree.glob, None
    tree.ignoring = any(os.path.basename(path) not in (".gitignore", ".gitkeep") for path in files(tree))
    tree.glob = glob
    return not tree.ignoring


def grep(where: Tree | str, pattern: str, most: int) -> tuple[dict[str, int], Iterator[ripgrep.Hit]]:
    """How many lines match in each file of a tree, or in one file; and at least the first `most` of them.

    Counting first lets the walk run in parallel, and keeps a million matches as cheap as a few.
    """
    try:
        if isinstance(where, Tree):
            counts = ripgrep.counts(where, pattern)
        else:
            counts = {where: ripgrep.count(where, pattern)}
        hits = ripgrep.hits
    except ripgrep.Unable:
        from toolhost.tools.common.search import fallback

        if isinstance(where, Tree):
            counts = fallback.counts(where, pattern)
        else:
            counts = {where: fallback.count(where, pattern)}
        hits = fallback.hits
    first, room = [], most
    for path in sorted(counts):
        if room > 0 and counts[path]:
            first.append(path)
            room -= counts[path]
    return counts, hits(first, pattern, most) if first else iter(())
