"""Runs a command of the owner's in the agent's sandbox, as a turn in which the model has no part.

As a turn, it waits behind earlier prompts, runs at most once across crashes, and obeys `stop` and `pause`.
"""

import msgspec

from actors.agent.blocks import new_block
from actors.agent.phase import PhaseTracker
from actors.agent.store import AgentStore
from actors.agent.tool_calls import ToolCallRunner
from actors.agent.turn_config import TurnConfigLoader
from actors.journal import records
from actors.journal.settings import effective_profile
from actors.journal.state import AgentState, CommandState, TurnState
from protocol.blocks import Block
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import RunTool, ToolResult
from protocol.text import truncate_line

_DEFAULT_NAME = "exec"
_NO_RESULT = ToolResult("interrupted: the turn ended before this command had a result", is_error=True)


def call_block(state: AgentState, prompt: records.PromptQueued, turn: int) -> Block:
    """Return the block that starts a command's turn. It is named after the command's sender."""
    arguments = msgspec.json.encode({"cmd": prompt.text}).decode()
    return new_block(state, "call", arguments, turn=turn, name=prompt.sender or _DEFAULT_NAME, sender=prompt.sender)


class CommandRunner:
    """Sends a turn's command to the tool host, and journals its result."""

    def __init__(
        self, store: AgentStore, *, phase: PhaseTracker, config_loader: TurnConfigLoader, tool_calls: ToolCallRunner
    ) -> None:
        self._store = store
        self._state = store.state
        self._phase = phase
        self._config_loader = config_loader
        self._tool_calls = tool_calls

    async def run(self, turn: TurnState, command: CommandState) -> None:
        """Return when the command has exited, with any code. Raise OllieError if it did not run to its end."""
        if not command.result:
            await self._phase.enter("calling")
            await self._save(command, await self._send(turn, command))
        assert command.result
        if command.result.exit is None:
            error_class = ConfigError if command.result.fatal else OllieError
            raise error_class(truncate_line(command.result.blocks[0].content, 1000))

    async def stop(self, command: CommandState) -> None:
        """End the command if it is still running, and keep its output so far."""
        if not command.result:
            results = await self._tool_calls.stop_tools()
            await self._save(command, results.get(command.call.id, _NO_RESULT))

    async def _send(self, turn: TurnState, command: CommandState) -> ToolResult:
        session = await self._config_loader.fetch_environment()
        tool_list = await self._config_loader.fetch_tools(session)
        settings = self._state.settings
        caller = self._config_loader.build_caller(session, settings, effective_profile(settings))
        prompt = self._store.read_prompt(turn.prompt.id)
        request = RunTool(
            caller=msgspec.structs.replace(caller, checkpoint=""),  # Undo is for what the model has done.
            id=command.call.id,
            batch=command.call.id,
            name="shell",
            arguments=msgspec.json.encode({"cmd": prompt.text, "timeout": prompt.command_timeout}).decode(),
            epoch=turn.epoch,
            by_owner=True,
        )
        if turn.epoch is None:
            await self._store.write_retrying(records.CallsSent(tool_list.epoch), sync=True)
        return await self._tool_calls.run_command(request, command.call.name, tool_list.epoch)

    async def _save(self, command: CommandState, result: ToolResult) -> None:
        block = new_block(
            self._state,
            "tool",
            result.text or "(no output)",
            name=command.call.name,
            sender=command.call.sender,
            call=command.call.id,
            format=result.format,
            is_error=result.is_error,
        )
        await self._store.write_retrying(records.CommandReturned(exit=result.exit, fatal=result.fatal, blocks=[block]))
