"""The embedded actor, which downloads and runs embedded models for all agents.

A client holds a model for as long as it needs it. A download goes on, and a loaded model stays loaded, while any
client holds that model.
"""

import asyncio
import collections
from typing import NamedTuple, Never

from actors.embedded import catalogue
from actors.embedded.download import Download
from actors.embedded.server import LlamaServer
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages.models import DownloadModel, HoldModel, LoadModel, ModelEndpoint

_PROGRESS_SECONDS = 0.5


class _ModelSpec(NamedTuple):
    """A model and its context size. A change to either needs a new server."""

    model: str
    context: int


class _LoadedModel(NamedTuple):
    """The model that is in memory."""

    spec: _ModelSpec
    server: LlamaServer


class EmbeddedActor:
    """Shares downloads among its clients, and one llama.cpp server, which has one model at a time."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._holds: collections.Counter[_ModelSpec] = collections.Counter()
        self._hold_released = asyncio.Event()
        self._downloads: dict[str, tuple[Download, asyncio.Task[OllieError | None]]] = {}
        self._load_lock = asyncio.Lock()
        self._loaded: _LoadedModel | None = None

    def busy(self) -> bool:
        """Return whether any model is held, or is being loaded."""
        return bool(self._holds) or self._load_lock.locked()

    @handles
    async def hold(self, request: HoldModel) -> None:
        """Hold a model until the request is cancelled. The end of a model's last hold cancels its download."""
        spec = _ModelSpec(request.model, request.context)
        self._holds[spec] += 1
        try:
            await asyncio.Future()
        finally:
            self._holds[spec] -= 1
            if not self._holds[spec]:
                del self._holds[spec]
            self._hold_released.set()
            is_still_held = any(other.model == spec.model for other in self._holds)
            if not is_still_held and spec.model in self._downloads:
                _, task = self._downloads.pop(spec.model)
                task.cancel()

    @handles
    async def download(self, request: DownloadModel) -> str | None:
        """Start or join a download. After a short wait, return its progress in words, or None if it is complete."""
        if request.model not in self._downloads:
            download = Download(catalogue.find(request.model), request.environment)
            self._downloads[request.model] = (download, self._bus.spawn(_run_download(download)))
        download, task = self._downloads[request.model]

        await asyncio.wait([task], timeout=_PROGRESS_SECONDS)
        if not task.done() or task.cancelled():
            return download.progress()
        self._downloads.pop(request.model, None)
        if error := task.result():
            raise error
        return None

    @handles
    async def load(self, request: LoadModel) -> ModelEndpoint:
        """Return where a model is served. If another is loaded, wait until nobody holds that, and replace it."""
        spec = _ModelSpec(request.model, request.context)
        while True:
            async with self._load_lock:
                if self._loaded and self._loaded.spec == spec:
                    return self._loaded.server.endpoint
                if not self._loaded or self._loaded.spec not in self._holds:
                    loading = asyncio.get_running_loop().run_in_executor(None, self._replace_server, spec)
                    try:
                        return await asyncio.shield(loading)
                    finally:
                        await loading  # A thread cannot be cancelled, so hold the lock until it ends.
            self._hold_released.clear()
            await self._hold_released.wait()

    def _replace_server(self, spec: _ModelSpec) -> ModelEndpoint:
        entry = catalogue.find(spec.model)
        if self._loaded:
            old_server = self._loaded.server
            self._loaded = None
            old_server.stop()
        self._loaded = _LoadedModel(spec, LlamaServer(entry, spec.context))
        return self._loaded.server.endpoint


async def _run_download(download: Download) -> OllieError | None:
    """Run a download, and return its error. An error raised in a spawned task would end the actor."""
    try:
        await download.run()
    except OllieError as error:
        return error
    return None


async def main(bus: Bus) -> Never:
    """Run the embedded actor."""
    actor = EmbeddedActor(bus)
    await bus.serve(actor, busy=actor.busy)
