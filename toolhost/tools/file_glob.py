"""The tool `file_glob`: lists the files whose paths match a pattern."""

import os
import re

from protocol.text import pluralize
from toolhost.tools.common import search
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import fit_rows, quote_path
from toolhost.tools.common.search.tree import Glob, SearchTree

_MAX_FILES = 500
# The folders before the first wildcard, in a pattern that starts outside the folder that is searched.
_OUTSIDE_FOLDER = re.compile(r"(?=/|~/|\.\./)[^*?\[{]*/")


def run(arguments: Arguments) -> str:
    """Return the matching paths, sorted, one to a line."""
    folder, pattern = _split_folder(arguments.path("."), arguments.nonempty_text("pattern"))
    tree = SearchTree(folder, Glob(pattern))
    paths = search.list_files(tree)
    if not paths and search.unignore_if_hidden(tree):
        paths = search.list_files(tree)
    notes = []
    if not paths and not pattern.startswith("!"):
        tree.glob = Glob(pattern, loose=True)
        paths = search.list_files(tree)
        notes.append("[No name matches exactly. These differ in case, or have characters that only look the same.]")
    if not paths:
        return "No files match. (Ignored files are skipped; to search an ignored folder, give it as path.)"

    rows = fit_rows([quote_path(tree.prefix + path) for path in paths[:_MAX_FILES]])
    if len(rows) < len(paths):
        rows.append(f"[The first {len(rows)} of {pluralize(len(paths), 'file')}. Narrow the pattern or path.]")
    return "\n".join([*rows, *notes])


def _split_folder(folder: str, pattern: str) -> tuple[str, str]:
    """Return the folder to search and the pattern relative to it. A pattern such as `/etc/*.conf` names its own."""
    cwd = os.getcwd() + "/"
    if pattern.startswith(cwd) and folder == ".":
        return folder, "./" + pattern.removeprefix(cwd)
    if outside := _OUTSIDE_FOLDER.match(pattern):
        return os.path.join(folder, os.path.expanduser(outside[0])), "./" + pattern[outside.end() :]
    return folder, pattern
