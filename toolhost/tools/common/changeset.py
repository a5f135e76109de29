"""Changes to several files, which are applied to all of them or to none, and reported as one diff."""

import os
import resource
from typing import NamedTuple

from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import fit_rows, quote_path
from toolhost.tools.common.files import open_regular, read_all

_NAMES_BUDGET = 6000  # Bytes for the names of the files whose diffs are left out.


class FileUpdate(NamedTuple):
    """One file's contents before and after a change, and the diff to show for it."""

    before: bytes
    after: bytes
    diff: str


def apply(changes: dict[str, FileUpdate]) -> None:
    """Write each change to the path that is its key. If this raises ToolError, no file has changed."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # All the files are open at once.

    writes = []
    try:
        for path, change in changes.items():
            subject = quote_path(path)
            fd = open_regular(path, os.O_RDWR)
            if read_all(fd) != change.before:
                raise ToolError(f"{subject} has just changed; try again")
            writes.append((path, fd, change.after))
        subject = "the files"
        save.overwrite_all(writes)
    except OSError as error:
        raise wrap_os_error(f"write {subject}", error) from None


def format_diffs(changes: dict[str, FileUpdate], budget: int) -> list[str]:
    """Return the diffs that fit in `budget` bytes, followed by a note that names the other files."""
    rows = fit_rows([change.diff for change in changes.values()], budget)
    omitted = list(changes)[len(rows) :]
    if omitted:
        names = fit_rows([quote_path(path) for path in omitted], _NAMES_BUDGET)
        ellipsis = " …" if len(names) < len(omitted) else ""
        rows.append(f"[Also changed: {' '.join(names)}{ellipsis}]")
    return rows
