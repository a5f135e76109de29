"""Plans a patch in memory, section by section, and then changes every file or none."""

import os

from protocol.text import pluralize
from toolhost.tools import file_edit, file_write
from toolhost.tools.common import changeset, diff, placeholder
from toolhost.tools.common.call import Arguments, ToolError, expand_path
from toolhost.tools.common.changeset import FileUpdate
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.encoding import TextFormat
from toolhost.tools.common.files import MAX_FILE_BYTES, read_file
from toolhost.tools.lsp.client import append_new_errors
from toolhost.tools.patch import hunks, parser
from toolhost.tools.patch.parser import Section

_DIFF_BUDGET = 16_000  # Bytes.


class _PlannedFile:
    """A file's contents on disk, and as the sections so far have left them. None means that it does not exist."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.before = read_file(path, MAX_FILE_BYTES, "use the shell") if os.path.exists(path) else None
        self.after = self.before
        self.moved_from: _PlannedFile | None = None

    def require(self) -> bytes:
        """Return the planned contents, or raise ToolError if there is no such file."""
        if self.after is not None:
            return self.after
        if self.before is None:
            read_file(self.path, 0, "try again")  # Its error has the cause, and names a look-alike.
        raise ToolError(f"{quote_path(self.path)} is gone by then; put the sections in the order in which they apply")

    def remove(self) -> None:
        """Plan to delete the file."""
        self.require()
        if os.path.islink(self.path):
            raise ToolError(f"{quote_path(self.path)} is a symbolic link; move or delete it with the shell")
        self.after = None
        self.moved_from = None


def run(arguments: Arguments) -> str:
    """Apply the patch, and return the files' diffs."""
    try:
        files = _plan(parser.parse(arguments.nonempty_text("patch")))
        notes = [file_write.check_new_path(file.path) for file in files if file.before is None]
        # Make the report before saving, so that nothing can fail once the files have changed.
        changes = {file.path: _describe(file) for file in files}
        totals = f"[Changed {pluralize(len(changes), 'file')}.]"
        report = "\n".join(filter(None, [*changeset.format_diffs(changes, _DIFF_BUDGET), *notes, totals]))
        changeset.apply(changes)
    except ToolError as error:
        raise ToolError(f"nothing was changed: {error}") from None

    if len(files) > 1 or files[0].after is None:
        return report
    return append_new_errors(report, files[0].path, _decode(files[0].before))


def _plan(sections: list[Section]) -> list[_PlannedFile]:
    """Return the files that the sections change."""
    files: dict[str, _PlannedFile] = {}

    def get(name: str) -> _PlannedFile:
        path = expand_path(name)
        if os.path.basename(path) in ("", ".", ".."):
            raise ToolError(f"{quote_path(path)} names a directory; add the file's name")
        real_path = os.path.realpath(path)
        if real_path not in files:
            files[real_path] = _PlannedFile(path)
        if os.path.islink(path):  # `remove` must see the link, even if its target was named first.
            files[real_path].path = path
        return files[real_path]

    for section in sections:
        file = get(section.path)
        if section.action == parser.DELETE:
            file.remove()
        elif section.action == parser.ADD:
            _add(file, section)
        elif section.hunks:
            _update(file, section)
        if section.new_path and get(section.new_path) is not file:
            _move(file, get(section.new_path))

    changed = [file for file in files.values() if file.after != file.before]
    if not changed:
        raise ToolError("the files read like the patch's result already")
    return changed


def _add(file: _PlannedFile, section: Section) -> None:
    """Plan a new file. In place of an old one, deleted in this patch or not, it is treated as by `file_write`."""
    text = "".join(f"{line}\n" for hunk in section.hunks for _, line in hunk.lines)
    before = _decode(file.before)
    if not before or not text:
        file.after = text.encode()
        return
    text_format = TextFormat(file.before or b"")
    after, _ = file_write.match_format(file.path, text, before, text_format)
    placeholder.check(file.path, text_format.to_lf(before), text)
    file.after = text_format.encode(after)


def _update(file: _PlannedFile, section: Section) -> None:
    text_format, before = file_edit.decode_for_edit(file.path, file.require())
    after = hunks.apply(file.path, before, text_format, section.hunks)
    placeholder.check(file.path, text_format.to_lf(before), text_format.to_lf(after))
    file.after = text_format.encode(after)


def _move(source: _PlannedFile, target: _PlannedFile) -> None:
    if target.after is not None:
        raise ToolError(f"{quote_path(target.path)} exists; delete it earlier in the patch, or choose another name")
    target.after = source.require()
    target.moved_from = source.moved_from or (source if source.before is not None else None)
    source.remove()


def _describe(file: _PlannedFile) -> FileUpdate:
    origin = file.moved_from
    if file.after is None:
        text = f"--- {quote_path(file.path)}\n+++ /dev/null"
    elif origin:
        text = f"[Moved {quote_path(origin.path)} to {quote_path(file.path)}.]"
        if origin.before != file.after:
            text += "\n" + diff.format_unified(file.path, _show(origin.before), _show(file.after))
    elif file.before is None:
        text = diff.format_new_file(file.path, _show(file.after))
    else:
        text = diff.format_unified(file.path, _show(file.before), _show(file.after))
    return FileUpdate(before=file.before, after=file.after, diff=text, moved_from=origin.path if origin else "")


def _decode(data: bytes | None) -> str:
    """Return a file's text, or "" if it is absent, binary or damaged."""
    text_format = TextFormat(data or b"")
    try:
        return "" if text_format.is_binary else text_format.decode(data or b"")
    except UnicodeDecodeError:
        return ""


def _show(data: bytes | None) -> str:
    return TextFormat(data or b"").to_lf(_decode(data))
