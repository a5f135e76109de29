"""Starts checked jobs: a prompt, with a goal that is complete only once the owner's check has passed."""

import asyncio

from msgspec.structs import replace

from actors.session.goal import GoalRunner
from actors.session.store import SessionStore
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages import agent_address
from protocol.messages.agent import HasPrompt, QueuePrompt, StopTurn
from protocol.messages.session import STOPPED_STATUS, Check, QueueCheckedPrompt

_COMMAND_PREFACE = (
    "When you answer, the user's check runs in your working directory, and the job is done only if it exits with 0. "
    "You can run it yourself. Do not weaken what it tests. The check is:\n\n"
)
_SCHEMA_PREFACE = "A program reads your final answer, which must be JSON alone that fits this JSON Schema:\n\n"


class CheckedPrompts:
    """Queues the prompts whose work is to be checked."""

    def __init__(self, bus: Bus, session: SessionStore, goals: GoalRunner) -> None:
        self._bus = bus
        self._session = session
        self._goals = goals
        self._lock = asyncio.Lock()

    @handles
    async def queue_checked_prompt(self, request: QueueCheckedPrompt) -> None:
        """Store the goal and then the prompt, so that the prompt never runs unchecked."""
        await self._bus.shielded(self._queue(request.agent, request.prompt, request.check))

    async def queue_as_before(self, agent_id: str, prompt: QueuePrompt) -> None:
        """Queue a prompt, under the command that checks the job if there is one."""
        check = self._session.stored.goal.check
        if check and check.cmd:
            await self.queue_checked_prompt(QueueCheckedPrompt(agent_id, prompt, replace(check, schema="")))
        else:
            await self._bus.ask(agent_address(self._session.id, agent_id), prompt)

    async def _queue(self, agent_id: str, prompt: QueuePrompt, check: Check) -> None:
        address = agent_address(self._session.id, agent_id)
        async with self._lock:
            if await self._bus.ask(address, HasPrompt(prompt.id)):  # The request has been sent again.
                return
            goal = self._session.stored.goal
            if goal.status == "running" and (goal.check, goal.agent) != (check, agent_id):
                raise OllieError(
                    "Device or resource busy: the job is at work on a goal, or under another check; "
                    "wait for it, or write `stop` to its session's ctl"
                )
            with self._goals.checking(check, agent_id, prompt):
                await self._bus.ask(address, replace(prompt, preface=_build_preface(check)))
            if self._session.stored.goal.status == STOPPED_STATUS and self._session.stored.goal.id == prompt.id:
                await self._bus.ask(address, StopTurn(f"{prompt.id}-late", prompt.id))  # The stop overtook it.


def _build_preface(check: Check) -> str:
    parts = []
    if check.cmd:
        parts.append(_COMMAND_PREFACE + check.cmd)
    if check.schema:
        parts.append(_SCHEMA_PREFACE + check.schema)
    return "\n\n".join(parts)
