"""Parses a patch into sections, one for each file. No I/O.

*** Begin Patch
*** Update File: old.py
*** Move to: new.py
@@ def main():
     kept
-    removed
+    added
*** Add File: notes.txt
+a line
*** Delete File: junk.txt
*** End Patch
"""

import re

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, printable

ADD = "Add File"
DELETE = "Delete File"
UPDATE = "Update File"
_MOVE = "Move to"
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_END_OF_FILE = "*** End of File"
# The tool host finds the paths to lock and to keep for undo with the patterns in apply_patch.meta, which must agree.
_HEADER = re.compile(rf"\*\*\* ({ADD}|{DELETE}|{UPDATE}|{_MOVE}):(.*)")
_LINE_NUMBERS = re.compile(r"^-\d+(,\d+)? \+\d+(,\d+)? @@")
_NO_NEWLINE = "\\ No newline at end of file"


class Hunk:
    """One change in a file, which is found by its text and not by line numbers."""

    def __init__(self) -> None:
        self.anchors: list[str] = []
        """Lines above the change, such as those that open its class and its function."""
        self.lines: list[tuple[str, str]] = []
        """Each line's sign and text. A line that is wholly empty has the sign "", and is context."""
        self.is_at_end = False


class Section:
    """What a patch does to one file. The text of a file to add is one hunk of added lines."""

    def __init__(self, action: str, path: str) -> None:
        self.action = action
        self.path = path
        self.new_path = ""
        self.hunks: list[Hunk] = []


def parse(patch: str) -> list[Section]:
    """Return a patch's sections, or raise ToolError. Text around it, such as a code fence, is ignored."""
    sections: list[Section] = []
    section = None
    is_inside = False
    for number, line in enumerate(patch.replace("\r\n", "\n").split("\n"), 1):
        header = _HEADER.fullmatch(line)
        if not is_inside:
            is_inside = line.strip() == _BEGIN
            if header or (sections and line.startswith(("+", "-", "@@"))):
                raise _error(number, line, f"it must lie between `{_BEGIN}` and `{_END}`")
        elif line.rstrip() == _END:
            is_inside = False
            section = None
        elif header and (not header[2].strip() or "\0" in line):
            raise _error(number, line, "give a path")
        elif header and header[1] != _MOVE:
            section = Section(header[1], header[2].strip())
            sections.append(section)
        elif header:
            if not section or section.action != UPDATE or section.hunks or section.new_path:
                raise _error(number, line, f"put it right after `*** {UPDATE}: PATH`")
            section.new_path = header[2].strip()
        elif section and section.action != DELETE:
            _add_line(section, number, line)
        elif line.strip():
            raise _error(number, line, f"expected `*** {ADD}: PATH`, `*** {UPDATE}: PATH` or `*** {DELETE}: PATH`")

    if is_inside:
        raise ToolError(f"the patch does not end with the line `{_END}`, and may be cut off; send it whole")
    if not sections:
        raise ToolError(f"the patch names no file; start it with the lines `{_BEGIN}` and `*** {UPDATE}: PATH`")
    for section in sections:
        _drop_separators(section)
    return sections


def _add_line(section: Section, number: int, line: str) -> None:
    if not section.hunks:
        section.hunks.append(Hunk())
    hunk = section.hunks[-1]

    if line.rstrip() == _END_OF_FILE:
        hunk.is_at_end = True
    elif line == _NO_NEWLINE:
        return
    elif section.action == ADD and line[:1] not in ("+", ""):
        raise _error(number, line, "start each line of a new file with +")
    elif line.startswith("@@"):
        if hunk.lines:
            hunk = Hunk()
            section.hunks.append(hunk)
        if anchor := _LINE_NUMBERS.sub("", line[2:].strip()).removesuffix("@@").strip():
            hunk.anchors.append(anchor)
    elif line[:1] in ("", " ", "-", "+"):
        hunk.lines.append((line[:1], line[1:]))
    else:
        raise _error(number, line, "start each line of a hunk with a space, - or +")


def _drop_separators(section: Section) -> None:
    """Drop the empty lines that only set hunks and sections apart, and check that an update is left with a change."""
    for hunk in section.hunks:
        while hunk.lines and not hunk.lines[-1][0]:
            hunk.lines.pop()
    section.hunks = [hunk for hunk in section.hunks if hunk.lines]
    if section.action == UPDATE and not section.hunks and not section.new_path:
        raise ToolError(f"the patch has no hunk for {printable(section.path)}; add one, or leave the file out")


def _error(number: int, line: str, remedy: str) -> ToolError:
    return ToolError(f"line {number} of the patch is wrong (`{printable(excerpt(line, 80))}`); {remedy}")
