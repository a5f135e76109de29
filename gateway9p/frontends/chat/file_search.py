"""Lists the project's files, and finds them by some of their letters, to complete `@path`."""

import heapq
import itertools
import os
import re
from pathlib import Path

MAX_LISTED_PATHS = 50_000
MAX_MATCHES = 50


def list_paths(root: str) -> list[str]:
    """Return the relative paths under `root` that no ignore file hides. A folder's ends with a slash."""
    import rignore  # Imported on first use, to keep the chat's start quick.

    entries = rignore.walk(
        Path(root), ignore_hidden=False, require_git=False, should_exclude_entry=lambda path: path.name == ".git"
    )
    prefix_length = len(os.path.join(root, ""))
    paths = []
    try:
        for entry in itertools.islice(entries, MAX_LISTED_PATHS):
            path = str(entry)
            relative = path[prefix_length:]
            if relative and path.isprintable():
                paths.append(f"{relative}/" if os.path.isdir(path) else relative)
    except (OSError, ValueError):  # The paths that came before an unreadable folder are still of use.
        pass
    return paths


def match_paths(paths: list[str], typed: str) -> list[str]:
    """Return the best paths that have the typed letters in that order.

    First come those whose path or file name starts with the text, then those that contain it; shallow before deep.
    """
    typed = typed.lower()
    letters_in_order = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, typed)), re.IGNORECASE)

    def rank(path: str) -> tuple[bool, bool, int, str]:
        path = path.lower()
        parts = path.rstrip("/").split("/")
        is_prefix = path.startswith(typed) or parts[-1].startswith(typed)
        return not is_prefix, typed not in path, len(parts), path

    return heapq.nsmallest(MAX_MATCHES, filter(letters_in_order.match, paths), key=rank)
