"""A call's question while it is put to a server, and how places are shown in the answer."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from toolhost.paths import beneath
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import excerpt, page, place, printable
from toolhost.tools.lsp.source import Position, Ruler, Source, peek, to_path
from toolhost.tools.lsp.workspace import FEW, Workspace

WIDTH = 160
MENTIONS = 200
"""The most files that are opened because they have a word."""
Items = dict[str, list[Any]]
"""By file."""


class Question(NamedTuple):
    tool: str
    path: str
    cwd: str
    line: int = 1
    column: int = 1
    new_name: str = ""
    before: str = ""
    """The file's text before an edit."""


class Inquiry:
    def __init__(self, workspace: Workspace, question: Question) -> None:
        self.workspace, self.question = workspace, question
        self.source = source = Source.read(question.path)
        self._position = source.position(question.line, question.column, workspace.server.ruler)
        self.word = source.word_at(question.line, question.column)

    async def ask(self, feature: str, **params: object) -> Any:
        return await self.workspace.server.ask(feature, self.source.path, position=self._position, **params)

    async def ask_across_files(self, feature: str, group: Callable[[Any], Items], **params: object) -> Items:
        """Servers disagree on how to count in a file with a mark or stray bytes, unless they are shown it."""
        found = group(await self.ask(feature, **params))
        if odd := [path for path in found if path not in self.workspace.documents and _is_odd(path)]:
            await self.workspace.introduce(odd)
            found = group(await self.ask(feature, **params))
        return found

    async def read_mentions(self) -> bool:
        """Bring the server to know every use of the word. Returns whether that could be done."""
        workspace, server = self.workspace, self.workspace.server
        mentions = self.mentions() if workspace.spec.open_mentions else []
        if len(mentions) > FEW:
            await workspace.introduce([self.source.path])
        if len(mentions) > MENTIONS and workspace.spec.indexed_when:
            await server.await_index(workspace.spec.timeout / 2)
        if server.has_index and not 0 < len(mentions) <= FEW:
            await workspace.introduce(self._one_of_each_build(mentions) if mentions else [])
            await server.until(lambda: not server.chores)
            mentions = [path for path in mentions if path in workspace.changed]
        await workspace.introduce(mentions[:MENTIONS])
        return len(mentions) <= MENTIONS

    def mentions(self) -> list[str]:
        """The project's files in this language that have the word."""
        word, root = re.escape(self.word.encode()), os.getcwd()
        pattern = re.compile(rb"%s(?!\w)(?<!\w%s)" % (word, word))  # The word first, which is far quicker.
        files = filter(self.workspace.spec.language, sorted(self.workspace.watch.files) if word else ())
        return [path for path in files if beneath(path, root) and pattern.search(peek(path))]

    def _one_of_each_build(self, paths: list[str]) -> list[str]:
        """A server reads a build file, as of a monorepo's package, only when a file below it is opened."""
        spec, chosen = self.workspace.spec, dict[str, str]()
        builds = {os.path.dirname(path) for path in self.workspace.watch.files if not spec.language(path)}
        for path in (self.source.path, *paths):
            folder = path
            while folder != "/" and folder not in builds:
                folder = os.path.dirname(folder)
            chosen.setdefault(folder, path)
        return list(chosen.values())[1 : MENTIONS + 1]

    def relative(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.question.cwd, ""))

    def place(self, source: Source, position: Position, ruler: Ruler | None = None) -> str:
        line, character = source.locate(position, ruler or self.workspace.server.ruler)
        return place(self.relative(source.path), line + 1, character + 1)

    def nothing(self, words: str) -> str:
        """Models miscount columns, so say what is there."""
        there = f"on `{one_line(self.word)}`" if self.word else "not on a name"
        return f"{words} at {self.place(self.source, self._position)}, which is {there}."


def listing(rows: list[str], most: int, total: int = 0) -> str:
    return "\n".join(page(rows, most, "[{rest:,} more are not shown]", total=total))


def one_line(text: str, width: int = WIDTH) -> str:
    return printable(excerpt(" ".join(text.split()), width))


def _is_odd(path: str) -> bool:
    try:
        return Source.read(path).odd
    except ToolError:
        return False


# Hover, definition, references, completion and symbols: the request, and its answer as text.


