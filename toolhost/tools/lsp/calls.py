"""The entry points of the seven `lsp_` tools. They check the arguments, and leave the rest to the daemon."""

import zlib
from typing import Any

from protocol.text import pluralize
from toolhost.tools.common import changeset, diff
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.changeset import FileUpdate
from toolhost.tools.common.display import quote_path
from toolhost.tools.common.encoding import TextEncoder, TextFormat
from toolhost.tools.common.files import read_file
from toolhost.tools.lsp import client

_MAX_DIFF_SIZE = 8000


def hover(arguments: Arguments) -> str:
    """Describe the name at a position: its type and its documentation."""
    return str(_request_at_position("hover", arguments))


def definition(arguments: Arguments) -> str:
    """List where the name at a position is defined."""
    return str(_request_at_position("definition", arguments))


def references(arguments: Arguments) -> str:
    """List where the name at a position is used."""
    return str(_request_at_position("references", arguments))


def completion(arguments: Arguments) -> str:
    """List what could be typed at a position."""
    return str(_request_at_position("completion", arguments))


def symbols(arguments: Arguments) -> str:
    """List what a file declares."""
    return str(_request("symbols", arguments.path()))


def diagnostics(arguments: Arguments) -> str:
    """List a file's errors and warnings."""
    return str(_request("diagnostics", arguments.path()))


def rename(arguments: Arguments) -> str:
    """Rename the name at a position. The daemon plans the edits; the call writes them, because it holds the lock."""
    new_name = arguments.nonempty_text("new_name")
    if new_name.split() != [new_name] or new_name[0].isdigit():
        raise ToolError(f"{new_name[:80]!r} is not a name; give one identifier as new_name")

    files, note = _request_at_position("rename", arguments, new_name=new_name)
    try:
        changes = {path: _build_change(path, checksum, splices) for path, checksum, splices in files}
        changeset.apply(changes)
    except ToolError as error:
        raise ToolError(f"nothing was renamed: {error}") from None

    parts = [*changeset.format_diffs(changes, _MAX_DIFF_SIZE), f"[Renamed in {pluralize(len(changes), 'file')}.]", note]
    return "\n".join(part for part in parts if part)


def _request(tool: str, path: str, **details: object) -> Any:
    request = client.encode_request(tool, path, **details)
    if client.is_connected():
        return client.decode_reply(client.exchange(request))

    # A tool that is run by hand has no daemon, and starts a server of its own. Only then is this import worth its cost.
    from toolhost.tools.lsp import daemon

    return client.decode_reply(daemon.answer_once(request))


def _request_at_position(tool: str, arguments: Arguments, **details: object) -> Any:
    line = arguments.integer("line")
    column = arguments.integer("column")
    if line < 1 or column < 1:
        raise ToolError("`line` and `column` count from 1")
    return _request(tool, arguments.path(), line=line, column=column, **details)


def _build_change(path: str, checksum: int, splices: list[tuple[int, int, str]]) -> FileUpdate:
    """Apply the splices to a file's text in memory, unless the file has changed since the daemon read it."""
    data = read_file(path, client.MAX_FILE_BYTES, "use code_rewrite")
    if zlib.crc32(data) != checksum:
        raise ToolError(f"{quote_path(path)} has just changed; try again")

    text_format = TextFormat(data)
    before = text_format.decode(data)
    encoder = TextEncoder(path, text_format, before)
    pieces = []
    position = 0
    for start, end, replacement in splices:
        pieces += [before[position:start], encoder.convert(replacement, before[start:end])]
        position = end
    after = "".join([*pieces, before[position:]])

    return FileUpdate(
        before=data,
        after=text_format.encode(after),
        diff=diff.format_unified(path, text_format.to_lf(before), text_format.to_lf(after)),
    )
