"""The models actor, for work with models that belongs to no agent: listings, one-shot requests and metrics."""

import asyncio
import contextlib
import logging
import re
import time
from collections import defaultdict
from typing import NamedTuple

from actors import backends, discovery
from actors.backends import errors
from actors.backends.types import ModelError, ModelInfo, ModelRequest, Usage, UserMessage
from actors.usage import log as usage_log
from actors.usage import prices
from protocol.bus import Bus, handles
from protocol.config import profiles
from protocol.config.backends import Backend, choose
from protocol.errors import OllieError
from protocol.messages import SUPERVISOR
from protocol.messages.agent import ListModels, Totals
from protocol.messages.models import Complete, Generate, InvalidateModels, ListBackends, ReadMetrics, RouteTask
from protocol.messages.supervisor import LoadEnvironment

log = logging.getLogger(__name__)

FIRST_LISTING_TIMEOUT = 3
"""How long a request for the models waits for any backend to list some."""
GRACE_SECONDS = 0.7
"""How much longer it then waits for the others."""
FETCH_TIMEOUT = 30
CACHE_SECONDS = 600
FAILURE_CACHE_SECONDS = 30

MAX_PREFIX_CHARS = 12_000
MAX_SUFFIX_CHARS = 4000
MAX_TASK_CHARS = 8000
MAX_ROUTE_CHOICES = 500
_CODE_FENCE = re.compile(r"\s*```[^\n`]*\n(.*?)\n?```\s*", re.DOTALL)


class _ModelFetch(NamedTuple):
    """A request for one backend's models. The task's result is empty if it failed."""

    started_at: float
    task: asyncio.Task[list[ModelInfo]]


class ModelListCache:
    """Lists the backends and their models. Each backend is fetched and cached apart, so a dead one delays no other."""

    def __init__(self, bus: Bus, environment: dict[str, str]) -> None:
        self._bus = bus
        self._environment = environment
        self._fetches: dict[Backend, _ModelFetch] = {}

    @handles
    async def list_backends(self, request: ListBackends) -> list[tuple[str, str, str, str]]:
        """Return each backend's name, API, URL and model. A misconfigured one shows its error as the model."""
        rows = []
        for backend in await discovery.list_backends(self._environment):
            model = f"broken: {backend.error}" if backend.error else backend.model
            rows.append((backend.name, backend.api, backend.url, model))
        return rows

    @handles
    async def list_models(self, request: ListModels) -> list[tuple[str, str, int | None]]:
        """Return each model's name, backend and context window.

        A slow backend is waited for only once, and shows its configured model until it has answered.
        """
        configured = await discovery.list_backends(self._environment)
        now = time.monotonic()
        for backend in configured:
            if self._is_stale(backend, now):
                self._fetches[backend] = _ModelFetch(now, self._bus.spawn(self._fetch(backend)))

        just_started = [fetch.task for fetch in self._fetches.values() if now - fetch.started_at < GRACE_SECONDS]
        if just_started:
            for next_result in asyncio.as_completed(just_started, timeout=FIRST_LISTING_TIMEOUT):
                with contextlib.suppress(TimeoutError):
                    if await next_result:
                        break
            await asyncio.wait(just_started, timeout=GRACE_SECONDS)
        return [(model.name, backend.name, model.window) for backend in configured for model in self._models(backend)]

    @handles
    async def invalidate(self, request: InvalidateModels) -> None:
        """Empty the cache."""
        self._fetches.clear()

    def _is_stale(self, backend: Backend, now: float) -> bool:
        fetch = self._fetches.get(backend)
        if not fetch:
            return True
        if not fetch.task.done():
            return False
        max_age = CACHE_SECONDS if fetch.task.result() else FAILURE_CACHE_SECONDS
        return now - fetch.started_at > max_age

    def _models(self, backend: Backend) -> list[ModelInfo]:
        """Return the models that a backend has listed, or else the one that is configured for it."""
        fetch = self._fetches.get(backend)
        if fetch and fetch.task.done() and fetch.task.result():
            return fetch.task.result()
        return [ModelInfo(backend.model, backend.context)] if backend.model else []

    async def _fetch(self, backend: Backend) -> list[ModelInfo]:
        try:
            client = backends.connect(backend, self._environment, self._bus)
            try:
                return await asyncio.wait_for(client.models(), FETCH_TIMEOUT)
            finally:
                await client.close()
        except (OllieError, TimeoutError) as error:
            log.warning("cannot list the models of %s: %s", backend.name, str(error) or "no answer")
            return []


class _OneShotAnswer(NamedTuple):
    """A model's answer, and which model gave it."""

    text: str
    backend: str
    model: str


