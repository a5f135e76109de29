"""Finds backends without blocking an actor's event loop.

With no `backends.conf`, that means looking for Ollama, whose host may be slow to resolve or to connect. So an
actor calls `detect_default` before it passes an empty name to `backends.choose`.
"""

import asyncio

from protocol.config import backends
from protocol.config.backends import Backend


async def detect_default(env: dict[str, str]) -> str:
    """Return the name of the backend to use with no `backends.conf`. If that file decides, return "" at once."""
    if backends.is_configured():
        return ""
    return await asyncio.to_thread(backends.detect_default, env)


async def list_backends(env: dict[str, str]) -> list[Backend]:
    """Return every backend, with the default first."""
    if backends.is_configured():
        return backends.available(env)
    return await asyncio.to_thread(backends.available, env)
