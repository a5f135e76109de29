"""The files at the top of the tree that describe or control the whole service."""

import asyncio
import contextlib
import logging
import os
import re
import time
from collections import deque

from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import __version__
from protocol.config import files, profiles
from protocol.errors import ConfigError, OllieError
from protocol.events import validate_filters
from protocol.messages import MODELS, SUPERVISOR, TOOLHOST
from protocol.messages.agent import ReadState, SessionChanged
from protocol.messages.instructions import Skill
from protocol.messages.models import InvalidateModels
from protocol.messages.supervisor import ActorInfo, ListActors, ReadEvents, Shutdown
from protocol.messages.toolhost import ListTools
from protocol.text import format_row

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_SECONDS = 2
"""How long `kill` waits for its writer to close the file."""
_FIRST_COMMENT = re.compile(r"(?m)^#(?!!) *(.+)")

_failed_writes: deque[str] = deque(maxlen=100)
"""The rows of the `errors` file."""


async def read_version(context: RequestContext) -> str:
    """Return the version of the running service, which may be older than the installed one."""
    return __version__ + "\n"


async def read_profiles(context: RequestContext) -> str:
    """Return a row for each profile, with its description or the reason that it does not load."""
    return "".join(format_row(name, _describe_profile(name)) for name in profiles.names())


def _describe_profile(name: str) -> str:
    try:
        return profiles.load(name).description
    except ConfigError as error:
        return f"broken: {error}"


async def read_tools(context: RequestContext) -> str:
    """Return a row for each tool on this machine, with its description or the reason that it cannot be used."""
    tool_list = await context.bus.ask(TOOLHOST, ListTools())
    descriptions = {name: tool.description for name, tool in tool_list.tools.items()}
    descriptions |= {name: f"broken: {reason}" for name, reason in tool_list.broken.items()}
    return "".join(format_row(name, description) for name, description in sorted(descriptions.items()))


async def read_skills(context: RequestContext) -> str:
    """Return a row for each skill that is available in every project."""
    tool_list = await context.bus.ask(TOOLHOST, ListTools(include_owner=True))
    return format_skills(tool_list.instructions.effective_skills())


def format_skills(skills: list[Skill]) -> str:
    """Return the rows of a `skills` file."""
    rows = [format_row(skill.name, f"broken: {skill.error}" if skill.error else skill.description) for skill in skills]
    return "".join(rows)


async def read_workflows(context: RequestContext) -> str:
    """Return a row for each workflow script that can be read."""
    rows = []
    for name, path in files.list_folder("workflows", "").items():
        with contextlib.suppress(ConfigError):
            rows.append(format_row(name, _describe_workflow(path)))
    return "".join(rows)


def _describe_workflow(path: str) -> str:
    """Return the script's first comment, apart from its `#!` line."""
    comment = _FIRST_COMMENT.search(files.decode_config(files.read_bytes(path)))
    if not os.access(path, os.X_OK):
        return "broken: it is not executable"
    return comment[1] if comment else ""


async def read_actors(context: RequestContext) -> str:
    """Return a row for each actor that has a process."""
    actors = await context.bus.ask(SUPERVISOR, ListActors())
    return "".join(_format_actor(actor) for actor in actors if actor.pid)


def _format_actor(actor: ActorInfo) -> str:
    role, *ids = actor.address.split("/")
    actor_id = ids[-1] if ids else role
    session = ids[0] if role == "agent" else ""
    return format_row(role, actor_id, actor.pid, actor.restarts, session)


async def list_awake(context: RequestContext, prefix: str) -> list[str]:
    """Return the addresses that start with `prefix` and whose actors are awake."""
    return [actor.address for actor in await context.bus.ask(SUPERVISOR, ListActors(prefix))]


async def get_agent_states(context: RequestContext, prefix: str) -> dict[str, str]:
    """Return the state of each awake agent under an address prefix, by id. An agent that sleeps has no work."""
    addresses = await list_awake(context, prefix)
    requests = [context.bus.ask(address, ReadState()) for address in addresses]
    answers = await asyncio.gather(*requests, return_exceptions=True)
    return {
        address.rpartition("/")[2]: state
        for address, state in zip(addresses, answers, strict=True)
        if isinstance(state, str)
    }


def record_failed_write(path: str, error: OllieError) -> None:
    """Add a write that failed at its clunk to the log and to `errors`, since its writer may never see the error."""
    log.warning("a write to %s failed: %s", path, error)
    _failed_writes.append(format_row(int(time.time()), path, error))


async def read_failed_writes(context: RequestContext) -> str:
    """Return a row for each of the latest writes that failed at their clunk."""
    return "".join(_failed_writes)


async def invalidate(context: RequestContext, _: str) -> None:
    """Drop the cached model lists, and have every awake agent reload its configuration."""
    await context.bus.ask(MODELS, InvalidateModels())
    for address in await list_awake(context, "agent/"):
        context.bus.tell(address, SessionChanged("invalidate"))


async def kill(context: RequestContext, condition: str) -> None:
    """Stop the service. With the condition `idle`, refuse if an agent is at work."""
    if condition not in ("", "idle"):
        raise OllieError("invalid use of kill; write `kill` or `kill idle`")
    if condition == "idle":
        states = await get_agent_states(context, "agent/")
        if any(state in ("thinking", "calling", "waiting") for state in states.values()):
            raise OllieError("Device or resource busy: an agent is at work")
    context.bus.spawn(_shut_down_after_close(context))


async def _shut_down_after_close(context: RequestContext) -> None:
    """Wait for the writer to close the file first, or it would take the lost connection for a failure."""
    if context.closed:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(context.closed.wait(), _CLOSE_TIMEOUT_SECONDS)
    context.bus.tell(SUPERVISOR, Shutdown())


async def get_event_cursor(context: RequestContext) -> int:
    """Return the position of the next event to be published."""
    page = await context.bus.ask(SUPERVISOR, ReadEvents())
    return page.cursor


async def follow_events(context: RequestContext, request: str, cursor: int) -> Chunks:
    """Yield the events from `cursor` on that match the filters in `request`. An `overflow` row counts missed ones."""
    filters = request.split()
    validate_filters(filters)
    while True:
        page = await context.bus.ask(SUPERVISOR, ReadEvents(cursor, filters))
        cursor = page.cursor
        rows = [format_row("overflow", page.missed)] if page.missed else []
        for event in page.events:
            payload = event.fields or [""]  # A tab follows the topic even if there is no payload.
            rows.append(format_row(event.topic, *payload))
        yield "".join(rows).encode()
