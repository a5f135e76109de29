"""Downloads a model of the catalogue from the Hugging Face hub, or from a mirror of it.

Files go to a staging folder, where an interrupted download is resumed. The model is moved into place only when it is
complete, checked and converted.
"""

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
from actors.backends.errors import ProviderError
from actors.backends.http.session import HttpSession
from actors.backends.types import ErrorKind, ModelError
from actors.embedded.catalogue import CatalogueEntry, ModelFile, format_size
from protocol.errors import ConfigError, OllieError
from protocol.system import disk, paths, proxy
from protocol.system.disk import DiskError
from protocol.text import truncate_line

ENV_VARIABLES = (*proxy.VARIABLES, "HF_ENDPOINT", "HF_TOKEN")
"""The caller's environment variables that a download needs."""
DENIED_STATUSES = (401, 403, 404, 451)
"""The HTTP statuses with which the hub denies a model to this user."""

_DEFAULT_HUB = "https://huggingface.co"
_READ_TIMEOUT = 120.0
_PROBE_TIMEOUT = 15.0
_MAX_REDIRECTS = 10
_MAX_RETRIES = 2
"""Retries in a row that may gain no byte."""
_SPARE_DISK_BYTES = 100_000_000
_HASH_BLOCK_BYTES = 4 << 20


class Download:
    """The installation of one model."""

    def __init__(self, entry: CatalogueEntry, env: dict[str, str]) -> None:
        self._entry = entry
        self._env = env
        self._started_at = time.monotonic()
        self._bytes_at_start = entry.downloaded_bytes()

    def progress(self) -> str:
        """Return a line for the user that says how far the download has come."""
        entry = self._entry
        downloaded = entry.downloaded_bytes()
        if downloaded == entry.size or entry.is_installed:
            activity = "checking and converting" if entry.converted_size else "checking"
            return f"{activity} {entry.name}"
        elapsed = max(time.monotonic() - self._started_at, 0.001)
        speed = max(downloaded - self._bytes_at_start, 0) / elapsed
        share = f"{format_size(downloaded)} of {format_size(entry.size)} ({downloaded * 100 // entry.size}%)"
        return f"downloading {entry.name}: {share}, {speed / 1e6:.1f} MB/s"

    async def run(self) -> None:
        """Install the model, unless it is installed already."""
        try:
            models_dir = paths.make_private_dir(os.path.dirname(self._entry.path))
            async with locks.file_lock(models_dir):  # Another process may be installing into the same folder.
                if not self._entry.is_installed:
                    await self._install()
        except OSError as error:
            raise DiskError(self._entry.path, error) from None

    async def _install(self) -> None:
        entry = self._entry
        paths.make_private_dir(entry.staging_dir)
        self._check_free_space()
        async with contextlib.aclosing(HubClient(self._env)) as hub:
            for file in entry.files:
                await self._download_with_retries(hub, file)

        if entry.converted_size:
            finished = os.path.join(entry.staging_dir, "converted.gguf")
            conversion = asyncio.get_running_loop().run_in_executor(None, _convert, entry.staging_dir, finished)
            try:
                await asyncio.shield(conversion)
            finally:
                await conversion  # A thread cannot be cancelled, so hold the lock until it ends.
        elif entry.folder:
            finished = entry.staging_dir
        else:
            finished = entry.staging_path(entry.files[0])
        os.replace(finished, entry.path)
        shutil.rmtree(entry.staging_dir, ignore_errors=True)

    def _check_free_space(self) -> None:
        entry = self._entry
        needed = entry.size - entry.downloaded_bytes() + entry.converted_size + _SPARE_DISK_BYTES
        free = shutil.disk_usage(entry.staging_dir).free
        if free < needed:
            raise OllieError(
                f"{entry.name} needs {format_size(needed)} in {os.path.dirname(entry.staging_dir)}, which has "
                f"{format_size(free)} free; make room, or point XDG_DATA_HOME at a larger disk"
            )

    async def _download_with_retries(self, hub: "HubClient", file: ModelFile) -> None:
        """Download a file. The count of attempts starts again whenever one gets further than all before it."""
        attempt = 0
        furthest = self._entry.downloaded_bytes()
        while True:
            try:
                await hub.download(self._entry, file)
                return
            except ModelError as error:
                downloaded = self._entry.downloaded_bytes()
                attempt = 1 if downloaded > furthest else attempt + 1
                furthest = max(downloaded, furthest)
                delay = errors.retry_delay(error, attempt, _MAX_RETRIES)
                if delay is None:
                    raise
            await asyncio.sleep(delay)


