"""Handles the deletion of the runtime directory, as can happen at logout.

The sockets are in that directory, so no client can reach the service afterwards. It finishes its work and exits.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import signal
from collections.abc import Callable

import zmq

from actors.supervisor.router import Router
from protocol.system import paths, service

log = logging.getLogger(__name__)


async def wait_deleted() -> None:
    """Return when the supervisor's lock file has been deleted or replaced."""
    lock_path = paths.runtime(service.SUPERVISOR)
    loop = asyncio.get_running_loop()
    file_deleted = asyncio.Event()
    original = os.stat(lock_path)

    def on_sigio(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(file_deleted.set)

    # Not `loop.add_signal_handler`: that handler ends with the loop, and by default SIGIO kills the process.
    signal.signal(signal.SIGIO, on_sigio)
    with contextlib.suppress(OSError):  # A kernel can be built without dnotify.
        directory = os.open(os.path.dirname(lock_path), os.O_RDONLY)
        fcntl.fcntl(directory, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)

    with contextlib.suppress(OSError):
        while os.path.samestat(original, os.stat(lock_path)):
            await file_deleted.wait()
            file_deleted.clear()


async def finish_work(router: Router, has_work: Callable[[], bool]) -> None:
    """Return when the work is done, or when the owner has started another service or has stopped this one."""
    lock_path = paths.runtime(service.SUPERVISOR)
    log.warning("%s has been deleted, so the service will end when its work is done", lock_path)

    # Actors that have yet to start need a socket for the bus, so bind one in the state directory.
    # Name it through /proc, because its real path may be too long for a socket address.
    with contextlib.suppress(OSError, zmq.ZMQError):
        state_dir = os.open(paths.make_private_dir(paths.state()), os.O_RDONLY)
        router.bind(f"ipc:///proc/{os.getpid()}/fd/{state_dir}/bus")

    while has_work() and not os.path.exists(lock_path) and service.read_note(service.STOPPED) is None:
        await asyncio.sleep(0.2)
