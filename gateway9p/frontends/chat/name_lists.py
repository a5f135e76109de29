"""The models, backends and profiles that `/model`, `/backend` and `/agent` can take."""

from gateway9p.client import aio
from gateway9p.client.help_file import CHOICE_FILES
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import MenuItem
from protocol.text import parse_rows


class NameLists:
    """Fetches the names that a verb can take, and caches the last list of each for completion."""

    def __init__(self, current: CurrentAgent) -> None:
        self._current = current
        self._cache: dict[str, list[MenuItem]] = {}

    def cached(self, verb: str) -> list[MenuItem]:
        """Return the list that was last fetched for the verb, if any."""
        return self._cache.get(verb, [])

    async def fetch(self, verb: str) -> list[MenuItem]:
        """Ask the service for the names that the verb can take."""
        if verb == "model":  # Only the agent knows its backend, and has this terminal's API keys.
            table = await self._current.agent.control("models")
            items = [MenuItem(row[0], _describe_window(row[2])) for row in parse_rows(table)]
        else:
            table = await aio.call_once(lambda tree: tree.read(CHOICE_FILES[verb]))
            items = [MenuItem(row[0], " ".join(row[1:3])) for row in parse_rows(table)]
        self._cache[verb] = items
        return items


def _describe_window(tokens: str) -> str:
    return f"{int(tokens):,} tokens" if tokens else ""
