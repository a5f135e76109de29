"""Requests to leave the sandbox, put to the editor as ACP permission requests."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from gateway9p.client import connect
from gateway9p.client.follow import BlockDict
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.acp import render
from gateway9p.frontends.acp.rpc import EditorConnection
from protocol.errors import OllieError

_OPTIONS = [
    {"optionId": "approve", "name": "Run outside the sandbox, once", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]


class PermissionRequests:
    """Asks the editor about one agent's bypass requests, and cancels the questions that are answered elsewhere.

    A bypass request has the id of its `bypass` block.
    """

    def __init__(self, editor: EditorConnection, agent: AgentRef, send_update: Callable[..., None]) -> None:
        self._editor = editor
        self._agent = agent
        self._send_update = send_update
        self._lock = threading.Lock()
        self._unasked: dict[str, BlockDict] = {}
        self._asked: dict[str, tuple[int, BlockDict]] = {}
        """The JSON-RPC id and the block of each bypass request that the editor has been asked about."""
        self._subagent_calls: dict[str, str] = {}
        """By sub-agent, the id of the tool call that stands for its request, whose real call the editor never sees."""
        self.stopping = False
        """Whether the turn is being stopped, in which case a dismissed question is not sent on as a denial.

        The stop itself ends the requests. A denial that overtook it would let the model take another step.
        """

    def on_block(self, block: BlockDict) -> None:
        """Take note of a `bypass` or a `bypass-resolved` block."""
        if block["role"] == "bypass":
            self._unasked[block["id"]] = block
        elif call_id := self._subagent_calls.pop(block.get("from", ""), None):
            status = "completed" if block["content"].startswith("approved") else "failed"
            self._send_update("tool_call_update", toolCallId=call_id, status=status)

    def reconcile(self, tree: NinePClient) -> None:
        """Make the editor's open questions match the service's pending requests, whatever the blocks suggest."""
        with self._lock:
            if not (self._asked or self._unasked):
                return
            pending = {bypass.id: bypass for bypass in self._agent.list_bypasses(tree)}
            for bypass_id in self._asked.keys() - pending.keys():
                self._cancel(bypass_id)
            for bypass_id in list(self._unasked):
                block = self._unasked.pop(bypass_id)
                if bypass_id in pending:
                    self._ask(block, cwd=pending[bypass_id].cwd)

    def cancel_all(self) -> None:
        """Cancel every open question. The requests go on waiting in the service."""
        with self._lock:
            for bypass_id in list(self._asked):
                self._cancel(bypass_id)

    def _ask(self, block: BlockDict, cwd: str) -> None:
        subagent = block.get("from", "")
        requester = f"The sub-agent {subagent}" if subagent else "The agent"
        question = f"{requester} asks to run this outside the sandbox, in {cwd}:\n\n{block['content']}"
        tool_call = {
            "toolCallId": block.get("call") or block["id"],
            "title": block["content"],
            "kind": "execute",
            "status": "pending",
            "content": [render.fenced_output(question)],
        }
        if not block.get("call"):
            self._subagent_calls[subagent] = block["id"]
            self._send_update("tool_call", **tool_call)

        rpc_id = self._editor.send_request(
            "session/request_permission",
            partial(self._on_response, block["id"]),
            sessionId=self._agent.session,
            toolCall=tool_call,
            options=_OPTIONS,
        )
        self._asked[block["id"]] = (rpc_id, block)

    def _cancel(self, bypass_id: str) -> None:
        rpc_id, block = self._asked.pop(bypass_id)
        self._editor.cancel_request(rpc_id)
        if block.get("call") or bypass_id in self._subagent_calls.values():
            self._send_update("tool_call_update", toolCallId=block.get("call") or bypass_id, status="in_progress")

    def _on_response(self, bypass_id: str, result: Any) -> None:
        match result:
            case {"outcome": {"outcome": "selected", "optionId": "approve"}}:
                line = f"approve {bypass_id}\n"
            case {"outcome": {"outcome": "selected"}}:
                line = f"deny {bypass_id}\n"
            case _ if self.stopping:
                return
            case _:
                line = f"deny {bypass_id} the editor gave no answer\n"
        with contextlib.suppress(OllieError):  # Another client may have answered first, and its answer stands.
            connect.call_when_up(lambda tree: tree.write("bypass/resolve", line))
