"""What could end the word before the cursor. Lists are fetched in the background, so no key waits."""

import contextlib
import heapq
import itertools
import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gateway9p.client import aio
from gateway9p.client.help_file import LISTS
from gateway9p.frontends.chat.editor import Choice, matching
from protocol.errors import OllieError
from protocol.text import parse_rows

# Names of the project's files, for @.


MOST_FILES, MOST_MATCHES = 50_000, 50


def listed(root: str) -> list[str]:
    """What no ignore file hides. A folder ends with a slash."""
    import rignore

    walk = rignore.walk(
        Path(root), ignore_hidden=False, require_git=False, should_exclude_entry=lambda path: path.name == ".git"
    )
    start, found = len(os.path.join(root, "")), []
    try:
        for path in map(str, itertools.islice(walk, MOST_FILES)):
            if path[start:] and path.isprintable():
                found.append(path[start:] + "/" * os.path.isdir(path))
    except (OSError, ValueError):  # What was found before a folder that cannot be read is still of use.
        pass
    return found


def nearest(paths: list[str], typed: str) -> list[str]:
    """Paths with those letters in that order. The best start so, or have a name that does."""
    typed = typed.lower()
    scattered = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, typed)), re.IGNORECASE)

    def rank(path: str) -> tuple[bool, bool, int, str]:
        path = path.lower()
        starts = path.startswith(typed) or path.rstrip("/").rpartition("/")[2].startswith(typed)
        return not starts, typed not in path, path.rstrip("/").count("/"), path

    return heapq.nsmallest(MOST_MATCHES, filter(scattered.match, paths), key=rank)


if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

FRESH_SECONDS = 10


class Completion:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat
        self._fetched: dict[str, float] = {}
        self._names: dict[str, list[Choice]] = {}
        self._paths: list[str] = []

    def suggest(self, before: str) -> tuple[str, list[Choice]]:
        if re.fullmatch(r"/\w*", before):
            return before, matching(self._chat.commands.choices(), before)
        if (asked := re.fullmatch(r"/(\w+) +(\S*)", before)) and (verb := asked[1]) in LISTS:
            self._renew(verb, lambda: self.names(verb))
            return asked[2], matching(self._names.get(verb, ()), asked[2])
        if asked := re.search(r"(?:^/image +|(?<!\S)(@))(\S{0,200})\Z", before[-1000:]):
            self._renew("@", self._list_paths)
            mark = asked[1] or ""
            found = nearest(self._paths, asked[2])
            return mark + asked[2], [Choice(mark + path, label=path) for path in found]
        return "", []

    async def names(self, verb: str) -> list[Choice]:
        if verb == "model":  # Only the agent knows its backend, and has this terminal's keys.
            table = await self._chat.agent.control("models")
            choices = [Choice(row[0], row[2] and f"{int(row[2]):,} tokens") for row in parse_rows(table)]
        else:
            table = await aio.ask(lambda tree: tree.read(LISTS[verb]))
            choices = [Choice(row[0], " ".join(row[1:3])) for row in parse_rows(table)]
        self._names[verb] = choices
        return choices

    async def _list_paths(self) -> None:
        agent = self._chat.agent
        if not agent.remote:
            self._paths = await aio.in_thread(lambda: listed(agent.cfg.get("cwd") or os.getcwd()))

    def _renew(self, what: str, fetch: Callable[[], Awaitable[object]]) -> None:
        async def renew() -> None:
            with contextlib.suppress(OllieError, OSError):  # Running the command will say why.
                await fetch()
            if not (editor := self._chat.editor).selected:
                editor.open_menu()
            self._chat.screen.invalidate()

        if time.monotonic() >= self._fetched.get(what, -FRESH_SECONDS) + FRESH_SECONDS:
            self._fetched[what] = time.monotonic()
            self._chat.spawn(renew())
