"""Imports everything once, then forks actors: far quicker than new interpreters, and they share its pages.

It stays single-threaded, so there is no ZeroMQ context and no event loop here before the fork.
"""

import contextlib
import gc
import importlib
import logging
import os
import signal
import socket
import traceback
from collections.abc import Iterator
from typing import Never

import msgspec
import uvloop

from actors import backends
from actors.supervisor import lifeline
from actors.supervisor.roles import ROLES, role_of
from protocol import bus
from protocol.bus import Bus
from protocol.config import backends as backends_conf
from protocol.config import files, profiles, sandbox
from protocol.errors import OllieError
from protocol.messages import Request
from protocol.system import logs, paths

# Work that every actor would otherwise do for itself. Done before the fork, its memory is shared.
#
# None of it reads the user's configuration: the tool host is a copy of this process, and must hold no key.


def warm_up() -> None:
    for role in ROLES.values():
        if role.common:
            importlib.import_module(role.module)
    backends.warm_up()
    _build_decoders()
    _rehearse_configuration()


def _build_decoders() -> None:
    """msgspec studies a struct's annotations at its first decoding, and keeps the outcome on the class."""
    for struct in _descendants(msgspec.Struct):
        with contextlib.suppress(TypeError, NameError):  # Some are never decoded, and cannot be.
            msgspec.msgpack.Decoder(struct)
    for request in Request.__subclasses__():
        bus.answer_decoder(request)


def _descendants(kind: type[msgspec.Struct]) -> Iterator[type[msgspec.Struct]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _rehearse_configuration() -> None:
    """This parses what is shipped, loads a codec and compiles regular expressions."""
    sandbox.matching_names(["LC_ALL"], sandbox.shipped().env)
    files.load(paths.shipped("data", "agents", "default.json"), profiles.parse)
    backends_conf.with_setting("", "[x]\nurl = http://localhost/v1\nkey = x\n", "x", "context", "8192")


log = logging.getLogger("actors.supervisor.forkserver")


async def act(order: lifeline.Order) -> None:
    bus = Bus.connect(order.address, order.limits, order.endpoint, order.secret)
    await importlib.import_module(ROLES[role_of(order.address)].module).main(bus)


def become(order: lifeline.Order, line: socket.socket) -> Never:
    try:
        lifeline.tie(line)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with open("/proc/self/comm", "w") as name:
            name.write(f"ollie-{role_of(order.address)}")
        logs.set_actor(order.address)
        gc.enable()
        uvloop.new_event_loop().run_until_complete(act(order))
    except OllieError as error:
        lifeline.say(line, lifeline.Refused(type(error).__name__, str(error)[:2000]))
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # After a MemoryError they hold the memory that a report needs.
        log.exception("crashed")
        lifeline.say(line, lifeline.Crashed(f"{type(error).__name__}: {error}"[:2000]))
    finally:
        os._exit(1)


def main() -> None:
    os.setsid()  # Here, since not every build of Python can ask posix_spawn for it.
    gc.disable()
    warm_up()
    logs.setup("forkserver")
    decode = msgspec.msgpack.Decoder(lifeline.Order).decode
    link = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # Or each actor's collector would write to, and so copy, every shared page.
    while True:
        order, fds, _, _ = socket.recv_fds(link, 1 << 16, 1)
        if not order:
            return
        with socket.socket(fileno=fds[0]) as line:
            line.set_inheritable(False)
            if os.fork() == 0:
                link.close()
                become(decode(order), line)


if __name__ == "__main__":
    main()
