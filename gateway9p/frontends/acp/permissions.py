"""Puts requests to leave the sandbox to the editor, and takes back those that are answered elsewhere."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from gateway9p.client import connect
from gateway9p.client.follow import Block
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef
from gateway9p.frontends.acp import cards
from gateway9p.frontends.acp.rpc import Peer
from protocol.errors import OllieError

OPTIONS = [
    {"optionId": "approve", "name": "Run outside the sandbox, once", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]


class Permissions:
    def __init__(self, peer: Peer, at: AgentRef, update: Callable[..., None]) -> None:
        self._peer, self._at, self._update, self._lock = peer, at, update, threading.Lock()
        self._unasked: dict[str, Block] = {}
        self._asked: dict[str, tuple[int, Block]] = {}
        self._cards: dict[str, str] = {}
        """By sub-agent. Its call is in its own conversation, so its request gets a card here."""
        self.stopping = False
        """The stop ends the requests. A denial that overtook it would let the model take another step."""

    def note(self, block: Block) -> None:
        """A request, or its answer."""
        if block["role"] == "bypass":
            self._unasked[block["id"]] = block
        elif card := self._cards.pop(block.get("from", ""), None):
            status = "completed" if block["content"].startswith("approved") else "failed"
            self._update("tool_call_update", toolCallId=card, status=status)

    def reconcile(self, tree: NinePClient) -> None:
        """What waits is what the service says waits, whatever the blocks suggest."""
        with self._lock:
            if not (self._asked or self._unasked):
                return
            waiting = {each.id: each for each in self._at.bypasses(tree)}
            for id in self._asked.keys() - waiting.keys():
                self._withdraw(id)
            for id in list(self._unasked):
                block = self._unasked.pop(id)
                if id in waiting:
                    self._ask(block, cwd=waiting[id].cwd)

    def withdraw_all(self) -> None:
        with self._lock:
            for id in list(self._asked):
                self._withdraw(id)

    def _ask(self, block: Block, cwd: str) -> None:
        who = f"The sub-agent {block['from']}" if block.get("from") else "The agent"
        about = f"{who} asks to run this outside the sandbox, in {cwd}:"
        card = {
            "toolCallId": block.get("call") or block["id"],
            "title": block["content"],
            "kind": "execute",
            "status": "pending",
            "content": [cards.shown(cards.fenced(f"{about}\n\n{block['content']}"))],
        }
        if not block.get("call"):
            self._cards[block.get("from", "")] = block["id"]
            self._update("tool_call", **card)
        answered = partial(self._answered, block["id"])
        number = self._peer.ask(
            "session/request_permission", answered, sessionId=self._at.session, toolCall=card, options=OPTIONS
        )
        self._asked[block["id"]] = number, block

    def _withdraw(self, id: str) -> None:
        number, block = self._asked.pop(id)
        self._peer.withdraw(number)
        if block.get("call") or id in self._cards.values():
            self._update("tool_call_update", toolCallId=block.get("call") or id, status="in_progress")

    def _answered(self, id: str, result: Any) -> None:
        match result:
            case {"outcome": {"outcome": "selected", "optionId": "approve"}}:
                line = f"approve {id}\n"
            case {"outcome": {"outcome": "selected"}}:
                line = f"deny {id}\n"
            case _ if self.stopping:
                return
            case _:
                line = f"deny {id} the editor gave no answer\n"
        with contextlib.suppress(OllieError):  # The first answer wins.
            connect.whenever(lambda tree: tree.write("bypass/resolve", line))
