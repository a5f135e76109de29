"""What `ollie run` is given: its options, and the prompt from the command line and stdin."""

import os
import re
import select
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from gateway9p.client.conversation import check_prompt_size
from gateway9p.frontends import console
from gateway9p.frontends.cli.options import add_conversation_options, finish_options, parse_duration
from gateway9p.frontends.cli.run_check import add_check_options, finish_check_options
from protocol import encoding
from protocol.errors import ConfigError
from protocol.text import MAX_PROMPT_BYTES, replace_surrogates

_EPILOG = """\
The final answer goes to stdout, and all else to stderr. Piped input is added to the prompt.
Ctrl-C stops the turn. If the terminal closes, the turn goes on.
Exit status: 0 done, 1 the turn failed, 2 usage or configuration, 130 interrupted.

examples:
  ollie run "fix the failing test"
  ollie run -d --check 'make test' "move the settings to pydantic 2"
  git diff | ollie run "review this"
  ollie run --continue "now add a test for it\""""

_STDIN_TIMEOUT = 3
_MAX_LIMIT = 10**9


def parse_args(parser: ArgumentParser, argv: list[str]) -> Namespace:
    """Declare the options, parse them, and refuse those that do not go together."""
    parser.usage = "ollie run [options] PROMPT"
    parser.epilog = _EPILOG
    session_options = add_conversation_options(parser)
    add = parser.add_argument
    add("prompt", nargs="*", metavar="PROMPT", help="taken literally; `-` waits for all of stdin")
    add("-d", "--detach", action="store_true", help="print the job's name, and leave it to run; see `ollie jobs`")
    add("--workflow", metavar="NAME", help="take the prompt as a goal for a team: conductor, consensus or your own")
    session_options.add_argument("--ephemeral", action="store_true", help="keep nothing of the conversation")
    add("-n", dest="no_stdin", action="store_true", help="do not read stdin")
    add("--json", action="store_true", help="print each finished block as a JSON line, and then the result")
    add(
        "--bypass",
        choices=("ask", "deny"),
        help="when a call wants to leave the sandbox (ask on a terminal or with -d, else deny)",
    )
    add("--wait", action="store_true", help="end only when the job's background processes have ended too")
    add("--max-steps", metavar="N", type=_limit(int, "50"), help="fail after this many rounds of tool calls")
    add("--max-cost", metavar="DOLLARS", type=_limit(float, "2.50"), help="fail once the job has cost this much")
    add("--time-limit", metavar="TIME", type=_limit(parse_duration, "30m"), help="fail after this long, such as 30m")
    add_check_options(parser)

    end_of_options = argv.index("--") if "--" in argv else len(argv)
    # argparse would read the sentence "-n is wrong" as the option -n with more letters. A leading NUL hides such a
    # word from it, and is safe to strip later, because no real argument can contain one.
    masked = ["\0" + word if re.match(r"-[^-]\S*\s", word) else word for word in argv[:end_of_options]]
    # What is left over is an unknown option, or a word of the prompt that follows an option.
    args, leftovers = parser.parse_known_args(masked)
    for word in leftovers:
        if word.startswith("-") and word != "-" and " " not in word:
            parser.error(f"unknown option {word}; put -- before a prompt that starts with a dash")
    if args.image and args.workflow:
        parser.error("a goal takes no images; name the files in it")
    if args.detach and args.ephemeral:
        parser.error("--ephemeral would delete a detached job before you could read its answer; leave one out")
    if args.detach and args.json:
        parser.error("--detach prints the job's name alone; leave out --json, and use `ollie jobs --json` later")
    finish_options(parser, args)
    finish_check_options(parser, args)
    args.prompt = [word.removeprefix("\0") for word in args.prompt] + leftovers + argv[end_of_options + 1 :]
    return args


def build_run_options(args: Namespace) -> dict[str, object] | None:
    """Return the option `run` of the prompt or the workflow (docs/tree.md), or None if it would be empty."""
    options = {
        "max_steps": args.max_steps,
        "max_cost": args.max_cost,
        "time_limit": args.time_limit,
        "wait": args.wait,
        "notify": args.detach,
    }
    return {key: value for key, value in options.items() if value} or None


def _limit(parse: Callable[[str], float], example: str) -> Callable[[str], float]:
    """Return an argparse type that takes what `parse` does, if that is above 0."""

    def parse_limit(text: str) -> float:
        try:
            value = parse(text)
        except ValueError:
            value = 0
        if not 0 < value <= _MAX_LIMIT:
            raise ArgumentTypeError(f"{text[:40]!r} is not a usable limit; write one above 0, such as {example}")
        return value

    return parse_limit


def build_prompt(args: Namespace) -> str:
    """Join the words of the command line and any piped input."""
    prompt = replace_surrogates(" ".join(word for word in args.prompt if word != "-"))
    wait = "-" in args.prompt
    if wait or not (args.no_stdin or os.isatty(0)):
        parts = (prompt, read_stdin(wait))
        prompt = "\n\n".join(part for part in parts if part)
    if not prompt.strip():
        raise ConfigError('there is no prompt; try: ollie run "fix the failing test"')
    check_prompt_size(prompt)
    return prompt


def read_stdin(wait: bool) -> str:
    """Read piped input as text.

    Scripts often leave a pipe open with nothing to send, so without `wait`, a few seconds of silence end the input.
    """
    timeout = None if wait else _STDIN_TIMEOUT
    data = bytearray()
    while True:
        try:
            readable, _, _ = select.select([0], [], [], timeout)
            if not readable:
                console.warn(f"stdin was silent for {timeout} s, so it is left; `-` waits for it and -n skips it")
                break
            chunk = os.read(0, 1 << 20)
        except OSError:
            break  # nohup leaves a stdin that cannot be read.
        if not chunk:
            break
        data += chunk
        if len(data) > MAX_PROMPT_BYTES:
            raise ConfigError(
                f"stdin holds over {MAX_PROMPT_BYTES >> 20} MiB; put it in a file, and name that in the prompt"
            )
    return encoding.decode(data)
