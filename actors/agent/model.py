"""Asks the model for a reply, retrying for as long as that can help, and journals the reply."""

import asyncio
import contextlib
import functools
import json
import re
from dataclasses import dataclass

import msgspec

from actors.agent import overflow
from actors.agent.blocks import PartialBlocks, new_block
from actors.agent.cost_guard import CostGuard
from actors.agent.outages import OutageTracker
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.backends import errors, known_servers
from actors.backends.types import ErrorKind, ModelError, ModelRequest, Outage, Reply, Usage
from actors.journal import records
from actors.usage import log as usage_log
from actors.usage import prices
from protocol.blocks import Block
from protocol.system.disk import DiskError
from protocol.text import replace_surrogates

MAX_EMPTY_RETRIES = 2
MALFORMED_KEY = "invalid_arguments"
"""Providers refuse a history with broken JSON in it, so broken arguments are stored as a string under this key."""

_FLAW_NOTICES: dict[records.ReplyFlaw, tuple[str, str]] = {
    "cut_off": ("info", "The answer was cut off at the model's output limit, which maxTokens sets."),
    "written_call": ("retry", "The model wrote a tool call as text, so nothing was run."),
    "possible_call": ("retry", "The reply has a tool call as text, which was not run."),
}
"""The role and the text of the block that tells the owner of each flaw."""

_MAX_MALFORMED_CHARS = 200
_MAX_TOOL_NAME_CHARS = 64
_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_INVALID_NAME_CHAR = re.compile(r"[^A-Za-z0-9_-]")
_decode_object = msgspec.json.Decoder(dict[str, object]).decode


@dataclass(slots=True)
class RetryBudget:
    """The retries for one kind of failure. Each kind has its own budget, so that none uses up another's."""

    limit: int
    failures: int = 0


