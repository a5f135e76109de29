"""`ollie export`: prints a conversation as Markdown. `export_markdown` renders its blocks."""

import json
import sys
from argparse import ArgumentParser

from gateway9p.client import connect
from gateway9p.frontends.cli import o_places
from gateway9p.frontends.cli.export_markdown import format_block, format_heading

_EPILOG = """\
It has the prompts, answers, tool calls, results and notices of each top-level agent, and so whatever
the tools printed. Read it before you share it.

example: ollie export fix-flaky-login-test > conversation.md"""


def export(parser: ArgumentParser, argv: list[str]) -> None:
    """Print all that a job's agents, or one of them, have said and done so far."""
    parser.epilog = _EPILOG
    parser.add_argument("session", metavar="NAME", help="a job's name or id, or NAME/AGENT for one of its agents")
    place = parser.parse_args(argv).session
    if not place:
        parser.error("the name is empty; is a variable unset?")

    tree = connect.connect()
    ref = o_places.resolve(tree, place)
    agents = [ref] if ref.agent else [agent.ref for agent in ref.list_top_agents(tree)]
    if not agents:
        sys.stdout.write(format_heading(1, ref.read_name(tree)))
    for agent in agents:
        named = agent if len(agents) > 1 else ref
        sys.stdout.write(format_heading(1, named.read_name(tree)))
        with tree.open(f"{agent.path}log.raw") as log:
            for line in log.lines():
                sys.stdout.write(format_block(json.loads(line)))
