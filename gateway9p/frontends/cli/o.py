"""The `o` command: short forms of the file tree's operations, for people.

A command line is `o [PLACE] VERB [FLAG] [WORD...]`. `VERBS` lists the verbs, and `o_places` resolves the place.
"""

import os
import sys
from collections import namedtuple
from functools import partial

from gateway9p.client import help_file
from gateway9p.client.help_file import AGENT_DIR, SESSION_DIR
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.frontends import console
from gateway9p.frontends.cli import o_approvals, o_places, o_questions, ollie_9p
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.text import replace_surrogates, strip_ansi, truncate_line

VerbArgs = namedtuple("VerbArgs", "place flag words")
"""What a verb is given: the place as it was written, whether the verb's flag is present, and the remaining words."""

VerbSpec = namedtuple("VerbSpec", "run help flag arguments", defaults=("", ""))
"""A verb of `o`. It has at most one flag. `arguments` is usage text, from which the allowed counts are derived."""


def _transfer(verb: str, args: VerbArgs) -> None:
    """Run `ls`, `read` or `write` as `ollie-9p` does, on a file that is found from the place."""
    tree = NinePClient()
    file, *text_words = args.words or [""]
    path = o_places.locate_file(tree, args.place, file)
    try:
        if text_words:
            newline = "\n" if any(text_words) else ""  # An empty word empties the file.
            tree.write(path, replace_surrogates(" ".join(text_words)) + newline)
        else:
            ollie_9p.run_verb(tree, verb, [path], l_flag=args.flag)
    except DisconnectedError:
        raise
    except OllieError as error:
        raise OllieError(f"{truncate_line(file)}: {error}") from None


def _ctl(args: VerbArgs) -> None:
    """Send a command to the nearest ctl file that has its verb, or list the verbs of the place."""
    tree = NinePClient()
    ref = o_places.resolve(tree, args.place)
    verbs_by_path = help_file.parse(tree.read("help"))
    if not args.words:
        verbs = verbs_by_path[f"{o_places.help_directory(ref)}ctl"]
        print(console.format_table([[f"{verb.name} {verb.arguments}", verb.help] for verb in verbs]))
        return

    line = replace_surrogates(" ".join(args.words))
    if "\n" in line.strip():
        raise ConfigError("a ctl command is one line; take the line break out")
    name = next(iter(line.split()), "")
    directories = {
        path.removesuffix("ctl") for path, verbs in verbs_by_path.items() if any(verb.name == name for verb in verbs)
    }

    targets = [target for target in o_places.search_path(tree, ref) if o_places.help_directory(target) in directories]
    if not targets and directories & {SESSION_DIR, AGENT_DIR}:
        needed = "SESSION/AGENT" if AGENT_DIR in directories else "SESSION"
        raise ConfigError(f"say whose {name} is meant, as in `o {needed} ctl {name}`")
    target = targets[0] if targets else ref  # The service words the error for an unknown verb.
    if name == "rebind":  # The user means the backend and the key of this shell.
        target.send_environment(tree)
    print(strip_ansi(target.control(tree, line)), end="")


def _prompt(args: VerbArgs) -> None:
    from gateway9p.frontends.cli import o_panes, run_options

    tree = NinePClient()
    agent = o_places.resolve_agent(tree, args.place)
    if args.words:
        o_panes.send_prompt(tree, agent, replace_surrogates(" ".join(args.words)), wait=args.flag)
    elif os.isatty(0):
        tree.close()
        o_panes.prompt_loop(agent)
    else:
        o_panes.send_prompt(tree, agent, run_options.read_stdin(wait=True), wait=args.flag)


def _chat(args: VerbArgs) -> None:
    from gateway9p.frontends.cli import o_panes

    o_panes.follow_chat(o_places.resolve_agent(NinePClient(), args.place))


def _status(args: VerbArgs) -> None:
    from gateway9p.frontends.cli import o_panes

    tree = NinePClient()
    agent = o_places.resolve_agent(tree, args.place)
    if args.flag:
        o_panes.follow_status(agent)
    else:
        print(o_panes.format_status(tree, agent))


def _tui(args: VerbArgs) -> None:
    from gateway9p.client import connect
    from gateway9p.client.conversation import Conversation
    from gateway9p.frontends.cli import o_panes

    o_panes.find_tmux()  # Without tmux, fail before anything is started or created.
    tree = connect.connect()
    if args.place or o_places.from_environment() or Conversation().list_sessions_here(tree):
        agent = o_places.resolve_agent(tree, args.place)
    else:
        agent = Conversation().open(tree)
    agent.send_environment(tree)
    o_panes.open_window(agent, title=agent.read_name(tree))


def _open(args: VerbArgs) -> None:
    from gateway9p.client import connect
    from gateway9p.client.conversation import Conversation

    tree = connect.connect()
    session, _, agent_name = args.place.partition("/")
    if args.flag and session:
        raise ConfigError("-n takes no place; `o NAME open` makes the session if it is new")
    if agent_name:
        agent = o_places.resolve(tree, args.place)
    else:
        if not session and not args.flag:
            sessions_here = Conversation().list_sessions_here(tree)
            session = sessions_here[0].id if sessions_here else ""
        agent = Conversation(session).open(tree)
    agent.send_environment(tree)
    print(agent.read_name(tree))


def _env(args: VerbArgs) -> None:
    tree = NinePClient()
    ref = o_places.resolve(tree, args.place)
    if not ref.session:
        ref = o_places.resolve_agent(tree, "")
    print(f"export OLLIE_SESSION_ID={ref.session} OLLIE_UNAME={ref.agent}")


