"""Decides whether a reply without tool calls ends the turn, and has the model go on if it does not.

A reply is no answer if it was cut off at the output limit, or if it writes a call as text. Its flaw is journalled with
it, so a restarted agent still follows it up, and still counts it.
"""

import msgspec

from actors.agent import written_calls
from actors.agent.blocks import new_block
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.agent.written_calls import Verdict
from actors.backends.types import Reply
from actors.journal import records
from actors.journal.answer_text import join_parts, join_replies, last_words
from actors.journal.records import ReplyFlaw
from actors.journal.state import FOLLOW_UP_BLOCK_NAME, PromptState, TurnState
from protocol.errors import OllieError

MAX_CONTINUATIONS = 3
MAX_CORRECTIONS = 3
"""How often in a row the model is asked to send a written call properly."""

_QUOTED = "QUOTED"

_CORRECTION = (
    "Your last reply has a tool call written as text, so it was not run and nothing has changed. "
    "Make the call through the tool-calling interface, with no code fence, and wait for its result."
)
_IF_QUOTED = f" If you were only quoting it and that reply is your finished answer, reply with the one word {_QUOTED}."
_CONTINUATION = (
    "Your last reply was cut off at the output limit. Go on from there, with no preface. "
    "So that the parts can be joined, start by repeating its last words, which were:\n\n"
)


class AnswerChecker:
    """Finds the flaw in a reply before it is journalled, and follows it up afterwards."""

    def __init__(self, store: AgentStore) -> None:
        self._store = store
        self._state = store.state

    def check(self, turn: TurnState, config: TurnConfig, reply: Reply) -> tuple[Reply, ReplyFlaw | None]:
        """Return the reply to journal, and its flaw if it has one."""
        if reply.calls:
            return reply, None
        if turn.may_confirm and reply.text.strip("\"'`*. \n").upper() == _QUOTED:
            answer = read_answer(self._store, turn.prompt)
            return msgspec.structs.replace(reply, text=answer, provider_state=None), None

        verdict = Verdict.NO
        if config.tools:
            earlier = read_answer(self._store, turn.prompt) if turn.is_continuing else ""
            text = join_parts(earlier, reply.text)
            prompt = self._store.read_running_prompt()
            verdict = written_calls.judge(text, config.tools, prompt, self._state.context.messages)

        if verdict is Verdict.YES:
            return reply, "written_call"
        if reply.cut_off:
            return reply, "cut_off"
        return reply, "possible_call" if verdict is Verdict.PERHAPS else None

    async def follow_up(self, turn: TurnState, config: TurnConfig) -> None:
        """Tell the model what its last reply lacks. Raise OllieError if it has been told often enough."""
        continuations = turn.flaws.count("cut_off")
        if continuations > MAX_CONTINUATIONS:
            raise OllieError(
                f"the answer was cut off at the output limit of {config.model} {continuations} times in a row; "
                "raise maxTokens, or ask for less at once"
            )
        written = len(turn.flaws) - continuations
        if written > MAX_CORRECTIONS:
            raise OllieError(
                f"{config.model} wrote its tool calls as text {written} times in a row, so none of them ran; "
                "use a model that can call tools, or check the server's chat template and tool-call parser"
            )

        if turn.flaws[-1] == "cut_off":
            text = _CONTINUATION + last_words(read_answer(self._store, turn.prompt))
        else:
            text = _CORRECTION + _IF_QUOTED if turn.may_confirm else _CORRECTION
        block = new_block(self._state, "context", text, name=FOLLOW_UP_BLOCK_NAME)
        await self._store.write_retrying(records.ModelNotified(blocks=[block]))


def read_answer(store: AgentStore, prompt: PromptState) -> str:
    """Return the text of the model's latest reply to a prompt, with the parts before it that it continues."""
    return join_replies(map(store.journal.read_record, prompt.reply_offsets))
