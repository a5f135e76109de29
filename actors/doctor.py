"""The checks of `ollie doctor` on the backends and the disk reserve. A row has a status, a subject and a detail."""

import asyncio
import os

from actors import backends
from actors.embedded import catalogue
from actors.embedded.client import require_packages
from protocol.bus import Bus
from protocol.config import backends as backends_config
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from protocol.config.providers import warning_for
from protocol.errors import OllieError
from protocol.system import paths, reserve, service
from protocol.text import format_row

TIMEOUT_SECONDS = 10
_MAX_MODELS_SHOWN = 8


async def main() -> None:
    """Check every backend concurrently, and print the rows."""
    env = dict(os.environ)
    try:
        rows = await asyncio.gather(*(_report(backend, env) for backend in backends_config.available(env)))
    except OllieError as error:
        rows = [format_row("fail", "backends.conf", error)]
    status, detail = _check_reserve()
    print("".join(rows) + format_row(status, "disk reserve", detail), end="")


def _check_reserve() -> tuple[str, str]:
    """Return a status and a detail that say whether space is set aside for a full disk."""
    size = reserve.size()
    if not size and not service.lock_holder(service.SUPERVISOR):
        return "ok", "none now; the service makes it when it starts"
    try:
        full_size = reserve.full_size(os.statvfs(paths.data()))
        is_allocated = size > 0 and reserve.is_allocated()
    except OSError as error:
        return "warn", f"none, since {paths.data()} cannot be used: {error.strerror}; `ollie restart`"

    if size < full_size:
        return "warn", f"{size >> 10} of {full_size >> 10} KiB are left in {reserve.path()}; make room on that disk"
    if not is_allocated:
        return "warn", f"the file system of {paths.data()} sets no space aside, so turns wait when it is full"
    return "ok", f"in place: {size >> 10} KiB in {reserve.path()}"


async def _report(backend: Backend, env: dict[str, str]) -> str:
    """Return a backend's row. An error is a failure for the default backend, and a warning for any other."""
    try:
        status, detail = await asyncio.wait_for(_check(backend, env), TIMEOUT_SECONDS)
    except (OllieError, TimeoutError) as error:
        status = "fail" if backend.default else "warn"
        detail = str(error) or f"{backend.url} did not answer within {TIMEOUT_SECONDS} s; check its url"
    suffix = " (default)" if backend.default else ""
    return format_row(status, f"backend {backend.name}{suffix}", detail)


async def _check(backend: Backend, env: dict[str, str]) -> tuple[str, str]:
    """Return a status and a detail that say whether the backend answers and has its model."""
    if backend.api == "embedded":
        return _check_embedded(backend)

    client = backends.connect(backend, env, Bus("doctor", Limits(), lambda _: None))
    try:
        names = [model.name for model in await client.models()]
        model = await client.default_model()
    finally:
        await client.close()

    if names and model not in names and f"{model}:latest" not in names:
        examples = ", ".join(names[:_MAX_MODELS_SHOWN])
        return "warn", f"{backend.url} answers, but does not list {model}; it has {examples}"
    if warning := warning_for(backend.api):
        return "warn", f"{backend.url} answers; the model is {model}. {warning}"
    return "ok", f"{backend.url} answers; the model is {model}"


def _check_embedded(backend: Backend) -> tuple[str, str]:
    require_packages()
    entry = catalogue.find(backend.model or catalogue.load().default)
    if entry.is_installed:
        return "ok", f"{entry.name} is on disk"
    return "warn", f"{entry.name} is not on disk; its first use downloads {catalogue.format_size(entry.size)}"


if __name__ == "__main__":
    asyncio.run(main())
