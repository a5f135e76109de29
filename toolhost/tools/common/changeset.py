"""Changes to several files: made in all of them or in none, and shown as one diff."""

import os
import resource
from typing import NamedTuple

from toolhost.tools.common import save
from toolhost.tools.common.call import ToolError, explain
from toolhost.tools.common.display import fitting, quoted
from toolhost.tools.common.files import contents, open_regular

_NAMES = 6000


class Change(NamedTuple):
    before: bytes
    after: bytes
    diff: str


def apply(changes: dict[str, Change]) -> None:
    """By path. If it raises Failure, every file is as it was."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Every file is open at once.
    opened = []
    try:
        for path, change in changes.items():
            what = quoted(path)
            fd = open_regular(path, os.O_RDWR)
            if contents(fd) != change.before:
                raise ToolError(f"{what} has just changed; try again")
            opened.append((path, fd, change.after))
        what = "the files"
        save.together(opened)
    except OSError as error:
        raise explain(f"write {what}", error) from None


def shown(changes: dict[str, Change], budget: int) -> list[str]:
    """The diffs that fit, and the names of the other files."""
    rows = fitting([change.diff for change in changes.values()], budget)
    if rest := list(changes)[len(rows) :]:
        names = fitting(list(map(quoted, rest)), _NAMES)
        rows.append(f"[Also changed: {' '.join(names)}{' …' * (len(names) < len(rest))}]")
    return rows
