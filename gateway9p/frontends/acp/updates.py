"""Shows an agent's blocks to the editor, whoever began the turn."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable

from gateway9p.client import connect, follow
from gateway9p.client.follow import Block
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef
from gateway9p.frontends import console
from gateway9p.frontends.acp import cards
from gateway9p.frontends.acp.permissions import Permissions
from gateway9p.frontends.acp.rpc import Peer
from protocol.errors import OllieError
from protocol.text import strip_ansi, truncate_line

CHUNKS = {"assistant": "agent_message_chunk", "reasoning": "agent_thought_chunk"}
SEVERITIES = {"info": "info", "retry": "warning", "stalled": "warning", "error": "error"}


class Feed:
    def __init__(self, peer: Peer, at: AgentRef, notices: bool) -> None:
        self._peer, self._at, self._notices = peer, at, notices
        self.permissions = Permissions(peer, at, self.update)
        self.own_prompts: list[str] = []
        """Sent by this editor, which has shown them itself."""
        self._follower = follow.Follower(follow.once_each(console.warn))
        self._moved, self._last, self._ended = threading.Condition(), "", False
        self._arrivals: dict[str, follow.Arrival] = defaultdict(follow.Arrival)
        self._calls: dict[str, Block] = {}
        self._step: list[str] = []
        self._cwd = self._plan = ""
        self._own_turn = self._silent = False

    def update(self, kind: str, /, **fields: object) -> None:
        if not (self._ended or self._silent):
            self._peer.notify("session/update", sessionId=self._at.session, update={"sessionUpdate": kind, **fields})

    def notice(self, severity: str, text: str) -> None:
        if self._notices:
            self.update("notice", severity=severity, title=strip_ansi(text))
        else:
            self.update("agent_thought_chunk", content=cards.text(f"\n\n[{strip_ansi(text)}]\n\n"))

    def catch_up(self, tree: NinePClient, replay: bool) -> None:
        """Take in the history. Safe to repeat."""
        self._find_cwd(tree)
        self._silent = not replay  # Open calls and requests must be known all the same.
        with tree.open(f"{self._at.path}log.raw") as log:
            for block in map(json.loads, log.lines()):
                if block["id"] not in self._follower.seen:
                    self._show(block)
                self._follower.seen[block["id"]] = None
        self._silent = False
        self.show_plan(tree)

    def follow(self) -> None:
        try:
            self._follower.blocks(self._at, self._take, self.permissions.reconcile)
        finally:
            self.close()

    def _take(self, block: Block) -> None:
        if self._ended:
            return
        if block["role"] == "user":
            self._look(self._find_cwd)
        elif block["role"] in ("bypass-resolved", "tool"):
            self._look(self.permissions.reconcile)
        self._show(block)
        if block["role"] == "bypass":
            self._look(self.permissions.reconcile)
        elif block["role"] == "tool":
            self._look(self.show_plan)
        if not block.get("partial"):
            with self._moved:
                self._last = block["id"]
                self._moved.notify_all()

    def reach(self, block: str) -> None:
        """Return when the editor has been sent that block."""
        with self._moved:
            self._moved.wait_for(lambda: self._ended or block == self._last or block in self._follower.seen)

    def close(self) -> None:
        self._follower.close()
        self.permissions.withdraw_all()
        with self._moved:
            self._ended = True
            self._moved.notify_all()

    def show_plan(self, tree: NinePClient) -> None:
        if (written := self._at.plan(tree)) != self._plan:
            self._plan = written
            self.update("plan", entries=cards.plan(written))

    def _find_cwd(self, tree: NinePClient) -> None:
        self._cwd = self._at.pairs(tree, "cfg")["cwd"]

    def _look(self, step: Callable[[NinePClient], object]) -> None:
        with contextlib.suppress(OllieError):
            connect.whenever(step)

    def _show(self, block: Block) -> None:
        role, text, sender = block["role"], block["content"], block.get("from")
        if role in CHUNKS:
            if news := self._arrivals[role].news(block):
                self.update(CHUNKS[role], content=cards.text(news))
        elif block.get("partial"):
            self._progress(block)
        elif role == "user":
            self._arrivals.clear()
            if own := not sender and text in self.own_prompts:
                self.own_prompts.remove(text)
            else:
                said = f"From {sender}:\n\n{cards.fenced(text)}" if sender else text
                self.update("user_message_chunk", content=cards.text(said))
            self._own_turn = own
        elif role == "call":
            self._arrivals.clear()
            self._calls[block["id"]] = block
            self.update("tool_call", **cards.started(block, self._cwd))
        elif role == "tool" and (call := self._calls.pop(block["call"], None)):
            self.update("tool_call_update", **cards.finished(call, block, self._cwd))
        elif role in ("bypass", "bypass-resolved"):
            self.permissions.note(block)
        elif role in SEVERITIES and text != "stopped" and not (role == "error" and self._own_turn):
            self.notice(SEVERITIES[role], text)

    def _progress(self, block: Block) -> None:
        if block.get("name") == "subagents":
            spawns = [id for id, call in self._calls.items() if call["name"] == "subagent_spawn"]
            for id in (spawns or list(self._calls))[:1]:
                self.update("tool_call_update", toolCallId=id, content=[cards.shown(cards.fenced(block["content"]))])
        elif (step := truncate_line(block["content"]).split()[:1]) != self._step:
            self._step = step  # A status that only counts upwards is told once.
            self.notice("info", block["content"])
