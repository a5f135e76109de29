"""file_grep: the lines that match a regular expression, sorted by path."""

import os
import re
from itertools import islice

from protocol.text import pluralize
from toolhost.tools.common import search
from toolhost.tools.common.call import Arguments, ToolError, explain
from toolhost.tools.common.display import excerpt, fitting, printable, quoted
from toolhost.tools.common.files import open_regular
from toolhost.tools.common.search.tree import Glob, Tree

_MOST = 200
_WIDTH = 300
_NEWLINE = re.compile(r"\n|(?<!\\)(?:\\\\)*\\n")


def run(arguments: Arguments) -> str:
    pattern, glob = arguments.word("pattern"), arguments.word("glob", "")
    where = _place(arguments.path("."), glob)
    counts, hits = search.grep(where, pattern, _MOST)
    if not counts and isinstance(where, Tree) and search.lift_ignores(where):
        counts, hits = search.grep(where, pattern, _MOST)
    total = sum(counts.values())
    if not total:
        return "No matches." + _reason(where, pattern)

    prefix = where.prefix if isinstance(where, Tree) else ""
    rows = fitting(
        [
            f"{quoted(prefix + path)}:{number}:{printable(excerpt(line, _WIDTH, column))}"
            for path, number, line, column in islice(hits, _MOST)
        ]
    )
    if len(rows) < total:
        rows.append(
            f"[The first {len(rows)} of {pluralize(total, 'matching line')} in {pluralize(len(counts), 'file')}. "
            "Narrow the pattern, path or glob.]"
        )
    return "\n".join(rows)


def _place(path: str, glob: str) -> Tree | str:
    if glob.startswith(project := os.getcwd() + "/"):
        glob = "./" + glob.removeprefix(project)
    if os.path.isdir(path):
        return Tree(path, Glob(glob) if glob else None)
    try:
        os.close(open_regular(path))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and "*" in path:
            raise ToolError(f"there is no {quoted(path)}; give a pattern for file names as glob") from None
        raise explain(f"search {quoted(path)}", error) from None
    return path


def _reason(where: Tree | str, pattern: str) -> str:
    if _NEWLINE.search(pattern):
        return " (A match cannot span lines; search for one of them.)"
    return " (Ignored and binary files are skipped unless path names them.)" if isinstance(where, Tree) else ""
