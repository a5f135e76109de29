"""Connections to the service, and requests that are retried when it crashes.

`launch` is imported lazily, because it is needed only when the service has to be started.
"""

import os
import re
import time

from gateway9p.client.ninep import DisconnectedError, NinePClient, try_connect
from protocol import __version__
from protocol.errors import OllieError
from protocol.system import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")

_POLL_SECONDS = 0.1


def is_foreign_service() -> bool:
    """Return whether $OLLIE_ADDR names a service other than the one that this user's commands start and stop."""
    address = os.environ.get("OLLIE_ADDR", "").removeprefix("unix!")
    return bool(address) and os.path.realpath(address) != os.path.realpath(paths.runtime("9p"))


def connect() -> NinePClient:
    """Connect to the service. Start it if it is down, and restart it if it is idle and older than this client.

    A foreign service is never started or restarted.
    """
    outdated = None
    try:
        tree = NinePClient()
        if is_foreign_service() or _parse_release(tree.read("version")) >= _parse_release(__version__):
            return tree
        outdated = tree
    except DisconnectedError as error:
        if is_foreign_service():
            raise OllieError(f"{error.cause}; start that one, or unset OLLIE_ADDR to use your own") from None

    from gateway9p.client import launch

    if outdated:
        return launch.restart_if_idle(outdated)
    with launch.LifecycleLock():
        return launch.start()


def reconnect() -> NinePClient:
    """Connect again after a lost connection. A service that crashed is restarted; one that was stopped is not."""
    from gateway9p.client import launch

    if is_foreign_service():
        return _wait_for_service(launch.START_TIMEOUT)
    with launch.LifecycleLock():
        return launch.start(unless_stopped=True)


class ServiceConnection:
    """A connection that is replaced when it is lost. `dial` makes the first one, and `redial` each later one."""

    def __init__(
        self, dial: "Callable[[], NinePClient]" = connect, redial: "Callable[[], NinePClient]" = reconnect
    ) -> None:
        self._tree = dial()
        self._redial = redial

    def __enter__(self) -> "ServiceConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self._tree.close()

    def call_retrying(self, operation: "Callable[[NinePClient], T]") -> "T":
        """Return `operation(tree)`, running it again after each lost connection. It must be idempotent."""
        while True:
            try:
                return operation(self._tree)
            except DisconnectedError:
                self.reconnect()

    def reconnect(self) -> None:
        """Close the current connection and make a new one."""
        self._tree.close()
        self._tree = self._redial()


def call_now(operation: "Callable[[NinePClient], T]") -> "T":
    """Run an idempotent operation that the user asked for, starting the service if it is down.

    The operation gets a connection of its own, so it waits for no other.
    """
    with ServiceConnection() as connection:
        return connection.call_retrying(operation)


def call_when_up(operation: "Callable[[NinePClient], T]") -> "T":
    """Run an idempotent background operation. If the service is down, wait for it instead of starting it."""
    with ServiceConnection(dial=_wait_for_service, redial=_wait_for_service) as connection:
        return connection.call_retrying(operation)


def _wait_for_service(timeout: float = float("inf")) -> NinePClient:
    deadline = time.monotonic() + timeout
    while not (tree := try_connect()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return tree or NinePClient()  # The last attempt raises its error.


def _parse_release(version: str) -> list[int]:
    """Return the numbers of a version without any suffix, so that 1.2.0rc1 counts as 1.2.0."""
    release = re.split(r"[^\d.]", version)[0]
    return [int(part) for part in release.split(".") if part]
