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

from gateway9p.tree.agent import checked
from gateway9p.tree.nodes import At, Chunks, line_of
from protocol import keyvalue
from protocol.config import profiles
from protocol.errors import BadConfig, Refusal
from protocol.events import check as check_filters
from protocol.messages import CATALOG, MODELS, SUPERVISOR, TOOLHOST
from protocol.messages.agent import ListModels, ReadState, Refresh, Totals
from protocol.messages.models import Complete, Generate, Invalidate, ListBackends, ReadMetrics, Route
from protocol.messages.session import ListSessions
from protocol.messages.supervisor import ListActors, ReadEvents, Running, Shutdown
from protocol.messages.toolhost import ListTools
from protocol.text import brief, row, scrub

log = logging.getLogger(__name__)
KILL_SECONDS = 2
_failures: deque[str] = deque(maxlen=100)


def record_failure(path: str, error: Refusal) -> None:
    log.warning("a write to %s failed: %s", path, error)
    _failures.append(row(int(time.time()), path, error))


async def failures(at: At) -> str:
    return "".join(_failures)


async def backends(at: At) -> str:
    return "".join(row(*backend) for backend in await at.bus.ask(MODELS, ListBackends()))


def model_table(models: list[tuple[str, str, int | None]]) -> str:
    return "".join(row(name, backend, window or "") for name, backend, window in models)


async def models(at: At) -> str:
    return model_table(await at.bus.ask(MODELS, ListModels()))


async def agents(at: At) -> str:
    def described(name: str) -> str:
        try:
            return profiles.load(name).description
        except BadConfig as error:
            return f"broken: {error}"

    return "".join(row(name, described(name)) for name in profiles.names())


async def tools(at: At) -> str:
    offer = await at.bus.ask(TOOLHOST, ListTools())
    found = {name: tool.description for name, tool in offer.tools.items()}
    return "".join(
        row(*item) for item in sorted((found | {n: f"broken: {w}" for n, w in offer.broken.items()}).items())
    )


async def actors(at: At) -> str:
    def line(actor: Running) -> str:
        role, *ids = actor.address.split("/")
        return row(role, ids[-1] if ids else role, actor.pid, actor.restarts, ids[0] if role == "agent" else "")

    return "".join(line(actor) for actor in await at.bus.ask(SUPERVISOR, ListActors()) if actor.pid)


async def states(at: At, prefix: str) -> dict[str, str]:
    """The state of each agent that is awake, by id. One that is asleep has nothing to do."""
    awake = [actor.address for actor in await at.bus.ask(SUPERVISOR, ListActors(prefix))]
    answers = await asyncio.gather(*(at.bus.ask(address, ReadState()) for address in awake), return_exceptions=True)
    return {a.rpartition("/")[2]: state for a, state in zip(awake, answers, strict=True) if isinstance(state, str)}


async def invalidate(at: At, _: str) -> None:
    await at.bus.ask(MODELS, Invalidate())
    for agent in await at.bus.ask(SUPERVISOR, ListActors("agent/")):
        at.bus.tell(agent.address, Refresh("invalidate"))


async def kill(at: At, condition: str) -> None:
    if condition not in ("", "idle"):
        raise Refusal("invalid use of kill; write `kill` or `kill idle`")
    if condition and {"thinking", "calling"} & set((await states(at, "agent/")).values()):
        raise Refusal("Device or resource busy: an agent is at work")
    at.bus.spawn(_shut_down(at))


async def _shut_down(at: At) -> None:
    """Once the writer has closed the file, or it would take the end for a failure."""
    if at.closed:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(at.closed.wait(), KILL_SECONDS)
    at.bus.tell(SUPERVISOR, Shutdown())


async def next_event(at: At) -> int:
    return (await at.bus.ask(SUPERVISOR, ReadEvents())).cursor


async def events(at: At, written: str, cursor: int) -> Chunks:
    filters = written.split()
    check_filters(filters)
    while True:
        news = await at.bus.ask(SUPERVISOR, ReadEvents(cursor, filters))
        lines = [row(event.topic, *(event.fields or [""])) for event in news.events]
        cursor = news.cursor
        yield "".join([row("overflow", news.missed)] * bool(news.missed) + lines).encode()


# generate, complete, route and metrics. The model is asked only as the answer is read, so a hang-up cancels it.


GROUPS = ("day", "model", "session")


async def _on_demand(answer: Callable[[], Awaitable[str]]) -> Chunks:
    yield (await answer()).encode()


async def generate(at: At, text: str) -> Chunks:
    keyed = re.match(r"\s*(backend|model|prompt)=", text)
    given = keyvalue.parse(text, ("backend", "model", "prompt")) if keyed else {"prompt": text}
    request = Generate(checked(given.pop("prompt", "")), **{key: value.strip() for key, value in given.items()})

    async def answer() -> str:
        return line_of(await at.bus.ask(MODELS, request))

    return _on_demand(answer)


async def complete(at: At, text: str) -> Chunks:
    try:
        # An editor that counts in UTF-16 may cut a character in two, which msgspec's reader refuses.
        given = msgspec.convert(json.loads(text), dict[str, object])
        fields = {key: scrub(v) if isinstance(v, str) else v for key, v in given.items() if v is not None}
        request = msgspec.convert(fields, Complete)
    except (ValueError, RecursionError) as error:
        raise Refusal(
            f'invalid request: write JSON like {{"prefix": "", "suffix": "", "path": ""}} ({error})'
        ) from None
    return _on_demand(lambda: at.bus.ask(MODELS, request))


async def route(at: At, text: str) -> Chunks:
    request = Route(checked(text))

    async def answer() -> str:
        return "backend={} model={}\n".format(*await at.bus.ask(MODELS, request))

    return _on_demand(answer)


async def metrics(at: At, text: str = "") -> str:
    given = keyvalue.parse(text, ("by", "since"))
    if (by := given.get("by", "").strip()) not in ("", *GROUPS):
        raise Refusal(f"invalid by={brief(by, 30)}; write one of {', '.join(GROUPS)}")
    try:
        since = datetime.fromisoformat(given["since"].strip()).timestamp() if given.get("since") else 0
    except (ValueError, OverflowError):
        raise Refusal(f"invalid since={brief(given['since'], 30)}; write a date such as 2026-01-31") from None
    groups = await at.bus.ask(MODELS, ReadMetrics(by, max(since, 0)))
    if not by:
        return keyvalue.show(groups.get("", Totals()).shown())
    names = {card.id: card.name for card in await at.bus.ask(CATALOG, ListSessions())} if by == "session" else {}
    lines = [row(names.get(group, group) or "-", *totals.shown().values()) for group, totals in groups.items()]
    return row(by, *Totals().shown()) + "".join(sorted(lines))
