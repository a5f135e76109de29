"""Formats a checkpoint's changes as a unified diff that `patch -p1` and `git apply` accept."""

import os
import re
import stat
from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.common import diff
from toolhost.tools.common.display import printable
from toolhost.tools.snapshot.entries import DIGEST, MODE, Change, Entry, file_type, is_saved
from toolhost.tools.snapshot.store import SnapshotStore

_MAX_PATCH_CHARS = 2 << 20
_CONTEXT_LINES = 3
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def format_patch(store: SnapshotStore, changes: list[tuple[str, Change]]) -> str:
    """Return the diffs of all the files and links that fit in the size limit, and a count of those that do not."""
    parts = []
    room = _MAX_PATCH_CHARS
    omitted = 0
    for path, change in sorted(changes, key=lambda item: item[0]):
        old, new = map(_if_file_or_link, change)
        if not old and not new:
            continue
        part = "".join(_diff_file(store, path, old, new)) if room > 0 else None
        if part is not None and len(part) <= room:
            parts.append(part)
            room -= len(part)
        else:
            omitted += 1
    if omitted:
        parts.append(f"[{pluralize(omitted, 'more file')} did not fit.]\n")
    return "".join(parts)


def _if_file_or_link(entry: Entry | None) -> Entry | None:
    return entry if entry and file_type(entry) in (stat.S_IFREG, stat.S_IFLNK) else None


def _diff_file(store: SnapshotStore, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    if old and new and file_type(old) != file_type(new):  # Git shows a change of kind as a deletion and a creation.
        yield from _diff_file(store, path, old, None)
        yield from _diff_file(store, path, None, new)
        return

    old_name = _quote_path(f"a/{path}")
    new_name = _quote_path(f"b/{path}")
    yield f"diff --git {old_name} {new_name}\n"
    if old and new:
        if _git_mode(old) != _git_mode(new):
            yield f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n"
    elif old:
        yield f"deleted file mode {_git_mode(old)}\n"
        new_name = "/dev/null"
    elif new:
        yield f"new file mode {_git_mode(new)}\n"
        old_name = "/dev/null"

    old_lines = _read_lines(store, old)
    new_lines = _read_lines(store, new)
    if old_lines is None or new_lines is None:
        if not old or not new or old[DIGEST] != new[DIGEST]:
            yield f"Binary files {old_name} and {new_name} differ\n"
    elif old_lines != new_lines:
        terminator = "\t" if " " in path else ""  # Otherwise `patch` would end the name at the space.
        yield f"--- {old_name}{terminator}\n+++ {new_name}{terminator}\n"
        yield from _format_hunks(old_lines, new_lines)


def _git_mode(entry: Entry) -> str:
    if stat.S_ISLNK(entry[MODE]):
        return "120000"
    return "100755" if entry[MODE] & stat.S_IXUSR else "100644"


def _quote_path(path: str) -> str:
    """Quote a path as git does, with octal escapes, if it has any unusual character."""
    if printable(path) == path and not re.search(r'[\t\n"\\]', path):
        return path
    escaped = "".join(map(_escape_byte, os.fsencode(path)))
    return f'"{escaped}"'


def _escape_byte(byte: int) -> str:
    is_plain = 0x20 <= byte < 0x7F and byte not in b'"\\'
    return chr(byte) if is_plain else f"\\{byte:03o}"


def _read_lines(store: SnapshotStore, entry: Entry | None) -> list[str] | None:
    """Return an entry's lines with their ends, or None if it is unsaved, not UTF-8, or not safe for a terminal."""
    if not entry:
        return []
    if not is_saved(entry):
        return None
    try:
        text = store.read_content(entry[DIGEST]).decode()
    except UnicodeDecodeError:
        return None
    if _CONTROL_CHARACTER.search(text):
        return None
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _format_hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for hunk in diff.find_hunks(old, new, _CONTEXT_LINES):
        header, runs = diff.split_hunk(hunk, old, new, _CONTEXT_LINES)
        yield header + "\n"
        for sign, lines in runs:
            for line in lines:
                yield sign + line
                if not line.endswith("\n"):
                    yield "\n\\ No newline at end of file\n"
