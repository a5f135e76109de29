"""The tool `file_grep`: finds the lines that match a regular expression."""

import os
import re
from collections.abc import Iterator
from itertools import groupby, islice

from protocol.text import pluralize
from toolhost.tools.common import search
from toolhost.tools.common.call import Arguments, ToolError, wrap_os_error
from toolhost.tools.common.display import OUTPUT_BUDGET, excerpt, printable, quote_path
from toolhost.tools.common.files import open_regular
from toolhost.tools.common.search.ripgrep import LineMatch
from toolhost.tools.common.search.tree import Glob, SearchTree

_MAX_LINES = 200
_MAX_LINE_WIDTH = 300
_MAX_CONTEXT = 50
_NEWLINE_IN_PATTERN = re.compile(r"\n|(?<!\\)(?:\\\\)*\\n")


def run(arguments: Arguments) -> str:
    """Return the matching lines as `PATH:NUMBER:LINE`, sorted by path, with `context` lines around each."""
    context = arguments.integer("context", 0)
    if not 0 <= context <= _MAX_CONTEXT:
        raise ToolError(f"context is from 0 to {_MAX_CONTEXT} lines; for more, use file_read")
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
    shown = 0
    budget = OUTPUT_BUDGET
    for row, is_match in _format_rows(list(islice(matches, _MAX_LINES)), prefix, context):
        budget -= len(row.encode()) + 1
        if budget < 0:
            break
        rows.append(row)
        shown += is_match
    if shown < total or budget < 0:
        rows.append(
            f"[The first {shown} of {pluralize(total, 'matching line')} in {pluralize(len(counts), 'file')}. "
            f"Narrow the pattern, path or glob{', or ask for less context' if context else ''}.]"
        )
    return "\n".join(rows)


def _format_rows(matches: list[LineMatch], prefix: str, context: int) -> Iterator[tuple[str, bool]]:
    """Yield each row, and whether it is a match. As in grep, context has `-` for `:`, and `--` marks a gap."""
    next_line = None
    for path, group in groupby(matches, key=lambda match: match.path):
        name = quote_path(prefix + path)
        by_number = {match.number: match for match in group}
        lines = search.read_around(path, list(by_number), context) if context else {}
        for number in sorted({*lines, *by_number}):
            if context and next_line not in (None, (path, number)):
                yield "--", False
            next_line = (path, number + 1)
            if match := by_number.get(number):
                yield f"{name}:{number}:{printable(excerpt(match.line, _MAX_LINE_WIDTH, match.column))}", True
            else:
                yield f"{name}-{number}-{printable(excerpt(lines[number], _MAX_LINE_WIDTH))}", False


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
