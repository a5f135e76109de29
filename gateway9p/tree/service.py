"""The files at the top of the tree."""

import asyncio
import contextlib
import json
import logging
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime

import msgspec

from gateway9p.tree.nodes import Chunks, RequestContext, checked, line_of
from protocol import keyvalue
from protocol.config import profiles
from protocol.errors import ConfigError, OllieError
from protocol.events import validate_filters as check_filters
from protocol.messages import CATALOG, MODELS, SUPERVISOR, TOOLHOST
from protocol.messages.agent import ListModels, ReadState, SessionChanged, Totals
from protocol.messages.models import Complete, Generate, InvalidateModels, ListBackends, ReadMetrics, RouteTask
from protocol.messages.session import ListSessions
from protocol.messages.supervisor import ActorInfo, ListActors, ReadEvents, Shutdown
from protocol.messages.toolhost import ListTools
from protocol.text import format_row, replace_surrogates, truncate_line

log = logging.getLogger(__name__)
KILL_SECONDS = 2
_failures: deque[str] = deque(maxlen=100)


def record_failure(path: str, error: OllieError) -> None:
    log.warning("a write to %s failed: %s", path, error)
    _failures.append(format_row(int(time.time()), path, error))


async def failures(at: RequestContext) -> str:
    return "".join(_failures)


async def backends(at: RequestContext) -> str:
    return "".join(format_row(*backend) for backend in await at.bus.ask(MODELS, ListBackends()))


def model_table(models: list[tuple[str, str, int | None]]) -> str:
    return "".join(format_row(name, backend, window or "") for name, backend, window in models)


async def models(at: RequestContext) -> str:
    return model_table(await at.bus.ask(MODELS, ListModels()))


async def agents(at: RequestContext) -> str:
    def described(name: str) -> str:
        try:
            return profiles.load(name).description
        except ConfigError as error:
            return f"broken: {error}"

    return "".join(format_row(name, described(name)) for name in profiles.names())


async def tools(at: RequestContext) -> str:
    offer = await at.bus.ask(TOOLHOST, ListTools())
    found = {name: tool.description for name, tool in offer.tools.items()}
    return "".join(
        format_row(*item) for item in sorted((found | {n: f"broken: {w}" for n, w in offer.broken.items()}).items())
    )


async def actors(at: RequestContext) -> str:
    def line(actor: ActorInfo) -> str:
        role, *ids = actor.address.split("/")
        return format_row(role, ids[-1] if ids else role, actor.pid, actor.restarts, ids[0] if role == "agent" else "")

    return "".join(line(actor) for actor in await at.bus.ask(SUPERVISOR, ListActors()) if actor.pid)


async def states(at: RequestContext, prefix: str) -> dict[str, str]:
    """The state of each agent that is awake, by id. One that is asleep has nothing to do."""
    awake = [actor.address for actor in await at.bus.ask(SUPERVISOR, ListActors(prefix))]
    answers = await asyncio.gather(*(at.bus.ask(address, ReadState()) for address in awake), return_exceptions=True)
    return {a.rpartition("/")[2]: state for a, state in zip(awake, answers, strict=True) if isinstance(state, str)}


async def invalidate(at: RequestContext, _: str) -> None:
    await at.bus.ask(MODELS, InvalidateModels())
    for agent in await at.bus.ask(SUPERVISOR, ListActors("agent/")):
        at.bus.tell(agent.address, SessionChanged("invalidate"))


async def kill(at: RequestContext, condition: str) -> None:
    if condition not in ("", "idle"):
        raise OllieError("invalid use of kill; write `kill` or `kill idle`")
    if condition and {"thinking", "calling"} & set((await states(at, "agent/")).values()):
        raise OllieError("Device or resource busy: an agent is at work")
    at.bus.spawn(_shut_down(at))


async def _shut_down(at: RequestContext) -> None:
    """Once the writer has closed the file, or it would take the end for a failure."""
    if at.closed:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(at.closed.wait(), KILL_SECONDS)
    at.bus.tell(SUPERVISOR, Shutdown())


async def next_event(at: RequestContext) -> int:
    return (await at.bus.ask(SUPERVISOR, ReadEvents())).cursor


async def events(at: RequestContext, written: str, cursor: int) -> Chunks:
    filters = written.split()
    check_filters(filters)
    while True:
        news = await at.bus.ask(SUPERVISOR, ReadEvents(cursor, filters))
        lines = [format_row(event.topic, *(event.fields or [""])) for event in news.events]
        cursor = news.cursor
        yield "".join([format_row("overflow", news.missed)] * bool(news.missed) + lines).encode()


# generate, complete, route and metrics. The model is asked only as the answer is read, so a hang-up cancels it.


GROUPS = ("day", "model", "session")


async def _on_demand(answer: Callable[[], Awaitable[str]]) -> Chunks:
    yield (await answer()).encode()


async def generate(at: RequestContext, text: str) -> Chunks:
    keyed = re.match(r"\s*(backend|model|prompt)=", text)
    given = keyvalue.parse(text, ("backend", "model", "prompt")) if keyed else {"prompt": text}
    request = Generate(checked(given.pop("prompt", "")), **{key: value.strip() for key, value in given.items()})

    async def answer() -> str:
        return line_of(await at.bus.ask(MODELS, request))

    return _on_demand(answer)


async def complete(at: RequestContext, text: str) -> Chunks:
    try:
        # An editor that counts in UTF-16 may cut a character in two, which msgspec's reader refuses.
        given = msgspec.convert(json.loads(text), dict[str, object])
        fields = {key: replace_surrogates(v) if isinstance(v, str) else v for key, v in given.items() if v is not None}
        request = msgspec.convert(fields, Complete)
    except (ValueError, RecursionError) as error:
        raise OllieError(
            f'invalid request: write JSON like {{"prefix": "", "suffix": "", "path": ""}} ({error})'
        ) from None
    return _on_demand(lambda: at.bus.ask(MODELS, request))


async def route(at: RequestContext, text: str) -> Chunks:
    request = RouteTask(checked(text))

    async def answer() -> str:
        return "backend={} model={}\n".format(*await at.bus.ask(MODELS, request))

    return _on_demand(answer)


async def metrics(at: RequestContext, text: str = "") -> str:
    given = keyvalue.parse(text, ("by", "since"))
    if (by := given.get("by", "").strip()) not in ("", *GROUPS):
        raise OllieError(f"invalid by={truncate_line(by, 30)}; write one of {', '.join(GROUPS)}")
    try:
        since = datetime.fromisoformat(given["since"].strip()).timestamp() if given.get("since") else 0
    except (ValueError, OverflowError):
        raise OllieError(
            f"invalid since={truncate_line(given['since'], 30)}; write a date such as 2026-01-31"
        ) from None
    groups = await at.bus.ask(MODELS, ReadMetrics(by, max(since, 0)))
    if not by:
        return keyvalue.render(groups.get("", Totals()).as_pairs())
    names = {card.id: card.name for card in await at.bus.ask(CATALOG, ListSessions())} if by == "session" else {}
    lines = [
        format_row(names.get(group, group) or "-", *totals.as_pairs().values()) for group, totals in groups.items()
    ]
    return format_row(by, *Totals().as_pairs()) + "".join(sorted(lines))
