"""`ollie run`: one job in the current directory."""

import os
import re
import select
import signal
import time
from argparse import ArgumentParser, Namespace

from gateway9p.client.conversation import check_size
from gateway9p.frontends import console
from gateway9p.frontends.cli.activity import RED
from gateway9p.frontends.cli.job import Job
from gateway9p.frontends.cli.options import conversation_options, settle
from protocol.errors import ConfigError, OllieError
from protocol.text import MAX_PROMPT_BYTES, replace_surrogates, strip_ansi

# Reads what was piped to `ollie run`.


SILENCE = 3


def read(wait: bool) -> str:
    """Scripts often leave a pipe open with nothing to send, so unless told to `wait`, silence ends it."""
    data = bytearray()
    while len(data) <= MAX_PROMPT_BYTES:
        try:
            if not select.select([0], [], [], None if wait else SILENCE)[0]:
                console.warn(f"stdin was silent for {SILENCE} s, so it is left; `-` waits for it and -n skips it")
                break
            if not (more := os.read(0, 1 << 20)):
                break
        except OSError:
            break  # nohup leaves a stdin that cannot be read.
        data += more
    else:
        raise ConfigError(
            f"stdin holds over {MAX_PROMPT_BYTES >> 20} MiB; put it in a file, and name that in the prompt"
        )
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


EPILOG = """\
The final answer goes to stdout, and all else to stderr. Piped input is added to the prompt.
Ctrl-C stops the turn. If the terminal closes, the turn goes on.
Exit status: 0 done, 1 the turn failed, 2 usage or configuration, 130 interrupted.

examples:
  ollie run "fix the failing test"
  git diff | ollie run "review this"
  ollie run --continue "now add a test for it\""""


def options(parser: ArgumentParser, words: list[str]) -> Namespace:
    parser.epilog, parser.usage = EPILOG, "ollie run [options] PROMPT"
    add, where = parser.add_argument, conversation_options(parser)
    add("prompt", nargs="*", metavar="PROMPT", help="taken literally; `-` waits for all of stdin")
    add("--workflow", metavar="NAME", help="take the prompt as a goal for a team: conductor, consensus or your own")
    where("--ephemeral", action="store_true", help="keep nothing of the conversation")
    add("-n", dest="no_stdin", action="store_true", help="do not read stdin")
    add("--json", action="store_true", help="print each finished block as a JSON line, in place of the answer")
    add(
        "--bypass",
        choices=("ask", "deny"),
        help="when a call wants to leave the sandbox (ask on a terminal, else deny)",
    )
    cut = words.index("--") if "--" in words else len(words)
    # A sentence is no option, though argparse would read "-n is wrong" as -n with more letters. No word has a NUL.
    masked = ["\0" + word if re.match(r"-[^-]\S*\s", word) else word for word in words[:cut]]
    chosen, strays = parser.parse_known_args(masked)
    if unknown := [word for word in strays if word.startswith("-") and word != "-" and " " not in word]:
        parser.error(f"unknown option {unknown[0]}; put -- before a prompt that starts with a dash")
    if chosen.image and chosen.workflow:
        parser.error("a goal takes no images; name the files in it")
    settle(parser, chosen)
    chosen.prompt = [word.removeprefix("\0") for word in chosen.prompt] + strays + words[cut + 1 :]
    return chosen


def prompt_of(chosen: Namespace) -> str:
    text = replace_surrogates(" ".join(word for word in chosen.prompt if word != "-"))
    wait = "-" in chosen.prompt
    if wait or not (chosen.no_stdin or os.isatty(0)):
        text = "\n\n".join(filter(None, (text, read(wait))))
    if not text.strip():
        raise ConfigError('there is no prompt; try: ollie run "fix the failing test"')
    check_size(text)
    return text


def run(parser: ArgumentParser, words: list[str]) -> int:
    chosen, began = options(parser, words), time.monotonic()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if chosen.workflow:
        from gateway9p.frontends.cli.goal import GoalJob
    job = (GoalJob if chosen.workflow else Job)(chosen, prompt_of(chosen))
    try:
        outcome = job.run()
    except KeyboardInterrupt:
        job.stop()
        job.close()
        job.activity.stopped()
        return console.INTERRUPTED
    except OllieError:
        job.activity.clear()
        raise
    except OSError:  # Nobody can be shown the rest.
        job.close()
        raise
    job.close()
    if outcome["status"] != "done":
        job.activity.line(f"ollie: {outcome['error']}", RED)
    elif not chosen.json:
        print(strip_ansi(outcome["reply"]).removesuffix("\n"), flush=True)
    job.activity.finish(outcome, time.monotonic() - began)
    return 0 if outcome["status"] == "done" else console.USAGE if outcome["misconfigured"] else console.FAILED
