"""llama.cpp's HTTP server, run inside this process through xllamacpp."""

import importlib
import math
import os
import secrets
from types import ModuleType
from typing import Any

from actors.embedded import catalogue
from protocol.config import files
from protocol.errors import ConfigError
from protocol.messages.models import ModelEndpoint

_NO_TIMEOUT = 1_000_000
"""Seconds for llama.cpp's own timeouts, so that only the client's applies."""


class LlamaServer:
    """One loaded model, served on a loopback port. Starting and stopping it both block."""

    def __init__(self, entry: catalogue.CatalogueEntry, context: int) -> None:
        _check_gguf(entry.path)
        xllamacpp = _import_xllamacpp()
        key = secrets.token_urlsafe(24)
        params = xllamacpp.CommonParams()
        _configure_model(params, entry, context)
        _configure_http(params, key)
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise ConfigError(
                f"llama.cpp cannot load {entry.path} ({error}); if the file is damaged, delete it, "
                "and if memory is short, set a smaller context"
            ) from None
        self.endpoint = ModelEndpoint(url=f"{self._server.listening_address}/v1", key=key)

    def stop(self) -> None:
        """Stop the server, and free the model."""
        self._server = None  # The library offers only its destructor for this.


def _configure_model(params: Any, entry: catalogue.CatalogueEntry, context: int) -> None:
    params.model.path = entry.path
    params.n_ctx = context
    if entry.template:
        params.chat_template = files.decode_config(files.read_bytes(catalogue.resource_path(entry.template)))
    threads = _count_cores()
    params.cpuparams.n_threads = threads
    params.cpuparams_batch.n_threads = threads
    params.offline = True
    params.cache_ram_mib = 1024
    params.warmup = False
    params.verbosity = 1  # Log only errors.


def _configure_http(params: Any, key: str) -> None:
    """Lock the server down. By default it serves any user and any web page, and shows them others' prompts."""
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.cors_origins = "https://ollie.invalid"
    params.cors_origins_explicit = True
    params.cors_credentials = False
    params.ui = False
    params.endpoint_slots = False
    params.timeout_read = _NO_TIMEOUT
    params.timeout_write = _NO_TIMEOUT


def _import_xllamacpp() -> ModuleType:
    """Import the library, which is optional, and reads OpenMP's variables as it loads."""
    # By default a waiting thread spins 300,000 times. On a busy machine that makes replies eight times slower.
    os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        return importlib.import_module("xllamacpp")
    except ImportError as error:
        if "libgomp" in str(error):
            remedy = "install OpenMP's library (on Debian, the package libgomp1)"
        else:
            remedy = "install xllamacpp again"
        raise ConfigError(f"cannot load llama.cpp: {error}; {remedy}") from None


def _check_gguf(path: str) -> None:
    try:
        with open(path, "rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"{path} is not a GGUF file; delete it, or name another model")
    except OSError as error:
        raise ConfigError(f"cannot read the model {path}: {error.strerror}") from None


def _count_cores() -> int:
    """Return how many physical cores this process may use. Threads spin, so one too many slows all the others."""
    # The hyperthreads of one core have the same list of siblings.
    siblings_path = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read_or_empty(siblings_path.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    match _read_or_empty("/sys/fs/cgroup/cpu.max").split():
        case [quota, period] if quota.isdigit():
            return min(len(cores), math.ceil(int(quota) / int(period)))
    return len(cores)


def _read_or_empty(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
