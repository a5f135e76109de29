"""A stored session in format 1, and a way to open journals with no service."""

import contextlib
import json
from pathlib import Path

from actors.backends.types import AssistantMessage, ToolMessage, UserMessage
from actors.journal import file as journal_file
from actors.journal.state import AgentState
from protocol.system import linux

(SAMPLE,) = (Path(__file__).parents[1] / "actors/stored").iterdir()
(SAMPLE_JOURNAL,) = SAMPLE.glob("*.jsonl")


@contextlib.contextmanager
def opened(data):
    """Open bytes as a journal, in memory."""
    with open(linux.memfd_create("journal"), "wb", buffering=0) as memory:
        memory.write(data)
        with contextlib.closing(journal_file.JournalFile(f"/proc/self/fd/{memory.fileno()}")) as file:
            yield file


def fold(file):
    """Return the state that a journal gives."""
    state = AgentState()
    for offset, _, record in file.read_records():
        state.apply(offset, record)
    return state


def check(state):
    """Assert that every prompt is finished, queued or running, and that any provider would accept the history."""
    for prompt in state.prompts.values():
        assert prompt.status or prompt.id in state.queue or (state.turn and state.turn.prompt.id == prompt.id)
    messages = state.context.messages
    open_calls = []
    assert not messages or isinstance(messages[0], UserMessage)
    for message in messages:
        if isinstance(message, ToolMessage):
            assert message.call == open_calls.pop(0)
            continue
        assert not open_calls
        open_calls = list(message.calls) if isinstance(message, AssistantMessage) else []
        assert message.text or open_calls
        assert all(isinstance(json.loads(call.arguments), dict) for call in open_calls)
    assert open_calls == list(state.context.open_calls.values())