def _bypass(args: VerbArgs) -> None:
    tree = NinePClient()
    scope = o_places.resolve_explicit(tree, args.place)
    for description in o_approvals.describe_pending(tree, scope).values():
        print(description)


def _resolve(verb: str, args: VerbArgs) -> None:
    tree = NinePClient()
    o_approvals.answer(verb, tree, o_places.resolve_explicit(tree, args.place), args.words)


def _questions(args: VerbArgs) -> None:
    tree = NinePClient()
    for description in o_questions.describe_pending(tree, o_places.resolve_explicit(tree, args.place)).values():
        print(description)


def _answer(args: VerbArgs) -> None:
    tree = NinePClient()
    o_questions.answer(tree, o_places.resolve_explicit(tree, args.place), args.words)


VERBS = {
    "ls": VerbSpec(partial(_transfer, "ls"), "list the files there", flag="-l", arguments="[FILE]"),
    "read": VerbSpec(
        partial(_transfer, "read"),
        "print a file or follow a stream; with -l, in whole lines",
        flag="-l",
        arguments="FILE",
    ),
    "write": VerbSpec(
        partial(_transfer, "write"), "write the text to a file, or else stdin", arguments="FILE [TEXT...]"
    ),
    "ctl": VerbSpec(_ctl, "run a ctl verb and print its answer, or list the verbs", arguments="[VERB] [ARGUMENT...]"),
    "prompt": VerbSpec(
        _prompt,
        "queue the text, stdin, or each line you type; -w waits for the reply",
        flag="-w",
        arguments="[TEXT...]",
    ),
    "chat": VerbSpec(_chat, "follow the conversation, through restarts"),
    "status": VerbSpec(_status, "show state, model, context, cost, plan and requests; -f follows", flag="-f"),
    "tui": VerbSpec(_tui, "open tmux panes for chat, prompt and status"),
    "open": VerbSpec(_open, "find or make this directory's conversation, and name it; -n makes a new one", flag="-n"),
    "env": VerbSpec(_env, 'print the variables that choose the place: eval "$(o work/main env)"'),
    "bypass": VerbSpec(_bypass, "show the requests to leave the sandbox that wait for you"),
    "approve": VerbSpec(
        partial(_resolve, "approve"), "let one run, this once; ID is needed when several wait", arguments="[ID]"
    ),
    "deny": VerbSpec(
        partial(_resolve, "deny"), "refuse one; the model is told the reason", arguments="[ID] [REASON...]"
    ),
    "questions": VerbSpec(_questions, "show the models' questions that wait for you"),
    "answer": VerbSpec(_answer, "answer one, with an option's number or any text", arguments="[ID] ANSWER..."),
}


def main() -> int:
    """Run `o`, and return its exit code."""
    return console.run_command("o", lambda: _dispatch(sys.argv[1:]))


def _dispatch(argv: list[str]) -> int:
    if not argv:
        print(_usage(), file=sys.stderr)
        return console.EXIT_USAGE
    # Further on than the word after the verb, `-h` is text for the verb.
    leading_words = argv[:2] if argv[0] in VERBS else argv[:3]
    if argv == ["help"] or "-h" in leading_words or "--help" in leading_words:
        print(_usage())
        return 0

    name, args = parse_args(argv)
    verb = VERBS[name]
    parameters = verb.arguments.split()
    required = [parameter for parameter in parameters if not parameter.startswith("[")]
    too_many = len(args.words) > len(parameters) and "..." not in verb.arguments
    if len(args.words) < len(required) or too_many:
        raise ConfigError(f"write `o [SESSION[/AGENT]] {_synopsis(name)}`")
    verb.run(args)
    return 0


def parse_args(argv: list[str]) -> tuple[str, VerbArgs]:
    """Split a non-empty command line into the name of the verb and its arguments."""
    has_place = argv[0] not in VERBS and len(argv) > 1
    place, name, *words = argv if has_place else ["", *argv]
    if not has_place and "/" in name:
        raise ConfigError(f"a verb must follow the place; known: {', '.join(VERBS)}")
    if name not in VERBS:
        unknown = place if _resembles_verb(place) else name  # In `o raed log`, the mistake is the first word.
        raise ConfigError(f"unknown verb {unknown[:40]!r}; {did_you_mean(unknown, list(VERBS))}")
    if has_place and not place:
        raise ConfigError("the place is empty; is a variable unset?")

    flag = VERBS[name].flag
    has_flag = bool(flag) and words[:1] == [flag]
    if has_flag:
        del words[0]
    if words[:1] == ["--"]:
        del words[0]
    return name, VerbArgs(place=place, flag=has_flag, words=words)


def _resembles_verb(word: str) -> bool:
    import difflib

    return "/" not in word and bool(difflib.get_close_matches(word[:100].lower(), VERBS))


def _synopsis(name: str) -> str:
    verb = VERBS[name]
    parts = [name]
    if verb.flag:
        parts.append(f"[{verb.flag}]")
    if verb.arguments:
        parts.append(verb.arguments)
    return " ".join(parts)


def _usage() -> str:
    verbs = console.format_table([["", _synopsis(name), verb.help] for name, verb in VERBS.items()])
    return (
        f"usage: o [SESSION[/AGENT]] VERB\n\nShort forms for people.\n\n{verbs}\n\n"
        "With no place, it is the one that `env` has set. Failing that, files are the service's own, requests\n"
        "are those of all sessions, and the other verbs take this directory's conversation if it has just one."
    )
