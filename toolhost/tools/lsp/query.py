"""A tool call's request while a server answers it, and the formatting that all the tools share."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, format_location, paginate, printable
from toolhost.tools.lsp.source import ColumnMetric, LspSource, Position, is_below, read_head
from toolhost.tools.lsp.workspace import BATCH_SIZE, LspWorkspace

MAX_LINE_WIDTH = 160
MAX_MENTIONS = 200
"""The most files that are opened in the server because they contain a word."""

ItemsByFile = dict[str, list[Any]]
"""A server's positions or edits, grouped by path."""


class LspRequest(NamedTuple):
    """What a tool call sends to the daemon. `line` and `column` count characters from 1."""

    tool: str
    path: str
    cwd: str
    line: int = 1
    column: int = 1
    new_name: str = ""
    before: str = ""
    """The file's text before an edit."""


class LspQuery:
    """A request, with its file read, its position converted for the server, and the word that stands there."""

    def __init__(self, workspace: LspWorkspace, request: LspRequest) -> None:
        self.workspace = workspace
        self.server = workspace.server
        self.request = request
        self.source = LspSource.read(request.path)
        self._position = self.source.to_position(request.line, request.column, self.server.metric)
        self.word = self.source.word_at(request.line, request.column)

    async def ask(self, feature: str, **params: object) -> Any:
        """Request a feature at this position."""
        return await self.server.request(feature, self.source.path, position=self._position, **params)

    async def ask_across_files(
        self, feature: str, group_by_file: Callable[[Any], ItemsByFile], **params: object
    ) -> ItemsByFile:
        """Request a feature whose result has positions in other files.

        Servers disagree on how to count columns in a file that they read for themselves, if it has a BOM or invalid
        bytes. So any such file in the result is sent to the server, and the request is repeated.
        """
        items = group_by_file(await self.ask(feature, **params))
        ambiguous = [path for path in items if path not in self.workspace.documents and _differs_from_disk(path)]
        if ambiguous:
            await self.workspace.sync_files(ambiguous)
            items = group_by_file(await self.ask(feature, **params))
        return items

    async def load_mentions(self) -> bool:
        """Make sure that the server knows every use of the word. Return False if too many files have it for that."""
        workspace = self.workspace
        config = workspace.config
        mentions = self.find_mentions() if config.open_mentions else []
        if len(mentions) > BATCH_SIZE:
            await workspace.sync_files([self.source.path])
        if len(mentions) > MAX_MENTIONS and config.indexed_when:
            await self.server.wait_for_index(config.timeout / 2)

        # A few files are simply opened. Otherwise an index is used, and only the files that it may lack are opened.
        only_a_few = 0 < len(mentions) <= BATCH_SIZE
        if self.server.has_index and not only_a_few:
            if mentions:
                await workspace.sync_files(self._one_file_per_build(mentions))
            await self.server.wait_until(lambda: not self.server.progress_tokens)
            mentions = [path for path in mentions if path in workspace.changed]

        await workspace.sync_files(mentions[:MAX_MENTIONS])
        return len(mentions) <= MAX_MENTIONS

    def find_mentions(self) -> list[str]:
        """Return the project's files that this server serves and that contain the word."""
        if not self.word:
            return []
        word = re.escape(self.word.encode())
        # Both boundaries are tested after the word, because a pattern that starts with a literal is far quicker.
        pattern = re.compile(rb"%s(?!\w)(?<!\w%s)" % (word, word))
        sources = filter(self.workspace.config.language_of, sorted(self.workspace.watcher.files))
        root = os.getcwd()
        return [path for path in sources if is_below(path, root) and pattern.search(read_head(path))]

    def relative_path(self, path: str) -> str:
        """Return a path relative to the call's working directory, if it lies below that."""
        return path.removeprefix(os.path.join(self.request.cwd, ""))

    def format_position(self, source: LspSource, position: Position, metric: ColumnMetric | None = None) -> str:
        """Format a server's position as `path:line:column`."""
        line, character = source.from_position(position, metric or self.server.metric)
        return format_location(self.relative_path(source.path), line + 1, character + 1)

    def describe_no_result(self, message: str) -> str:
        """Complete a message with the position and the word there, because models often miscount columns."""
        target = f"on `{to_one_line(self.word)}`" if self.word else "not on a name"
        return f"{message} at {self.format_position(self.source, self._position)}, which is {target}."

    def _one_file_per_build(self, paths: list[str]) -> list[str]:
        """Pick one of the paths below each build file, except that of the request's own file.

        A server reads a build file, such as that of a monorepo's package, only when a file below it is opened.
        """
        config = self.workspace.config
        build_folders = {os.path.dirname(path) for path in self.workspace.watcher.files if not config.language_of(path)}
        first_by_build: dict[str, str] = {}
        for path in (self.source.path, *paths):
            folder = path
            while folder != "/" and folder not in build_folders:
                folder = os.path.dirname(folder)
            first_by_build.setdefault(folder, path)
        return list(first_by_build.values())[1 : MAX_MENTIONS + 1]


def format_rows(rows: list[str], limit: int, total: int = 0) -> str:
    """Join up to `limit` rows, and say how many are left out."""
    return "\n".join(paginate(rows, limit, "[{rest:,} more are not shown]", total=total))


def to_one_line(text: str, width: int = MAX_LINE_WIDTH) -> str:
    """Make a server's text into one short, printable line."""
    return printable(excerpt(" ".join(text.split()), width))


def _differs_from_disk(path: str) -> bool:
    try:
        return LspSource.read(path).differs_from_disk
    except ToolError:
        return False
