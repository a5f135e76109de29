"""The items of an agent's streams, and a follower that reads a stream through restarts of the service.

Blocks and outcomes stay the dictionaries that `json.loads` returns, so the fields of a newer service pass through.
docs/tree.md describes every field.
"""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Literal, NotRequired, TypedDict

from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.codec import ORDWR
from protocol.errors import NotFound, OllieError

_RECONNECT_SECONDS = 0.2
_RETRY_SECONDS = 1

# This is not a class because `from` is a keyword.
BlockDict = TypedDict(
    "BlockDict",
    {
        "role": str,
        "id": str,
        "content": str,
        "time": float,
        "turn": int,
        "name": str,  # The tool's name, in a `call` or a `tool` block.
        "call": str,  # The id of the `call` block that this block belongs to.
        "question": str,  # In an `answer` block, the id of the `question` block.
        "format": str,  # Of a tool's output, such as `diff`.
        "isError": bool,
        "from": str,  # The sender, if that is not the owner.
        "partial": bool,  # It is still arriving, and `content` is all the text so far.
        "agent": str,  # Added by a client that merges the streams of several agents.
    },
    total=False,
)
"""One item of a conversation: a prompt, a reply, a tool call, its result, or a notice.

A block from the service always has the first five fields.
"""


class OutcomeDict(TypedDict):
    """How a turn ended: the last line of the `turn` stream."""

    status: Literal["done", "failed", "stopped"]
    reply: str
    error: str
    misconfigured: bool
    """Whether the error lies in the user's configuration."""
    refused: NotRequired[bool]
    """Whether the provider refused the turn. A service that still runs an earlier release does not say."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    """In dollars, or None if the price is unknown."""
    tools: NotRequired[int]
    """How many tool calls ran. An earlier release gives neither this nor the next two."""
    changed: NotRequired[list[str]]
    """The files that the turn is known to have changed."""
    changed_incomplete: NotRequired[bool]
    """Whether it may have changed others."""
    id: NotRequired[str]
    """The prompt's."""
    exit: NotRequired[int | None]
    """Only a command of `exec` has this. It is None if the command did not run to its end."""
    denied: NotRequired[list[str]]
    """The calls that were not let out of the sandbox."""
    running: NotRequired[list[str]]
    """The commands of the background processes that it left."""


class StreamFollower:
    """Reads one stream on a connection of its own, and reconnects whenever that fails.

    Following blocks the calling thread, and all callbacks run in that thread. `on_error` is called for every failed
    attempt, so it gets the same error repeatedly while the cause lasts. `dial` makes each connection.
    """

    def __init__(self, on_error: Callable[[OllieError], object], dial: Callable[[], NinePClient] = NinePClient) -> None:
        self._on_error = on_error
        self._dial = dial
        self._tree: NinePClient | None = None
        self._closed = threading.Event()
        self.seen: dict[str, None] = {}
        """The ids of the finished blocks that have been delivered, as an ordered set. Following resumes after them."""

    def follow_blocks(
        self,
        agent: AgentRef,
        on_block: Callable[[BlockDict], object],
        on_connect: Callable[[NinePClient], object] = lambda tree: None,
        last: int = 0,
    ) -> None:
        """Deliver an agent's history and then its live blocks, until the agent is removed or `close` is called.

        Each finished block is delivered once. If `last` is not 0, the history is limited to that many blocks.
        """
        since = next(reversed(self.seen), "")

        def read(tree: NinePClient) -> None:
            nonlocal since
            start = f"last={last}" if last and not since else f"since={since}"
            stream = tree.open(f"{agent.path}chat.raw", ORDWR)
            stream.write(start.encode())
            on_connect(tree)
            for line in stream.lines():
                block: BlockDict = json.loads(line)
                if block["id"] not in self.seen:
                    on_block(block)
                if not block.get("partial"):
                    since = block["id"]
                    self.seen[since] = None

        while not self._read_retrying(read) and since:
            since = ""  # Perhaps the agent exists and only that block is gone, as after a power cut.

    def follow_changes(self, ref: AgentRef, on_change: Callable[[NinePClient], object]) -> None:
        """Call `on_change` after each connection, and whenever something may have changed in the session.

        Return when `on_change` raises `NotFound`, or `close` is called.
        """

        def read(tree: NinePClient) -> None:
            events = tree.open("event", ORDWR)
            events.write(f"session.{ref.session}.>".encode())
            on_change(tree)
            for _ in events.chunks():
                on_change(tree)
            raise DisconnectedError("the events ended")

        self._read_retrying(read)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed.is_set()

    def close(self) -> None:
        """Stop following. Call this from another thread."""
        self._closed.set()
        if tree := self._tree:
            with contextlib.suppress(OSError):
                tree.interrupt()

    def _read_retrying(self, read: Callable[[NinePClient], None]) -> bool:
        """Run `read` on new connections until it returns or this is closed. Return False if what it reads is gone."""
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
                    self._on_error(error)
                self._closed.wait(_RECONNECT_SECONDS if isinstance(error, DisconnectedError) else _RETRY_SECONDS)
        return True


def warn_once(warn: Callable[[str], object]) -> Callable[[OllieError], None]:
    """Return an `on_error` callback for a log. It skips repeats of an error, and restarts of the service."""
    last_message = ""

    def on_error(error: OllieError) -> None:
        nonlocal last_message
        if not isinstance(error, DisconnectedError) and str(error) != last_message:
            last_message = str(error)
            warn(f"{error}; trying again")

    return on_error


class TextDeltas:
    """Turns the blocks of one role, each with all its text so far, into the text to append to a display.

    After a crash or a retry the model starts its reply again, under a new block id. What it repeats is not appended
    twice. A reply that differs is appended whole, after a blank line.
    """

    def __init__(self) -> None:
        self._displayed = ""

    def feed(self, block: BlockDict) -> str:
        """Return the part of a block's text that has not been displayed yet."""
        text = block["content"]
        is_partial = block.get("partial")
        displayed = self._displayed
        if is_partial and displayed.startswith(text):
            return ""

        self._displayed = text if is_partial else ""
        if text.startswith(displayed):
            return text.removeprefix(displayed)
        if displayed.startswith(text):
            return ""
        return f"\n\n{text}"
