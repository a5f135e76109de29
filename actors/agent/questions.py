"""Puts a model's questions to the owner. A question is a call of a tool whose `.meta` has `asksOwner`.

Such a call never goes to the tool host, so it holds no process and no lock, and has no timeout. The question and its
answer are journalled, and the call's result follows from them.
"""

import contextlib

from actors import notifications
from actors.agent.blocks import new_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.store import AgentStore
from actors.backends.types import ToolCall
from actors.journal import records
from actors.journal.state import QuestionState
from protocol import tool_arguments
from protocol.blocks import Block
from protocol.bus import Bus, handles
from protocol.errors import OllieError
from protocol.messages import CATALOG
from protocol.messages.questions import AnswerQuestion
from protocol.messages.session import FindSession
from protocol.messages.toolhost import ToolResult
from protocol.questions import expand_answer, format_question
from protocol.text import replace_surrogates, strip_ansi

MAX_QUESTION_CHARS = 4000
MAX_OPTIONS = 9
MAX_OPTION_CHARS = 300
MAX_ANSWER_CHARS = 30_000

_SCHEMA = {"properties": {"question": {"type": "string"}, "options": {"type": "array"}}, "required": ["question"]}
_NOBODY_IS_THERE = (
    "Nobody is there to answer, so do not ask again. Take the way that is easiest to undo, and say in your answer "
    "what you assumed. If no way is safe, end with the question."
)
_UNANSWERED = "no answer: the turn ended"


class Questions:
    """One agent's questions. A `call_id` here is the id of a call's block."""

    def __init__(self, bus: Bus, store: AgentStore, *, events: AgentEvents, changes: ChangeNotifier) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._events = events
        self._changes = changes
        self._answered_at_start = {call_id for call_id, question in self._state.questions.items() if question.answer}

    def was_answered_before_restart(self, call_id: str) -> bool:
        """Return whether an earlier process got the answer, and so may have gone on to send the calls after it."""
        return call_id in self._answered_at_start

    async def ask(self, call_id: str, call: ToolCall) -> ToolResult | None:
        """Journal a call's question, unless an earlier process has. Return a result if there is nothing to wait for."""
        if question := self._state.questions.get(call_id):
            self._events.forward_to_parent(question.block)  # That process may have died before it did so.
            return None
        try:
            text, options = parse_question(call.arguments)
        except OllieError as error:
            return ToolResult(replace_surrogates(str(error)), is_error=True, rejected=True)
        if self._state.is_unattended(call_id):
            return ToolResult(_NOBODY_IS_THERE)

        block = new_block(self._state, "question", format_question(text, options), name=call.name, call=call_id)
        await self._store.write_retrying(records.QuestionAsked(text, options, blocks=[block]), sync=True)
        self._events.publish("question.asked", block.id, text, "\n".join(options))
        return None

    async def wait_for_result(self, call_id: str, environment: dict[str, str]) -> ToolResult:
        """Return a call's result, once its question is answered. Until then, show it on the owner's desktop."""
        question = self._state.questions[call_id]
        if not question.answer:
            notification = self._bus.spawn(self._ask_on_desktop(question, environment))
            try:
                while not question.answer:
                    await self._changes.wait_changed()
            finally:
                notification.cancel()
        assert question.answer
        return _build_result(question.answer)

    async def close(self) -> dict[str, ToolResult]:
        """End the questions that have no answer, because their turn is ending. Return each question's result."""
        results = {}
        for call_id, question in self._state.questions.items():
            if not question.answer and call_id in self._state.context.open_calls:
                block = self._build_answer_block(question, _UNANSWERED, is_error=True)
                await self._store.write_retrying(records.QuestionAnswered(blocks=[block]))
                self._events.publish("question.answered", question.block.id, "")
            if question.answer:
                results[call_id] = _build_result(question.answer)
        return results

    @handles
    async def answer(self, request: AnswerQuestion) -> str:
        """Record the owner's answer, and return it as the model gets it."""
        if request.id not in self._state.handled_requests:
            self._save_answer(self._find(request.question), request.answer, request.id)
        return self._state.handled_requests[request.id]

    def _find(self, question_id: str) -> QuestionState | None:
        return next((each for each in self._state.questions.values() if each.block.id == question_id), None)

    def _save_answer(self, question: QuestionState | None, answer: str, request_id: str = "") -> None:
        """Journal an answer, or raise OllieError. This never waits, so only the first of several counts."""
        turn = self._state.turn
        if not question or question.answer or not turn or turn.stopping:
            raise OllieError("invalid answer: that question has been answered, or its turn has ended")
        if len(answer) > MAX_ANSWER_CHARS:
            raise OllieError(f"invalid answer: it is over {MAX_ANSWER_CHARS:,} characters; name a file that has it")
        answer = expand_answer(_clean(answer), question.options)
        if not answer:
            raise OllieError("invalid answer: it is empty; give an option's number, or any text")

        block = self._build_answer_block(question, answer)
        self._store.write(records.QuestionAnswered(request_id, blocks=[block]), sync=True)
        self._events.publish("question.answered", question.block.id, answer)

    def _build_answer_block(self, question: QuestionState, text: str, is_error: bool | None = None) -> Block:
        asked = question.block
        return new_block(self._state, "answer", text, call=asked.call, question=asked.id, is_error=is_error)

    async def _ask_on_desktop(self, question: QuestionState, environment: dict[str, str]) -> None:
        with contextlib.suppress(OllieError):
            session = await self._bus.ask(CATALOG, FindSession(self._store.session_id))
            chosen = await notifications.ask_question(environment, session.name, question.block, question.options)
            if chosen:
                self._save_answer(question, chosen)


def parse_question(arguments: str) -> tuple[str, list[str]]:
    """Return a call's question and options, safe to show. Raise OllieError, in words for the model."""
    values = tool_arguments.check(arguments, _SCHEMA, refuse_unknown=True).values
    given = values.get("options", [])
    if len(values["question"]) > MAX_QUESTION_CHARS:
        raise OllieError(f"`question` is over {MAX_QUESTION_CHARS} characters; ask more briefly")
    if len(given) > MAX_OPTIONS:
        raise OllieError(f"there are over {MAX_OPTIONS} `options`; leave some out, since the user can answer freely")
    if not all(type(option) in (str, int, float) for option in given):
        raise OllieError('`options` must be a list of strings, such as ["Keep it", "Drop it"]')
    if any(len(str(option)) > MAX_OPTION_CHARS for option in given):
        raise OllieError(f"one of the `options` is over {MAX_OPTION_CHARS} characters; explain it in `question`")

    text = _clean(values["question"])
    if not text:
        raise OllieError("`question` is empty")
    lines = [" ".join(_clean(str(option)).split()) for option in given]
    return text, list(dict.fromkeys(filter(None, lines)))


def _clean(text: str) -> str:
    return strip_ansi(replace_surrogates(text)).strip()


def _build_result(answer: records.QuestionAnswered) -> ToolResult:
    (block,) = answer.blocks
    if block.is_error:
        return ToolResult(block.content, is_error=True)
    return ToolResult(f"The user answered: {block.content}")
