"""Checked jobs in the tree: a session's `check` file, and the answer of a `turn` that has the option `check`."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

import msgspec

from gateway9p.tree import chat
from gateway9p.tree.common import start_detached
from gateway9p.tree.nodes import Chunks, RequestContext
from protocol import json_answer
from protocol.errors import OllieError
from protocol.messages.agent import ChatPage, Outcome, ReadChat, ReadOutcomes
from protocol.messages.session import STOPPED_STATUS, Check, Goal, ReadGoal


async def read_check(context: RequestContext) -> str:
    """Return the job's check as a JSON line, with the ids of its agent and its prompt, or nothing if it has none."""
    goal = await context.ask(ReadGoal())
    if not goal.check:
        return ""
    fields = {**msgspec.structs.asdict(goal.check), "agent": goal.agent, "prompt": goal.id}
    return msgspec.json.encode(fields).decode() + "\n"


def follow_job(context: RequestContext, prompt_id: str, check: Check) -> Chunks:
    """Return the blocks from a prompt's turn until its goal has ended, and then the outcome of all those turns."""
    request = ReadChat(prompt=prompt_id, onward=True)
    return chat.encode_pages(_follow_pages(context, request, check), request)


async def wait_for_answer(context: RequestContext, prompt_id: str, check: Check) -> Chunks:
    """Yield the last answer once the check has passed, or raise if the job ends in any other way."""
    goal = await context.ask_session(ReadGoal(wait=True))
    outcome = await _read_outcome(context, prompt_id, check, goal)
    if outcome.status != "done":
        raise OllieError(outcome.error)
    yield outcome.reply.removesuffix("\n").encode() + b"\n"


async def _follow_pages(context: RequestContext, request: ReadChat, check: Check) -> AsyncIterator[ChatPage]:
    ending = start_detached(context.ask_session(ReadGoal(wait=True)))
    pages = chat.follow_pages(context, request)

    async def read_page() -> ChatPage:
        return await anext(pages)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(ending.cancel)
        while not ending.done():
            reading = start_detached(read_page())
            try:
                await asyncio.wait([reading, ending], return_when=asyncio.FIRST_COMPLETED)
            finally:
                has_page = not reading.cancel()
            if has_page:
                yield reading.result()

    outcome = await _read_outcome(context, request.prompt, check, ending.result())
    page = ChatPage(blocks=[], cursor=request.cursor, more=True)
    while page.more:
        page = await context.ask(ReadChat(cursor=page.cursor, prompt=request.prompt, onward=True))
        yield ChatPage(blocks=page.blocks, cursor=page.cursor)
    yield ChatPage(blocks=[], cursor=page.cursor, outcome=outcome)


async def _read_outcome(context: RequestContext, prompt_id: str, check: Check, goal: Goal) -> Outcome:
    """Return how a checked prompt has ended: as its goal did, with what all its turns have used."""
    turns = await context.ask(ReadOutcomes(since=prompt_id))
    total = functools.reduce(Outcome.followed_by, turns, Outcome("failed", cost=0))
    outcome = msgspec.structs.replace(total, id=prompt_id, status="failed", reply="", exit=msgspec.UNSET)
    if goal.check != check:
        outcome.error = "a later prompt has replaced this one's check; `ollie jobs` says how the job stands"
    elif goal.status == "complete":
        reply = next((turn.reply for turn in reversed(turns) if not turn.is_command), "")
        outcome.status = "done"
        outcome.reply = json_answer.extract(reply) if check.schema else reply
    elif goal.status == STOPPED_STATUS:
        outcome.status = "stopped"
        outcome.error = "stopped"
    elif total.status != "failed" or not total.error:  # A turn's own error is longer than the goal's copy of it.
        outcome.error = goal.status.removeprefix("error: ")
    return outcome
