"""Requests to the supervisor: about actors, stored environments and events."""

import msgspec

from protocol.messages import Request


class ActorInfo(msgspec.Struct):
    """An actor that is running or starting."""

    address: str
    pid: int | None
    """None while it starts."""
    restarts: int


class ListActors(Request[list[ActorInfo]]):
    """List the actors that are awake and whose addresses start with a prefix."""

    prefix: str = ""


class StopActors(Request[None]):
    """End these actors for good. The requests that they hold fail."""

    addresses: list[str]


class Shutdown(Request[None]):
    """End the whole service."""


class StoreEnvironment(Request[None]):
    """Keep an environment, with its keys, in the supervisor's memory, where it outlives the sender."""

    name: str
    environment: dict[str, str] | None
    """None forgets it."""


class LoadEnvironment(Request[dict[str, str] | None]):
    """Return a stored environment, or None. The empty name gives the service's own."""

    name: str = ""


class Publish(Request[None]):
    """Publish an event, to the readers of `event` and to observers."""

    topic: str
    fields: list[str] = []


class PublishBlock(Request[None]):
    """Publish a finished block, to observers only."""

    topic: str
    block: msgspec.Raw
    """The block as msgpack, which is passed on without being decoded."""


class EventPage(msgspec.Struct):
    """One answer to ReadEvents."""

    events: list[Publish]
    missed: int
    """How many events were dropped before this reader came for them."""
    cursor: int


class ReadEvents(Request[EventPage]):
    """Wait for matching events past a cursor. With no cursor, answer at once with the current one."""

    cursor: int | None = None
    filters: list[str] = []
