import msgspec

from protocol.messages import Request


class StopActors(Request[None]):
    """End these actors for good, and refuse what was asked of them."""

    addresses: list[str]


class Shutdown(Request[None]):
    pass


class ActorInfo(msgspec.Struct):
    address: str
    pid: int | None
    """None while it starts."""
    restarts: int


class ListActors(Request[list[ActorInfo]]):
    prefix: str = ""


class StoreEnvironment(Request[None]):
    """Hold an environment, keys and all, in memory that outlives the sender. None forgets it."""

    name: str
    environment: dict[str, str] | None


class LoadEnvironment(Request[dict[str, str] | None]):
    """A kept environment. The empty name is the service's own."""

    name: str = ""


class Publish(Request[None]):
    topic: str
    fields: list[str] = []


class PublishBlock(Request[None]):
    """For observers alone: `block` is msgpack, passed on as it is."""

    topic: str
    block: msgspec.Raw


class EventPage(msgspec.Struct):
    events: list[Publish]
    missed: int
    cursor: int


class ReadEvents(Request[EventPage]):
    """Wait for matching events past a cursor. With no cursor, answer at once with the present one."""

    cursor: int | None = None
    filters: list[str] = []
