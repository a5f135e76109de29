"""`ollie usage`: prints tokens and cost, from the tree's `metrics` file."""

from argparse import ArgumentParser

from gateway9p.client import connect
from gateway9p.client.conversation import format_request
from gateway9p.client.ninep import DisconnectedError
from gateway9p.client.refs import parse_pairs
from gateway9p.frontends import console
from protocol.errors import ConfigError, OllieError
from protocol.text import parse_rows, truncate_line

_COUNT_COLUMNS = {"requests": "REQUESTS", "input_tokens": "IN", "cached_tokens": "CACHED", "output_tokens": "OUT"}
"""The heading for each count in `metrics`."""
_LABEL_WIDTH = 60


def usage(parser: ArgumentParser, argv: list[str]) -> None:
    """Print a row for each day, model or session, and then the total."""
    parser.epilog = "Costs are in dollars, from list prices unless the provider reports them. IN includes CACHED."
    parser.add_argument("--by", choices=("day", "model", "session"), default="day", help="a line for each (day)")
    parser.add_argument("--since", metavar="DATE", help="leave out what is older, such as 2026-01-31")
    args = parser.parse_args(argv)

    tree = connect.connect()
    try:
        keys, *groups = parse_rows(tree.rdwr("metrics", format_request(by=args.by, since=args.since)))
        total = parse_pairs(tree.rdwr("metrics", format_request(by="", since=args.since)))
    except DisconnectedError:
        raise
    except OllieError as error:
        raise ConfigError(error) from None  # The service refused the options, so this is a usage error.
    if not groups:
        console.warn("no model has been asked anything in that time")
        return

    rows = [[args.by.upper(), *_COUNT_COLUMNS.values(), "COST"]]
    for group in groups:
        metrics = dict(zip(keys, group, strict=True))
        rows.append(_format_row(metrics[args.by], metrics))
    rows.append(_format_row("total", total))
    print(console.format_table(rows))


def _format_row(label: str, metrics: dict[str, str]) -> list[str]:
    counts = [f"{int(metrics[key]):,}" for key in _COUNT_COLUMNS]
    return [truncate_line(label, _LABEL_WIDTH), *counts, _format_cost(metrics)]


def _format_cost(metrics: dict[str, str]) -> str:
    known_cost = float(metrics["known_cost"])
    if metrics["cost"] != "unknown":
        return f"{known_cost:.4f}"
    return f"{known_cost:.4f} + unknown" if known_cost else "unknown"
