"""Asks the owner, or a bypass policy, before a tool call runs outside the sandbox.

Both the request and its answer are journalled, so a restart neither loses an answer nor runs a call twice.
"""

import contextlib
import json
from typing import NamedTuple

import msgspec

from actors import notifications
from actors.agent.blocks import new_block
from actors.agent.events import AgentEvents, ChangeNotifier
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.backends.types import ToolCall
from actors.journal import records
from actors.journal.state import ApprovalState
from protocol.bus import Bus, handles
from protocol.config import bypass
from protocol.errors import ConfigError, OllieError
from protocol.messages import session_address
from protocol.messages.agent import BypassRequest, IsUnattended, ListBypasses, ResolveBypass
from protocol.messages.session import ReadPolicy
from protocol.messages.toolhost import Tool
from protocol.text import escape_controls, truncate_line

_RUN_OPTIONS = ("bypass", "background", "timeout")
"""The arguments that say how a call is run, which any tool takes. `describe_call` must show the effect of each."""
_UNSET = (None, False, "false", "False")


class _Decision(NamedTuple):
    """An answer to a request for approval."""

    approved: bool
    reason: str


class Approvals:
    """One agent's requests for approval. A `call_id` here is the id of a call's block."""

    def __init__(self, bus: Bus, store: AgentStore, *, events: AgentEvents, changes: ChangeNotifier) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._events = events
        self._changes = changes
        self._answered_at_start = {call_id for call_id, approval in self._state.approvals.items() if approval.answer}

    @property
    def pending(self) -> list[ApprovalState]:
        """The requests that have no answer yet."""
        return [approval for approval in self._state.approvals.values() if not approval.answer]

    def was_answered_before_restart(self, call_id: str) -> bool:
        """Return whether an earlier process got the answer, and so may have gone on to send the call."""
        return call_id in self._answered_at_start

    async def request(self, call_id: str, call: ToolCall, config: TurnConfig) -> None:
        """Journal a request, unless an earlier process has, and answer it at once if the owner is not needed."""
        if call_id in self._state.approvals and self._state.approvals[call_id].answer:
            return
        tool = config.tools[call.name]
        decision = await self._decide_without_owner(call, tool, config)

        if call_id not in self._state.approvals:
            cwd = config.caller.workspace.cwd
            if config.remote:
                cwd = f"{config.remote}:{cwd}"
            description = describe_call(call, tool, config.remote)
            block = new_block(self._state, "bypass", description, name=call.name, call=call_id)
            record = records.ApprovalRequested(cwd, automatic=decision is not None, blocks=[block])
            await self._store.write_retrying(record, sync=True)
            self._events.publish("bypass.request", block.id, block.content, escape_controls(cwd))

        if decision and not self._state.approvals[call_id].answer:
            approval = self._state.approvals[call_id]
            await self._store.write_retrying(self._build_answer(approval, decision), sync=True)
            self._publish_answer(approval)

    async def wait_for_answer(self, call_id: str, environment: dict[str, str]) -> records.ApprovalAnswered:
        """Return a request's answer. While it has none, show a notification on the owner's desktop, if there is one."""
        approval = self._state.approvals[call_id]
        if not approval.answer:
            notification = self._bus.spawn(self._ask_on_desktop(approval, environment))
            try:
                while not approval.answer:
                    await self._changes.wait_changed()
            finally:
                notification.cancel()
        assert approval.answer
        return approval.answer

    async def deny_pending(self) -> None:
        """Deny the requests that have no answer, because their turn is ending."""
        for approval in self.pending:
            decision = _Decision(approved=False, reason="the turn ended")
            await self._store.write_retrying(self._build_answer(approval, decision))
            self._publish_answer(approval)

    @handles
    async def list_pending(self, request: ListBypasses) -> list[BypassRequest]:
        """List the requests that wait for the owner."""
        return [
            BypassRequest(
                id=approval.id,
                agent=self._store.agent_id,
                cwd=escape_controls(approval.cwd),
                command=approval.description,
            )
            for approval in self.pending
        ]

    @handles
    async def is_unattended(self, request: IsUnattended) -> bool:
        """Return whether nobody can approve the work that a call starts."""
        return self._state.is_unattended(request.call)

    @handles
    async def resolve(self, request: ResolveBypass) -> bool:
        """Record the owner's answer. Return False if the request that it names is not this agent's."""
        if request.id in self._state.handled_requests:
            return True
        for approval in self._state.approvals.values():
            if approval.id != request.bypass:
                continue
            if approval.answer:
                raise OllieError(f"invalid answer: that request was already {_answer_word(approval.answer.approved)}")
            decision = _Decision(request.approved, request.reason or "by the owner")
            self._save_owner_answer(approval, decision, request.id)
            return True
        return False

    async def _decide_without_owner(self, call: ToolCall, tool: Tool, config: TurnConfig) -> _Decision | None:
        """Return the answer that the agent's rights or a policy dictate, or None if the owner must be asked."""
        if config.caller.read_only:
            return _Decision(approved=False, reason="this agent is read-only")

        command = _format_command(call, tool)
        session_policy = await self._bus.ask(session_address(self._store.session_id), ReadPolicy())
        try:
            match = bypass.decide(command, bypass.load(), bypass.parse("the session's policy", session_policy))
        except ConfigError as error:
            await self._store.write_note("info", f"No policy applies until this is mended: {error}")
            match = None
        if match:
            allowed, pattern = match
            # Only the owner can allow sudo, or a terminal, through which the model could run more than the command.
            if not (allowed and (tool.sudo or _wants_terminal(call, tool))):
                return _Decision(allowed, f"by the policy `{pattern}`")

        if self._state.turn and self._state.turn.unattended:
            return _Decision(approved=False, reason="nobody is there to ask")
        return None

    async def _ask_on_desktop(self, approval: ApprovalState, environment: dict[str, str]) -> None:
        cwd = escape_controls(approval.cwd)
        approved = await notifications.ask_approval(environment, approval.id, approval.description, cwd)
        if approved is not None and not approval.answer:
            with contextlib.suppress(OllieError):
                self._save_owner_answer(approval, _Decision(approved, "by the owner, on the desktop"))

    def _save_owner_answer(self, approval: ApprovalState, decision: _Decision, request_id: str = "") -> None:
        """Journal an answer, or raise DiskError. This never waits, so that of several answers only the first counts."""
        self._store.write(self._build_answer(approval, decision, request_id), sync=True)
        self._publish_answer(approval)

    def _build_answer(
        self, approval: ApprovalState, decision: _Decision, request_id: str = ""
    ) -> records.ApprovalAnswered:
        text = f"{_answer_word(decision.approved)}: {decision.reason}"
        block = new_block(self._state, "bypass-resolved", text, call=approval.call)
        return records.ApprovalAnswered(decision.approved, request_id, blocks=[block])

    def _publish_answer(self, approval: ApprovalState) -> None:
        approved = bool(approval.answer and approval.answer.approved)
        self._events.publish("bypass.resolved", approval.id, _answer_word(approved))


