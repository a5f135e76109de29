"""The subcommands that manage the service: `start`, `stop`, `restart`, `serve` and `status`."""

import contextlib
import json
import os
from argparse import ArgumentParser
from collections import Counter

from gateway9p.client import connect, launch, ninep
from gateway9p.client.jobs import list_job_states
from gateway9p.client.refs import list_sessions
from gateway9p.frontends import console
from gateway9p.frontends.cli.sessions import print_waits
from gateway9p.frontends.job_list.table import format_counts
from protocol.errors import ConfigError
from protocol.system import paths, service
from protocol.text import parse_rows

_STATUS_TIMEOUT = 6


def start(parser: ArgumentParser, argv: list[str]) -> None:
    """Start the service if it is down, and return when it answers."""
    parser.epilog = "It does nothing if the service is up. `ollie run` starts it too."
    parser.parse_args(argv)
    connect.connect()


def stop(parser: ArgumentParser, argv: list[str]) -> None:
    """Stop the service, and return when none of its processes is left."""
    parser.epilog = "Nothing is lost: running tools are ended, and their turns go on at the next start."
    parser.parse_args(argv)
    _require_own_service()
    with launch.LifecycleLock():
        launch.stop()


def restart(parser: ArgumentParser, argv: list[str]) -> None:
    """Stop the service and start it again, unless ollie.conf is invalid."""
    from protocol.config import limits  # It is slow to import, and the other subcommands here do not need it.

    parser.epilog = "Needed after a change to ollie.conf. The other files are read again as they change."
    parser.parse_args(argv)
    _require_own_service()
    limits.load()  # Fail now, so that a mistake in ollie.conf does not take down the running service.
    with launch.LifecycleLock():
        launch.stop()
        launch.start()


def serve(parser: ArgumentParser, argv: list[str]) -> None:
    """Replace this process with supervisord, which runs the service in the foreground."""
    parser.epilog = f"SIGTERM or SIGINT stops it. There is a systemd user unit in\n{paths.shipped('deploy')}."
    parser.parse_args(argv)
    os.execv(service.SUPERVISORD_COMMAND[0], service.SUPERVISORD_COMMAND)


def status(parser: ArgumentParser, argv: list[str]) -> int:
    """Print whether the service is up and where it listens. Fail if it is down, or does not answer."""
    parser.add_argument("--json", action="store_true", help="print running, address, events, version and pid as JSON")
    args = parser.parse_args(argv)

    info: dict[str, object] = {
        "running": False,
        "address": ninep.default_address(),
        "events": f"ipc://{_events_socket()}",
    }
    waiting = []
    job_states: list[str] = []
    try:
        tree = ninep.NinePClient(timeout=_STATUS_TIMEOUT)
        tree.timeout = _STATUS_TIMEOUT
        info |= _describe_service(tree)
        waiting = [session for session in list_sessions(tree) if session.wait_reason]
        with contextlib.suppress(ninep.NotAnsweringError):  # The first listing of a large store reads all of it.
            job_states += list_job_states(tree).values()
    except ninep.NotAnsweringError as error:
        info["error"] = str(error)
    except ninep.DisconnectedError:
        pass

    if args.json:
        if info["running"]:
            info["waiting"] = [
                {"session": session.name, "reason": session.wait_reason, "detail": session.wait_detail}
                for session in waiting
            ]
            info["jobs"] = Counter(job_states)
        print(json.dumps(info))
    elif "error" in info:
        print(f"not answering\n{info['error']}")
    elif info["running"]:
        print("up\n" + console.format_table([[key, str(value)] for key, value in info.items() if key != "running"]))
        if job_states:
            print(f"\n{format_counts(job_states)}; `ollie jobs` lists them")
        print_waits(waiting)
    else:
        print("down; `ollie start` starts it")
    return 0 if info["running"] and "error" not in info else console.EXIT_FAILED


def _describe_service(tree: ninep.NinePClient) -> dict[str, object]:
    """Return what a running service says about itself."""
    actors = parse_rows(tree.read("actors"))
    return {
        "running": True,
        "version": tree.read("version").strip(),
        "pid": next(int(pid) for role, _, pid, *_ in actors if role == "supervisor"),
        "actors": len(actors),
    }


def _events_socket() -> str:
    """Return the path of the events socket. A foreign service has it beside its 9P socket."""
    if not connect.is_foreign_service():
        return paths.socket("events")
    ninep_socket = os.path.realpath(ninep.default_address().removeprefix("unix!"))
    return os.path.join(os.path.dirname(ninep_socket), "events")


def _require_own_service() -> None:
    if connect.is_foreign_service():
        raise ConfigError(
            "OLLIE_ADDR names another service than your own; unset it, "
            "or stop that service with `echo kill | ollie-9p write ctl`"
        )
