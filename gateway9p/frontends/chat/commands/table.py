"""The table of /commands: the chat's own, and the agent's `ctl` verbs, which are read from the tree's `help`."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from gateway9p.client import aio, help_file
from gateway9p.frontends.chat.editor import MenuItem
from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.errors import OllieError, did_you_mean
from protocol.text import truncate_line

_ALIASES = {"exit": "quit"}
_EVERYDAY_COMMANDS = ("diff", "undo", "plan", "model", "compact", "ps", "new", "resume")
_EVERYDAY_KEYS = ("Enter", "Ctrl-S", "Esc", "Alt-Enter", "Ctrl-O", "Ctrl-D")
_MORE_HELP = "/help all lists everything, /help keys the keys, and /help WORD searches."


class SlashCommand(NamedTuple):
    """A command. `usage` is its name and its arguments, and `run` takes the rest of the typed line."""

    usage: str
    help: str
    run: Callable[[str], Awaitable[None]]


class CommandTable:
    """Finds, lists and runs commands. One of the chat's own hides a verb of the same name."""

    def __init__(
        self,
        scrollback: Scrollback,
        run_verb: Callable[[str, str], Awaitable[None]],
        key_help: Sequence[tuple[str, str]],
    ) -> None:
        self._scrollback = scrollback
        self._run_verb = run_verb
        self._key_help = key_help
        self._commands = {"help": SlashCommand("help [all|keys|WORD]", "the commands and the keys", self._print_help)}
        self.has_verbs = False
        """Whether the verbs have been loaded, which is also the first sign that the service is up."""

    def add(self, commands: Iterable[SlashCommand]) -> None:
        """Add commands of the chat's own. They are listed in the order added."""
        for command in commands:
            name = command.usage.split()[0]
            self._commands[name] = command

    async def load_verbs(self) -> None:
        """Add a command for each verb of an agent's `ctl` file."""
        manual = await aio.call_retrying(lambda tree: tree.read("help"))
        for verb in help_file.parse_agent_verbs(manual).values():
            usage = f"{verb.name} {verb.arguments}".strip()
            run = functools.partial(self._run_verb, verb.name)
            self._commands.setdefault(verb.name, SlashCommand(usage, verb.help, run))
            self.has_verbs = True

    def menu_items(self) -> list[MenuItem]:
        """Return an item for each command, for completion."""
        return [MenuItem(f"/{name}", command.help) for name, command in self._commands.items()]

    def needs_no_argument(self, word: str) -> bool:
        """Return whether this `/word` is a command that can run as it stands."""
        command = self._commands.get(word.strip()[1:])
        if not command:
            return False
        _, *arguments = command.usage.split()
        return all(argument.startswith("[") for argument in arguments)

    async def run(self, line: str) -> None:
        """Run a line that starts with `/NAME`."""
        name, *rest = line[1:].strip().split(maxsplit=1)
        name = _ALIASES.get(name, name)
        if name not in self._commands:
            suggestion = did_you_mean(name, list(self._commands)).partition("known:")[0]
            raise OllieError(
                f"there is no /{truncate_line(name, 40)}; {suggestion}"
                "/help all lists the commands, and // starts a prompt with /"
            )
        await self._commands[name].run(rest[0] if rest else "")

    async def _print_help(self, topic: str) -> None:
        commands = {name: (f"/{command.usage}", command.help) for name, command in self._commands.items()}
        keys = list(self._key_help)
        topic = topic.lower()
        if not topic:
            everyday = [name for name in _EVERYDAY_COMMANDS if name in commands]
            rows = [(f"/{name}", self._commands[name].help.partition(";")[0]) for name in everyday]
            rows += [row for row in keys if row[0].startswith(_EVERYDAY_KEYS)]
        elif topic == "all":
            rows = [*sorted(commands.values()), *keys]
        elif topic == "keys":
            rows = keys
        else:
            rows = [row for row in (*commands.values(), *keys) if topic in " ".join(row).lower()]
        if not rows:
            raise OllieError(f"no command or key mentions {truncate_line(topic, 40)}; /help all lists them")

        self._scrollback.print_table(rows)
        if not topic:
            self._scrollback.print_notice(_MORE_HELP)
