"""A turn's changes as a unified diff that `patch -p1` and `git apply` take."""

import os
import re
import stat
from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.common import diff
from toolhost.tools.common.display import printable
from toolhost.tools.snapshot.store import Change, Entry, Store, is_saved

_MOST_BYTES = 2 << 20
_CONTEXT = 3
_KINDS = (stat.S_IFREG, stat.S_IFLNK)
_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def of(store: Store, changes: dict[str, Change]) -> str:
    parts, room, omitted = [], _MOST_BYTES, 0
    for path, pair in sorted(changes.items()):
        old, new = (entry if entry and stat.S_IFMT(entry[0]) in _KINDS else None for entry in pair)
        if not old and not new:
            continue
        if room > 0 and len(part := "".join(_file(store, path, old, new))) <= room:
            parts.append(part)
            room -= len(part)
        else:
            omitted += 1
    return "".join(parts) + f"[{pluralize(omitted, 'more file')} did not fit.]\n" * bool(omitted)


def _file(store: Store, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    if old and new and stat.S_IFMT(old[0]) != stat.S_IFMT(new[0]):  # Git changes no file's kind in one step.
        yield from (*_file(store, path, old, None), *_file(store, path, None, new))
        return
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {a} {b}\n"
    if old and new:
        yield f"old mode {_mode(old)}\nnew mode {_mode(new)}\n" * (_mode(old) != _mode(new))
    else:
        yield f"{'deleted' if old else 'new'} file mode {_mode(old or new)}\n"
    a, b = a if old else "/dev/null", b if new else "/dev/null"
    before, after = _lines(store, old), _lines(store, new)
    if before is None or after is None:
        yield f"Binary files {a} and {b} differ\n" * (not old or not new or old[2] != new[2])
    elif before != after:
        end = "\t" * (" " in path)  # Or `patch` would take the name to end at the space.
        yield f"--- {a}{end}\n+++ {b}{end}\n"
        yield from _hunks(before, after)


def _mode(entry: Entry | None) -> str:
    mode = entry[0] if entry else 0
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _quoted(path: str) -> str:
    if printable(path) == path and not re.search(r'[\t\n"\\]', path):
        return path
    spelled = (chr(b) if 0x20 <= b < 0x7F and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(path))
    return f'"{"".join(spelled)}"'


def _lines(store: Store, entry: Entry | None) -> list[str] | None:
    """None for what is not text, or would not stay text in a terminal."""
    try:
        text = (store.get(entry[2]).decode() if is_saved(entry) else "\0") if entry else ""
    except UnicodeDecodeError:
        return None
    return None if _CONTROL.search(text) else re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for hunk in diff.hunks(old, new, _CONTEXT):
        header, runs = diff.laid_out(hunk, old, new, _CONTEXT)
        yield header + "\n"
        for sign, lines in runs:
            for line in lines:
                yield sign + line + "\n\\ No newline at end of file\n" * (not line.endswith("\n"))