class OneShotRequests:
    """Asks a model one question, with no agent and no tools. Cancelling a request closes its connection."""

    def __init__(self, bus: Bus, environment: dict[str, str], model_lists: ModelListCache) -> None:
        self._bus = bus
        self._environment = environment
        self._model_lists = model_lists

    @handles
    async def generate(self, request: Generate) -> str:
        """Return the answer to a prompt."""
        answer = await self._ask("generate.md", request.prompt, request.backend, request.model, allow_empty=False)
        return answer.text

    @handles
    async def complete(self, request: Complete) -> str:
        """Return the code to insert at an editor's cursor."""
        code = f"{request.prefix[-MAX_PREFIX_CHARS:]}<|cursor|>{request.suffix[:MAX_SUFFIX_CHARS]}"
        question = f"File: {request.path[-300:] or 'unnamed'}\n\n{code}"
        # A retry would come too late: the user has typed on by then.
        answer = await self._ask("complete.md", question, request.backend, request.model, retries=0)

        fenced = _CODE_FENCE.fullmatch(answer.text)
        completion = fenced[1] if fenced else answer.text
        # Chat models often repeat the start of the line. A very short start could match by chance.
        line_start = request.prefix.rpartition("\n")[2]
        return completion.removeprefix(line_start) if len(line_start.strip()) > 3 else completion

    @handles
    async def route(self, request: RouteTask) -> tuple[str, str]:
        """Have the default model choose a backend and a model for a task. If it names none, it is chosen itself."""
        rows = await self._model_lists.list_models(ListModels())
        choices = [(backend, model) for model, backend, _ in rows]
        if len(choices) == 1:
            return choices[0]
        menu = "\n".join(f"backend={backend} model={model}" for backend, model in choices[:MAX_ROUTE_CHOICES])
        answer = await self._ask("route.md", f"{menu}\n\n<task>\n{request.task[:MAX_TASK_CHARS]}\n</task>")
        return _parse_choice(answer.text, choices) or (answer.backend, answer.model)

    async def _ask(
        self,
        prompt_file: str,
        question: str,
        backend_name: str = "",
        model: str = "",
        *,
        retries: int = 2,
        allow_empty: bool = True,
    ) -> _OneShotAnswer:
        """Ask a question under the system prompt in `prompt_file`. Empty names choose the default backend and model."""
        backend_name = backend_name or await discovery.detect_default(self._environment)
        backend = choose(backend_name, self._environment)
        system_prompt = profiles.system_prompt(profiles.Profile(prompt=prompt_file))
        client = backends.connect(backend, self._environment, self._bus)
        try:
            model = model or await client.default_model()
            prices.prefetch_rates(backend, model)
            request = ModelRequest(model, system_prompt, [UserMessage(question)])
            failures = 0
            empty_replies = 0
            while True:
                try:
                    reply = await client.reply(request, lambda role, text: None)
                except ModelError as error:
                    if error.usage != Usage():  # A refusal is billed too.
                        await _log_usage(error.usage, backend, model)
                    failures += 1
                    await _wait_to_retry(error, failures, retries)
                    continue

                await _log_usage(reply.usage, backend, model)
                if reply.cut_off and reply.text.strip() and not allow_empty:
                    raise OllieError(f"the answer was cut off at the output limit of {model}; ask for less")
                if reply.text.strip() or (allow_empty and not reply.cut_off):
                    return _OneShotAnswer(reply.text, backend.name, model)
                empty_replies += 1
                await _wait_to_retry(errors.empty_reply(model, reply, "ask for less"), empty_replies, retries)
        finally:
            await client.close()


async def _log_usage(usage: Usage, backend: Backend, model: str) -> None:
    usage_log.append("", backend.name, model, await prices.with_cost(usage, backend, model))


async def _wait_to_retry(error: ModelError, attempt: int, retries: int) -> None:
    """Wait until the next attempt is due, or raise `error` if there is to be none."""
    delay = errors.retry_delay(error, attempt, retries)
    if delay is None:
        raise error
    await asyncio.sleep(delay)


def _parse_choice(answer: str, choices: list[tuple[str, str]]) -> tuple[str, str] | None:
    """Return the choice whose model an answer names, preferring one whose backend it names too."""
    # Text before the last `backend=` may name models that were considered and rejected.
    _, marker, rest = answer.rpartition("backend=")
    words = {word.rstrip(".:") for word in re.split(r"""[\s=`'",*]+""", marker + rest)}
    named = [(backend, model) for backend, model in choices if model in words]
    for backend, model in named:
        if backend in words:
            return backend, model
    return named[0] if named else None


class UsageMetrics:
    """Answers reads of the `metrics` file from the usage log."""

    @handles
    async def read_metrics(self, request: ReadMetrics) -> dict[str, Totals]:
        """Return the totals of each group. The log may be long, so a thread reads it."""
        return await asyncio.to_thread(_sum_usage, request)


def _sum_usage(request: ReadMetrics) -> dict[str, Totals]:
    groups: dict[str, Totals] = defaultdict(Totals)
    for entry in usage_log.read_entries(request.since):
        match request.by:
            case "":
                group = ""
            case "day":
                group = time.strftime("%Y-%m-%d", time.localtime(entry.time))
            case "model":
                group = f"{entry.backend}/{entry.model}"
            case _:
                group = entry.session
        groups[group] += usage_log.request_totals(entry.usage)
    return groups


async def main(bus: Bus) -> None:
    """Run the models actor, with the service's own environment."""
    environment = await bus.ask(SUPERVISOR, LoadEnvironment()) or {}
    model_lists = ModelListCache(bus, environment)
    one_shot = OneShotRequests(bus, environment, model_lists)
    await bus.serve(model_lists, one_shot, UsageMetrics(), busy=lambda: False)
