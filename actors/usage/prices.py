"""Works out the cost of a request to a model. A cost that cannot be known is None, and never zero.

The rates come from backends.conf, or else from the program in `rates`. That runs once a day for each model, and its
output is cached on disk.
"""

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

PERIODS_PER_DAY = 48
"""Some providers charge by the time of day, and change their rates on the half hour."""
_DAY_SECONDS = 86400

_LIBRARY_PROVIDER_IDS = {
    "anthropic": "anthropic",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "openai": "openai",
    "openrouter": "openrouter",
}
"""What the genai-prices library calls each of our providers."""
_NOT_BILLED_BY_TOKEN = ("copilot", "kiro", "ollama", "vllm", "llama.cpp", "lmstudio")
_PROPRIETARY_MODEL = re.compile(r"(^|/|anthropic\.)(gpt-\d|o\d|claude-|gemini-)")
"""It may follow a gateway's prefix, as in `azure/gpt-5`."""
_TOKENS_PER_PRICE = 1e6


class Rate(msgspec.Struct, array_like=True):
    """One tier of a model's prices, in dollars."""

    above_tokens: int
    """The tier applies to a request with more input tokens than this."""
    per_uncached_token: float
    per_cache_read_token: float
    per_cache_write_token: float
    per_output_token: float
    per_request: float


DayRates = list[list[Rate]]
"""The tiers, lowest first, for each period of a UTC day. It is empty for a model whose prices are not known."""

_decode_rates = msgspec.json.Decoder(DayRates).decode
_lookups: dict[tuple[object, ...], asyncio.Task[DayRates]] = {}


def is_billed(backend: Backend, model: str) -> bool:
    """Return whether a model's tokens are taken to cost money, as against a subscription's or a local server's."""
    if backend.price_input is not None:
        return bool(backend.price_input or backend.price_output)
    if backend.provider in _NOT_BILLED_BY_TOKEN or backend.api in (*_NOT_BILLED_BY_TOKEN, "embedded"):
        return False
    # An open model has the same name wherever it runs, and is free on the user's own server. So an unknown server
    # without HTTPS is billed only for a proprietary model, for which it must be a proxy.
    return bool(backend.provider or backend.url.startswith("https:") or _PROPRIETARY_MODEL.search(model))


def prefetch_rates(backend: Backend, model: str) -> asyncio.Task[DayRates] | None:
    """Start to fetch today's rates, and return the task, or None if there are none to look up.

    Call this before a request, so that the rates are there when it ends.
    """
    if _configured_rate(backend) or not is_billed(backend, model):
        return None

    provider_id = _LIBRARY_PROVIDER_IDS.get(backend.provider, "")
    model = model.replace("\0", "")  # It becomes an argument of a program.
    today = int(time.time() // _DAY_SECONDS)
    key = (provider_id, backend.url, model, today)
    if key not in _lookups:
        _lookups[key] = asyncio.create_task(_fetch_rates(provider_id, backend.url, model, today))
    return _lookups[key]


async def with_cost(usage: Usage, backend: Backend, model: str) -> Usage:
    """Return the usage with its cost filled in, if that can be known."""
    if usage.cost is not None:  # The provider reported it.
        return usage
    if rate := _configured_rate(backend):
        is_known = usage.input_tokens or not is_billed(backend, model)
        return msgspec.structs.replace(usage, cost=_compute_cost(usage, rate)) if is_known else usage
    if backend.api == "embedded":
        return msgspec.structs.replace(usage, cost=0)

    lookup = prefetch_rates(backend, model)
    if not usage.input_tokens or not lookup:
        return usage
    day_rates = await asyncio.shield(lookup)  # Other requests share the task.
    if not day_rates:
        return usage

    period = int(time.time() % _DAY_SECONDS * PERIODS_PER_DAY / _DAY_SECONDS)
    tiers = [rate for rate in day_rates[period] if usage.input_tokens > rate.above_tokens]
    if not tiers:
        return usage
    return msgspec.structs.replace(usage, cost=_compute_cost(usage, tiers[-1]))


def _configured_rate(backend: Backend) -> Rate | None:
    """Return the rate that backends.conf gives. The cache's tokens cost as much as other input, unless it says not."""
    if backend.price_input is None or backend.price_output is None:
        return None
    cache_read = backend.price_input if backend.price_cached is None else backend.price_cached
    cache_write = backend.price_input if backend.price_cache_write is None else backend.price_cache_write
    return Rate(
        above_tokens=0,
        per_uncached_token=backend.price_input / _TOKENS_PER_PRICE,
        per_cache_read_token=cache_read / _TOKENS_PER_PRICE,
        per_cache_write_token=cache_write / _TOKENS_PER_PRICE,
        per_output_token=backend.price_output / _TOKENS_PER_PRICE,
        per_request=0,
    )


def _compute_cost(usage: Usage, rate: Rate) -> float:
    uncached_tokens = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    cost = (
        uncached_tokens * rate.per_uncached_token
        + usage.cached_tokens * rate.per_cache_read_token
        + usage.cache_write_tokens * rate.per_cache_write_token
        + usage.output_tokens * rate.per_output_token
        + rate.per_request
    )
    return round(cost, 12)


async def _fetch_rates(provider_id: str, url: str, model: str, today: int) -> DayRates:
    """Return today's rates from the cache, or else run the program and cache its output."""
    path = paths.cache("prices", hashlib.sha256(f"{provider_id} {url} {model}".encode()).hexdigest()[:16])
    if (cached := _read_cache(path, today)) is not None:
        return cached

    async with contextlib.AsyncExitStack() as stack:
        # The lock keeps all the agents of a team from loading the library at once. Go on without it if need be.
        with contextlib.suppress(OSError, OllieError):
            paths.make_private_dir(os.path.dirname(path))
            await stack.enter_async_context(locks.file_lock(f"{path}.lock"))
        if (cached := _read_cache(path, today)) is not None:
            return cached

        try:
            command = [sys.executable, "-I", "-m", "actors.usage.rates", provider_id, url, model]
            process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            output, _ = await process.communicate()
            day_rates = _decode_rates(output)
        except (OSError, msgspec.DecodeError) as error:
            log.warning("cannot look up the price of %s: %s", model, error)
            return []
        with contextlib.suppress(OllieError):
            disk.write_atomic(path, output)
        return day_rates


def _read_cache(path: str, today: int) -> DayRates | None:
    """Return the cached rates, or None unless they were written today."""
    with contextlib.suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_mtime // _DAY_SECONDS == today:
            return _decode_rates(file.read())
    return None
