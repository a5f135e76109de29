"""Brings a model of the catalogue into the store: whole, checked and converted, or not at all."""

import asyncio
import contextlib
import hashlib
import importlib
import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from typing import BinaryIO

import httpx

from actors import locks
from actors.backends import errors
from actors.backends.errors import Complaint
from actors.backends.http.session import Web
from actors.backends.types import ErrorKind, ModelError
from actors.embedded.catalogue import Entry, File, amount
from protocol import text
from protocol.errors import ConfigError, OllieError
from protocol.system import disk, paths, proxy
from protocol.system.disk import DiskError

# Downloads a model's files from the Hugging Face hub, or from a mirror of it.


VARIABLES = (*proxy.VARIABLES, "HF_ENDPOINT", "HF_TOKEN")
REFUSALS = (401, 403, 404, 451)
_SILENCE_SECONDS = 120.0
_PROBE_SECONDS = 15.0
_REDIRECTS = 10
_BLOCK_BYTES = 4 << 20


class Hub:
    def __init__(self, env: dict[str, str]) -> None:
        self._base = (env.get("HF_ENDPOINT", "").strip() or "https://huggingface.co").rstrip("/")
        self._token = env.get("HF_TOKEN", "").strip()
        self._web = Web(env, _SILENCE_SECONDS)

    async def status(self, entry: Entry) -> int | None:
        """The HTTP status that a download would meet, or None if the hub cannot be reached."""
        with contextlib.suppress(Complaint, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS), self._open("HEAD", entry, entry.files[-1]) as response:
                return response.status_code
        return None

    async def download(self, entry: Entry, file: File) -> None:
        """Complete the file's part, from where it was left, and check it."""
        path = entry.part(file)
        try:
            with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b", buffering=0) as part:
                if part.seek(0, os.SEEK_END) < file.size:
                    await self._complete(entry, file, part)
                if await _digest(part) != file.sha256:
                    part.truncate(0)
                    words = f"{file.name} does not match its checksum, and was thrown away"
                    raise Complaint(words, trouble=ErrorKind.PERMANENT, cure="try again")
                await asyncio.to_thread(os.fdatasync, part.fileno())
        except OSError as error:
            raise DiskError(path, error) from None
        except Complaint as complaint:
            raise self._error(entry, complaint) from None

    async def aclose(self) -> None:
        await self._web.close()

    async def _complete(self, entry: Entry, file: File, part: BinaryIO) -> None:
        size = part.tell()
        async with self._open("GET", entry, file, {"Range": f"bytes={size}-"} if size else None) as response:
            if not response.is_success:
                raise errors.read(response.reason_phrase.encode(), response.status_code, response.headers)
            # A server may ignore the range, or start earlier than it was asked to.
            start = re.match(r"bytes (\d{1,18})-", response.headers.get("content-range", ""))
            size = min(int(start[1]), size) if start and response.status_code == 206 else 0
            part.truncate(size)
            async for data in response.aiter_bytes():
                _append(part, data, entry.part(file))
                if (size := size + len(data)) > file.size:
                    return
        if size < file.size:
            raise errors.broken(f"{file.name} ended early")

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, entry: Entry, file: File, headers: dict[str, str] | None = None
    ) -> AsyncIterator[httpx.Response]:
        url = first = _address(f"{self._base}/{entry.repository}/resolve/{entry.revision}/{file.name}")
        if not first or not url:
            raise ConfigError("$HF_ENDPOINT must look like https://host; correct it or unset it")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise ConfigError("$HF_TOKEN holds a space or a character that is not ASCII; copy it again")
        for _ in range(_REDIRECTS):
            # The hub sends downloads on to other hosts, which must not see the token.
            trusted = self._token and (url.scheme, url.netloc) == (first.scheme, first.netloc)
            token = {"Authorization": f"Bearer {self._token}"} if trusted else {}
            async with self._web.request(method, url, token | (headers or {})) as response:
                if not response.has_redirect_location:
                    yield response
                    return
            if not (url := _address(response.headers["location"], url)):
                break
        raise errors.broken("its redirections lead nowhere")

    def _error(self, entry: Entry, complaint: Complaint) -> ModelError:
        said = text.truncate_line(f"HTTP {complaint.status} " * bool(complaint.status) + complaint.words, 300)
        if complaint.status in REFUSALS:
            cure = "check HF_TOKEN and HF_ENDPOINT, or set model to another name or a .gguf file"
        elif complaint.trouble is ErrorKind.TRANSIENT:
            cure = "check the network and try again: the download goes on where it stopped"
        else:
            cure = complaint.cure
        trouble = ErrorKind.TRANSIENT if complaint.trouble is ErrorKind.TRANSIENT else ErrorKind.PERMANENT
        return ModelError(f"cannot download {entry.repository}: {said}; {cure}", trouble, complaint.wait)


