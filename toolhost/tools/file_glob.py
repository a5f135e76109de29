"""file_glob: the files whose paths match a pattern, sorted."""

import os
import re

from protocol.text import pluralize
from toolhost.tools.common import search
from toolhost.tools.common.call import Arguments
from toolhost.tools.common.display import fitting, quoted
from toolhost.tools.common.search.tree import Glob, Tree

_MOST = 500
_ELSEWHERE = re.compile(r"(?=/|~/|\.\./)[^*?\[{]*/")


def run(arguments: Arguments) -> str:
    path, pattern = _rooted(arguments.path("."), arguments.word("pattern"))
    tree = Tree(path, Glob(pattern))
    found = search.files(tree)
    if not found and search.lift_ignores(tree):
        found = search.files(tree)
    if not found:
        return "No files match. (Ignored files are skipped; to search an ignored folder, give it as path.)"
    rows = fitting([quoted(tree.prefix + name) for name in found[:_MOST]])
    if len(rows) < len(found):
        rows.append(f"[The first {len(rows)} of {pluralize(len(found), 'file')}. Narrow the pattern or path.]")
    return "\n".join(rows)


def _rooted(path: str, pattern: str) -> tuple[str, str]:
    """A pattern that starts outside the folder, as `/etc/*.conf` does, names its own."""
    project = os.getcwd() + "/"
    if pattern.startswith(project) and path == ".":
        return path, "./" + pattern.removeprefix(project)
    if start := _ELSEWHERE.match(pattern):
        return os.path.join(path, os.path.expanduser(start[0])), "./" + pattern[start.end() :]
    return path, pattern
