"""The commands that show more of the conversation than the scrollback has."""

import binascii
import json
import re

from gateway9p.client import aio
from gateway9p.client.follow import BlockDict
from gateway9p.client.ninep import NinePClient
from gateway9p.frontends.chat.calls import render_full_call
from gateway9p.frontends.chat.commands.table import SlashCommand
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor, MenuItem
from gateway9p.frontends.chat.highlight import highlight_diff
from gateway9p.frontends.chat.lines import indent, sanitize
from gateway9p.frontends.chat.plan import render_plan
from gateway9p.frontends.chat.screen import ChatScreen
from gateway9p.frontends.chat.scrollback import Scrollback
from gateway9p.frontends.chat.transcript import ChatTranscript
from protocol import keyvalue
from protocol.errors import OllieError
from protocol.text import pluralize, strip_ansi, truncate_line

_FILE_HEADER = re.compile(r"^diff --git .*", re.MULTILINE)


class ReviewCommands:
    """`/diff`, `/output`, `/history`, `/copy` and `/status`."""

    def __init__(self, current: CurrentAgent, scrollback: Scrollback, editor: DraftEditor, screen: ChatScreen) -> None:
        self._current = current
        self._scrollback = scrollback
        self._editor = editor
        self._screen = screen

    def commands(self) -> list[SlashCommand]:
        """Return this group's entries for the command table."""
        return [
            SlashCommand(
                "diff [last]", "all that this job has changed; with `last`, what /undo would take back", self._diff
            ),
            SlashCommand("output", "a call's whole output", self._output),
            SlashCommand("history", "the whole conversation", self._history),
            SlashCommand("copy", "put the last reply on the clipboard", self._copy),
            SlashCommand(
                "status [KEY=VALUE...]", "settings, tokens, cost and the plan; or change settings", self._status
            ),
        ]

    async def _diff(self, scope: str) -> None:
        scope = scope.lower()
        if scope not in ("", "last"):
            raise OllieError(f"/diff does not take {truncate_line(scope, 40)}; write /diff, or /diff last")

        ref = self._current.agent.ref
        patch = ""
        if ref.agent:
            await aio.call_retrying(ref.send_environment)  # A remote host may need the SSH agent.
            owner = ref if scope else ref.session_ref
            patch = await aio.call_retrying(lambda tree: owner.control(tree, "diff"))

        if patch.strip():
            self._scrollback.print(indent(highlight_diff(sanitize(patch).rstrip("\n"))))
        count = len(set(_FILE_HEADER.findall(patch)))
        if patch.strip() and not count:  # It only says why no change can be shown.
            return
        files = pluralize(count, "file") if count else "no file"
        if scope:
            self._scrollback.print_notice(f"Your last turn changed {files}.")
        else:
            hint = " /diff last shows only your last turn." if count else ""
            self._scrollback.print_notice(f"This job has changed {files}.{hint}")

    async def _output(self, _: str) -> None:
        calls = reversed(self._scrollback.transcript.finished_calls)
        choices = [MenuItem(f"{call.call_id} {call.result_id}", label=call.title) for call in calls]
        if not choices:
            raise OllieError("no call has finished yet")
        block_ids = await self._editor.ask("Show the whole output of", choices)
        if not block_ids:
            return

        path = f"{self._current.agent.ref.path}block"

        def read_blocks(tree: NinePClient) -> list[BlockDict]:
            return [json.loads(tree.rdwr(path, block_id)) for block_id in block_ids.split()]

        call, result = await aio.call_retrying(read_blocks)
        self._scrollback.print(render_full_call(call, result, self._scrollback.width))

    async def _history(self, _: str) -> None:
        transcript = ChatTranscript()  # A separate one, because the chat's own goes on with the live blocks.
        self._scrollback.print_heading("From the start")
        ref = await self._current.agent.open()
        stopped = False

        @aio.bind_to_loop
        def print_block(block: BlockDict) -> None:
            self._screen.print_lines(transcript.add(block, self._screen.width))

        def read_log(tree: NinePClient) -> None:
            for line in tree.open(f"{ref.path}log.raw").lines():
                if stopped:
                    break
                print_block(json.loads(line))

        try:
            await aio.call_once(read_log)
        finally:
            stopped = True  # Esc cancels this task, but not the thread that reads.

    async def _copy(self, _: str) -> None:
        reply = self._scrollback.transcript.last_reply
        if not reply:
            raise OllieError("there is no reply yet")
        data = strip_ansi(reply).encode(errors="replace")
        encoded = binascii.b2a_base64(data, newline=False).decode()
        self._screen.output.write_raw(f"\x1b]52;c;{encoded}\x07")
        self._scrollback.print_notice("The last reply is on the clipboard, if this terminal takes OSC 52.")

    async def _status(self, settings: str) -> None:
        agent = self._current.agent
        await agent.open()
        if settings:
            await agent.configure(**keyvalue.parse(settings))
        values = {"session": agent.name, **agent.cfg, **agent.stats}
        self._scrollback.print_table([(key, value) for key, value in values.items() if value])
        if agent.plan:
            self._scrollback.print(render_plan(agent.plan))
