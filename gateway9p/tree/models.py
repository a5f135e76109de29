"""The files that the models actor answers: `backends`, `models`, `generate`, `complete`, `route` and `metrics`.

The three that call a model check their request at once, but call the model only when the answer is read. That way
a client that hangs up cancels the call.
"""

import json
import re
from collections.abc import Awaitable, Callable
from datetime import datetime

import msgspec

from gateway9p.tree.common import ensure_newline, validate_prompt
from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import keyvalue
from protocol.errors import OllieError
from protocol.messages import CATALOG, MODELS
from protocol.messages.agent import ListModels, Totals
from protocol.messages.models import Complete, Generate, ListBackends, ReadMetrics, RouteTask
from protocol.messages.session import ListSessions
from protocol.text import format_row, replace_surrogates, truncate_line

_STARTS_WITH_KEY = re.compile(r"\s*(backend|model|prompt)=")
_METRICS_GROUPINGS = ("day", "model", "session")


async def read_backends(context: RequestContext) -> str:
    """Return a row for each backend, the default first."""
    return "".join(format_row(*backend) for backend in await context.bus.ask(MODELS, ListBackends()))


async def read_models(context: RequestContext) -> str:
    """Return a row for each model of every backend."""
    return format_models(await context.bus.ask(MODELS, ListModels()))


def format_models(models: list[tuple[str, str, int | None]]) -> str:
    """Return the answer to `ListModels` as rows. An unknown context window is left empty."""
    return "".join(format_row(name, backend, window or "") for name, backend, window in models)


async def generate(context: RequestContext, text: str) -> Chunks:
    """Answer one prompt, with no agent and no tools. `text` is key=value pairs, or else the prompt itself."""
    if _STARTS_WITH_KEY.match(text):
        pairs = keyvalue.parse(text, ("backend", "model", "prompt"))
    else:
        pairs = {"prompt": text}
    request = Generate(
        prompt=validate_prompt(pairs.get("prompt", "")),
        backend=pairs.get("backend", "").strip(),
        model=pairs.get("model", "").strip(),
    )

    async def get_answer() -> str:
        return ensure_newline(await context.bus.ask(MODELS, request))

    return _answer_when_read(get_answer)


async def complete(context: RequestContext, text: str) -> Chunks:
    """Answer with the code that belongs between a prefix and a suffix."""
    try:
        request = _parse_completion_request(text)
    except (ValueError, RecursionError) as error:
        raise OllieError(
            f'invalid request: write JSON like {{"prefix": "", "suffix": "", "path": ""}} ({error})'
        ) from None
    return _answer_when_read(lambda: context.bus.ask(MODELS, request))


def _parse_completion_request(text: str) -> Complete:
    # An editor that counts in UTF-16 may cut a character in two. `json` accepts the half; msgspec does not.
    document = msgspec.convert(json.loads(text), dict[str, object])
    fields = {
        key: replace_surrogates(value) if isinstance(value, str) else value
        for key, value in document.items()
        if value is not None
    }
    return msgspec.convert(fields, Complete)


async def route(context: RequestContext, text: str) -> Chunks:
    """Answer with the backend and the model that suit a task."""
    request = RouteTask(validate_prompt(text))

    async def get_answer() -> str:
        backend, model = await context.bus.ask(MODELS, request)
        return f"backend={backend} model={model}\n"

    return _answer_when_read(get_answer)


async def _answer_when_read(get_answer: Callable[[], Awaitable[str]]) -> Chunks:
    answer = await get_answer()
    yield answer.encode()


async def read_metrics(context: RequestContext, text: str = "") -> str:
    """Return the usage totals as key=value pairs or, given `by=`, as a table with a header and a row for each group."""
    pairs = keyvalue.parse(text, ("by", "since"))
    grouping = pairs.get("by", "").strip()
    if grouping and grouping not in _METRICS_GROUPINGS:
        raise OllieError(f"invalid by={truncate_line(grouping, 30)}; write one of {', '.join(_METRICS_GROUPINGS)}")
    since = _parse_since(pairs.get("since", ""))

    groups = await context.bus.ask(MODELS, ReadMetrics(grouping, since))
    if not grouping:
        return keyvalue.render(groups.get("", Totals()).as_pairs())

    session_names = {}
    if grouping == "session":
        session_names = {info.id: info.name for info in await context.bus.ask(CATALOG, ListSessions())}
    rows = []
    for group, totals in groups.items():
        label = session_names.get(group, group) or "-"
        rows.append(format_row(label, *totals.as_pairs().values()))
    header = format_row(grouping, *Totals().as_pairs())
    return header + "".join(sorted(rows))


def _parse_since(date: str) -> float:
    """Return an ISO date as a Unix time. An empty one, or one before 1970, is 0."""
    if not date:
        return 0
    try:
        return max(datetime.fromisoformat(date.strip()).timestamp(), 0)
    except (ValueError, OverflowError):
        raise OllieError(f"invalid since={truncate_line(date, 30)}; write a date such as 2026-01-31") from None
