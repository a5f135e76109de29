"""Keeps the model's context inside its window. The stored transcript never changes.

A compaction has up to three stages: shorten old tool output, replace old messages with a summary, and shorten the
newest tool output too. Sizes are in tokens, unless their name says `chars`.
"""

import asyncio
import contextlib
import functools
import sys

from actors.agent import environment, summary, written_calls
from actors.agent.blocks import new_block, plan_blocks
from actors.agent.model import ModelCaller
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.backends.types import Message, ModelRequest, ToolMessage, UserMessage
from actors.journal import records
from actors.journal.context import CHARS_PER_TOKEN, cut_middle, estimate_tokens, shorten_output
from protocol.bus import Bus
from protocol.config import profiles
from protocol.errors import OllieError
from protocol.messages import session_address
from protocol.messages.agent import ReadPlan

# These are shares of the usable window.
_FULL_SHARE = 0.8
"""A context above this is compacted."""
_TARGET_SHARE = 0.55
"""If shortening old output gets the context down to this, no summary is needed."""
_TAIL_SHARE = 0.2
"""The newest messages, which stay as they are."""
_SUMMARY_SHARE = 0.1
_CEILING_SHARE = 0.95
"""All that a request may take after a summary."""
_MIN_ROOM_SHARE = 0.03
"""The least that must be left for the summary and the newest messages."""
_PINNED_SHARE = 0.25
"""What the prompt and each plan are cut to, if they leave less room than that."""
_REGROWTH_SHARE = 0.1
"""How much a context that stayed full must grow before it is compacted again."""

_OVERFLOW_SHRINK = 0.9
"""A request that was refused as too long is sent again only if its messages have shrunk to this fraction."""
_UNKNOWN_WINDOW = 272_000
"""OpenAI lists no windows. Its models either take no more input than this, or charge double above it."""
_OLD_OUTPUT_CHARS = 500
_MIN_OUTPUT_CHARS = 200
_MAX_SUMMARY_CHARS = 16_000
_MAX_SUMMARY_RETRIES = 2