def needs_approval(call: ToolCall, config: TurnConfig) -> bool:
    """Return whether a valid call uses sudo, or asks to leave a sandbox."""
    if config.tools[call.name].sudo:
        return True
    if config.caller.yolo:
        return False
    return msgspec.json.decode(call.arguments).get("bypass") in (True, "true", "True")


def describe_call(call: ToolCall, tool: Tool, remote: str) -> str:
    """Return a call as the owner is shown it: its command, after whatever else an approval would permit.

    Every client shows this one text, so none can leave a term out. The terms come first, where a long command cannot
    push them out of sight. The options are read as leniently as the tool host reads them, or so as to overstate them.
    """
    arguments = msgspec.json.decode(call.arguments)
    in_background = arguments.get("background") not in _UNSET
    timeout = arguments.get("timeout")

    terms = []
    if remote and tool.local:
        terms.append(f"on this machine, not on {remote}")
    if in_background:
        terms.append("in the background")
    if _wants_terminal(call, tool):
        terms.append("taking whatever the model types")
    if _sets_timeout(timeout):
        terms.append(f"with a timeout of {truncate_line(str(timeout), 30)} s")
    elif in_background:
        terms.append("with no timeout")

    command = _format_command(call, tool)
    return escape_controls(f"[{', '.join(terms)}] {command}" if terms else command)


def _wants_terminal(call: ToolCall, tool: Tool) -> bool:
    return tool.terminal and msgspec.json.decode(call.arguments).get("tty") not in _UNSET


def _sets_timeout(value: object) -> bool:
    """Return whether a `timeout` argument is a positive number, perhaps in a string. Zero is the same as none."""
    try:
        return float(str(value)) > 0
    except ValueError:
        return False


def _format_command(call: ToolCall, tool: Tool) -> str:
    """Return what policies match: a shell call's command line, or else the tool's name and its arguments as JSON."""
    options = (*_RUN_OPTIONS, "tty") if tool.terminal else _RUN_OPTIONS
    arguments = {name: value for name, value in msgspec.json.decode(call.arguments).items() if name not in options}
    is_plain_shell = call.name == "shell" and not tool.sudo and list(arguments) == ["cmd"]
    if is_plain_shell and isinstance(arguments["cmd"], str):
        return arguments["cmd"] or "''"
    command = f"{call.name} {json.dumps(arguments, ensure_ascii=False)}"
    return f"sudo {command}" if tool.sudo else command


def _answer_word(approved: bool) -> str:
    return "approved" if approved else "denied"
