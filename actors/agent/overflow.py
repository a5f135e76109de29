"""Builds the request that shows whether an unexplained error was an overflow. No I/O.

Servers word an overflow in any way, or not at all. If the same request is accepted once its messages are cut short,
their length was the cause. The probe changes nothing, whereas compacting for the wrong error would lose context.
"""

from msgspec.structs import replace

from actors.backends.errors import ErrorCode
from actors.backends.http.endpoint import EndpointError
from actors.backends.types import AssistantMessage, Message, ModelError, ModelRequest, ToolMessage, UserMessage
from actors.journal.context import cut_middle, estimate_tokens

_MIN_SUSPECT_TOKENS = 1500
"""Messages that are smaller than this overflow no window in which an agent could work."""
_MAX_PROBE_TOKENS = 1500
_MAX_TEXT_CHARS = 200
_MAX_ARGUMENT_CHARS = 400


def build_probe(error: ModelError, request: ModelRequest) -> ModelRequest | None:
    """Return a much shorter version of a failed request, or None if its length cannot be the cause of the error."""
    if not isinstance(error, EndpointError) or not (error.code is ErrorCode.UNEXPLAINED or error.status == 500):
        return None
    tokens = sum(map(estimate_tokens, request.history))
    if tokens < _MIN_SUSPECT_TOKENS:
        return None

    tokens_left = min(tokens // 2, _MAX_PROBE_TOKENS)
    history: list[Message] = []
    for message in map(_shorten, reversed(request.history)):
        tokens_left -= estimate_tokens(message)
        if tokens_left < 0 and history and not isinstance(history[0], ToolMessage):
            break
        history.insert(0, message)
    if not isinstance(history[0], UserMessage):
        history.insert(0, UserMessage("Go on."))
    return replace(request, history=history)


def _shorten(message: Message) -> Message:
    text = cut_middle(message.text, _MAX_TEXT_CHARS)
    if not isinstance(message, AssistantMessage):
        return replace(message, text=text, images=())
    calls = tuple(
        call if len(call.arguments) <= _MAX_ARGUMENT_CHARS else replace(call, arguments="{}") for call in message.calls
    )
    return replace(message, text=text, calls=calls, reasoning=cut_middle(message.reasoning, _MAX_TEXT_CHARS))
