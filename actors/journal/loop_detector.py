"""Detects a model that repeats itself without getting anywhere. No I/O."""

from collections import deque

from actors.backends.types import ToolCall

_REMEMBERED_ROUNDS = 6


class LoopDetector:
    """Counts a turn's consecutive stale rounds. A round is the tool calls of one reply, with their results.

    A round is stale if it is the same as a recent one, or if none of its calls was valid. Results are compared too, so
    polling something that changes is never stale.
    """

    def __init__(self) -> None:
        self.stale_rounds = 0
        self._recent_hashes: deque[int] = deque(maxlen=_REMEMBERED_ROUNDS)
        self._round_hash = 0
        self._round_has_valid_call = False

    def add_result(self, call: ToolCall, result: str, rejected: bool) -> None:
        """Add a call and its result to the current round."""
        self._round_hash = hash((self._round_hash, call.name, call.arguments, result))
        if not rejected:
            self._round_has_valid_call = True

    def end_round(self) -> None:
        """Count the current round as stale or not, and start the next."""
        if self._round_hash in self._recent_hashes or not self._round_has_valid_call:
            self.stale_rounds += 1
        else:
            self.stale_rounds = 0
        self._recent_hashes.append(self._round_hash)
        self._round_hash = 0
        self._round_has_valid_call = False
