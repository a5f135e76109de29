"""Entry points of the installed commands.

Projects have folders called `protocol` or `actors` too, and `PYTHONPATH=.` is common, so the
commands move PYTHONPATH to the end of the import path before they import anything of Ollie's.
"""

import os
import sys


def _demote_pythonpath() -> None:
    """Move the entries of PYTHONPATH to the end of the import path, except those of this installation.

    They are not removed, because Python lists a path only once, and it may be the one that an editable install adds.
    """
    own_directory = os.path.dirname(os.path.abspath(__file__))
    user_entries = {os.path.abspath(entry) for entry in os.environ["PYTHONPATH"].split(":")} - {own_directory}
    library_prefixes = (sys.prefix + "/lib", sys.base_prefix + "/lib")
    trusted = [entry for entry in sys.path if entry not in user_entries or entry.startswith(library_prefixes)]
    sys.path[:] = trusted + [entry for entry in sys.path if entry not in trusted]


def _run_main(module: str) -> object:
    if os.environ.get("PYTHONPATH") and not sys.flags.ignore_environment:
        _demote_pythonpath()
    return __import__(module, fromlist=["main"]).main()


def o() -> object:
    """Run `o`, the short forms of the file tree."""
    return _run_main("gateway9p.frontends.cli.o")


def ollie() -> object:
    """Run `ollie`, the main command."""
    return _run_main("gateway9p.frontends.cli.ollie")


def ollie_9p() -> object:
    """Run `ollie-9p`, the raw client of the file tree."""
    return _run_main("gateway9p.frontends.cli.ollie_9p")


def ollie_tool() -> object:
    """Run `ollie-tool`, which runs a shipped tool."""
    return _run_main("toolhost.tools")


def olliesrv() -> object:
    """Run `olliesrv`, the service's supervisor."""
    return _run_main("actors.supervisor.__main__")
