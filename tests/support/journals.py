"""A stored session in format 1, and a way to open journals with no service."""

import contextlib
import json
from pathlib import Path

from actors.backends.types import AssistantMessage, ToolMessage, UserMessage
from actors.journal import file as journal_file
from actors.journal.state import State
from protocol.system import linux

(SAMPLE,) = (Path(__file__).parents[1] / "actors/stored").iterdir()
(SAMPLE_JOURNAL,) = SAMPLE.glob("*.jsonl")


@contextlib.contextmanager
def opened(data):
    with open(linux.memfd_create("journal"), "wb", buffering=0) as memory:
        memory.write(data)
        with contextlib.closing(journal_file.File(f"/proc/self/fd/{memory.fileno()}")) as file:
            yield file


def fold(file):
    state = State()
    for offset, _, record in file.records():
        state.apply(offset, record)
    return state


def check(state):
    """Every prompt has a fate or will get one, and any provider would take the history."""
    for prompt in state.prompts.values():
        assert prompt.status or prompt.id in state.queue or (state.turn and state.turn.prompt.id == prompt.id)
    messages, owed = state.context.messages, []
    assert not messages or isinstance(messages[0], UserMessage)
    for message in messages:
        if isinstance(message, ToolMessage):
            assert message.call == owed.pop(0)
            continue
        assert not owed
        owed = list(message.calls) if isinstance(message, AssistantMessage) else []
        assert message.text or owed
        assert all(isinstance(json.loads(call.arguments), dict) for call in owed)
    assert owed == list(state.context.open_calls.values())