_PLACES, _COMPLETIONS, _SYMBOLS, _HOVER_CHARACTERS = 200, 50, 500, 6000
_KINDS = (  # noqa: SIM905
    "file module namespace package class method property field constructor enum interface function variable "
    "constant string number boolean array object key null member struct event operator type-parameter"
).split()


async def hover(inquiry: Inquiry) -> str:
    contents = (await inquiry.ask("hover") or {}).get("contents") or []
    parts = contents if isinstance(contents, list) else [contents]
    text = "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip()
    return printable(excerpt(text, _HOVER_CHARACTERS)) or inquiry.nothing("Nothing is known")


async def definition(inquiry: Inquiry) -> str:
    found = await inquiry.ask_across_files("definition", locations)
    return _quote(inquiry, found) or inquiry.nothing("No definition is known")


async def references(inquiry: Inquiry) -> str:
    whole = await inquiry.read_mentions()
    context = {"includeDeclaration": True}
    found = await inquiry.ask_across_files("references", locations, context=context)
    text = _quote(inquiry, found) or inquiry.nothing("No reference is known")
    return text if whole else f"{text}\n[Over {MENTIONS} files have this word, so some may be missing.]"


async def completion(inquiry: Inquiry) -> str:
    answer = await inquiry.ask("completion") or []
    items = answer["items"] if isinstance(answer, dict) else answer
    # Servers leave it to the editor to narrow the list to what has been typed.
    typed = re.split(r"\W", inquiry.source.lines[inquiry.question.line - 1][: inquiry.question.column - 1])[-1].lower()
    named = [((item.get("filterText") or item["label"]).lower(), item) for item in items]
    fitting = [item for name, item in named if name.startswith(typed)]
    items = fitting or [item for name, item in named if typed in name]
    items.sort(key=lambda item: item.get("sortText") or item["label"])
    rows = [one_line(item["label"] + (f": {item['detail']}" if item.get("detail") else "")) for item in items]
    return listing(list(dict.fromkeys(rows)), _COMPLETIONS) or inquiry.nothing("There is no completion")


async def symbols(inquiry: Inquiry) -> str:
    def rows(items: list[Any], depth: int) -> Iterator[str]:
        for item in sorted(items, key=lambda item: _order(_start(item))):
            where = inquiry.place(inquiry.source, _start(item))
            kind = _KINDS[item["kind"] - 1] if 0 < item["kind"] <= len(_KINDS) else "symbol"
            name = ".".join(filter(None, (item.get("containerName"), item["name"])))
            detail = item.get("detail") or ""
            yield f"{where}: {'  ' * depth}{one_line(f'{kind} {name} {detail}')}"
            yield from rows(item.get("children") or [], depth + 1)

    found = await inquiry.workspace.server.ask("documentSymbol", inquiry.source.path) or []
    return listing(list(rows(found, 0)), _SYMBOLS) or "The file has no symbols."


def locations(answer: Any) -> Items:
    found: Items = {}
    for item in answer if isinstance(answer, list) else filter(None, [answer]):
        found.setdefault(to_path(item.get("targetUri") or item["uri"]), []).append(_start(item))
    return found


def _quote(inquiry: Inquiry, found: Items) -> str:
    rows: list[str] = []
    unread = 0
    for path, positions in sorted(found.items()):
        positions = [position for _, position in sorted({_order(p): p for p in positions}.items())]
        room = max(_PLACES - len(rows), 0)
        unread += len(positions[room:])
        rows += _quotations(inquiry, path, positions[:room]) if room else []
    return listing(rows, _PLACES, len(rows) + unread)


def _quotations(inquiry: Inquiry, path: str, positions: list[Position]) -> list[str]:
    """Each place with its line. A server's index may hold files that are gone, and those are left out."""
    try:
        source = Source.read(path)
    except ToolError:
        shown = positions if "://" in path or os.path.exists(path) else []
        return [place(inquiry.relative(path), at["line"] + 1, at["character"] + 1) for at in shown]
    rows = []
    for position in positions:
        line, character = source.locate(position, inquiry.workspace.server.ruler)
        text = printable(excerpt(source.lines[line], WIDTH, character).strip())
        rows.append(f"{inquiry.place(source, position)}: {text}")
    return rows


def _start(item: dict[str, Any]) -> Position:
    span = item.get("targetSelectionRange") or item.get("selectionRange") or item.get("location", item)["range"]
    start: Position = span["start"]
    return start


def _order(position: Position) -> tuple[int, int]:
    return position["line"], position["character"]
