"""Suggests completions for the word before the cursor: a /command, a name that it takes, or a path."""

import contextlib
import os
import re
import time
from collections.abc import Callable

from gateway9p.client import aio
from gateway9p.client.help_file import CHOICE_FILES
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import MenuItem, filter_items
from gateway9p.frontends.chat.file_search import list_paths, match_paths
from gateway9p.frontends.chat.name_lists import NameLists
from gateway9p.frontends.chat.tasks import Action, ChatTasks
from protocol.errors import OllieError

_CACHE_SECONDS = 10
_COMMAND = re.compile(r"/\w*")
_COMMAND_ARGUMENT = re.compile(r"/(?P<verb>\w+) +(?P<word>\S*)")
_PATH = re.compile(r"(?:^/image +|(?<!\S)(?P<prefix>@))(?P<word>\S{0,200})\Z")
_PATH_SEARCH_CHARACTERS = 1000


class DraftCompleter:
    """Answers from cached lists, so that no key waits. It refreshes them in the background, and calls `on_refresh`."""

    def __init__(
        self,
        current: CurrentAgent,
        tasks: ChatTasks,
        names: NameLists,
        list_commands: Callable[[], list[MenuItem]],
        on_refresh: Callable[[], None],
    ) -> None:
        self._current = current
        self._tasks = tasks
        self._names = names
        self._list_commands = list_commands
        self._on_refresh = on_refresh
        self._expires_at: dict[str, float] = {}
        self._paths: list[str] = []

    def suggest(self, before_cursor: str) -> tuple[str, list[MenuItem]]:
        """Return the word before the cursor, and the items that could replace it."""
        if _COMMAND.fullmatch(before_cursor):
            return before_cursor, filter_items(self._list_commands(), before_cursor)

        match = _COMMAND_ARGUMENT.fullmatch(before_cursor)
        if match and match["verb"] in CHOICE_FILES:
            verb = match["verb"]
            self._refresh_if_expired(verb, lambda: self._names.fetch(verb))
            return match["word"], filter_items(self._names.cached(verb), match["word"])

        match = _PATH.search(before_cursor[-_PATH_SEARCH_CHARACTERS:])
        if match:
            self._refresh_if_expired("@", self._fetch_paths)
            prefix = match["prefix"] or ""
            paths = match_paths(self._paths, match["word"])
            return prefix + match["word"], [MenuItem(prefix + path, label=path) for path in paths]

        return "", []

    async def _fetch_paths(self) -> None:
        agent = self._current.agent
        if not agent.remote:
            self._paths = await aio.run_in_thread(lambda: list_paths(agent.cfg.get("cwd") or os.getcwd()))

    def _refresh_if_expired(self, key: str, fetch: Action) -> None:
        async def refresh() -> None:
            with contextlib.suppress(OllieError, OSError):  # Running the command will report the error.
                await fetch()
            self._on_refresh()

        if time.monotonic() >= self._expires_at.get(key, 0):
            self._expires_at[key] = time.monotonic() + _CACHE_SECONDS
            self._tasks.spawn(refresh())
