"""The cache of an encoded conversation."""

import json

from actors.backends.history import EncodedHistory
from actors.backends.types import AssistantMessage, UserMessage


def test_a_turn_is_encoded_once_however_the_history_changes():
    encoded = []

    def translate(turn):
        encoded.append("".join(message.text for message in turn))
        return [{"content": message.text} for message in turn]

    history = EncodedHistory(translate)
    a, b, c, d, e = UserMessage("a"), AssistantMessage("b"), UserMessage("c"), AssistantMessage("d"), UserMessage("e")
    for messages in ([a], [a, b], [a, b, c], [a, b, c, e], [a, b], [a, d], []):
        sent = json.loads(history.build_body({"model": "m"}, messages))["messages"]
        assert sent == [{"content": message.text} for message in messages]
    assert encoded == ["a", "b", "c", "ce", "d"]
