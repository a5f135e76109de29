"""The targets, and the table that holds the figures against them."""

from typing import NamedTuple


class Row(NamedTuple):
    label: str
    figure: str
    unit: str
    limit: float
    against: str = "the best peer"
    """Or one peer, or another figure of Ollie's. With none, the limit is in the row's unit."""


ROWS = [
    Row("One-shot run, service warm", "warm", "ms", 0.5),
    Row("One-shot run, service down", "cold", "ms", 2, "pi"),
    Row("A tool round (`true`)", "round", "ms", 1),
    Row("The round at step 300", "step 300", "ms", 1),
    Row("The same, against step 20", "step 300", "ms", 1.5, "step 20"),
    Row("A `file_read` round", "read", "ms", 1.5, "shell"),
    Row("A `file_edit` round", "edit", "ms", 1.5, "shell"),
    Row("Memory (PSS), one job", "one job", "MiB", 1),
    Row("Memory for each of 8 jobs", "eight jobs", "MiB", 1),
    Row("100 live agents", "agents", "MiB", 1000, ""),
    Row("First request, `driver` profile", "driver", "bytes", 1),
    Row("First request, `default` profile", "default", "bytes", 11_125, ""),
    Row("20,000 deltas, to a reader of `chat`", "deltas", "ms", 1000, ""),
    Row("200,000 deltas", "more deltas", "ms", 12, "deltas"),
]


def show(figures, names):
    """`figures[figure][program]` is a median. Returns whether any target was missed."""
    lines = [["Measure", *names, "Ratio", "Target", "Met"]]
    for row in ROWS:
        if taken := figures.get(row.figure):
            cells = [_amount(taken[name], row.unit) if name in taken else "" for name in names]
            lines.append([row.label, *cells, *_verdict(row, figures)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    return any(line[-1] == "NO" for line in lines)


def _verdict(row, figures):
    peers = dict(figures[row.figure])
    ours = peers.pop("ollie", None)
    target = f"under {row.limit:g}" if row.against else f"under {_amount(row.limit, row.unit)}"
    if row.against == "the best peer":
        name = min(peers, key=peers.get, default="")
    else:
        name = row.against
    if name in figures and ours:
        base = figures[name]["ollie"]
        name = f"our {_amount(base, row.unit)}"
    else:
        base = peers.get(name) if row.against else 1
    if not (ours and base):
        return "", target, ""
    ratio = f"{ours / base:.2f} of {name}" if row.against else ""
    return ratio, target, "yes" if ours / base < row.limit else "NO"


def _amount(value, unit):
    return f"{value:,.{1 if value < 100 else 0}f} {unit}"
