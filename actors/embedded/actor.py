"""The actor that downloads and runs embedded models, for all agents."""

import asyncio
import collections
import importlib
import math
import os
import secrets
from types import ModuleType
from typing import NamedTuple, Never

from actors.embedded import catalogue
from actors.embedded.download import Download
from protocol.bus import Bus, handles
from protocol.config import files
from protocol.errors import ConfigError, OllieError
from protocol.messages.models import DownloadModel, HoldModel, LoadModel, ModelEndpoint

# llama.cpp's server, inside this process. Starting and stopping it both block.


_NEVER_SECONDS = 1_000_000
"""For llama.cpp's own timeouts. The client has the only one."""


class Server:
    def __init__(self, entry: catalogue.Entry, context: int) -> None:
        _check(entry.path)
        xllamacpp = _library()
        key = secrets.token_urlsafe(24)
        params = xllamacpp.CommonParams()
        params.model.path = entry.path
        params.n_ctx = context
        if entry.template:
            params.chat_template = files.decode_config(files.read_bytes(catalogue.resource(entry.template)))
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _cores()
        # Left alone it takes requests from any user and any web page, and shows them others' prompts.
        params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
        params.cors_origins, params.cors_origins_explicit = "https://ollie.invalid", True
        params.cors_credentials = params.ui = params.endpoint_slots = False
        params.offline = True
        params.timeout_read = params.timeout_write = _NEVER_SECONDS
        params.cache_ram_mib = 1024
        params.warmup = False
        params.verbosity = 1  # Errors alone.
        try:
            self._running = xllamacpp.Server(params)
        except RuntimeError as error:
            raise ConfigError(
                f"llama.cpp cannot load {entry.path} ({error}); if the file is damaged, delete it, "
                "and if memory is short, set a smaller context"
            ) from None
        self.served = ModelEndpoint(f"{self._running.listening_address}/v1", key)

    def stop(self) -> None:
        self._running = None  # Its destructor is the only way.


def _library() -> ModuleType:
    # By default a thread spins 300,000 times for another. On a busy machine that makes replies eight times slower.
    os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        return importlib.import_module("xllamacpp")
    except ImportError as error:
        cure = "install OpenMP's library (on Debian, the package libgomp1)" if "libgomp" in str(error) else ""
        raise ConfigError(f"cannot load llama.cpp: {error}; {cure or 'install xllamacpp again'}") from None


def _check(path: str) -> None:
    try:
        with open(path, "rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"{path} is not a GGUF file; delete it, or name another model")
    except OSError as error:
        raise ConfigError(f"cannot read the model {path}: {error.strerror}") from None


def _cores() -> int:
    """The physical cores that this process may use. Threads spin, so one too many slows all the rest."""
    cpus = os.sched_getaffinity(0)
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({_read(topology.format(cpu)) or cpu for cpu in cpus})
    match _read("/sys/fs/cgroup/cpu.max").split():
        case [quota, period] if quota.isdigit():
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


_PROGRESS_SECONDS = 0.5


class Setup(NamedTuple):
    model: str
    context: int


class Embedded:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._holds: collections.Counter[Setup] = collections.Counter()
        self._released = asyncio.Event()
        self._downloads: dict[str, tuple[Download, asyncio.Task[OllieError | None]]] = {}
        self._loading = asyncio.Lock()
        self._loaded: tuple[Setup, Server] | None = None

    def busy(self) -> bool:
        return bool(self._holds) or self._loading.locked()

    @handles
    async def hold(self, message: HoldModel) -> None:
        held = Setup(message.model, message.context)
        self._holds[held] += 1
        try:
            await asyncio.Future()
        finally:
            self._holds -= collections.Counter([held])
            self._released.set()
            if all(other.model != held.model for other in self._holds) and held.model in self._downloads:
                self._downloads.pop(held.model)[1].cancel()

    @handles
    async def fetch(self, message: DownloadModel) -> str | None:
        if message.model not in self._downloads:
            download = Download(catalogue.find(message.model), message.environment)
            self._downloads[message.model] = download, self._bus.spawn(_outcome(download))
        download, task = self._downloads[message.model]
        await asyncio.wait([task], timeout=_PROGRESS_SECONDS)
        if not task.done() or task.cancelled():
            return download.progress()
        self._downloads.pop(message.model, None)
        if failure := task.result():
            raise failure
        return None

    @handles
    async def open(self, message: LoadModel) -> ModelEndpoint:
        wanted = Setup(message.model, message.context)
        while True:
            async with self._loading:
                if self._loaded and self._loaded[0] == wanted:
                    return self._loaded[1].served
                if not (self._loaded and self._holds[self._loaded[0]]):
                    loading = asyncio.get_running_loop().run_in_executor(None, self._load, wanted)
                    try:
                        return await asyncio.shield(loading)
                    finally:
                        await loading  # A thread cannot be cancelled, and the lock must outlast it.
            self._released.clear()
            await self._released.wait()

    def _load(self, wanted: Setup) -> ModelEndpoint:
        entry = catalogue.find(wanted.model)
        if self._loaded:
            (_, old), self._loaded = self._loaded, None
            old.stop()
        self._loaded = wanted, Server(entry, wanted.context)
        return self._loaded[1].served


async def _outcome(download: Download) -> OllieError | None:
    try:
        await download.run()
    except OllieError as failure:
        return failure
    return None


async def main(bus: Bus) -> Never:
    actor = Embedded(bus)
    await bus.serve(actor, busy=actor.busy)
