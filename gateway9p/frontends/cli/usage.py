"""`ollie usage`."""

from argparse import ArgumentParser

from gateway9p.client import connect, conversation
from gateway9p.client.ninep import Disconnected
from gateway9p.client.rows import pairs_in
from gateway9p.frontends import console
from protocol.errors import ConfigError, OllieError
from protocol.text import parse_rows, truncate_line


def usage(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "Costs are in dollars, from list prices unless the provider reports them. IN includes CACHED."
    parser.add_argument("--by", choices=("day", "model", "session"), default="day", help="a line for each (day)")
    parser.add_argument("--since", metavar="DATE", help="leave out what is older, such as 2026-01-31")
    chosen, tree = parser.parse_args(words), connect.connect()
    try:
        head, *groups = parse_rows(tree.rdwr("metrics", conversation.request(by=chosen.by, since=chosen.since)))
        overall = tree.rdwr("metrics", conversation.request(by="", since=chosen.since))
    except Disconnected:
        raise
    except OllieError as error:
        raise ConfigError(error) from None
    if not groups:
        console.warn("no model has been asked anything in that time")
        return
    total = pairs_in(overall) | {chosen.by: "total"}
    lines = [_cells(group[chosen.by], group) for group in [*(dict(zip(head, g, strict=True)) for g in groups), total]]
    print(console.table([[chosen.by.upper(), "REQUESTS", "IN", "CACHED", "OUT", "COST"], *lines]))


def _cells(name: str, group: dict[str, str]) -> list[str]:
    known = float(group["known_cost"])
    cost = f"{known:.4f}" if group["cost"] != "unknown" else f"{known:.4f} + unknown" if known else "unknown"
    counts = (f"{int(group[key]):,}" for key in ("requests", "input_tokens", "cached_tokens", "output_tokens"))
    return [truncate_line(name, 60), *counts, cost]
