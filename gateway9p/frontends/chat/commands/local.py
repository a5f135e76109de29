"""The commands that concern this terminal and this machine, and not the conversation."""

import os
import signal
from collections.abc import Awaitable, Callable

from gateway9p.frontends.chat.commands.table import SlashCommand
from gateway9p.frontends.chat.lines import BOLD
from gateway9p.frontends.chat.screen import ChatScreen
from gateway9p.frontends.chat.scrollback import Scrollback


class LocalCommands:
    """`/shell`, `/setup` and `/quit`."""

    def __init__(
        self,
        screen: ChatScreen,
        scrollback: Scrollback,
        choose_backend: Callable[[str], Awaitable[bool]],
        quit_chat: Callable[[], None],
    ) -> None:
        self._screen = screen
        self._scrollback = scrollback
        self._choose_backend = choose_backend
        self._quit_chat = quit_chat

    def commands(self) -> list[SlashCommand]:
        """Return this group's entries for the command table."""
        return [
            SlashCommand("shell COMMAND", "run it here, as you; the model does not see it", self._shell),
            SlashCommand("setup", "choose a backend and a model", self._setup),
            SlashCommand("quit", "leave; work goes on", self._quit),
        ]

    async def _shell(self, command: str) -> None:
        self._scrollback.print_notice(command, BOLD, "$ ")
        shell = os.environ.get("SHELL") or "/bin/sh"
        status = await self._screen.run_program(shell, "-c", command)
        if status < 0:
            self._scrollback.print_notice(f"A signal ended it: {signal.strsignal(-status)}.")
        elif status:
            self._scrollback.print_notice(f"It ended with {status}.")

    async def _setup(self, _: str) -> None:
        await self._choose_backend("Which backend should be the default?")

    async def _quit(self, _: str) -> None:
        self._quit_chat()