class HubClient:
    """An HTTP client for the hub's files."""

    def __init__(self, env: dict[str, str]) -> None:
        self._base_url = (env.get("HF_ENDPOINT", "").strip() or _DEFAULT_HUB).rstrip("/")
        self._token = env.get("HF_TOKEN", "").strip()
        self._http = HttpSession(env, _READ_TIMEOUT)

    async def probe(self, entry: CatalogueEntry) -> int | None:
        """Return the HTTP status that a download of the model would get, or None if the hub cannot be reached."""
        with contextlib.suppress(ProviderError, TimeoutError):
            async with asyncio.timeout(_PROBE_TIMEOUT), self._request("HEAD", entry, entry.files[-1]) as response:
                return response.status_code
        return None

    async def download(self, entry: CatalogueEntry, file: ModelFile) -> None:
        """Download what is missing of a file, verify its checksum, and sync it."""
        path = entry.staging_path(file)
        try:
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            with open(fd, "r+b", buffering=0) as staged:
                if staged.seek(0, os.SEEK_END) < file.size:
                    await self._download_rest(entry, file, staged)
                if await _sha256(staged) != file.sha256:
                    staged.truncate(0)
                    message = f"{file.name} does not match its checksum, and was thrown away"
                    raise ProviderError(message, kind=ErrorKind.PERMANENT, remedy="try again")
                await asyncio.to_thread(os.fdatasync, staged.fileno())
        except OSError as error:
            raise DiskError(path, error) from None
        except ProviderError as error:
            raise _to_model_error(entry, error) from None

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.close()

    async def _download_rest(self, entry: CatalogueEntry, file: ModelFile, staged: BinaryIO) -> None:
        size = staged.tell()
        headers = {"Range": f"bytes={size}-"} if size else None
        async with self._request("GET", entry, file, headers) as response:
            if not response.is_success:
                raise errors.from_body(response.reason_phrase.encode(), response.status_code, response.headers)
            # A server may ignore the range, or start earlier than it was asked to.
            size = min(_range_start(response), size)
            staged.truncate(size)
            async for data in response.aiter_bytes():
                _append(staged, data, entry.staging_path(file))
                size += len(data)
                if size > file.size:  # It is the wrong file, as the checksum will show.
                    return
        if size < file.size:
            raise errors.transient(f"{file.name} ended early")

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, entry: CatalogueEntry, file: ModelFile, headers: dict[str, str] | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Request a file, follow redirects, and yield the final response."""
        hub_url = _parse_url(f"{self._base_url}/{entry.repository}/resolve/{entry.revision}/{file.name}")
        if not hub_url:
            raise ConfigError("$HF_ENDPOINT must look like https://host; correct it or unset it")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise ConfigError("$HF_TOKEN holds a space or a character that is not ASCII; copy it again")

        url = hub_url
        for _ in range(_MAX_REDIRECTS):
            # The hub redirects downloads to other hosts, which must not see the token.
            is_hub = url.scheme == hub_url.scheme and url.netloc == hub_url.netloc
            authorization = {"Authorization": f"Bearer {self._token}"} if self._token and is_hub else {}
            async with self._http.request(method, url, authorization | (headers or {})) as response:
                if not response.has_redirect_location:
                    yield response
                    return
            next_url = _parse_url(response.headers["location"], base=url)
            if not next_url:
                break
            url = next_url
        raise errors.transient("its redirections lead nowhere")


def _to_model_error(entry: CatalogueEntry, error: ProviderError) -> ModelError:
    """Turn an error from the hub into one for the user, with a remedy that suits a download."""
    is_transient = error.kind is ErrorKind.TRANSIENT
    if error.status in DENIED_STATUSES:
        remedy = "check HF_TOKEN and HF_ENDPOINT, or set model to another name or a .gguf file"
    elif is_transient:
        remedy = "check the network and try again: the download goes on where it stopped"
    else:
        remedy = error.remedy
    status = f"HTTP {error.status} " if error.status else ""
    cause = truncate_line(status + error.message, 300)
    kind = ErrorKind.TRANSIENT if is_transient else ErrorKind.PERMANENT
    return ModelError(f"cannot download {entry.repository}: {cause}; {remedy}", kind, error.retry_after)


def _parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL | None:
    """Return an HTTP or HTTPS URL, or None if the text is not one that can be requested."""
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = base.join(text) if base else httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url
    return None


def _range_start(response: httpx.Response) -> int:
    """Return the offset in the file at which a response's body starts."""
    match = re.match(r"bytes (\d{1,18})-", response.headers.get("content-range", ""))
    return int(match[1]) if match and response.status_code == 206 else 0


def _append(file: BinaryIO, data: bytes, path: str) -> None:
    try:
        while data:
            written = file.write(data)
            data = data[written:]
    except OSError as error:  # Converted here, or the request around this would take it for a network error.
        raise DiskError(path, error) from None


async def _sha256(file: BinaryIO) -> str:
    """Hash a whole file, letting other tasks run between its blocks."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(_HASH_BLOCK_BYTES):
        digest.update(block)
        await asyncio.sleep(0)
    return digest.hexdigest()


def _convert(folder: str, target: str) -> None:
    # The import is late because numpy is heavy, and gguf is optional.
    importlib.import_module("actors.embedded.convert").convert(folder, target)
    disk.fsync(target)