class ModelCaller:
    """Makes an agent's requests to its model, both for turns and for summaries."""

    def __init__(self, store: AgentStore, partials: PartialBlocks, outages: OutageTracker) -> None:
        self._store = store
        self._state = store.state
        self._partials = partials
        self._outages = outages
        self.cost_guard = CostGuard(store)

    async def request_reply(
        self, config: TurnConfig, request: ModelRequest, max_retries: int, stream: bool = True
    ) -> Reply:
        """Return a reply that has text or tool calls, or raise the ModelError of the last attempt.

        With `stream`, clients see the text as it arrives. The text of a failed attempt is dropped. An outage that
        the turn can wait out is raised at once.
        """
        self.cost_guard.check(config, request.model)
        try:
            return await self._request_retrying(config, request, max_retries, stream)
        except ModelError as error:
            probe = None if config.must_wait_after(error) else overflow.build_probe(error, request)
            if probe and await self._is_accepted(config, probe):
                text = f"{error}. A shorter request is accepted, so the conversation seems too long for the model"
                raise ModelError(text, ErrorKind.OVERFLOW) from None
            raise

    async def save_reply(
        self,
        config: TurnConfig,
        reply: Reply,
        flaw: records.ReplyFlaw | None,
        *,
        compacted_meanwhile: bool,
        hold_calls: bool,
    ) -> None:
        """Journal a turn's reply. With `hold_calls`, its tool calls are recorded as not yet sent to any tool host."""
        texts = {"reasoning": reply.reasoning, "assistant": reply.text}
        text_blocks = [self._partials.final_block(role, text) for role, text in texts.items() if text.strip()]
        call_blocks, call_ids = self._normalize_calls(reply)
        notices = [new_block(self._state, *_FLAW_NOTICES[flaw])] if flaw else []
        record = records.ModelReplied(
            backend=config.backend.name,
            model=config.model,
            usage=reply.usage,
            provider_state=reply.provider_state,
            call_ids=call_ids,
            epoch=None if hold_calls else config.epoch,
            compacted_meanwhile=compacted_meanwhile,
            flaw=flaw,
            blocks=text_blocks + call_blocks + notices,
        )
        # A call must be on disk before it can have an effect.
        await self._store.write_retrying(record, sync=bool(reply.calls))
        self._partials.clear()

        if self._outages.record_answer():
            await self._store.write_note("info", f"The backend {config.backend.name} answers, and takes over.")

        await self.cost_guard.warn(config)

    async def _request_retrying(
        self, config: TurnConfig, request: ModelRequest, max_retries: int, stream: bool
    ) -> Reply:
        """Send the request until a reply comes that is not empty, or a budget of retries is used up."""
        error_budget = RetryBudget(max_retries)
        empty_budget = RetryBudget(min(max_retries, MAX_EMPTY_RETRIES))
        prices.prefetch_rates(config.backend, request.model)
        while True:
            try:
                reply = await self._attempt(config, request, stream)
            except ModelError as error:
                if error.kind is ErrorKind.TRANSIENT and error.outage is not Outage.UNREACHABLE:
                    known_servers.remember(config.backend.url)
                if config.must_wait_after(error):
                    raise
                await self._wait_to_retry(error, error_budget, stream)
                continue
            if reply.text.strip() or reply.calls:
                return reply

            await self._store.write_retrying(records.UsageRecorded(config.backend.name, request.model, reply.usage))
            await self._wait_to_retry(errors.empty_reply(request.model, reply, "raise maxTokens"), empty_budget, stream)

    async def _is_accepted(self, config: TurnConfig, request: ModelRequest) -> bool:
        """Send a request only to see whether the server takes it. The reply is dropped."""
        try:
            reply = await self._attempt(config, request, stream=False)
        except ModelError:
            return False
        await self._store.write_retrying(records.UsageRecorded(config.backend.name, request.model, reply.usage))
        return True

    async def _attempt(self, config: TurnConfig, request: ModelRequest, stream: bool) -> Reply:
        """Send the request once, and add the reply's usage, with its cost, to the usage log."""
        try:
            reply = await config.client.reply(request, functools.partial(self._on_output, stream))
        except ModelError as error:
            if error.usage != Usage():  # A refusal is billed too.
                usage = await self._log_usage(config, request.model, error.usage)
                await self._store.write_retrying(records.UsageRecorded(config.backend.name, request.model, usage))
            raise
        known_servers.remember(config.backend.url)
        return msgspec.structs.replace(reply, usage=await self._log_usage(config, request.model, reply.usage))

    async def _log_usage(self, config: TurnConfig, model: str, usage: Usage) -> Usage:
        """Add a request's usage to the usage log, and return it with its cost."""
        usage = await prices.with_cost(usage, config.backend, model)
        usage_log.append(self._store.session_id, config.backend.name, model, usage)
        self.cost_guard.record(config.backend, model, usage)
        return usage

    async def _wait_to_retry(self, error: ModelError, budget: RetryBudget, stream: bool) -> None:
        """Count a failed attempt and wait until the next is due. Raise `error` if there is to be no next."""
        if stream:
            self._partials.clear()
        budget.failures += 1
        delay = errors.retry_delay(error, budget.failures, budget.limit)
        if delay is None:
            raise error
        note = f"{error} (trying again in {delay:.1f} s, {budget.failures} of {budget.limit})"
        await self._store.write_note("retry", note)
        await asyncio.sleep(delay)

    def _on_output(self, stream: bool, role: str, text: str) -> None:
        """Show what the client reports during a request: progress, a notice, or a piece of the reply."""
        if role == "progress":
            self._partials.show_status(text)
        elif role == "info":
            self._partials.clear_status()
            try:
                self._store.write(records.NoteAdded(blocks=[new_block(self._state, "info", text)]))
            except DiskError:
                self._partials.show_status(text)
        elif stream and text:
            self._partials.append(role, text)

    def _normalize_calls(self, reply: Reply) -> tuple[list[Block], list[str]]:
        """Return a block and an id for each of a reply's tool calls, in a form that every provider takes back."""
        blocks = []
        call_ids: dict[str, None] = {}  # An ordered set.
        for call in reply.calls:
            name = _INVALID_NAME_CHAR.sub("_", call.name)[:_MAX_TOOL_NAME_CHARS] or "unnamed"
            block = new_block(self._state, "call", _normalize_arguments(call.arguments), name=name)
            blocks.append(block)

            is_unique = call.id not in call_ids and call.id not in self._state.context.call_ids
            if is_unique and _PORTABLE_CALL_ID.fullmatch(call.id):
                call_ids[call.id] = None
            else:
                call_ids[f"c{block.id}"] = None  # Nine alphanumeric characters suit every provider.
        return blocks, list(call_ids)


def _normalize_arguments(text: str) -> str:
    """Return a call's arguments as a valid JSON object, under MALFORMED_KEY if they are not one."""
    arguments = text.strip() or "{}"
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        _decode_object(arguments)
        return arguments

    # Only the escape of a lone surrogate is repaired. Any other repair could change what the call means.
    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
        repaired = replace_surrogates(json.dumps(json.loads(text), ensure_ascii=False))
        _decode_object(repaired)
        return repaired

    return msgspec.json.encode({MALFORMED_KEY: text[:_MAX_MALFORMED_CHARS]}).decode()