class Compactor:
    """Compacts one agent's context. It holds `context_lock` meanwhile, so no turn starts and nothing is undone."""

    def __init__(self, bus: Bus, store: AgentStore, *, model: ModelCaller, context_lock: asyncio.Lock) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._context = store.state.context
        self._model = model
        self._context_lock = context_lock
        self._learned_windows: dict[tuple[str, str], int] = {}
        """Windows inferred from requests that were refused as too long, by backend and model."""
        self._last_compacted_tokens = 0
        self._last_compacted_turn = 0
        self.model_window: int | None = None
        """The model's whole window, as `usable_window` last found it."""

    async def usable_window(self, config: TurnConfig) -> int:
        """Return how large a request may be: the model's window, less what the reply needs."""
        self.model_window = config.backend.context or await config.client.window(config.model)
        window = self.model_window or _UNKNOWN_WINDOW
        reply_tokens = config.sampling.max_tokens or 0
        usable = max(window - reply_tokens, window // 2)
        return min(usable, self._learned_windows.get((config.backend.name, config.model), usable))

    async def compact_if_full(self, config: TurnConfig) -> None:
        """Compact the context if it is nearly as large as the window."""
        window = await self.usable_window(config)
        if self._context.request_tokens > window * _FULL_SHARE and self._could_shrink(window):
            await self._compact(config, window)
            self._last_compacted_tokens = self._context.request_tokens
            self._last_compacted_turn = self._state.turn_count

    async def compact_after_overflow(self, config: TurnConfig) -> bool:
        """Compact a context that the provider refused as too long. Return whether it shrank enough to try again."""
        tokens_before = self._context.message_tokens
        window = await self.usable_window(config)
        window = min(window, max(int(self._context.request_tokens * _OVERFLOW_SHRINK), 1))
        await self._compact(config, window)

        has_shrunk = self._context.message_tokens < tokens_before * _OVERFLOW_SHRINK
        if has_shrunk:
            self._learned_windows[config.backend.name, config.model] = window
        return has_shrunk

    async def compact_now(self, config: TurnConfig) -> str:
        """Summarize the context at the owner's request, and return a line with its sizes before and after."""
        tokens_before = self._context.request_tokens
        async with self._context_lock:
            window = await self.usable_window(config)
            await self._summarize_head(config, window, tail_tokens=int(min(tokens_before, window) * _TAIL_SHARE))
        return f"{tokens_before} -> {self._context.request_tokens} tokens"

    def _could_shrink(self, window: int) -> bool:
        """Return False if the last compaction left the context about this size, so that another would be wasted."""
        size = self._context.request_tokens
        if size > window and self._last_compacted_turn != self._state.turn_count:
            return True  # The prompt that had to stay whole then is history now, and can be summarized.
        last_size = self._last_compacted_tokens
        return not last_size <= size <= last_size + window * _REGROWTH_SHARE

    async def _compact(self, config: TurnConfig, window: int) -> None:
        tail_tokens = int(window * _TAIL_SHARE)
        async with self._context_lock:
            await self._shorten_outputs(keep=self._count_tail(tail_tokens), max_chars=_OLD_OUTPUT_CHARS)

            if self._context.request_tokens > window * _TARGET_SHARE:
                await self._summarize_head(config, window, tail_tokens)

            if self._context.request_tokens > window * _FULL_SHARE:  # The newest results alone are too long.
                result_count = sum(isinstance(message, ToolMessage) for message in self._context.messages)
                chars_each = int(window * _TAIL_SHARE * CHARS_PER_TOKEN) // max(result_count, 1)
                await self._shorten_outputs(keep=0, max_chars=max(chars_each, _MIN_OUTPUT_CHARS))

            if plan := plan_blocks(self._state):
                await self._store.write_retrying(records.ModelNotified(blocks=plan))

    def _count_tail(self, max_tokens: int) -> int:
        """Return how many of the last messages fit in `max_tokens`. A reply counts together with its tool results.

        The newest message, or the newest reply with its results, is counted even if it does not fit.
        """
        keep = 0
        tokens = 0
        for count, message in enumerate(reversed(self._context.messages), 1):
            tokens += estimate_tokens(message)
            if tokens > max_tokens and keep:
                break
            if not isinstance(message, ToolMessage):
                keep = count
        return keep

    async def _shorten_outputs(self, keep: int, max_chars: int) -> None:
        """Shorten the tool results before the last `keep` messages, if any of them is long."""
        head = self._context.messages[: len(self._context.messages) - keep]
        if any(shorten_output(message, max_chars) is not message for message in head):
            note = new_block(self._state, "info", "Shortened tool output in the model's context to make room.")
            await self._store.write_retrying(records.OutputShortened(keep, max_chars, blocks=[note]))

    async def _summarize_head(self, config: TurnConfig, window: int, tail_tokens: int) -> None:
        """Replace all but the newest messages with a summary and the pinned texts, if that makes them smaller."""
        messages = self._context.messages
        prompt = self._store.read_running_prompt()

        # The pinned texts get their space first. They are cut only if they leave no room to work in.
        overhead = max(self._context.request_tokens - self._context.message_tokens, 0)
        available = window * _CEILING_SHARE - overhead
        min_room = window * _MIN_ROOM_SHARE
        max_pinned_chars = sys.maxsize
        if available - await self._measure_pinned(prompt, max_pinned_chars) < min_room:
            max_pinned_chars = int(window * _PINNED_SHARE * CHARS_PER_TOKEN)
        room = max(available - await self._measure_pinned(prompt, max_pinned_chars), min_room)

        # The newest messages and the summary each get half of the room at most.
        head = messages[: len(messages) - self._count_tail(int(min(tail_tokens, room / 2)))]
        tail = messages[len(head) :]
        if any(isinstance(message, UserMessage) and message.text.endswith(prompt) for message in tail):
            prompt = ""  # It stays in the context anyway.
        head_tokens = sum(map(estimate_tokens, head))
        head_tokens -= int(len(environment.find_last(head)) / CHARS_PER_TOKEN)  # That would be given again.
        if head_tokens <= await self._measure_pinned(prompt, max_pinned_chars):
            return

        max_summary_chars = int(min(window * _SUMMARY_SHARE, room / 2) * CHARS_PER_TOKEN)
        text = await self._write_summary(config, head, window, min(max_summary_chars, _MAX_SUMMARY_CHARS))
        text += await self._format_pinned(prompt, max_pinned_chars)  # A plan may have changed while the model wrote.
        if estimate_tokens(UserMessage(text)) >= head_tokens:
            return

        notice = f"Compacted: a summary replaces {len(head)} messages in the model's context."
        keep = len(self._context.messages) - len(head)  # The context may have grown meanwhile, but only at its end.
        record = records.ContextCompacted(keep, text, blocks=[new_block(self._state, "info", notice)])
        await self._store.write_retrying(record)

    async def _format_pinned(self, prompt: str, max_chars: int) -> str:
        """Return the pinned texts: the plans and the running prompt, which are too important to trust to a summary."""
        session_plan = ""
        with contextlib.suppress(OllieError):
            session_plan = await self._bus.ask(session_address(self._store.session_id), ReadPlan())
        texts = {"plan": self._state.plan, "session-plan": session_plan, "current-request": prompt}
        return "".join(
            f"\n\n<{tag}>\n{cut_middle(text, max_chars)}\n</{tag}>" for tag, text in texts.items() if text.strip()
        )

    async def _measure_pinned(self, prompt: str, max_chars: int) -> int:
        return estimate_tokens(UserMessage(await self._format_pinned(prompt, max_chars)))

    async def _write_summary(self, config: TurnConfig, messages: list[Message], window: int, max_chars: int) -> str:
        chunk_chars = max(int(window * CHARS_PER_TOKEN / 2), summary.MIN_CHUNK_CHARS)
        ask_model = functools.partial(self._ask_for_summary, config)
        try:
            text = await summary.summarize_with_model(messages, ask_model, chunk_chars, max_chars)
        except OllieError as error:
            if config.must_wait_after(error):  # The turn has to wait anyway, and an outline would lose too much.
                raise
            await self._store.write_note("info", f"The model wrote no summary, so an outline stands in: {error}")
            text = summary.summarize_as_outline(messages, max_chars)
        return f"<summary-of-earlier-conversation>\n{text}\n</summary-of-earlier-conversation>"

    async def _ask_for_summary(self, config: TurnConfig, prompt: str) -> str:
        model = config.backend.compaction_model or config.model
        system_prompt = profiles.system_prompt(profiles.Profile(prompt="compaction.md"))
        request = ModelRequest(model=model, system=system_prompt, history=[UserMessage(prompt)])
        max_retries = min(self._bus.limits.retries, _MAX_SUMMARY_RETRIES)

        reply = await self._model.request_reply(config, request, max_retries, stream=False)
        await self._store.write_retrying(records.UsageRecorded(config.backend.name, model, reply.usage))
        if not reply.text.strip() or written_calls.judge(reply.text, config.tools) is written_calls.Verdict.YES:
            raise OllieError(f"{model} answered with a tool call")
        return reply.text
