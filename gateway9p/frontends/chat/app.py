"""Puts the chat together, and decides what a finished draft means."""

import asyncio
import os
import re
import shlex
import signal
from argparse import Namespace
from collections.abc import Coroutine

from prompt_toolkit.input.typeahead import store_typeahead

from gateway9p.client import aio, formatting
from gateway9p.client.agent_view import AgentView
from gateway9p.client.conversation import Conversation
from gateway9p.client.follow import Block
from gateway9p.frontends.chat import commands, keys
from gateway9p.frontends.chat.approval import Approval
from gateway9p.frontends.chat.commands import Commands
from gateway9p.frontends.chat.completion import Completion
from gateway9p.frontends.chat.editor import Editor
from gateway9p.frontends.chat.lines import BOLD, DIM, YELLOW, Line, fit, note
from gateway9p.frontends.chat.outbox import Outbox
from gateway9p.frontends.chat.screen import Screen
from gateway9p.frontends.chat.transcript import Transcript
from gateway9p.frontends.chat.view import View
from protocol import __version__
from protocol.errors import ConfigError, OllieError
from protocol.text import decode_utf8, truncate_line

COMMAND = re.compile(r"/\w+(\s|$)")
SHELL = re.compile(r"![\w./~].*")


class Chat:
    def __init__(self, chosen: Namespace) -> None:
        self.chosen, self.yolo, self.hint = chosen, bool(chosen.yolo), ""
        self.outbox = Outbox(self, chosen.image)
        self._tasks = asyncio.TaskGroup()
        self._running: set[asyncio.Task[None]] = set()
        self._following: asyncio.Task[None] | None = None
        self.changed = asyncio.Event()
        self._leaving = False
        self.settings: dict[str, str] = chosen.settings
        """For each new conversation."""
        self.agent = self.agent_for(chosen.session or "", chosen.latest, self.settings)
        self.transcript = Transcript()
        self.approval = Approval(self.print)
        self.commands, self.completion = Commands(self), Completion(self)
        self.editor = Editor(self.completion.suggest)
        self._view = View(self)
        self.screen = Screen(self._view.layout, keys.bindings(self))
        self.editor.buffer.on_text_changed += lambda _: self._draft_changed()

    async def run(self, typed_early: bytes) -> None:
        store_typeahead(self.screen.keyboard, self.screen.keyboard.keys_in(decode_utf8(typed_early)))
        for number in (signal.SIGHUP, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._exit)
        where = formatting.directory(self.chosen.remote, os.getcwd()).removesuffix(f":{os.getcwd()}")
        self.screen.say([fit([(BOLD, "Ollie"), (DIM, f" {__version__} in {where}")], self.screen.width)])
        self.outbox.later(self._begin)
        if self.chosen.prompt:
            self.outbox.send(" ".join(self.chosen.prompt))
        failure = None
        async with self._tasks:
            for work in (self.outbox.work(), self._view.keep_time()):
                self.spawn(work)
            self._following = self.spawn(self._follow())
            try:
                await self.screen.run_async(set_exception_handler=False)
            except OllieError as error:
                failure = error
            except (EOFError, OSError):  # The terminal has gone.
                pass
            for task in self._running:
                task.cancel()
        kept = await self.agent.leave()
        if failure:
            raise failure
        if kept and self.agent.name:
            remote = f" --remote {shlex.quote(self.chosen.remote)}" * bool(self.chosen.remote)
            back = f"ollie --session {shlex.quote(truncate_line(self.agent.name, 500))}{remote}"
            print(f"\n{'The work goes on. ' * self.agent.working}To come back: {back}")

    def spawn(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        self._running.add(task := self._tasks.create_task(work))
        task.add_done_callback(self._running.discard)
        return task

    def print(self, lines: list[Line]) -> None:
        self.screen.say(self.transcript.spaced(lines))

    def say(self, text: str, style: str = DIM, mark: str = "  ") -> None:
        self.print(note(text, self.screen.width, style, mark))

    @property
    def planning(self) -> bool:
        return self.agent.cfg.get("agent") == commands.PLANNER

    def agent_for(self, name: str = "", latest: bool = False, settings: dict[str, str] | None = None) -> AgentView:
        remote = self.chosen.remote
        return AgentView(Conversation(name, latest=latest, remote=remote, settings=settings), remote)

    async def _begin(self) -> None:
        chosen = self.chosen
        try:
            await self.commands.learn()
            if chosen.resume:
                await self.outbox.attempt(lambda: commands.resume(self, ""))
            if chosen.session or chosen.latest or chosen.remote or self.settings:
                await self.agent.open()
        except OllieError as error:
            self._exit(ConfigError(error))
            await asyncio.Future()
        await self.outbox.find_backend()

    async def switch(self, agent: AgentView) -> None:
        old, self.agent, self.transcript = self.agent, agent, Transcript()
        if self._following:
            self._following.cancel()
        self._following = self.spawn(self._follow())
        if old.at.session != agent.at.session:
            await old.leave()

    async def _follow(self) -> None:
        await self.agent.follow(self._show, self.changed.set)
        self.say("This conversation has been deleted. A prompt starts a new one.", YELLOW, "! ")
        self._following = None
        await commands.start_afresh(self)

    def _show(self, block: Block) -> None:
        first = not (self.transcript.last or block.get("partial"))
        if first and (block["turn"] > 1 or block["role"] in ("assistant", "call", "tool")):
            self.say("Earlier parts are left out here. /history shows them.")
        self.screen.say(self.transcript.take(block, self.screen.width))

    def _draft_changed(self) -> None:
        if not self.editor.buffer.text:
            self.approval.first_key("")
        self.hint = "Runs here, with no sandbox" if SHELL.fullmatch(self.editor.buffer.text[:1000]) else ""
        self.changed.set()

    def submit(self, steer: bool = False) -> None:
        draft = self.editor.buffer.text
        if SHELL.fullmatch(draft):
            self.outbox.command("/shell " + self.editor.take()[1:])
        elif COMMAND.match(draft):
            self.outbox.command(self.editor.take())
        elif not steer and (answer := self.approval.answer(self.editor.text)) is not None:
            self.editor.reset()
            if answer:
                self.spawn(self.outbox.attempt(lambda: aio.ask(lambda tree: tree.write("bypass/resolve", answer))))
            else:
                self.hint = "That was not typed for this request"
        elif draft.strip():
            text = self.editor.take()
            self.outbox.send(text[1:] if text.startswith("/") and COMMAND.match(text, 1) else text, steer)

    def interrupt(self) -> None:
        if self.editor.buffer.text:
            self.editor.take(sent=False)
        elif self.agent.working and not self.agent.trouble:
            self.outbox.stop()
        elif self.hint.startswith("Ctrl-C"):
            self._exit()
        else:
            self.hint = "Ctrl-C again to leave"

    def quit(self) -> None:
        async def after_the_rest() -> None:
            self._exit()

        if self.outbox.unsent and not (self._leaving or self.editor.question):
            self._leaving = True
            self.outbox.later(after_the_rest)
        else:
            self._exit()

    def _exit(self, failure: OllieError | None = None) -> None:
        if self.screen.future and not self.screen.future.done():
            self.screen.exit(exception=failure) if failure else self.screen.exit()
