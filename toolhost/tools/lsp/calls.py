"""The seven tools, as far as they run in the call's own process."""

import zlib
from typing import Any

from protocol.text import pluralize
from toolhost.tools.common import changeset, diff
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.changeset import Change
from toolhost.tools.common.display import quoted
from toolhost.tools.common.encoding import TextFormat
from toolhost.tools.common.files import read_whole
from toolhost.tools.lsp.client import LARGEST, ask

_DIFF_BUDGET = 8000


def hover(arguments: Arguments) -> str:
    return str(_ask_at("hover", arguments))


def definition(arguments: Arguments) -> str:
    return str(_ask_at("definition", arguments))


def references(arguments: Arguments) -> str:
    return str(_ask_at("references", arguments))


def completion(arguments: Arguments) -> str:
    return str(_ask_at("completion", arguments))


def symbols(arguments: Arguments) -> str:
    return str(ask("symbols", arguments.path()))


def diagnostics(arguments: Arguments) -> str:
    return str(ask("diagnostics", arguments.path()))


def rename(arguments: Arguments) -> str:
    """The keeper says what is to change. The call writes it, since the call holds the lock."""
    name = arguments.word("new_name")
    if name.split() != [name] or name[0].isdigit():
        raise ToolError(f"{name[:80]!r} is not a name; give one identifier as new_name")
    files, note = _ask_at("rename", arguments, new_name=name)
    try:
        changes = {path: _change(path, checksum, splices) for path, checksum, splices in files}
        changeset.apply(changes)
    except ToolError as failure:
        raise ToolError(f"nothing was renamed: {failure}") from None
    total = f"[Renamed in {pluralize(len(changes), 'file')}.]"
    return "\n".join(filter(None, [*changeset.shown(changes, _DIFF_BUDGET), total, note]))


def _ask_at(tool: str, arguments: Arguments, **details: object) -> Any:
    line, column = arguments.number("line"), arguments.number("column")
    if line < 1 or column < 1:
        raise ToolError("`line` and `column` count from 1")
    return ask(tool, arguments.path(), None, line=line, column=column, **details)


def _change(path: str, checksum: int, splices: list[tuple[int, int, str]]) -> Change:
    data = read_whole(path, LARGEST, "use code_rewrite")
    if zlib.crc32(data) != checksum:
        raise ToolError(f"{quoted(path)} has just changed; try again")
    layout = TextFormat(data)
    before, pieces, done = layout.decode(data), [], 0
    for start, end, new in splices:
        pieces += [before[done:start], new]
        done = end
    after = "".join([*pieces, before[done:]])
    return Change(data, layout.encode(after), diff.unified(path, layout.unix(before), layout.unix(after)))
