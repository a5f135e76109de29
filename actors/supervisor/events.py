"""Numbers events, keeps the recent ones for readers of `event`, and publishes all to observers."""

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

KEPT = 10_000


class EventLog:
    def __init__(self, endpoint: str) -> None:
        self._observers: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self._observers.set(zmq.SNDHWM, KEPT)
        self._observers.bind(endpoint)
        self._epoch = os.urandom(8).hex()
        self._seq = itertools.count(1)
        self._recent: deque[Publish] = deque(maxlen=KEPT)
        self._count = 0
        self._news = asyncio.Event()

    @handles
    async def publish(self, event: Publish) -> None:
        self._recent.append(event)
        self._count += 1
        self._news.set()
        self._news.clear()
        self._broadcast(event.topic, format_row(*event.fields)[:-1])

    @handles
    async def publish_block(self, event: PublishBlock) -> None:
        self._broadcast(event.topic, event.block)

    @handles
    async def read(self, request: ReadEvents) -> EventPage:
        cursor = request.cursor
        while cursor is not None:
            behind = self._count - cursor
            fresh = list(itertools.islice(reversed(self._recent), behind))[::-1]
            wanted = [event for event in fresh if events.matches_any(request.filters, event.topic)]
            if wanted or behind > len(fresh):
                return EventPage(wanted, behind - len(fresh), self._count)
            cursor = self._count
            await self._news.wait()
        return EventPage([], 0, self._count)

    def _broadcast(self, topic: str, payload: object) -> None:
        body = {"epoch": self._epoch, "seq": next(self._seq), "time": time.time(), "payload": payload}
        self._observers.send(topic.encode(), zmq.SNDMORE)
        self._observers.send(wire.encode(body))
