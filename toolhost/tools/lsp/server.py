"""One running language server: the handshake, requests in both directions, and whether it is still busy."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.jsonrpc import JsonRpcPeer, PeerCallbacks, PeerClosedError, PeerResponseError
from toolhost.tools.lsp.config import LspServerConfig
from toolhost.tools.lsp.source import ColumnMetric, to_uri

_CLIENT_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-32", "utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        # File operations are claimed so that a rename which needs them is refused with our message, not the server's.
        "workspaceEdit": {"documentChanges": True, "resourceOperations": ["create", "rename", "delete"]},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"versionSupport": True, "relatedInformation": True},
        "definition": {"linkSupport": True},
        "diagnostic": {"dynamicRegistration": True},
    },
    "experimental": {"serverStatusNotification": True},
}
_ACKNOWLEDGED_METHODS = {
    "client/unregisterCapability",
    "window/showMessageRequest",
    "window/workDoneProgress/create",
    "workspace/diagnostic/refresh",
}
"""Requests from the server that get an empty result, and have no other effect."""

_CONTENT_MODIFIED = -32801
_SERVER_CANCELLED = -32802
_RETRY_SECONDS = 0.05
_FIRST_INDEX_SECONDS = 5
_HUNG_SECONDS = 5
_SHUTDOWN_SECONDS = 2


class LanguageServer:
    """A server's process, and what the server has said about its own state."""

    def __init__(self, config: LspServerConfig, on_diagnostics: Callable[[dict[str, Any]], None]) -> None:
        self.config = config
        self.peer: JsonRpcPeer
        self.metric = ColumnMetric(config.encoding, counts_bom=config.counts_mark)
        self.loading = False
        """Whether the server has said that its answers cannot be relied on yet."""
        self.progress_tokens: set[object] = set()
        """The work in progress that the server has announced, such as indexing."""
        self.has_index = False
        """Whether the server has logged `indexed_when`. With no such setting, whether it has announced any work, as
        servers do once they have found build files."""
        self._on_diagnostics = on_diagnostics
        self._capabilities: dict[str, Any] = {}
        self._registered_features: set[str] = set()
        self._folders = [{"uri": to_uri(os.getcwd()), "name": os.path.basename(os.getcwd())}]
        self._state_changed = asyncio.Event()

    async def start(self) -> None:
        """Start the process."""
        callbacks = PeerCallbacks(
            on_message=self._handle_message, on_cancel=self._cancel_request, on_close=self._state_changed.set
        )
        try:
            self.peer = await JsonRpcPeer.start(self.config.argv, "Language Server Protocol", callbacks)
        except OSError as error:
            raise PeerClosedError(f"cannot be run ({error.strerror})") from None

    async def initialize(self, default_options: dict[str, object]) -> None:
        """Do the handshake. For a server that answers wrongly until it has indexed the project, wait for that too."""
        config = self.config
        params = {
            "processId": None,
            "clientInfo": {"name": "ollie"},
            "rootUri": self._folders[0]["uri"],
            "rootPath": os.getcwd(),
            "workspaceFolders": self._folders,
            "capabilities": _CLIENT_CAPABILITIES,
            "initializationOptions": default_options | config.parsed_settings.get(config.name, {}),
        }
        result = await self.peer.request("initialize", params)
        self._capabilities = result["capabilities"]
        self.metric = self.metric._replace(encoding=self._capabilities.get("positionEncoding") or config.encoding)

        self.peer.notify("initialized", {})
        self.peer.notify("workspace/didChangeConfiguration", {"settings": config.parsed_settings})
        await self.ping()
        if config.indexes_first:
            await self.wait_for_index(_FIRST_INDEX_SECONDS)
            await self.wait_until(lambda: not self.progress_tokens)

    async def shut_down(self) -> None:
        """Let the server save its index and exit, and kill it if it takes too long."""
        try:
            with contextlib.suppress(TimeoutError, PeerClosedError, PeerResponseError):
                async with asyncio.timeout(_SHUTDOWN_SECONDS):
                    await self.peer.request("shutdown", None)
                    self.peer.notify("exit", None)
                    self.peer.close_input()  # Some servers wait for that too.
                    await self.wait_until(lambda: self.peer.close_reason)
        finally:
            self.peer.close("was ended")
        await self.peer.wait_closed()

    def notify_saved(self, path: str, text: str) -> None:
        """Say that the text which was last sent has been saved, if the server has asked to be told."""
        sync = self._capabilities.get("textDocumentSync")
        save = sync.get("save") if isinstance(sync, dict) else None
        if save in (None, False):
            return
        params: dict[str, object] = {"textDocument": {"uri": to_uri(path)}}
        if isinstance(save, dict) and save.get("includeText"):
            params["text"] = text
        self.peer.notify("textDocument/didSave", params)

    def supports(self, feature: str) -> bool:
        """Return whether the server answers `textDocument/FEATURE`."""
        if feature in self._registered_features:
            return True
        return self._capabilities.get(f"{feature}Provider") not in (None, False)

    async def request(self, feature: str, path: str, **params: object) -> Any:
        """Request `textDocument/FEATURE` for a file once the server has loaded, and retry if it says to."""
        if not self.supports(feature):
            raise ToolError(f"{self.config.name} does not offer {feature}; use file_grep, or another server")
        params = {"textDocument": {"uri": to_uri(path)}, **params}
        while True:
            await self.wait_until(lambda: not self.loading)
            try:
                return await self.peer.request(f"textDocument/{feature}", params)
            except PeerResponseError as error:
                if error.code not in (_CONTENT_MODIFIED, _SERVER_CANCELLED):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def ping(self, timeout: float = 1) -> bool:
        """Wait until the server has read all that was sent, and return whether it did so in time.

        The protocol has no ping, but it requires an error in reply to an unknown `$/` request.
        """
        try:
            with contextlib.suppress(PeerResponseError):
                await asyncio.wait_for(self.peer.request("$/ollie/ping", {}), timeout)
        except TimeoutError:
            return False
        return True

    async def is_busy(self) -> bool:
        """Return whether the server has a reason to be slow, and is not hung."""
        return bool(self.loading or self.progress_tokens) and await self.ping(_HUNG_SECONDS)

    async def wait_for_index(self, timeout: float) -> None:
        """Wait until `has_index` is set, or the time is up."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.wait_until(lambda: self.has_index), timeout)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, and test it after each request or notification from the server."""
        while not condition():
            if self.peer.close_reason:
                raise PeerClosedError(self.peer.close_reason)
            self._state_changed.clear()
            await self._state_changed.wait()

    def _cancel_request(self, request_id: int) -> None:
        self.peer.notify("$/cancelRequest", {"id": request_id})

    def _handle_message(self, method: str, params: Any) -> Any:
        self._state_changed.set()
        indexed_when = self.config.indexed_when
        match method:
            case "textDocument/publishDiagnostics":
                self._on_diagnostics(params)
            case "window/logMessage" if indexed_when:
                self.has_index |= indexed_when in params["message"]
            case "$/progress" if params["value"].get("kind") == "begin" and not indexed_when:
                self.progress_tokens.add(params["token"])
                self.has_index = True
            case "$/progress" if params["value"].get("kind") == "end":
                self.progress_tokens.discard(params["token"])
            case "client/registerCapability":
                if any(entry["method"] == "textDocument/diagnostic" for entry in params["registrations"]):
                    self._registered_features.add("diagnostic")
            case "experimental/serverStatus":  # An extension of rust-analyzer's.
                self.loading = not params["quiescent"]
            case "workspace/configuration":
                return [self._get_setting(item.get("section")) for item in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders
            case "workspace/applyEdit":
                return {"applied": False}
            case _ if method not in _ACKNOWLEDGED_METHODS:
                raise KeyError(method)
        return None

    def _get_setting(self, section: str | None) -> object:
        """Return the part of `settings` that a dotted name selects."""
        value: object = self.config.parsed_settings
        keys = section.split(".") if section else []
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value
