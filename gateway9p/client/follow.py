"""Follows the tree's streams through restarts, and gives each part of them once."""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Any

from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.client.rows import AgentRef
from gateway9p.codec import ORDWR
from protocol.errors import NotFound, OllieError

Block = dict[str, Any]


def is_cut_off_notice(block: Block) -> bool:
    """Return whether a block is the notice that the answer reached the model's output limit.

    A block has no code, so, as with an error, its fixed leading phrase serves as one.
    """
    return bool(block["role"] == "info" and block["content"].startswith("The answer was cut off"))


class Follower:
    """Reads one stream. `troubled` hears why a try failed, again and again while that lasts."""

    def __init__(self, troubled: Callable[[OllieError], object], dial: Callable[[], NinePClient] = NinePClient) -> None:
        self._troubled, self._dial = troubled, dial
        self._tree: NinePClient | None = None
        self._closed = threading.Event()
        self.seen: dict[str, None] = {}
        """The ids of the finished blocks that have been shown, in order."""

    def blocks(
        self,
        at: AgentRef,
        show: Callable[[Block], object],
        connected: Callable[[NinePClient], object] = lambda tree: None,
        last: int = 0,
    ) -> None:
        """Until the agent is removed. `last` skips all but so many blocks of the history."""
        since = next(reversed(self.seen), "")

        def read(tree: NinePClient) -> None:
            nonlocal since
            stream = tree.open(f"{at.path}chat.raw", ORDWR)
            stream.write((f"last={last}" if last and not since else f"since={since}").encode())
            connected(tree)
            for block in map(json.loads, stream.lines()):
                if block["id"] not in self.seen:
                    show(block)
                if not block.get("partial"):
                    self.seen[since := block["id"]] = None

        while not self._attend(read) and since:
            since = ""  # Perhaps only that block is gone, as after a power cut.

    def changes(self, at: AgentRef, look: Callable[[NinePClient], object]) -> None:
        """Call `look` whenever something may have changed in the session, until it finds its files gone."""

        def read(tree: NinePClient) -> None:
            events = tree.open("event", ORDWR)
            events.write(f"session.{at.session}.>".encode())
            look(tree)
            for _ in events.chunks():
                look(tree)
            raise Disconnected("the events ended")

        self._attend(read)

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        """From another thread."""
        self._closed.set()
        if tree := self._tree:
            with contextlib.suppress(OSError):
                tree.interrupt()

    def _attend(self, read: Callable[[NinePClient], None]) -> bool:
        """False if what it reads is gone."""
        while not self.closed:
            try:
                with contextlib.closing(self._dial()) as tree:
                    self._tree = tree
                    if not self.closed:
                        read(tree)
                break
            except NotFound:
                return False
            except OllieError as error:
                if not self.closed:
                    self._troubled(error)
                self._closed.wait(0.2 if isinstance(error, Disconnected) else 1)
        return True


def once_each(warn: Callable[[str], object]) -> Callable[[OllieError], None]:
    """A `troubled` for a log: it repeats nothing, and a restart of the service is not worth a line."""
    last = ""

    def troubled(error: OllieError) -> None:
        nonlocal last
        if not isinstance(error, Disconnected) and last != (last := str(error)):
            warn(f"{error}; trying again")

    return troubled


class Arrival:
    """Turns blocks of one role, each with all its text so far, into what is new.

    After a crash or a retry the model begins again, under a new id. What it then repeats is not new.
    """

    def __init__(self) -> None:
        self.shown = ""

    def news(self, block: Block) -> str:
        text: str = block["content"]
        partial = block.get("partial")
        if partial and self.shown.startswith(text):
            return ""
        shown, self.shown = self.shown, text if partial else ""
        if text.startswith(shown):
            return text[len(shown) :]
        return "" if shown.startswith(text) else f"\n\n{text}"
