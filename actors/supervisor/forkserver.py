"""The fork server: a process that imports the actors' code once, and then forks each actor.

A fork is far quicker than a new interpreter, and the actors share this process's pages. It must stay single-threaded,
so it has no ZeroMQ context and no running event loop when it forks.
"""

import contextlib
import ctypes
import fnmatch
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

from actors.supervisor import lifeline
from actors.supervisor.roles import ROLES, role_name, role_of
from protocol.bus import Bus, answer_decoder
from protocol.config import backends, files, profiles, sandbox
from protocol.errors import OllieError
from protocol.messages import Request
from protocol.system import logs, paths

log = logging.getLogger("actors.supervisor.forkserver")  # `__name__` is "__main__" here.

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_MAX_REPORT_CHARS = 2000
_prctl = ctypes.CDLL(None).prctl


def main() -> None:
    """Fork an actor for each request on standard input, until the supervisor closes that socket."""
    os.setsid()  # Done here, because not every build of Python can ask posix_spawn for it.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # If it is frozen, it will not see the EOF.
    gc.disable()
    warm_up()
    logs.setup("forkserver")

    decode_request = msgspec.msgpack.Decoder(lifeline.ForkRequest).decode
    supervisor = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the actors.
    gc.freeze()  # Otherwise each actor's collector would write to, and so copy, every shared page.

    while True:
        data, fds, _, _ = socket.recv_fds(supervisor, lifeline.MAX_PACKET_BYTES, maxfds=1)
        if not data:
            return
        with socket.socket(fileno=fds[0]) as lifeline_socket:
            lifeline_socket.set_inheritable(False)
            try:
                pid = os.fork()
            except OSError as error:
                lifeline.send_report(lifeline_socket, lifeline.ForkFailed(f"fork: {error.strerror}"))
                continue
            if pid == 0:
                supervisor.close()
                _run_actor(decode_request(data), lifeline_socket)
            lifeline.send_report(lifeline_socket, lifeline.ActorStarted(pid))


def warm_up() -> None:
    """Do the work that each actor would otherwise repeat, so that they share the memory that it takes.

    Nothing here may read the user's configuration: the tool host is a copy of this process, and must hold no key.
    """
    for role in ROLES.values():
        if role.preload:
            importlib.import_module(role.module)
    for role in ROLES.values():
        for module in role.warm_up:
            importlib.import_module(module).warm_up()
    uvloop.new_event_loop().close()
    _build_decoders()
    _warm_up_config_parsers()


def _build_decoders() -> None:
    """Build a decoder for every struct. msgspec reads a struct's annotations once, and caches that on the class."""
    for struct in _all_subclasses(msgspec.Struct):
        with contextlib.suppress(TypeError, NameError):  # Some structs are never decoded, and cannot be.
            msgspec.msgpack.Decoder(struct)
    for request in Request.__subclasses__():
        answer_decoder(request)


def _all_subclasses(base: type[msgspec.Struct]) -> Iterator[type[msgspec.Struct]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _all_subclasses(subclass)


def _warm_up_config_parsers() -> None:
    """Parse shipped and made-up configuration, which fills caches, loads a codec and compiles regular expressions."""
    sandbox.matching_names(["LC_ALL"], sandbox.shipped().env)
    default_profile = files.load(paths.shipped("data", "agents", "default.json"), profiles.parse)
    for model_pattern in default_profile.model_tools:
        fnmatch.fnmatchcase("", model_pattern.lower())
    backends.with_setting("", "[x]\nurl = http://localhost/v1\nkey = x\n", "x", "context", "8192")


def _run_actor(request: lifeline.ForkRequest, lifeline_socket: socket.socket) -> Never:
    """Run an actor in the forked process. If it raises, report that to the supervisor before exiting."""
    try:
        lifeline.attach(lifeline_socket)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _prctl(_PR_SET_NAME, f"ollie-{role_name(request.address)}".encode(), 0, 0, 0)
        logs.set_actor(request.address)
        gc.enable()
        uvloop.new_event_loop().run_until_complete(_actor_main(request))
    except OllieError as error:
        text = str(error)[:_MAX_REPORT_CHARS]
        lifeline.send_report(lifeline_socket, lifeline.ActorFailed(type(error).__name__, text))
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # After a MemoryError they hold the memory that a report needs.
        log.exception("crashed")
        text = f"{type(error).__name__}: {error}"[:_MAX_REPORT_CHARS]
        lifeline.send_report(lifeline_socket, lifeline.ActorCrashed(text))
    finally:
        os._exit(1)


async def _actor_main(request: lifeline.ForkRequest) -> None:
    bus = Bus.connect(request.address, request.limits, request.endpoint, request.secret)
    module = importlib.import_module(role_of(request.address).module)
    await module.main(bus)


if __name__ == "__main__":
    main()
