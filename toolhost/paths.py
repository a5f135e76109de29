"""Resolves a call's paths, and compares absolute, normalised ones without touching the disk."""

import os
from collections.abc import Iterable


def resolve(cwd: str, path: str) -> str:
    """Return the real path of one that a call names."""
    return os.path.realpath(os.path.join(cwd, os.path.expanduser(path)))


def within(path: str, root: str) -> bool:
    """Return whether `path` is `root` or lies beneath it."""
    return path == root or beneath(path, root)


def beneath(path: str, root: str) -> bool:
    """Return whether `path` lies inside the directory `root`, and is not `root` itself."""
    return path.startswith(root) and len(path) > len(root) and (root == "/" or path[len(root)] == "/")


def within_any(path: str, roots: Iterable[str]) -> bool:
    """Return whether `path` is within at least one of `roots`."""
    return any(within(path, root) for root in roots)


def overlap(first: str, second: str) -> bool:
    """Return whether either path is within the other."""
    return within(first, second) or within(second, first)
