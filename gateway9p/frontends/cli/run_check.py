"""The options of `ollie run` that say what a job must pass to be done: `--check` and `--output-schema`."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from gateway9p.frontends.cli.options import parse_duration
from protocol.errors import ConfigError
from protocol.text import replace_surrogates

_MAX_TRIES = 1000
_MAX_TIMEOUT_DAYS = 100
_COMMAND_KEYS = ("cmd", "tries", "timeout")
"""What a job keeps of its check from one run to the next. A schema is for one run's output."""


def add_check_options(parser: ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    choices = parser.add_mutually_exclusive_group()
    choices.add_argument("--check", metavar="CMD", help="the job is done only when this passes in its sandbox")
    choices.add_argument("--no-check", action="store_true", help="drop the check of the job that is continued")
    add("--check-tries", metavar="N", type=_parse_tries, help="how often a failure goes back to the model (5)")
    add("--check-timeout", metavar="TIME", type=_parse_timeout, help="how long one run of the check may take (2h)")
    add("--output-schema", metavar="FILE", help="print JSON that fits this JSON Schema")


def finish_check_options(parser: ArgumentParser, args: Namespace) -> None:
    """Validate the options, and add `args.check_fields`: what they give of the option `check` of `turn`."""
    if args.check is not None and not args.check.strip():
        parser.error("--check needs a command; is a variable unset?")
    if args.check and replace_surrogates(args.check) != args.check:
        parser.error("the command of --check is not UTF-8; put it in a script, and name that")
    fields = {
        "cmd": "" if args.no_check else args.check,
        "tries": args.check_tries,
        "timeout": args.check_timeout,
        "schema": None if args.output_schema is None else _load_schema(args.output_schema),
    }
    args.check_fields = {key: value for key, value in fields.items() if value is not None}
    if args.workflow and args.check_fields:
        parser.error("a workflow decides when its goal is met; leave out --workflow, or --check and --output-schema")


def build_check(given: dict[str, object], stored: str) -> dict[str, object] | None:
    """Return the option `check` of `turn`, if one is needed. `stored` is the text of the session's `check` file."""
    earlier = json.loads(stored) if stored else {}
    kept = {key: earlier[key] for key in _COMMAND_KEYS} if earlier.get("cmd") and "cmd" not in given else {}
    check = kept | given
    if check.get("cmd") or check.get("schema"):
        return check
    if "tries" in given or "timeout" in given:
        raise ConfigError("this job has no check for --check-tries or --check-timeout; add --check CMD")
    return {} if stored else None


def _parse_tries(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= _MAX_TRIES):
        raise ArgumentTypeError(f"expected a whole number from 0 to {_MAX_TRIES}")
    return int(text)


def _parse_timeout(text: str) -> float:
    seconds = parse_duration(text)
    if not 0 < seconds <= _MAX_TIMEOUT_DAYS * 86400:
        raise ArgumentTypeError(f"expected a time above 0, and of at most {_MAX_TIMEOUT_DAYS}d")
    return seconds


def _load_schema(path: str) -> str:
    # Both are slow to import.
    from gateway9p.frontends.check.schema import AnswerSchema
    from protocol.config import files

    if not path:
        raise ConfigError("--output-schema needs a file; is a variable unset?")
    return files.load(path, AnswerSchema).to_line()
