"""Keeps a language server's view of the project in step with the disk."""

import asyncio
import contextlib
import itertools
import os
import time
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.jsonrpc import PeerResponseError
from toolhost.tools.lsp.config import LspServerConfig
from toolhost.tools.lsp.document import Diagnostics, OpenDocument
from toolhost.tools.lsp.server import LanguageServer
from toolhost.tools.lsp.source import LspSource, is_below, text_for_server, to_path, to_uri
from toolhost.tools.lsp.watcher import CREATED, DELETED, ProjectWatcher

BATCH_SIZE = 16
"""How many files are opened at a time. So few are cheap enough to open in place of relying on the server's index."""
_MAX_OPEN_DOCUMENTS = 32
_MAX_WAIT_SECONDS = 60


class LspWorkspace:
    """One server, the documents that are open in it, and the changes on disk that it has yet to see."""

    def __init__(self, config: LspServerConfig) -> None:
        self.config = config
        self.server = LanguageServer(config, self._on_diagnostics)
        self.watcher = ProjectWatcher(config.watched_suffixes)
        self.documents: dict[str, OpenDocument] = {}
        """The open documents, from the least to the most recently used."""
        self.outdated: set[str] = set()
        """The files of which the server may hold another text than the disk does."""
        self.changed: set[str] = set()
        """The files that have changed on disk, and have not been sent since."""
        self._ever_opened: set[str] = set()
        """Every file that has been open. An `open_mentions` server remembers the text that each had then."""
        self._versions = itertools.count(1)
        self._server_sends_versions = False
        self._started_as_plain_c = self._is_plain_c()

    async def initialize(self) -> None:
        """Do the handshake with the server."""
        # With no compilation database clangd reads headers as C++, and a rename in C would miss them.
        await self.server.initialize({"fallbackFlags": ["-xc"]} if self._started_as_plain_c else {})

    def poll_changes(self) -> None:
        """Tell the server which files have changed on disk, and note which must be sent again.

        Nothing is awaited here, so a request that is cancelled halfway loses no change.
        """
        changes = self.watcher.poll()
        if not changes:
            return

        if self._started_as_plain_c != self._is_plain_c():
            self.server.peer.close("was set up for another language than the project has now")
        if self.config.indexed_when and {CREATED, DELETED}.intersection(changes.values()):
            self.server.has_index = False  # The server will list the project again.
        events = [{"uri": to_uri(path), "type": kind} for path, kind in changes.items()]
        self.server.peer.notify("workspace/didChangeWatchedFiles", {"changes": events})

        for document in self.documents.values():
            if changes.keys() != {document.path}:
                document.needs_reopen = True
        self.changed |= changes.keys()

        remembered = self._ever_opened if self.config.open_mentions else self.documents
        self.outdated |= {path for path in changes if path in remembered}
        if self.config.open_mentions and len(changes) <= BATCH_SIZE:
            self.outdated |= {
                path for path, kind in changes.items() if kind != DELETED and self.config.language_of(path)
            }

    async def sync_outdated(self, except_path: str) -> None:
        """Send the server every outdated file but one."""
        await self.sync_files(sorted(self.outdated - {except_path}))
        self.outdated &= {except_path}

    async def sync_files(self, paths: list[str]) -> None:
        """Have the server read these files as they are on disk now, a batch at a time."""
        for start in range(0, len(paths), BATCH_SIZE):
            batch = paths[start : start + BATCH_SIZE]
            texts = {path: _read_text(path) for path in batch}
            for path, text in texts.items():
                # Emptying a deleted file takes it out of the index too.
                await self.send_text(path, text or "", is_saved=text is not None)

            if self.config.open_mentions and self.server.supports("documentSymbol"):
                for path in batch:
                    with contextlib.suppress(PeerResponseError):
                        await self.server.request("documentSymbol", path)  # The reply means that the file is parsed.

            for path in batch:
                if texts[path] is None:
                    self._close(path)
                    self._ever_opened.discard(path)

    async def send_text(self, path: str, text: str, is_saved: bool = False) -> OpenDocument:
        """Open or update a document with this text, unless the server has it already.

        `is_saved` says that the text is what the disk has now. Some servers check a file only when it is saved.
        """
        document = self.documents.get(path)
        if document and not document.needs_reopen and document.text == text:
            self._mark_used(document)
            return document

        if document and (document.needs_reopen or self.config.reopen):
            self._close(path)
            # A server clears a closed file's diagnostics. Wait for that, or it would pass for a report on the new text.
            await self.server.ping()

        version = next(self._versions)
        identity = {"uri": to_uri(path), "version": version}
        content = text_for_server(path, text, self.server.metric)
        if path in self.documents:
            change = {"textDocument": identity, "contentChanges": [{"text": content}]}
            self.server.peer.notify("textDocument/didChange", change)
        else:
            item = identity | {"languageId": self.config.language_of(path), "text": content}
            self.server.peer.notify("textDocument/didOpen", {"textDocument": item})
        if is_saved and (path in self.changed or (document and document.text != text)):
            self.server.notify_saved(path, content)

        document = document or OpenDocument(path, self.config.settle)
        document.record_sent(text, version)
        self._mark_used(document)
        self._ever_opened.add(path)
        self.changed.discard(path)
        self.watcher.add(path)
        return document

    async def wait_for_diagnostics(self, document: OpenDocument) -> Diagnostics:
        """Return the diagnostics of the text last sent. This may wait for ever, so the caller sets a timeout."""
        while not document.trusted:
            if self.server.supports("diagnostic"):
                report = await self.server.request("diagnostic", document.path)
                document.record_diagnostics(report["items"], document.version)
            else:
                await self._wait_for_published(document)
        return document.diagnostics

    def close_old_documents(self) -> None:
        """Close the least recently used documents, down to the limit."""
        for path in list(self.documents)[:-_MAX_OPEN_DOCUMENTS]:
            self._close(path)

    def ignore_index_directories(self, path: str) -> None:
        """Put a `.gitignore` in any index that the server wrote above this file, so git, searches and undo skip it."""
        while self.config.litter and is_below(path, os.getcwd()):
            path = os.path.dirname(path)
            with contextlib.suppress(OSError), open(f"{path}/{self.config.litter}/.gitignore", "x") as file:
                file.write("*\n")

    def _is_plain_c(self) -> bool:
        """Return whether this is a server for C, and every source file but the headers is C."""
        if not self.config.language_of(".c"):
            return False
        languages = {self.config.language_of(path) for path in self.watcher.files if not path.endswith(".h")}
        return languages - {""} == {"c"}

    async def _wait_for_published(self, document: OpenDocument) -> None:
        """Wait until the diagnostics in hand become trusted, or new ones arrive, or the server offers to be asked."""
        trusted_at = document.trusted_at
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(trusted_at - time.monotonic(), _MAX_WAIT_SECONDS)):
                await self.server.wait_until(
                    lambda: document.trusted_at != trusted_at or self.server.supports("diagnostic")
                )

    def _mark_used(self, document: OpenDocument) -> None:
        self.documents.pop(document.path, None)
        self.documents[document.path] = document

    def _close(self, path: str) -> None:
        if self.documents.pop(path, None):
            self.server.peer.notify("textDocument/didClose", {"textDocument": {"uri": to_uri(path)}})

    def _on_diagnostics(self, params: dict[str, Any]) -> None:
        document = self.documents.get(to_path(params["uri"]))
        if not document or self.server.supports("diagnostic"):
            return
        version = params.get("version")
        if version is not None:
            self._server_sends_versions = True
        elif self._server_sends_versions:  # Then a report with no version is not about a text that was sent.
            return
        document.record_diagnostics(params["diagnostics"], version)


def _read_text(path: str) -> str | None:
    try:
        return LspSource.read(path).text
    except ToolError:
        return None
