"""Changes to several files, which are applied to all of them or to none, and reported as one diff."""

import contextlib
import os
import resource
from typing import NamedTuple

from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, wrap_os_error
from toolhost.tools.common.display import fit_rows, quote_path
from toolhost.tools.common.files import open_regular, read_all

_NAMES_BUDGET = 6000  # Bytes for the names of the files whose diffs are left out.


class FileUpdate(NamedTuple):
    """One file's contents before and after a change, and the diff to show for it. None means that it is absent."""

    before: bytes | None
    after: bytes | None
    diff: str
    moved_from: str = ""
    """For a new file, the path of another of the changes, whose owner and mode it takes."""


def apply(changes: dict[str, FileUpdate]) -> None:
    """Write each change to the path that is its key. If this raises ToolError, no file has changed."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # All the files are open at once.

    fds = {}
    try:
        for path, change in changes.items():
            subject = quote_path(path)
            if change.before is not None:
                fds[path] = open_regular(path, os.O_RDWR)
            is_unchanged = read_all(fds[path]) == change.before if path in fds else not os.path.exists(path)
            if not is_unchanged:
                raise ToolError(f"{subject} has just changed; try again")

        # Overwriting comes last, because it is the hardest to take back.
        with contextlib.ExitStack() as steps:
            for path, change in changes.items():
                if change.before is None and change.after is not None:
                    subject = quote_path(path)
                    steps.enter_context(save.creating(path, change.after, fds.get(change.moved_from)))
            writes = []
            for path, fd in fds.items():
                subject = quote_path(path)
                data = changes[path].after
                if data is None:
                    steps.enter_context(save.deleting(path))
                else:
                    writes.append((path, fd, data))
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
