"""`ollie jobs`: lists the jobs, as a table or as JSON."""

import os
import sys
from argparse import ArgumentParser

from gateway9p.client import connect
from gateway9p.client.jobs import JobRow, list_jobs
from gateway9p.frontends import console
from gateway9p.frontends.job_list.table import EMPTY_NOTICE, JobTable, Line
from protocol.errors import ConfigError

_EPILOG = """\
Those that need you come first. A job is working, waiting (it goes on by itself), needs-you, paused,
done, failed or stopped. Below each is its last answer, its error, or what it waits for."""
_DEFAULT_WIDTH = 80
_MIN_ENDED_JOBS = 5
_STYLE_CODES = {"bold": 1, "dim": 2, "ansired": 31, "ansigreen": 32, "ansiyellow": 33, "ansicyan": 36}
_JSON_FIELDS = (
    *("name", "id", "state", "detail", "cwd", "branch", "cost", "updated"),
    *("reason", "remote", "project", "changed", "changed_incomplete", "running"),
)


def jobs(parser: ArgumentParser, argv: list[str]) -> None:
    """Print the jobs in the form that the options ask for."""
    parser.epilog = _EPILOG
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print an object to a line")
    forms.add_argument("-w", "--watch", action="store_true", help="a live list, in which you answer, review and merge")
    parser.add_argument("-a", "--all", action="store_true", help="on a terminal, list even old jobs that do not fit")
    args = parser.parse_args(argv)

    if args.watch:
        _watch()
        return
    rows = connect.call_now(list_jobs)
    if args.json:
        _print_json(rows)
    elif rows:
        _print_table(rows, show_all=args.all)
    else:
        console.warn(EMPTY_NOTICE)


def _watch() -> None:
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise ConfigError(
            "--watch needs a terminal that can move the cursor; a script can `ollie watch 'session.*.job'`"
        )
    import asyncio

    from gateway9p.frontends.job_list.app import JobList

    connect.connect().close()  # The list waits for a service that is down, and does not start it.
    asyncio.run(JobList().run())


def _print_json(rows: list[JobRow]) -> None:
    import json

    lines = [json.dumps({field: getattr(job, field) for field in _JSON_FIELDS}) + "\n" for job in rows]
    print("".join(lines), end="")


def _print_table(rows: list[JobRow], show_all: bool) -> None:
    """Print the table. On a terminal, old jobs are left out, or they would push the urgent ones off the screen."""
    is_terminal = sys.stdout.isatty()
    width, height = os.get_terminal_size() if is_terminal else (0, 0)
    shown = rows
    if height and not show_all:
        unfinished = sum(not job.has_ended for job in rows)
        shown = rows[: max((height - 3) // 2, unfinished + _MIN_ENDED_JOBS)]

    table = JobTable(shown, width or _DEFAULT_WIDTH)
    lines = [table.format_header(), *(line for job in shown for line in table.format_job(job))]
    if len(shown) < len(rows):
        lines.append([("dim", f"and {len(rows) - len(shown):,} older; `ollie jobs --all` lists them")])
    use_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print("\n".join(_render(line, use_colour) for line in lines))


def _render(line: Line, use_colour: bool) -> str:
    return "".join(
        f"\x1b[{_STYLE_CODES[style]}m{text}\x1b[0m" if style and use_colour else text for style, text in line
    )
