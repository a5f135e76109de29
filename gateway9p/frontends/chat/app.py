"""Wires the parts of the chat together, and runs them until the user leaves."""

import asyncio
import os
import shlex
import signal
from argparse import Namespace
from typing import TYPE_CHECKING

from gateway9p.client import formatting
from gateway9p.frontends.chat.approval import ApprovalPrompt
from gateway9p.frontends.chat.commands.conversation import ConversationCommands
from gateway9p.frontends.chat.commands.local import LocalCommands
from gateway9p.frontends.chat.commands.processes import ProcessCommands
from gateway9p.frontends.chat.commands.review import ReviewCommands
from gateway9p.frontends.chat.commands.table import CommandTable
from gateway9p.frontends.chat.commands.verbs import VerbRunner
from gateway9p.frontends.chat.completion import DraftCompleter
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor
from gateway9p.frontends.chat.input_handler import InputHandler
from gateway9p.frontends.chat.keys import KEY_HELP, build_key_bindings
from gateway9p.frontends.chat.lines import BOLD, DIM, clip
from gateway9p.frontends.chat.name_lists import NameLists
from gateway9p.frontends.chat.outbox import Outbox
from gateway9p.frontends.chat.progress import ProgressPanel
from gateway9p.frontends.chat.question import QuestionPrompt
from gateway9p.frontends.chat.screen import ChatScreen
from gateway9p.frontends.chat.scrollback import Scrollback
from gateway9p.frontends.chat.status import StatusLine
from gateway9p.frontends.chat.tasks import ActionQueue, ChatTasks
from gateway9p.frontends.chat.view import ChatView
from protocol import __version__
from protocol.errors import ConfigError, OllieError
from protocol.text import decode_utf8, pluralize, truncate_line

if TYPE_CHECKING:
    from gateway9p.frontends.chat.setup import BackendSetup


