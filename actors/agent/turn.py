"""The turn loop: ask the model, run the tool calls in its reply, and repeat until it answers.

Each step is chosen from the journalled state alone, so a restarted agent goes on from wherever its journal ends.
"""

import contextlib

from actors.agent import worktree
from actors.agent.answers import AnswerChecker
from actors.agent.blocks import new_block
from actors.agent.compaction import Compactor
from actors.agent.installation import InstallationGuard
from actors.agent.instructions import InstructionInjector
from actors.agent.model import ModelCaller
from actors.agent.other_writers import OtherWriterNotifier
from actors.agent.phase import Phase, PhaseTracker
from actors.agent.run_limits import RunLimiter
from actors.agent.store import AgentStore
from actors.agent.subagents import Subagents
from actors.agent.tool_calls import ToolCallRunner
from actors.agent.turn_config import TurnConfig, TurnConfigLoader
from actors.backends.types import ErrorKind, ModelError, ModelRequest
from actors.journal import records
from actors.journal.state import AgentState, TurnState
from protocol.bus import Bus
from protocol.config.limits import Limits
from protocol.config.profiles import Profile
from protocol.errors import OllieError
from protocol.text import truncate_line

STALE_ROUNDS_TO_WARN = 3
STALE_ROUNDS_TO_FAIL = 8

_STALE_WARNING = (
    "Your last few steps got you nothing new: the calls were invalid, or repeated earlier ones with the same "
    "results. Try another way, or stop and say what is in the way."
)


class TurnLoop:
    """Runs the steps of a turn. The worker starts and ends the turn around it."""

    def __init__(
        self,
        bus: Bus,
        store: AgentStore,
        *,
        phase: PhaseTracker,
        config_loader: TurnConfigLoader,
        installation: InstallationGuard,
        instructions: InstructionInjector,
        compactor: Compactor,
        model: ModelCaller,
        tool_calls: ToolCallRunner,
        subagents: Subagents,
        limiter: RunLimiter,
    ) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._phase = phase
        self._config_loader = config_loader
        self._installation = installation
        self._instructions = instructions
        self._compactor = compactor
        self._model = model
        self._answers = AnswerChecker(store)
        self._other_writers = OtherWriterNotifier(bus, store)
        self._tool_calls = tool_calls
        self._subagents = subagents
        self._limiter = limiter

    async def run(self, turn: TurnState) -> None:
        """Return when the model has answered, or raise OllieError if the turn cannot go on."""
        await self._installation.run(lambda: self._run_steps(turn))
        if turn.steps:  # The last snapshot follows, which is a program of Ollie's. The answer stands without it.
            with contextlib.suppress(OllieError):
                await self._installation.wait()

    async def _run_steps(self, turn: TurnState) -> None:
        if turn.answered and not self._steering_prompts():
            return
        await worktree.prepare(self._bus, self._store, turn)
        config = await self._config_loader.load(title=truncate_line(self._store.read_running_prompt()))
        previous_epoch = turn.epoch  # If calls are open already, an earlier process may have sent them.
        while True:
            if self._state.context.open_calls:
                await self.enter_phase("calling")
                await self._run_calls(turn, config, previous_epoch)
            if turn.answered and not self._steering_prompts():
                return
            if turn.needs_follow_up:
                await self._answers.follow_up(turn, config)

            await self.enter_phase("thinking")
            if self._config_loader.is_outdated(config):
                config = await self._config_loader.load()
            if turn.run:
                await self._subagents.check_run(turn.run)
            _check_limits(self._state, turn, config.profile, self._bus.limits)
            self._model.cost_guard.check(config, config.model)  # Before a compaction, which would only outline.
            if not turn.has_instructions:
                usable_window = await self._compactor.usable_window(config)
                await self._instructions.add_to_prompt(config, usable_window, self._compactor.model_window)
            if turn.run:
                await self._limiter.warn_if_late(turn.run)
            await self._other_writers.notify(config)
            # This comes after the checks, so that a steering prompt which cannot be answered stays queued.
            await self._add_steering_prompts()
            await self._ask_model(turn, config)
            previous_epoch = None

    async def enter_phase(self, phase: Phase) -> None:
        """Wait until the turn may take its next step. Before it asks the model, a sub-agent checks its budget."""
        await self._phase.enter(phase)
        await self._installation.wait()
        if phase == "thinking" and self._state.settings.parent:
            self._model.cost_guard.job_has_limit = await self._subagents.check_budget()

    async def _run_calls(self, turn: TurnState, config: TurnConfig, previous_epoch: str | None) -> None:
        if turn.epoch is None:
            await self._store.write_retrying(records.CallsSent(config.epoch), sync=True)
        await self._tool_calls.run_open_calls(config, previous_epoch)

        if turn.loop_detector.stale_rounds == STALE_ROUNDS_TO_WARN:
            warning = new_block(self._state, "stalled", _STALE_WARNING)
            await self._store.write_retrying(records.ModelNotified(blocks=[warning]))

    async def _ask_model(self, turn: TurnState, config: TurnConfig) -> None:
        """Get the model's next reply and journal it. If the context is too long for it, compact and ask again."""
        await self._compactor.compact_if_full(config)
        while True:
            await self._instructions.refresh_rules(config, await self._compactor.usable_window(config))
            request = self._build_request(config)
            try:
                reply = await self._model.request_reply(config, request, self._bus.limits.retries)
                break
            except ModelError as error:
                if error.kind is not ErrorKind.OVERFLOW:
                    raise
                if not await self._compactor.compact_after_overflow(config):
                    raise

        compacted_meanwhile = request.history is not self._state.context.messages
        reply, flaw = self._answers.check(turn, config, reply)
        await self._model.save_reply(
            config, reply, flaw, compacted_meanwhile=compacted_meanwhile, hold_calls=self._phase.session_paused
        )

    def _build_request(self, config: TurnConfig) -> ModelRequest:
        return ModelRequest(
            model=config.model,
            system=config.system_prompt,
            history=self._state.context.messages,
            tools=config.offer.offered,
            sampling=config.sampling,
            cache_key=self._store.session_id,
        )

    def _steering_prompts(self) -> list[str]:
        """Return the ids of the queued prompts that are to join the running turn."""
        return [prompt.id for prompt in self._state.queue.values() if prompt.steer]

    async def _add_steering_prompts(self) -> None:
        for prompt_id in self._steering_prompts():
            block = new_block(self._state, "user", self._store.read_prompt(prompt_id).text)
            await self._store.write_retrying(records.TurnSteered(prompt_id, blocks=[block]))


def _check_limits(state: AgentState, turn: TurnState, profile: Profile, limits: Limits) -> None:
    """Raise OllieError if the turn must not make another request to the model."""
    stale_rounds = turn.loop_detector.stale_rounds
    if stale_rounds >= STALE_ROUNDS_TO_FAIL:
        raise OllieError(
            f"the model is repeating itself: {stale_rounds} rounds in a row got nothing new; "
            "give it a hint in a new prompt, or try another model"
        )

    if turn.steps >= profile.max_steps:
        raise OllieError(f"the turn reached maxSteps ({turn.steps} tool rounds); prompt again to go on, or raise it")

    if state.background_turns > limits.background_turns:
        raise OllieError(
            f"background processes have begun {limits.background_turns} turns in a row "
            "(`background_turns` in ollie.conf); prompt again to go on"
        )

    cost = state.totals.known_cost
    if profile.max_cost is not None and cost and cost >= profile.max_cost:
        raise OllieError(
            f"this agent has spent ${cost:.4f}, which reaches maxCost (${profile.max_cost:g}); raise it to go on"
        )
