"""The `session/update` notifications that show an agent's blocks in the editor, whichever client began the turn."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable

from gateway9p.client import connect
from gateway9p.client.follow import BlockDict, StreamFollower, TextDeltas, warn_once
from gateway9p.client.formatting import STOPPED_NOTICE
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.frontends import console
from gateway9p.frontends.acp import render
from gateway9p.frontends.acp.permissions import PermissionRequests
from gateway9p.frontends.acp.questions import EditorQuestions
from gateway9p.frontends.acp.rpc import EditorConnection
from protocol.errors import OllieError
from protocol.text import strip_ansi, truncate_line

_CHUNK_KINDS = {"assistant": "agent_message_chunk", "reasoning": "agent_thought_chunk"}
"""The kind of update for each role whose text is streamed."""
_SEVERITIES = {"info": "info", "retry": "warning", "stalled": "warning", "error": "error"}
"""The severity for each role that is shown as a notice."""


class UpdateSender:
    """Follows one agent's blocks, and sends them to the editor as updates."""

    def __init__(self, editor: EditorConnection, agent: AgentRef, supports_notices: bool) -> None:
        self._editor = editor
        self._agent = agent
        self._supports_notices = supports_notices
        self.permissions = PermissionRequests(editor, agent, self.send)
        self.questions = EditorQuestions(agent, self.send)
        self.own_prompts: list[str] = []
        """Prompts that this editor has sent. It shows them itself, so their blocks are not echoed."""
        self.is_own_turn = False
        """Whether the editor waits for the running turn, and so gets its error as the response to a prompt."""

        self._follower = StreamFollower(warn_once(console.warn))
        self._progress = threading.Condition()
        """Notified when a finished block has been sent, and at the close."""
        self._last_block_id = ""
        self._closed = False
        self._muted = False

        self._deltas: dict[str, TextDeltas] = defaultdict(TextDeltas)
        self._open_calls: dict[str, BlockDict] = {}
        self._status_first_word: list[str] = []
        self._cwd = ""
        self._plan = ""

    def send(self, kind: str, /, **fields: object) -> None:
        """Send one update."""
        if not (self._closed or self._muted):
            update = {"sessionUpdate": kind, **fields}
            self._editor.notify("session/update", sessionId=self._agent.session, update=update)

    def send_notice(self, severity: str, text: str) -> None:
        """Send a notice, or a thought in brackets if the editor does not support notices."""
        if self._supports_notices:
            self.send("notice", severity=severity, title=strip_ansi(text))
        else:
            self.send("agent_thought_chunk", content=render.text_content(f"\n\n[{strip_ansi(text)}]\n\n"))

    def send_plan(self, tree: NinePClient) -> None:
        """Send the plan if it has changed."""
        plan = self._agent.read_plan(tree)
        if plan != self._plan:
            self._plan = plan
            self.send("plan", entries=render.plan_entries(plan))

    def load_history(self, tree: NinePClient, replay: bool) -> None:
        """Read the stored blocks and, with `replay`, send them. This is idempotent.

        They are processed even without `replay`, to learn which calls and bypass requests are still open.
        """
        self._read_cwd(tree)
        self._muted = not replay
        with tree.open(f"{self._agent.path}log.raw") as log:
            for block in map(json.loads, log.lines()):
                if block["id"] not in self._follower.seen:
                    self._send_block(block)
                self._follower.seen[block["id"]] = None
        self._muted = False
        self.send_plan(tree)

    def follow(self) -> None:
        """Send live blocks until the agent is removed or `close` is called."""
        try:
            self._follower.follow_blocks(self._agent, self._on_live_block, self._on_connect)
        finally:
            self.close()

    def wait_until_sent(self, block_id: str) -> None:
        """Return once the editor has been sent that block, or this is closed."""
        with self._progress:
            self._progress.wait_for(
                lambda: self._closed or block_id == self._last_block_id or block_id in self._follower.seen
            )

    def close(self) -> None:
        """Stop following, cancel the open permission requests, and send nothing more."""
        self._follower.close()
        self.permissions.cancel_all()
        with self._progress:
            self._closed = True
            self._progress.notify_all()

    def _on_connect(self, tree: NinePClient) -> None:
        self.permissions.reconcile(tree)
        self.questions.reconcile(tree)

    def _on_live_block(self, block: BlockDict) -> None:
        if self._closed:
            return
        role = block["role"]
        if role == "user":
            _call_ignoring_errors(self._read_cwd)
        elif role in ("bypass-resolved", "tool"):
            # Cancel an answered question first, since that sets its call back to `in_progress`.
            _call_ignoring_errors(self.permissions.reconcile)

        self._send_block(block)

        if role == "bypass":
            _call_ignoring_errors(self.permissions.reconcile)
        elif role == "tool":
            _call_ignoring_errors(self.send_plan)
        # A sub-agent that is removed while it asks leaves only its call's result.
        if role in ("question", "answer") or (role == "tool" and self.questions.shown):
            _call_ignoring_errors(self.questions.reconcile)
        if not block.get("partial"):
            with self._progress:
                self._last_block_id = block["id"]
                self._progress.notify_all()

    def _read_cwd(self, tree: NinePClient) -> None:
        self._cwd = self._agent.read_pairs(tree, "cfg")["cwd"]

    def _send_block(self, block: BlockDict) -> None:
        role = block["role"]
        if role in _CHUNK_KINDS:
            if new_text := self._deltas[role].feed(block):
                self.send(_CHUNK_KINDS[role], content=render.text_content(new_text))
        elif block.get("partial"):
            self._send_status(block)
        elif role == "user":
            self._deltas.clear()
            self._send_prompt(block)
        elif role == "call":
            self._deltas.clear()
            self._open_calls[block["id"]] = block
            self.send("tool_call", **render.tool_call(block, self._cwd))
        elif role == "tool":
            if call := self._open_calls.pop(block["call"], None):
                self.send("tool_call_update", **render.tool_result(call, block, self._cwd))
        elif role in ("bypass", "bypass-resolved"):
            self.permissions.on_block(block)
        elif role == "answer" and not block.get("isError"):
            self.send_notice("info", f"Answered: {truncate_line(block['content'])}")
        elif role == "error" and self.is_own_turn:
            pass
        elif role in _SEVERITIES and block["content"] != STOPPED_NOTICE:
            self.send_notice(_SEVERITIES[role], block["content"])
            if role == "retry":  # The status line of a wait has the same words, and need not be sent too.
                self._status_first_word = block["content"].split()[:1]

    def _send_prompt(self, block: BlockDict) -> None:
        text = block["content"]
        sender = block.get("from")
        self.is_own_turn = not sender and text in self.own_prompts
        if self.is_own_turn:
            self.own_prompts.remove(text)
            return
        if sender:
            text = f"From {sender}:\n\n{render.fence(text)}"
        self.send("user_message_chunk", content=render.text_content(text))

    def _send_status(self, block: BlockDict) -> None:
        """Send a partial block that reports progress: a call's output, that of sub-agents, or a status line."""
        if block["role"] == "output":
            if block["call"] in self._open_calls:
                self.send(
                    "tool_call_update", toolCallId=block["call"], content=[render.fenced_output(block["content"])]
                )
            return
        if block.get("name") == "subagents":
            # Show it under the call that spawned them, or else under the oldest open call.
            spawn_ids = [call_id for call_id, call in self._open_calls.items() if call["name"] == "subagent_spawn"]
            call_ids = spawn_ids or list(self._open_calls)
            if call_ids:
                self.send("tool_call_update", toolCallId=call_ids[0], content=[render.fenced_output(block["content"])])
            return

        # A status that only counts upwards keeps its first word, and is sent once.
        first_word = truncate_line(block["content"]).split()[:1]
        if first_word != self._status_first_word:
            self._status_first_word = first_word
            self.send_notice("info", block["content"])


def _call_ignoring_errors(operation: Callable[[NinePClient], object]) -> None:
    with contextlib.suppress(OllieError):
        connect.call_when_up(operation)
