"""The tool `file_grep`: finds the lines that match a regular expression."""

import os
import re
from itertools import islice

from protocol.text import pluralize
from toolhost.tools.common import search
from toolhost.tools.common.call import Arguments, ToolError, wrap_os_error
from toolhost.tools.common.display import excerpt, fit_rows, printable, quote_path
from toolhost.tools.common.files import open_regular
from toolhost.tools.common.search.tree import Glob, SearchTree

_MAX_LINES = 200
_MAX_LINE_WIDTH = 300
_NEWLINE_IN_PATTERN = re.compile(r"\n|(?<!\\)(?:\\\\)*\\n")


def run(arguments: Arguments) -> str:
    """Return the matching lines as `PATH:NUMBER:LINE`, sorted by path."""
    pattern = arguments.nonempty_text("pattern")
    glob = arguments.nonempty_text("glob", "")
    target = _resolve_target(arguments.path("."), glob)
    counts, matches = search.grep(target, pattern, _MAX_LINES)
    if not counts and isinstance(target, SearchTree) and search.unignore_if_hidden(target):
        counts, matches = search.grep(target, pattern, _MAX_LINES)
    total = sum(counts.values())
    if not total:
        return _describe_no_matches(target, pattern)

    prefix = target.prefix if isinstance(target, SearchTree) else ""
    rows = []
    for match in islice(matches, _MAX_LINES):
        line = printable(excerpt(match.line, _MAX_LINE_WIDTH, match.column))
        rows.append(f"{quote_path(prefix + match.path)}:{match.number}:{line}")
    rows = fit_rows(rows)
    if len(rows) < total:
        rows.append(
            f"[The first {len(rows)} of {pluralize(total, 'matching line')} in {pluralize(len(counts), 'file')}. "
            "Narrow the pattern, path or glob.]"
        )
    return "\n".join(rows)


def _resolve_target(path: str, glob: str) -> SearchTree | str:
    """Return the tree to search if `path` is a folder, or else `path` itself, once it is known to be readable."""
    cwd = os.getcwd() + "/"
    if glob.startswith(cwd):
        glob = "./" + glob.removeprefix(cwd)
    if os.path.isdir(path):
        return SearchTree(path, Glob(glob) if glob else None)

    try:
        os.close(open_regular(path))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and "*" in path:
            raise ToolError(f"there is no {quote_path(path)}; give a pattern for file names as glob") from None
        raise wrap_os_error(f"search {quote_path(path)}", error) from None
    return path


def _describe_no_matches(target: SearchTree | str, pattern: str) -> str:
    if _NEWLINE_IN_PATTERN.search(pattern):
        return "No matches. (A match cannot span lines; search for one of them.)"
    if isinstance(target, SearchTree):
        return "No matches. (Ignored and binary files are skipped unless path names them.)"
    return "No matches."
