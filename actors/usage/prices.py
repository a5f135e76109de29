"""What a request cost. Where that cannot be known it is None, and never zero."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import sys
import time

import msgspec

from actors import locks
from actors.backends.types import Usage
from protocol.config.backends import Backend
from protocol.errors import OllieError
from protocol.system import disk, paths

log = logging.getLogger(__name__)
PERIODS = 48
"""Some providers charge by the time of day, which they cut at half hours."""
_DAY = 86400
_LIBRARY_NAMES = {"gemini": "google", **{n: n for n in ("openai", "anthropic", "openrouter", "deepseek", "groq")}}
_NOT_BY_THE_TOKEN = ("copilot", "kiro", "ollama", "vllm", "llama.cpp", "lmstudio")
_BEHIND_A_PROXY = re.compile(r"(gpt-\d|o\d|claude-|gemini-)")


class Rate(msgspec.Struct, array_like=True):
    """Dollars for each token, in a request whose prompt has more tokens than `above`."""

    above: int
    fresh: float
    cache_read: float
    cache_write: float
    output: float
    request: float


_decode = msgspec.json.Decoder(list[list[Rate]]).decode
_known: dict[tuple[object, ...], asyncio.Task[list[list[Rate]]]] = {}


def look_up(backend: Backend, model: str) -> asyncio.Task[list[list[Rate]]] | None:
    """Begin to find today's rates. Call it before a request, so that they are there by its end."""
    provider = _LIBRARY_NAMES.get(backend.provider, "")
    if backend.provider in _NOT_BY_THE_TOKEN or backend.api in (*_NOT_BY_THE_TOKEN, "embedded"):
        return None
    # Open models go by one name wherever they run, so a server of unknown make is priced only for closed ones.
    if not (provider or backend.url.startswith("https:") or _BEHIND_A_PROXY.match(model)):
        return None
    key = provider, backend.url, model.replace("\0", ""), int(time.time() // _DAY)
    if key not in _known:
        _known[key] = asyncio.create_task(_fetch(*key))
    return _known[key]


async def priced(usage: Usage, backend: Backend, model: str) -> Usage:
    if usage.cost is not None:  # The provider has said so itself.
        return usage
    if backend.api == "embedded":
        return msgspec.structs.replace(usage, cost=0)
    task = look_up(backend, model)
    if not usage.input_tokens or not task or not (day := await asyncio.shield(task)):
        return usage
    tiers = [rate for rate in day[int(time.time() % _DAY * PERIODS / _DAY)] if usage.input_tokens > rate.above]
    if not tiers:
        return usage
    rate, fresh = tiers[-1], max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    prompt = fresh * rate.fresh + usage.cached_tokens * rate.cache_read + usage.cache_write_tokens * rate.cache_write
    return msgspec.structs.replace(usage, cost=round(prompt + usage.output_tokens * rate.output + rate.request, 12))


def _cached(path: str, today: int) -> list[list[Rate]] | None:
    with contextlib.suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_mtime // _DAY == today:
            return _decode(file.read())
    return None


async def _fetch(provider: str, url: str, model: str, today: int) -> list[list[Rate]]:
    path = paths.cache("prices", hashlib.sha256(f"{provider} {url} {model}".encode()).hexdigest()[:16])
    if (day := _cached(path, today)) is not None:
        return day
    async with contextlib.AsyncExitStack() as stack:
        with contextlib.suppress(OSError, OllieError):  # Or each agent of a team would load the library at once.
            paths.make_private_dir(os.path.dirname(path))
            await stack.enter_async_context(locks.held(f"{path}.lock"))
        if (day := _cached(path, today)) is not None:
            return day
        try:
            command = sys.executable, "-I", "-m", "actors.usage.rates", provider, url, model
            process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            day = _decode(data := (await process.communicate())[0])
        except (OSError, msgspec.DecodeError) as error:
            log.warning("cannot look up the price of %s: %s", model, error)
            return []
        with contextlib.suppress(OllieError):
            disk.write_atomic(path, data)
        return day
