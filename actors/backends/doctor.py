"""Says which backends work, for `ollie doctor`: a line of verdict, subject and detail for each."""

import asyncio
import os

from actors import backends
from actors.backends.providers.embedded import require_packages
from actors.embedded import catalogue
from protocol.bus import Bus
from protocol.config import backends as conf
from protocol.config.limits import Limits
from protocol.errors import OllieError
from protocol.text import format_row

PATIENCE = 10


async def examine(backend: conf.Backend, environment: dict[str, str]) -> tuple[str, str]:
    if backend.api == "embedded":
        require_packages()
        entry = catalogue.find(backend.model or catalogue.load().default)
        if entry.ready:
            return "ok", f"{entry.name} is on disk"
        return "warn", f"{entry.name} is not on disk; its first use downloads {catalogue.amount(entry.size)}"
    client = backends.connect(backend, environment, Bus("doctor", Limits(), lambda _: None))
    try:
        offered = [model.name for model in await client.models()]
        model = await client.default_model()
    finally:
        await client.close()
    if offered and not {model, f"{model}:latest"} & set(offered):
        return "warn", f"{backend.url} answers, but does not list {model}; it has {', '.join(offered[:8])}"
    return "ok", f"{backend.url} answers; the model is {model}"


async def finding(backend: conf.Backend, environment: dict[str, str]) -> str:
    try:
        verdict, detail = await asyncio.wait_for(examine(backend, environment), PATIENCE)
    except (OllieError, TimeoutError) as error:
        verdict = "fail" if backend.default else "warn"
        detail = str(error) or f"{backend.url} did not answer within {PATIENCE} s; check its url"
    return format_row(verdict, f"backend {backend.name}{' (default)' * backend.default}", detail)


async def main() -> None:
    environment = dict(os.environ)
    try:
        print(*await asyncio.gather(*(finding(b, environment) for b in conf.available(environment))), sep="", end="")
    except OllieError as error:
        print(format_row("fail", "backends.conf", error), end="")


if __name__ == "__main__":
    asyncio.run(main())
