"""Asks the owner before a call leaves the sandbox. The question and its answer are both journalled."""

import contextlib

from actors.agent import notifications
from actors.agent.store import Ledger
from actors.agent.turn_config import Kit
from actors.journal import records
from actors.journal.state import Approval
from protocol.bus import Bus, handles
from protocol.config import bypass
from protocol.errors import ConfigError, OllieError
from protocol.messages import session_address
from protocol.messages.agent import BypassRequest, IsUnattended, ListBypasses, ResolveBypass
from protocol.messages.session import ReadPolicy
from protocol.text import escape_controls


class Approvals:
    def __init__(self, bus: Bus, ledger: Ledger) -> None:
        self._bus, self._ledger, self._state = bus, ledger, ledger.state
        self.answered_earlier = {call for call, approval in self._state.approvals.items() if approval.answer}
        """In an earlier life, which may have gone on to send the call."""

    @property
    def waiting(self) -> list[Approval]:
        return [approval for approval in self._state.approvals.values() if not approval.answer]

    async def ask(self, call: str, name: str, command: str, kit: Kit) -> None:
        """Put the question, unless an earlier life has. A policy may answer it, in any life."""
        if call in self._state.approvals and self._state.approvals[call].answer:
            return
        verdict = await self._verdict(command, kit, sudo=kit.tools[name].sudo)
        if call not in self._state.approvals:
            cwd = f"{kit.remote}:{kit.caller.workspace.cwd}" if kit.remote else kit.caller.workspace.cwd
            block = self._ledger.block("bypass", escape_controls(command), name=name, call=call)
            await self._ledger.commit(records.Asked(cwd, blocks=[block]), sync=True)
            self._ledger.publish("bypass.request", block.id, block.content, escape_controls(cwd))
        if verdict and not (approval := self._state.approvals[call]).answer:
            await self._ledger.commit(self._record(approval, *verdict), sync=True)
            self._announce(approval)

    async def answer(self, call: str, environment: dict[str, str]) -> records.Answered:
        """Wait for it, with a notification on the owner's desktop if there is one."""
        approval = self._state.approvals[call]
        if not approval.answer:
            notice = self._bus.spawn(self._notify(approval, environment))
            try:
                while not approval.answer:
                    await self._ledger.news()
            finally:
                notice.cancel()
        assert approval.answer
        return approval.answer

    async def withdraw(self) -> None:
        for approval in self.waiting:
            await self._ledger.commit(self._record(approval, False, "the turn ended"))
            self._announce(approval)

    @handles
    async def list_waiting(self, request: ListBypasses) -> list[BypassRequest]:
        return [
            BypassRequest(each.id, self._ledger.agent, escape_controls(each.cwd), each.command) for each in self.waiting
        ]

    @handles
    async def is_unattended(self, request: IsUnattended) -> bool:
        return self._state.unattended(request.call)

    @handles
    async def resolve(self, request: ResolveBypass) -> bool:
        if request.id in self._state.requests:
            return True
        for approval in self._state.approvals.values():
            if approval.id == request.bypass:
                if approval.answer:
                    raise OllieError(f"invalid answer: that request was already {_word(approval.answer.approved)}")
                self._decide(approval, request.approved, request.reason or "by the owner", request.id)
                return True
        return False

    async def _verdict(self, command: str, kit: Kit, sudo: bool) -> tuple[bool, str] | None:
        if kit.caller.read_only:
            return False, "this agent is read-only"
        text = await self._bus.ask(session_address(self._ledger.session), ReadPolicy())
        try:
            verdict = bypass.decide(command, bypass.load(), bypass.parse("the session's policy", text))
        except ConfigError as error:
            await self._ledger.note("info", f"No policy applies until this is mended: {error}")
            verdict = None
        if verdict and not (sudo and verdict[0]):
            return verdict[0], f"by the policy `{verdict[1]}`"
        return (False, "nobody is there to ask") if self._state.turn and self._state.turn.unattended else None

    async def _notify(self, approval: Approval, environment: dict[str, str]) -> None:
        approved = await notifications.ask(environment, approval.id, approval.command, escape_controls(approval.cwd))
        if approved is not None and not approval.answer:
            with contextlib.suppress(OllieError):
                self._decide(approval, approved, "by the owner, on the desktop")

    def _decide(self, approval: Approval, approved: bool, reason: str, request: str = "") -> None:
        self._ledger.write(self._record(approval, approved, reason, request), sync=True)
        self._announce(approval)

    def _record(self, approval: Approval, approved: bool, reason: str, request: str = "") -> records.Answered:
        block = self._ledger.block("bypass-resolved", f"{_word(approved)}: {reason}", call=approval.call)
        return records.Answered(approved, request, blocks=[block])

    def _announce(self, approval: Approval) -> None:
        self._ledger.publish("bypass.resolved", approval.id, _word(bool(approval.answer and approval.answer.approved)))


def _word(approved: bool) -> str:
    return "approved" if approved else "denied"