def _address(link: str, base: httpx.URL | None = None) -> httpx.URL | None:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = base.join(link) if base else httpx.URL(link)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url
    return None


def _append(part: BinaryIO, data: bytes, path: str) -> None:
    try:
        while data:
            data = data[part.write(data) :]
    except OSError as error:  # Here, or it would be taken for a failure of the network.
        raise DiskError(path, error) from None


async def _digest(part: BinaryIO) -> str:
    digest = hashlib.sha256()
    part.seek(0)
    while block := part.read(_BLOCK_BYTES):
        digest.update(block)
        await asyncio.sleep(0)
    return digest.hexdigest()


_RETRIES = 2
"""In a row with no byte gained."""
_SPARE_BYTES = 100_000_000


class Download:
    def __init__(self, entry: Entry, env: dict[str, str]) -> None:
        self._entry, self._env = entry, env
        self._began, self._had = time.monotonic(), entry.fetched()

    def progress(self) -> str:
        entry, fetched = self._entry, self._entry.fetched()
        if fetched == entry.size or entry.ready:
            return f"checking {'and converting ' * bool(entry.converted_size)}{entry.name}"
        speed = max(fetched - self._had, 0) / max(time.monotonic() - self._began, 0.001)
        share = f"{amount(fetched)} of {amount(entry.size)} ({fetched * 100 // entry.size}%)"
        return f"downloading {entry.name}: {share}, {speed / 1e6:.1f} MB/s"

    async def run(self) -> None:
        entry = self._entry
        try:
            async with locks.held(
                paths.make_private_dir(os.path.dirname(entry.path))
            ):  # Two services may share a store.
                if not entry.ready:
                    await self._install()
        except OSError as error:
            raise disk.DiskError(entry.path, error) from None

    async def _install(self) -> None:
        entry = self._entry
        folder = paths.make_private_dir(entry.part())
        needed = entry.size - entry.fetched() + entry.converted_size + _SPARE_BYTES
        if (free := shutil.disk_usage(folder).free) < needed:
            raise OllieError(
                f"{entry.name} needs {amount(needed)} in {os.path.dirname(folder)}, which has {amount(free)} "
                "free; make room, or point XDG_DATA_HOME at a larger disk"
            )
        async with contextlib.aclosing(Hub(self._env)) as hub:
            for file in entry.files:
                await self._persist(hub, file)
        whole = folder if entry.folder else entry.part(entry.files[0])
        if entry.converted_size:
            whole = os.path.join(folder, "converted.gguf")
            conversion = asyncio.get_running_loop().run_in_executor(None, _convert, folder, whole)
            try:
                await asyncio.shield(conversion)
            finally:
                await conversion  # A thread cannot be cancelled, and the lock must outlast it.
        os.replace(whole, entry.path)
        shutil.rmtree(folder, ignore_errors=True)

    async def _persist(self, hub: Hub, file: File) -> None:
        attempt, most = 0, self._entry.fetched()
        while True:
            try:
                return await hub.download(self._entry, file)
            except ModelError as error:
                fetched = self._entry.fetched()
                attempt, most = 1 if fetched > most else attempt + 1, max(fetched, most)
                if (seconds := errors.delay(error, attempt, _RETRIES)) is None:
                    raise
            await asyncio.sleep(seconds)


def _convert(folder: str, target: str) -> None:
    importlib.import_module("actors.embedded.convert").convert(folder, target)
    disk.fsync(target)