class Chat:
    """The whole application, built from the command line's options. The parts never refer back to it."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._changed = asyncio.Event()
        self._screen = ChatScreen()
        self._scrollback = Scrollback(self._screen)
        self._editor = DraftEditor()
        self._approval = ApprovalPrompt(self._scrollback.print)
        self._question = QuestionPrompt(self._scrollback.print)
        self._tasks = ChatTasks()
        self._actions = ActionQueue(self._tasks, self._scrollback, on_change=self._changed.set)
        self._current = CurrentAgent(
            tasks=self._tasks,
            scrollback=self._scrollback,
            on_change=self._changed.set,
            name=options.session or "",
            latest=options.latest,
            remote=options.remote,
            worktree=options.worktree,
            settings=options.settings,
            yolo=bool(options.yolo),
        )
        self._names = NameLists(self._current)
        self._outbox = Outbox(
            current=self._current,
            actions=self._actions,
            editor=self._editor,
            find_backend=lambda: self._build_setup().find_backend(),
            images=options.image,
        )
        self._wire_input()
        self._wire_view()

    async def run(self, typeahead: bytes) -> None:
        """Run until the user leaves. `typeahead` is what was typed while the chat was being imported."""
        self._screen.feed_typeahead(decode_utf8(typeahead))
        for number in (signal.SIGHUP, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._screen.stop)
        self._print_banner()

        self._actions.add(self._connect)
        if self._options.prompt:
            self._outbox.enqueue(" ".join(self._options.prompt))

        startup_error = None
        async with self._tasks:
            self._tasks.spawn(self._actions.run())
            self._tasks.spawn(self._view.redraw_forever(self._changed))
            self._current.start_following()
            try:
                await self._screen.run_async(set_exception_handler=False)
            except OllieError as error:
                startup_error = error
            except (EOFError, OSError):  # The terminal has hung up.
                pass
            self._tasks.cancel_all()

        conversation_remains = await self._current.agent.close()
        if startup_error:
            raise startup_error
        if conversation_remains and self._current.agent.name:
            self._print_how_to_return()

    def _wire_input(self) -> None:
        """Build the commands and the key bindings."""
        verbs = VerbRunner(current=self._current, scrollback=self._scrollback, editor=self._editor, names=self._names)
        self._commands = CommandTable(self._scrollback, run_verb=verbs.run, key_help=KEY_HELP)
        self._handler = InputHandler(
            editor=self._editor,
            approval=self._approval,
            question=self._question,
            current=self._current,
            actions=self._actions,
            outbox=self._outbox,
            commands=self._commands,
            on_change=self._changed.set,
            on_exit=self._screen.stop,
        )
        self._screen.key_bindings = build_key_bindings(self._editor, self._handler, self._screen.suspend_to_background)

        self._conversation_commands = ConversationCommands(
            current=self._current, scrollback=self._scrollback, editor=self._editor, outbox=self._outbox
        )
        review_commands = ReviewCommands(
            current=self._current, scrollback=self._scrollback, editor=self._editor, screen=self._screen
        )
        process_commands = ProcessCommands(current=self._current, scrollback=self._scrollback, editor=self._editor)
        local_commands = LocalCommands(
            screen=self._screen,
            scrollback=self._scrollback,
            choose_backend=lambda title: self._build_setup().choose(title),
            quit_chat=self._handler.quit,
        )
        for group in (self._conversation_commands, review_commands, process_commands, local_commands):
            self._commands.add(group.commands())

    def _wire_view(self) -> None:
        """Build the rows that are redrawn, and the completions that their menu shows."""
        progress = ProgressPanel(
            current=self._current,
            scrollback=self._scrollback,
            actions=self._actions,
            outbox=self._outbox,
            is_service_up=lambda: self._commands.has_verbs,
        )
        self._view = ChatView(
            screen=self._screen,
            editor=self._editor,
            approval=self._approval,
            question=self._question,
            current=self._current,
            progress=progress,
            status=StatusLine(self._current, self._outbox, get_hint=lambda: self._handler.hint),
        )
        self._screen.layout = self._view.build_layout()

        completer = DraftCompleter(
            current=self._current,
            tasks=self._tasks,
            names=self._names,
            list_commands=self._commands.menu_items,
            on_refresh=self._view.refresh_menu,
        )
        self._editor.suggest = completer.suggest

    async def _connect(self) -> None:
        """Reach the service, and open the conversation that the options name. An error here ends the chat."""
        options = self._options
        try:
            await self._commands.load_verbs()
            if options.resume:
                await self._actions.attempt(self._conversation_commands.resume)
            if options.session or options.latest or options.remote or self._current.settings:
                await self._current.agent.open()
        except OllieError as error:
            self._screen.stop(ConfigError(error))
            await asyncio.Future()  # Hold up the queue until the chat ends, so that no typed prompt is sent.
        await self._outbox.ensure_backend()

    def _build_setup(self) -> "BackendSetup":
        # The configuration modules are slow to import, and the first frame does not need them.
        from gateway9p.frontends.chat.setup import BackendSetup

        return BackendSetup(
            current=self._current,
            editor=self._editor,
            screen=self._screen,
            scrollback=self._scrollback,
            names=self._names,
        )

    def _print_banner(self) -> None:
        cwd = os.getcwd()
        location = formatting.format_directory(self._options.remote, cwd).removesuffix(f":{cwd}")
        banner = [(BOLD, "Ollie"), (DIM, f" {__version__} in {location}")]
        self._screen.print_lines([clip(banner, self._screen.width)])

    def _print_how_to_return(self) -> None:
        agent = self._current.agent
        command = f"ollie --session {shlex.quote(truncate_line(agent.name, 500))}"
        if self._options.remote:
            command += f" --remote {shlex.quote(self._options.remote)}"
        still_working = "The work goes on. " if agent.working else ""
        if agent.process_count:
            still_working += f"Still in the background: {pluralize(agent.process_count, 'command')}. "
        print(f"\n{still_working}To come back: {command}")
