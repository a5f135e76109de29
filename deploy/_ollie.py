"""Entry points of the installed commands.

Projects have folders called `protocol` or `actors` too, and `PYTHONPATH=.` is common, so the
commands move PYTHONPATH to the end of the import path before they import anything of Ollie's.
"""

import os
import sys


def _run(module: str) -> object:
    if os.environ.get("PYTHONPATH") and not sys.flags.ignore_environment:
        home = os.path.dirname(os.path.abspath(__file__))
        foreign = {os.path.abspath(entry) for entry in os.environ["PYTHONPATH"].split(":")} - {home}
        kept = (sys.prefix + "/lib", sys.base_prefix + "/lib")
        first = [entry for entry in sys.path if entry not in foreign or entry.startswith(kept)]
        # Last, not gone: Python lists a path once, and it may be the one that an editable install adds.
        sys.path[:] = first + [entry for entry in sys.path if entry not in first]
    return __import__(module, fromlist=["main"]).main()


def o() -> object:
    return _run("gateway9p.frontends.cli.o")


def ollie() -> object:
    return _run("gateway9p.frontends.cli.ollie")


def ollie_9p() -> object:
    return _run("gateway9p.frontends.cli.ollie_9p")


def ollie_tool() -> object:
    return _run("toolhost.tools")


def olliesrv() -> object:
    return _run("actors.supervisor.__main__")
