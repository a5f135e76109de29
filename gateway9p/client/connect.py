"""Connections to the service, and requests that outlast its crash. `launch` is imported only to start it."""

import os
import re
import time

from gateway9p.client.ninep import Disconnected, NinePClient, answering
from protocol import __version__
from protocol.errors import OllieError
from protocol.system import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")


def foreign() -> bool:
    """Whether $OLLIE_ADDR names another service than the one that this user's commands start and stop."""
    given = os.environ.get("OLLIE_ADDR", "").removeprefix("unix!")
    return bool(given) and os.path.realpath(given) != os.path.realpath(paths.runtime("9p"))


def connect() -> NinePClient:
    """A connection to the service, which is started if it is down."""
    try:
        tree = NinePClient()
        if foreign() or _numbers(tree.read("version")) >= _numbers(__version__):
            return tree
    except Disconnected as error:
        if foreign():
            raise OllieError(f"{error.cause}; start that one, or unset OLLIE_ADDR to use your own") from None
        tree = None
    from gateway9p.client import launch

    if tree:
        return launch.replace(tree)
    with launch.OneAtATime():
        return launch.start()


def reconnect() -> NinePClient:
    """After a lost connection. A service that crashed is started again; one that was stopped is not."""
    from gateway9p.client import launch

    if foreign():
        return _patiently(launch.PATIENCE)
    with launch.OneAtATime():
        return launch.start(unless_stopped=True)


class ServiceConnection:
    """A connection that is made again when it is lost."""

    def __init__(
        self, dial: "Callable[[], NinePClient]" = connect, redial: "Callable[[], NinePClient]" = reconnect
    ) -> None:
        self._tree, self._redial = dial(), redial

    def __enter__(self) -> "ServiceConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self._tree.close()

    def persist(self, step: "Callable[[NinePClient], T]") -> "T":
        """For a step that can be repeated without harm."""
        while True:
            try:
                return step(self._tree)
            except Disconnected:
                self.renew()

    def renew(self) -> None:
        self._tree.close()
        self._tree = self._redial()


def demand(step: "Callable[[NinePClient], T]") -> "T":
    """For what a person asks. It starts the service, and has its own connection, so it waits for no other."""
    with ServiceConnection() as link:
        return link.persist(step)


def whenever(step: "Callable[[NinePClient], T]") -> "T":
    """For what nobody asked. It waits for a service that is down."""
    with ServiceConnection(_patiently, _patiently) as link:
        return link.persist(step)


def _patiently(seconds: float = float("inf")) -> NinePClient:
    deadline = time.monotonic() + seconds
    while not (tree := answering()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return tree or NinePClient()


def _numbers(version: str) -> list[int]:
    """The release alone: 1.2.0rc1 counts as 1.2.0."""
    return [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]
