"""start, stop, restart, serve and status."""

import json
import os
from argparse import ArgumentParser

from gateway9p.client import connect, launch, ninep
from gateway9p.client.ninep import answering
from gateway9p.frontends import console
from protocol.errors import ConfigError
from protocol.system import paths, service
from protocol.text import parse_rows


def start(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "It does nothing if the service is up. `ollie run` starts it too."
    parser.parse_args(words)
    connect.connect()


def stop(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "Nothing is lost: running tools are ended, and their turns go on at the next start."
    parser.parse_args(words)
    _insist_on_own_service()
    with launch.OneAtATime():
        launch.stop()


def restart(parser: ArgumentParser, words: list[str]) -> None:
    from protocol.config import limits  # Slow to import, and the other commands here do without.

    parser.epilog = "Needed after a change to ollie.conf. The other files are read again as they change."
    parser.parse_args(words)
    _insist_on_own_service()
    limits.load()  # A slip in ollie.conf must not cost the service that is running.
    with launch.OneAtATime():
        launch.stop()
        launch.start()


def _insist_on_own_service() -> None:
    if connect.foreign():
        raise ConfigError(
            "OLLIE_ADDR names another service than your own; unset it, "
            "or stop that service with `echo kill | ollie-9p write ctl`"
        )


def serve(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = f"SIGTERM or SIGINT stops it. There is a systemd user unit in\n{paths.shipped('deploy')}."
    parser.parse_args(words)
    os.execv(service.SUPERVISORD_COMMAND[0], service.SUPERVISORD_COMMAND)


def status(parser: ArgumentParser, words: list[str]) -> int:
    parser.add_argument("--json", action="store_true", help="print running, address, events, version and pid as JSON")
    as_json = parser.parse_args(words).json
    tree = answering()
    facts: dict[str, object] = {"running": bool(tree), "address": ninep.address()}
    beside = os.path.join(os.path.dirname(os.path.realpath(ninep.address().removeprefix("unix!"))), "events")
    facts["events"] = f"ipc://{beside if connect.foreign() else paths.socket('events')}"
    if tree:
        actors = parse_rows(tree.read("actors"))
        facts["version"] = tree.read("version").strip()
        facts["pid"] = next(int(pid) for role, _, pid, *_ in actors if role == "supervisor")
        facts["actors"] = len(actors)
    if as_json:
        print(json.dumps(facts))
    elif tree:
        print("up\n" + console.table([[key, str(value)] for key, value in facts.items() if key != "running"]))
    else:
        print("down; `ollie start` starts it")
    return 0 if tree else console.FAILED
