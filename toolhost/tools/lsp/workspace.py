"""Keeps a server's view of the project true to the disk."""

import asyncio
import contextlib
import itertools
import math
import os
import time
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any

from toolhost.paths import beneath
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search import walk
from toolhost.tools.common.search.tree import Tree
from toolhost.tools.lsp.rpc import Declined
from toolhost.tools.lsp.server import Server
from toolhost.tools.lsp.servers import Spec
from toolhost.tools.lsp.source import Source, peek, to_path, to_uri

# Finds what has changed in the project, whoever changed it, by looking before each question.
#
# Unlike inotify this needs no quota, works on any file system and cannot lag behind the edit.


CREATED, CHANGED, DELETED = 1, 2, 3  # The protocol's numbers.
_RULES = (".gitignore", ".ignore", ".rgignore")

Stamp = tuple[int, int, int] | None


class Watch:
    """Over the files under the working directory whose names end in a given way, but for the ignored."""

    def __init__(self, endings: tuple[str, ...]) -> None:
        self._endings, self._root = endings, os.getcwd()
        self._shape: dict[str, Stamp] = {}
        """Directories and ignore files. While these stay as they are, so does the list of files."""
        self.files = {path: _stamp(path) for path in self._walk()}

    def add(self, path: str) -> None:
        """Watch a file for good, also an ignored one or one outside the project."""
        if path not in self.files:
            self.files[path] = _stamp(path)

    def changes(self) -> dict[str, int]:
        reshaped = any(_stamp(path) != stamp for path, stamp in self._shape.items())
        before = self.files
        now = {path: _stamp(path) for path in ({*before, *self._walk()} if reshaped else before)}
        self.files = {path: stamp for path, stamp in now.items() if stamp}
        return {
            path: DELETED if not stamp else CHANGED if path in before else CREATED
            for path, stamp in now.items()
            if stamp != before.get(path)
        }

    def _walk(self) -> list[str]:
        # Stamped before the walk where it can be, so that what is made meanwhile shows next time.
        earlier = {path: _stamp(path) for path in (self._root, *self._shape)}
        paths = [os.path.normpath(f"{self._root}/{name}") for name in walk.entries(Tree(".", None))]
        parents = {os.path.dirname(path) for path in paths}
        files = [path for path in paths if path.endswith(self._endings) and path not in parents]
        self._shape = {
            path: earlier.get(path) or _stamp(path)
            for path in paths
            if path in parents or path.endswith(_RULES) or os.path.isdir(path)
        }
        return files


def _stamp(path: str) -> Stamp:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_ctime_ns


# A file that is open in a server, and whether the server's last report is about its present text.


Report = list[dict[str, Any]]


class Document:
    def __init__(self, path: str, settle: float) -> None:
        self._settle = settle
        self.path, self.text, self.version = path, "", 0
        self.behind = False
        """Another file has changed since this one was opened, and a server need not look at it again."""
        self.report: Report = []
        self.trusted_at = math.inf
        """From when `report` is to be believed."""
        self.told = False
        """lsp_diagnostics has given this report already."""
        self._earlier: tuple[str, Report] | None = None
        self._unanswered, self._since = 0, 0.0

    @property
    def trusted(self) -> bool:
        return self.trusted_at <= time.monotonic()

    @property
    def ever_checked(self) -> bool:
        """Whether `report` tells what errors the file has had, if perhaps in an older text."""
        return self.trusted or self._earlier is not None

    def report_on(self, text: str) -> Report | None:
        """The last word on that text, whatever has happened since."""
        if self.trusted and text == self.text:
            return self.report
        return self._earlier[1] if self._earlier and self._earlier[0] == text else None

    def sent(self, text: str, version: int) -> None:
        if self.trusted:
            self._earlier, self._unanswered = (self.text, self.report), 0
        if not self._unanswered:
            self._since = time.monotonic()
        self._unanswered += 1
        self.text, self.version, self.trusted_at, self.told = text, version, math.inf, False

    def heard(self, report: Report, version: int | None) -> None:
        now = time.monotonic()
        if version is None:
            # Reports are counted against the texts sent. While one is owed, this one may be about an older
            # text, or the server may have skipped that. Silence for longer than it took tells which.
            self._unanswered = max(self._unanswered - 1, 0)
            doubt = 1.5 * (now - self._since) if self._unanswered else 0
            self.report, self.trusted_at = report, now + self._settle + doubt
        elif version == self.version:
            self.report, self.trusted_at = report, now


_MOST_OPEN = 32
FEW = 16


