"""Tracks which jobs are writing in which checkout, so that those that share one can be told of each other."""

from typing import NamedTuple

from protocol.messages.toolhost import Caller
from protocol.system import worktrees
from toolhost.paths import overlap


class _WritingTurn(NamedTuple):
    """A running turn that has made a call that can write."""

    session: str
    checkout: str
    met: set[str]
    """The other sessions that have been writing there at the same time."""


class CheckoutWriters:
    """The running turns that write. The folders of one repository count as one checkout, as they share a branch."""

    def __init__(self) -> None:
        self._turns: dict[str, _WritingTurn] = {}
        """By agent."""

    def add(self, caller: Caller) -> None:
        """Count a caller as writing until its turn ends."""
        if caller.agent in self._turns:
            return
        turn = _WritingTurn(caller.session, _checkout_of(caller.workspace.root), met=set())
        for other in self._turns.values():
            if other.session != turn.session and overlap(other.checkout, turn.checkout):
                other.met.add(turn.session)
                turn.met.add(other.session)
        self._turns[caller.agent] = turn

    def remove(self, agent: str = "", session: str = "") -> None:
        """Stop counting an agent, or all the agents of a session."""
        self._turns = {key: turn for key, turn in self._turns.items() if key != agent and turn.session != session}

    def list_sessions(self, root: str) -> list[str]:
        """Return the sessions that are writing in the checkout that holds a directory."""
        if not self._turns:
            return []
        checkout = _checkout_of(root)
        return sorted({turn.session for turn in self._turns.values() if overlap(turn.checkout, checkout)})

    def list_met(self, agent: str) -> list[str]:
        """Return the other sessions that have written in an agent's checkout while its turn did."""
        return sorted(self._turns[agent].met) if agent in self._turns else []


def _checkout_of(root: str) -> str:
    return worktrees.find_checkout(root) or root
