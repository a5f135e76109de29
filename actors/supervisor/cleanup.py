"""The supervisor adopts whatever its descendants leave behind, so that nothing outlives the service."""

import asyncio
import contextlib
import ctypes
import fcntl
import logging
import os
import signal
import time
from collections.abc import Callable

import zmq

from actors.supervisor.router import Router
from protocol.system import paths, service, tool_marker

PR_SET_CHILD_SUBREAPER = 36


def adopt() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children() -> list[int]:
    found, me = [], os.getpid()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == me:
                found.append(int(pid))
    return found


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def kill_stray_tools() -> None:
    """A tool becomes our child only if its launcher is gone. Its own children follow when it dies."""
    reap()
    for pid in children():
        with contextlib.suppress(OSError):
            if tool_marker.read(pid) < tool_marker.own_limit():
                os.kill(pid, signal.SIGKILL)


def kill_all(spare: int | None) -> None:
    deadline = time.monotonic() + 5
    while (left := set(children()) - {spare}) and time.monotonic() < deadline:
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
        reap()


# What the service does when its runtime directory is deleted, as it may be at logout. No client can find it then.


log = logging.getLogger(__name__)


async def outlast(router: Router, at_work: Callable[[], bool]) -> None:
    """Return when the directory is gone, and the work is done or the owner has started or stopped the service."""
    lock = paths.runtime(service.SUPERVISOR)
    await _deletion(lock)
    log.warning("%s has been deleted, so the service will end when its work is done", lock)
    with contextlib.suppress(OSError, zmq.ZMQError):  # Actors that have yet to start need a way to the bus.
        state = os.open(paths.make_private_dir(paths.state()), os.O_RDONLY)
        router.bind(f"ipc:///proc/{os.getpid()}/fd/{state}/bus")  # The real path may be too long for a socket.
    while at_work() and not os.path.exists(lock) and service.read_note(service.STOPPED) is None:
        await asyncio.sleep(0.2)


async def _deletion(path: str) -> None:
    loop, news, ours = asyncio.get_running_loop(), asyncio.Event(), os.stat(path)

    def notice(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(news.set)

    signal.signal(signal.SIGIO, notice)  # Not the loop's handler, which ends with it: by default this signal kills.
    with contextlib.suppress(OSError):  # A kernel can be built without these notices.
        fcntl.fcntl(os.open(os.path.dirname(path), os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)
    with contextlib.suppress(OSError):
        while os.path.samestat(ours, os.stat(path)):
            await news.wait()
            news.clear()
