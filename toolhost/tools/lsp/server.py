"""One running language server: the handshake, its requests to us, and whether it is still at work."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from toolhost.tools.common.call import ToolError
from toolhost.tools.lsp.rpc import Declined, Gone, Peer
from toolhost.tools.lsp.servers import Spec
from toolhost.tools.lsp.source import Ruler, to_uri

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-32", "utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        # A move is then refused in our words, and not in the server's.
        "workspaceEdit": {"documentChanges": True, "resourceOperations": ["create", "rename", "delete"]},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"versionSupport": True, "relatedInformation": True},
        "definition": {"linkSupport": True},
        "diagnostic": {"dynamicRegistration": True},
    },
    "experimental": {"serverStatusNotification": True},
}
_ACCEPTED = {
    "client/unregisterCapability",
    "window/showMessageRequest",
    "window/workDoneProgress/create",
    "workspace/diagnostic/refresh",
}
_MOMENT_SECONDS = 5
_TRY_AGAIN = (-32801, -32802)  # The content was modified, or the server cancelled.


class Server:
    def __init__(self, spec: Spec, on_report: Callable[[dict[str, Any]], None]) -> None:
        self.spec, self.ruler = spec, Ruler(spec.encoding, spec.counts_mark)
        self.capabilities: dict[str, Any] = {}
        self.loading = False
        """It has said that its answers are not to be relied on yet."""
        self.chores: set[object] = set()
        """The work in progress that it has announced, such as indexing."""
        self.has_index = False
        """It has logged `indexed_when`, or else announced such work, as servers do that have found build files."""
        self.peer: Peer
        self._on_report = on_report
        self._registered: set[str] = set()
        self._folders = [{"uri": to_uri(os.getcwd()), "name": os.path.basename(os.getcwd())}]
        self._news = asyncio.Event()

    async def start(self) -> None:
        try:
            self.peer = await Peer.start(self.spec.argv, self._hear)
        except OSError as error:
            raise Gone(f"cannot be run ({error.strerror})") from None

    async def greet(self, options: dict[str, object]) -> None:
        greeting = {
            "processId": None,
            "clientInfo": {"name": "ollie"},
            "rootUri": self._folders[0]["uri"],
            "rootPath": os.getcwd(),
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": options | self.spec.options.get(self.spec.name, {}),
        }
        self.capabilities = (await self.peer.ask("initialize", greeting))["capabilities"]
        self.ruler = self.ruler._replace(encoding=self.capabilities.get("positionEncoding") or self.spec.encoding)
        self.peer.tell("initialized", {})
        self.peer.tell("workspace/didChangeConfiguration", {"settings": self.spec.options})
        await self.catch_up()
        if self.spec.indexes_first:
            await self.await_index(_MOMENT_SECONDS)
            await self.until(lambda: not self.chores)

    async def await_index(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.until(lambda: self.has_index), seconds)

    def offers(self, feature: str) -> bool:
        return feature in self._registered or self.capabilities.get(f"{feature}Provider") not in (None, False)

    async def ask(self, feature: str, path: str, **params: object) -> Any:
        if not self.offers(feature):
            raise ToolError(f"{self.spec.name} does not offer {feature}; use file_grep, or another server")
        while True:
            await self.until(lambda: not self.loading)
            try:
                return await self.peer.ask(f"textDocument/{feature}", {"textDocument": {"uri": to_uri(path)}, **params})
            except Declined as error:
                if error.code not in _TRY_AGAIN:
                    raise
            await asyncio.sleep(0.05)

    async def catch_up(self, seconds: float = 1) -> bool:
        """Whether it has read all that was sent, by then. The protocol has it decline an unknown `$/` request."""
        try:
            with contextlib.suppress(Declined):
                await asyncio.wait_for(self.peer.ask("$/ollie/ping", {}), seconds)
        except TimeoutError:
            return False
        return True

    async def is_at_work(self) -> bool:
        """Whether it has a reason to be slow, and is not hung."""
        return bool(self.loading or self.chores) and await self.catch_up(_MOMENT_SECONDS)

    async def until(self, condition: Callable[[], object]) -> None:
        """The condition is tried whenever the server has said something."""
        while not condition():
            if self.peer.gone:
                raise Gone(self.peer.gone)
            self._news.clear()
            await self._news.wait()

    def _hear(self, method: str, params: Any) -> Any:
        self._news.set()
        match method:
            case "textDocument/publishDiagnostics":
                self._on_report(params)
            case "window/logMessage" if self.spec.indexed_when:
                self.has_index |= self.spec.indexed_when in params["message"]
            case "$/progress" if params["value"].get("kind") == "begin" and not self.spec.indexed_when:
                self.chores.add(params["token"])
                self.has_index = True
            case "$/progress" if params["value"].get("kind") == "end":
                self.chores.discard(params["token"])
            case "client/registerCapability":
                if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
                    self._registered.add("diagnostic")
            case "experimental/serverStatus":  # rust-analyzer's
                self.loading = not params["quiescent"]
            case "workspace/configuration":
                return [self._setting(item.get("section")) for item in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders
            case "workspace/applyEdit":
                return {"applied": False}
            case _ if method not in _ACCEPTED and method != "exit":
                raise KeyError(method)
        return None

    def _setting(self, section: str | None) -> object:
        value: object = self.spec.options
        for key in section.split(".") if section else ():
            value = value.get(key) if isinstance(value, dict) else None
        return value
