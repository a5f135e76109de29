"""The event log. It publishes events to ZeroMQ subscribers, and keeps recent ones for readers of the `event` file."""

import asyncio
import itertools
import os
import time
from collections import deque

import zmq

from protocol import events, wire
from protocol.bus import handles
from protocol.messages.supervisor import EventPage, Publish, PublishBlock, ReadEvents
from protocol.text import format_row

MAX_EVENTS = 10_000
"""How far a reader or a subscriber may fall behind before it misses events."""


class EventLog:
    """The recent events and the PUB socket. A reader's cursor is the number of events published before it."""

    def __init__(self, endpoint: str) -> None:
        self._pub_socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self._pub_socket.set(zmq.SNDHWM, MAX_EVENTS)
        self._pub_socket.bind(endpoint)
        # With these two, a subscriber can tell a restart of the service from a gap.
        self._epoch = os.urandom(8).hex()
        self._sequence = itertools.count(1)

        self._recent: deque[Publish] = deque(maxlen=MAX_EVENTS)
        self._total = 0
        self._published = asyncio.Event()

    @handles
    async def publish(self, event: Publish) -> None:
        """Keep an event, wake the waiting readers, and send it to subscribers."""
        self._recent.append(event)
        self._total += 1
        self._published.set()
        self._published.clear()
        self._broadcast(event.topic, format_row(*event.fields).removesuffix("\n"))

    @handles
    async def publish_block(self, event: PublishBlock) -> None:
        """Send a block of a conversation to subscribers, without keeping it."""
        self._broadcast(event.topic, event.block)

    @handles
    async def read(self, request: ReadEvents) -> EventPage:
        """Wait until there are matching events past the cursor, or some have been missed, and return them."""
        cursor = request.cursor
        if cursor is None:
            return EventPage(events=[], missed=0, cursor=self._total)
        while True:
            behind = self._total - cursor
            unread = list(itertools.islice(reversed(self._recent), behind))
            unread.reverse()
            missed = behind - len(unread)
            matching = [event for event in unread if events.matches_any(request.filters, event.topic)]
            if matching or missed:
                return EventPage(events=matching, missed=missed, cursor=self._total)
            cursor = self._total
            await self._published.wait()

    def _broadcast(self, topic: str, payload: object) -> None:
        body = {"epoch": self._epoch, "seq": next(self._sequence), "time": time.time(), "payload": payload}
        self._pub_socket.send(topic.encode(), zmq.SNDMORE)
        self._pub_socket.send(wire.encode(body))
