"""The actor for all that concerns models and belongs to no agent."""

import asyncio
import contextlib
import itertools
import logging
import re
import time
from collections import defaultdict

from actors import backends
from actors.backends import errors
from actors.backends.types import ModelError, ModelInfo, ModelRequest, UserMessage
from actors.usage import log as usage_log
from actors.usage import prices
from protocol.bus import Bus, handles
from protocol.config import profiles
from protocol.config.backends import Backend, available, choose
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR
from protocol.messages.agent import ListModels, Totals
from protocol.messages.models import Complete, Generate, InvalidateModels, ListBackends, ReadMetrics, RouteTask
from protocol.messages.supervisor import LoadEnvironment

# The backends and their models, cached so that a dead backend delays no other.


log = logging.getLogger(__name__)
PATIENCE = 3
MOMENT = 0.7
FRESH_SECONDS = 600
RETRY_SECONDS = 30


class Listings:
    def __init__(self, bus: Bus, environment: dict[str, str]) -> None:
        self._bus, self._environment = bus, environment
        self._listings: dict[Backend, tuple[float, asyncio.Task[list[ModelInfo]]]] = {}

    @handles
    async def list_backends(self, request: ListBackends) -> list[tuple[str, str, str, str]]:
        return [
            (b.name, b.api, b.url, f"broken: {b.error}" if b.error else b.model) for b in available(self._environment)
        ]

    @handles
    async def list_models(self, request: ListModels) -> list[tuple[str, str, int | None]]:
        """A slow backend is waited for once, and shows its configured model until it has answered."""
        now, wanted = time.monotonic(), available(self._environment)
        stale = [backend for backend in wanted if self._stale(backend, now)]
        for backend in stale:
            self._listings[backend] = now, self._bus.spawn(self._fetch(backend))
        # Once one backend has answered, the others get only a moment more.
        waiting = [task for asked, task in self._listings.values() if now - asked < MOMENT]
        if waiting:
            for finished in asyncio.as_completed(waiting, timeout=PATIENCE):
                with contextlib.suppress(TimeoutError):
                    if await finished:
                        break
            await asyncio.wait(waiting, timeout=MOMENT)
        return [(model.name, backend.name, model.window) for backend in wanted for model in self._known(backend)]

    @handles
    async def invalidate(self, request: InvalidateModels) -> None:
        self._listings.clear()

    def _stale(self, backend: Backend, now: float) -> bool:
        if backend not in self._listings:
            return True
        asked, task = self._listings[backend]
        return task.done() and now - asked > (FRESH_SECONDS if task.result() else RETRY_SECONDS)

    def _known(self, backend: Backend) -> list[ModelInfo]:
        listing = self._listings.get(backend)
        found = listing[1].result() if listing and listing[1].done() else []
        return found or ([ModelInfo(backend.model, backend.context)] if backend.model else [])

    async def _fetch(self, backend: Backend) -> list[ModelInfo]:
        try:
            client = backends.connect(backend, self._environment, self._bus)
            try:
                return await asyncio.wait_for(client.models(), RETRY_SECONDS)
            finally:
                await client.close()
        except (OllieError, TimeoutError) as error:
            log.warning("cannot list the models of %s: %s", backend.name, str(error) or "no answer")
            return []


# One question and one answer, with no agent and no tools. Cancelling a request hangs up on the model.


PREFIX_CHARS, SUFFIX_CHARS, TASK_CHARS = 12_000, 4000, 8000
MOST_CHOICES = 500
_FENCED = re.compile(r"\s*```[^\n`]*\n(.*?)\n?```\s*", re.DOTALL)


class OneShot:
    def __init__(self, bus: Bus, environment: dict[str, str], listings: Listings) -> None:
        self._bus, self._environment, self._listings = bus, environment, listings

    @handles
    async def generate(self, request: Generate) -> str:
        return (await self._ask("generate.md", request.prompt, request.backend, request.model, insist=True))[0]

    @handles
    async def complete(self, request: Complete) -> str:
        code = f"{request.prefix[-PREFIX_CHARS:]}<|cursor|>{request.suffix[:SUFFIX_CHARS]}"
        question = f"File: {request.path[-300:] or 'unnamed'}\n\n{code}"
        # No retry: by then the person has typed on.
        text, _, _ = await self._ask("complete.md", question, request.backend, request.model, retries=0)
        text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
        # Chat models like to begin the line again.
        line = request.prefix.rpartition("\n")[2]
        return text.removeprefix(line) if len(line.strip()) > 3 else text

    @handles
    async def route(self, request: RouteTask) -> tuple[str, str]:
        """An answer that names nothing on offer gets the model that gave it."""
        offered = [(backend, model) for model, backend, _ in await self._listings.list_models(ListModels())]
        if len(offered) == 1:
            return offered[0]
        menu = "\n".join(f"backend={backend} model={model}" for backend, model in offered[:MOST_CHOICES])
        text, backend, model = await self._ask("route.md", f"{menu}\n\n<task>\n{request.task[:TASK_CHARS]}\n</task>")
        verdict = "".join(text.rpartition("backend=")[1:])  # What comes before may name those that it passed over.
        words = {word.rstrip(".:") for word in re.split(r"""[\s=`'",*]+""", verdict)}
        named = [choice for choice in offered if choice[1] in words]
        return next((choice for choice in named if choice[0] in words), named[0] if named else (backend, model))

    async def _ask(
        self, prompt: str, text: str, name: str = "", model: str = "", retries: int = 2, insist: bool = False
    ) -> tuple[str, str, str]:
        """The answer, and the backend and the model that gave it. To `insist` is to take no empty answer."""
        backend, system = choose(name, self._environment), profiles.system_prompt(profiles.Profile(prompt=prompt))
        client = backends.connect(backend, self._environment, self._bus)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(client.close)
            model = model or await client.default_model()
            prices.look_up(backend, model)
            for attempt in itertools.count(1):
                try:
                    reply = await client.reply(
                        ModelRequest(model, system, [UserMessage(text)]), lambda role, piece: None
                    )
                    usage_log.enter("", backend.name, model, await prices.priced(reply.usage, backend, model))
                    if reply.text.strip() or not (insist or reply.cut_off):
                        return reply.text, backend.name, model
                    raise errors.empty(model, reply, "ask for less")
                except ModelError as error:
                    if (delay := errors.delay(error, attempt, retries)) is None:
                        raise
                    await asyncio.sleep(delay)
        raise AssertionError


class Metrics:
    @handles
    async def read(self, request: ReadMetrics) -> dict[str, Totals]:
        return await asyncio.to_thread(add_up, request)


def add_up(request: ReadMetrics) -> dict[str, Totals]:
    groups: dict[str, Totals] = defaultdict(Totals)
    for entry in usage_log.entries(request.since):
        match request.by:
            case "day":
                group = time.strftime("%Y-%m-%d", time.localtime(entry.time))
            case "model":
                group = f"{entry.backend}/{entry.model}"
            case _:
                group = entry.session if request.by else ""
        groups[group] += usage_log.totals(entry.usage)
    return groups


async def main(bus: Bus) -> None:
    environment = await bus.ask(SUPERVISOR, LoadEnvironment()) or {}
    listings = Listings(bus, environment)
    await bus.serve(listings, OneShot(bus, environment, listings), Metrics(), busy=lambda: False)