class Workspace:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.server = Server(spec, self._on_report)
        self.watch = Watch(spec.watched)
        self._plain_c = self._is_plain_c()
        self.documents: dict[str, Document] = {}
        """Those that are open, the last used last."""
        self._versions = itertools.count(1)
        self._numbers = False
        """Whether its reports name the version that they are about."""
        self._indexed: set[str] = set()
        """Every file that has been open. An `open_mentions` server remembers what was in it then."""
        self.outdated: set[str] = set()
        """Files of which the server may have another text than the disk."""
        self.changed: set[str] = set()
        """Files that have changed, and not been shown since."""

    async def greet(self) -> None:
        # With no compilation database clangd reads headers as C++, and a rename in C would miss them.
        await self.server.greet({"fallbackFlags": ["-xc"]} if self._plain_c else {})

    def notice_changes(self) -> None:
        """Nothing is awaited here, so a question that is given up halfway loses no change."""
        if changes := self.watch.changes():
            if self._plain_c != self._is_plain_c():
                self.server.peer.end("was set up for another language than the project has now")
            if self.spec.indexed_when and {CREATED, DELETED}.intersection(changes.values()):
                self.server.has_index = False  # It lists the project anew.
            events = [{"uri": to_uri(path), "type": kind} for path, kind in changes.items()]
            self.server.peer.tell("workspace/didChangeWatchedFiles", {"changes": events})
            for document in self.documents.values():
                document.behind |= changes.keys() != {document.path}
            self.changed |= changes.keys()
            known = self._indexed if self.spec.open_mentions else self.documents
            self.outdated |= {path for path in changes if path in known}
            if self.spec.open_mentions and len(changes) <= FEW:
                self.outdated |= {p for p in changes if changes[p] != DELETED and self.spec.language(p)}

    async def catch_up(self, but: str) -> None:
        """Show the server the other files that have changed."""
        await self.introduce(sorted(self.outdated - {but}))
        self.outdated &= {but}

    async def introduce(self, paths: Iterable[str]) -> None:
        """Have the server read these files as they are now, a few at a time."""
        paths = iter(paths)
        while batch := list(itertools.islice(paths, FEW)):
            texts = {path: _text(path) for path in batch}
            for path, text in texts.items():
                await self.show(path, text or "")  # Emptied, a file that is gone leaves the index too.
            if self.spec.open_mentions and self.server.offers("documentSymbol"):
                for path in batch:
                    with contextlib.suppress(Declined):
                        await self.server.ask("documentSymbol", path)  # Answered once the file is parsed.
            for path in (path for path in batch if texts[path] is None):
                self._close(path)
                self._indexed.discard(path)

    async def show(self, path: str, text: str) -> Document:
        document = self.documents.get(path)
        if document and not document.behind and document.text == text:
            self.documents[path] = self.documents.pop(path)
            return document
        reopen = document and (document.behind or self.spec.reopen)
        if reopen:
            await self._close_and_wait(path)
        identity = {"uri": to_uri(path), "version": (version := next(self._versions))}
        whole = "\ufeff" + text if self.spec.counts_mark and peek(path, 3) == BOM_UTF8 else text
        if document and not reopen:
            change = {"textDocument": identity, "contentChanges": [{"text": whole}]}
            self.server.peer.tell("textDocument/didChange", change)
        else:
            item = identity | {"languageId": self.spec.language(path), "text": whole}
            self.server.peer.tell("textDocument/didOpen", {"textDocument": item})
        self.documents.pop(path, None)
        document = self.documents[path] = document or Document(path, self.spec.settle)
        document.sent(text, version)
        document.behind = False
        self._indexed.add(path)
        self.changed.discard(path)
        self.watch.add(path)
        return document

    def tidy(self) -> None:
        for path in list(self.documents)[:-_MOST_OPEN]:
            self._close(path)

    def hide_litter(self, path: str) -> None:
        """Keep the index that it writes above this file out of git, searches and undo."""
        while self.spec.litter and beneath(path, os.getcwd()):
            path = os.path.dirname(path)
            with contextlib.suppress(OSError), open(f"{path}/{self.spec.litter}/.gitignore", "x") as file:
                file.write("*\n")

    async def check(self, document: Document) -> Report:
        """The diagnostics of the text last shown. It may wait for ever."""
        while not document.trusted:
            if self.server.offers("diagnostic"):
                document.heard((await self.server.ask("diagnostic", document.path))["items"], document.version)
            else:
                await self._await_report(document)
        return document.report

    def _is_plain_c(self) -> bool:
        sources = (path for path in self.watch.files if not path.endswith(".h"))
        return bool(self.spec.language(".c")) and set(map(self.spec.language, sources)) - {""} == {"c"}

    async def _await_report(self, document: Document) -> None:
        due = document.trusted_at
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(due - time.monotonic(), 60)):
                await self.server.until(lambda: document.trusted_at != due or self.server.offers("diagnostic"))

    def _close(self, path: str) -> None:
        if self.documents.pop(path, None):
            self.server.peer.tell("textDocument/didClose", {"textDocument": {"uri": to_uri(path)}})

    async def _close_and_wait(self, path: str) -> None:
        """Servers clear a closed file's diagnostics, which must not pass for a report on the next text."""
        self._close(path)
        await self.server.catch_up()

    def _on_report(self, params: dict[str, Any]) -> None:
        document = self.documents.get(to_path(params["uri"]))
        if document and not self.server.offers("diagnostic"):
            version = params.get("version")
            self._numbers |= version is not None
            if version is not None or not self._numbers:
                document.heard(params["diagnostics"], version)


def _text(path: str) -> str | None:
    try:
        return Source.read(path).text
    except ToolError:
        return None
