"""The file `agent/new`, which creates an agent. Given a prompt, it runs a sub-agent and answers with its reply."""

import asyncio
import contextlib
import hashlib
import uuid
from dataclasses import replace
from typing import NamedTuple

from gateway9p.tree.common import ensure_newline, start_detached, validate_prompt
from gateway9p.tree.nodes import Chunks, RequestContext, ToolIdentity
from protocol import keyvalue
from protocol.errors import OllieError
from protocol.messages import agent_address
from protocol.messages.agent import SETTINGS, AwaitTurn, Outcome, QueuePrompt, RunSubagent
from protocol.messages.session import KillAgent, NewAgent

_COMMON_KEYS = ("name", "id", "prompt", "inherit")
_OWNER_KEYS = (*_COMMON_KEYS, *SETTINGS, "fork")
_TOOL_KEYS = (*_COMMON_KEYS, "agent", "backend", "model", "cwd", "worktree")


class _NewAgentRequest(NamedTuple):
    """What was written to `agent/new`."""

    id: str
    name: str
    prompt: str | None
    inherit: bool
    """Whether a tool's sub-agent starts with its parent's context."""
    worktree: bool
    fork: str
    """The agent to copy, if any."""
    settings: dict[str, str]


async def create(context: RequestContext, text: str) -> str | Chunks:
    """Create an agent, and answer with its id or, if it was given a prompt, with its reply."""
    request = _parse_request(text, _TOOL_KEYS if context.caller else _OWNER_KEYS)
    if context.caller:
        return await _run_subagent(context, context.caller, request)

    # An agent that is made for one prompt has the same id as that prompt.
    prompt = None if request.prompt is None else QueuePrompt(request.id, validate_prompt(request.prompt))
    await context.ask(
        NewAgent(
            id=request.id,
            name=request.name,
            settings=request.settings,
            fork=request.fork,
            once=prompt is not None,
        )
    )
    if prompt is None:
        return request.id + "\n"

    agent_context = replace(context, agent=request.id)
    await agent_context.ask(prompt)
    # The agent must be removed even if its reply is never read.
    turn = start_detached(_wait_and_remove(agent_context, prompt.id))
    return _wait_for_reply(turn)


def _parse_request(text: str, allowed_keys: tuple[str, ...]) -> _NewAgentRequest:
    pairs = keyvalue.parse(text, allowed_keys)
    return _NewAgentRequest(
        id=pairs.get("id") or str(uuid.uuid4()),
        name=pairs.get("name", ""),
        prompt=pairs.get("prompt"),
        inherit=keyvalue.parse_bool("inherit", pairs.get("inherit") or "true"),
        worktree=keyvalue.parse_bool("worktree", pairs.get("worktree", "")),
        fork=pairs.get("fork", "").strip(),
        settings={key: value for key, value in pairs.items() if key in SETTINGS},
    )


async def _run_subagent(context: RequestContext, caller: ToolIdentity, request: _NewAgentRequest) -> str:
    """Have a tool's agent run a sub-agent on behalf of the tool's call, and return the reply."""
    if request.prompt is None:
        raise OllieError("permission denied: an agent can only make a sub-agent; give it a prompt=")
    message = RunSubagent(
        id=_derive_subagent_id(caller, request.id),
        call=caller.call,
        name=request.name,
        settings=request.settings,
        prompt=validate_prompt(request.prompt),
        inherit=request.inherit,
        worktree=request.worktree,
    )
    return _reply_of(await context.bus.ask(agent_address(context.session, caller.agent), message))


def _derive_subagent_id(caller: ToolIdentity, requested_id: str) -> str:
    """Return an id that is the same for a repeated request, but that a tool cannot make equal to another agent's."""
    digest = hashlib.blake2b(repr((caller, requested_id)).encode(), digest_size=16).digest()
    return str(uuid.UUID(bytes=digest, version=4))


async def _wait_and_remove(context: RequestContext, prompt_id: str) -> Outcome:
    """Return the outcome of the agent's only turn, and remove the agent."""
    try:
        return await context.ask(AwaitTurn(prompt_id))
    finally:
        with contextlib.suppress(OllieError):
            await context.ask_session(KillAgent(context.agent))


async def _wait_for_reply(turn: asyncio.Task[Outcome]) -> Chunks:
    outcome = await asyncio.shield(turn)
    yield _reply_of(outcome).encode()


def _reply_of(outcome: Outcome) -> str:
    """Return a sub-agent's reply, or raise if its turn did not finish."""
    if outcome.status == "stopped":
        raise OllieError("the sub-agent was stopped")
    if outcome.status == "failed":
        raise OllieError(f"the sub-agent failed: {outcome.error}")
    return ensure_newline(outcome.reply)
