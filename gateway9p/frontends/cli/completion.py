"""`ollie completion`: shell completion for `ollie` and `o`.

The command prints a shell's script, and that script calls it back with `--line` at each Tab. Candidates come from
the commands' own declarations and from the tree. Completion never starts the service.
"""

import contextlib
import re
import shlex
import signal
from argparse import SUPPRESS, Action, ArgumentParser
from typing import NoReturn

from gateway9p import codec
from gateway9p.client import help_file
from gateway9p.client.help_file import CHOICE_FILES
from gateway9p.client.ninep import NinePClient
from gateway9p.frontends.cli import o, o_approvals, o_places, o_questions, ollie
from protocol.errors import OllieError
from protocol.system import paths
from protocol.text import parse_rows, truncate_line

Candidates = dict[str, str]
"""Each word that can complete the line, with its description."""

_TIMEOUT = 2
_EXIT_COMPLETE_FILES = 3
"""The exit code that tells the script to complete file names itself."""
_DESCRIPTION_WIDTH = 70


class _CompleteFiles(Exception):
    """Not an error: the word is a file name, which the shell completes better."""


class _OptionsDeclared(Exception):
    """Not an error: a subcommand has added all its options, and must not go on to run."""


class _OptionCollector(ArgumentParser):
    """A parser that stops a subcommand at `--help`, when its options are known and it has done nothing yet."""

    def print_help(self, file: object = None) -> NoReturn:
        """Stop the subcommand instead of printing."""
        raise _OptionsDeclared


def completion(parser: ArgumentParser, argv: list[str]) -> int:
    """Print a shell's script or, with `--line`, the candidates for the last word of that line."""
    parser.epilog = (
        "bash, in ~/.bashrc:               source <(ollie completion bash)\n"
        "zsh, in ~/.zshrc after compinit:  source <(ollie completion zsh)\n"
        "fish, in config.fish:             ollie completion fish | source"
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.add_argument("--line", help=SUPPRESS)
    parser.add_argument("--replaced", default="", help=SUPPRESS)
    args = parser.parse_args(argv)
    if args.line is None:
        with open(paths.shipped("data", "completion", f"ollie.{args.shell}")) as script:
            print(script.read(), end="")
        return 0

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(_TIMEOUT)  # A slow backend must not hang the shell.
    try:
        word, candidates = complete_line(args.line)
    except _CompleteFiles:
        return _EXIT_COMPLETE_FILES
    for candidate, description in candidates.items():
        if args.shell == "bash":
            print(_format_for_bash(candidate, word, args.replaced))
        else:
            print(f"{candidate}\t{truncate_line(description, _DESCRIPTION_WIDTH)}")
    return 0


def complete_line(line: str) -> tuple[str, Candidates]:
    """Return the word that is being typed at the end of a command line, and the candidates that start with it."""
    *words, word = _split_line(line)
    while words and "=" in words[0]:  # Skip the variables that are set for this one command.
        del words[0]
    program, *argv = words or [""]
    complete = _complete_o if program.rpartition("/")[2] == "o" else _complete_ollie
    try:
        candidates = complete(argv, word)
    except OllieError:
        candidates = {}
    return word, {name: text for name, text in candidates.items() if name.startswith(word) and name.isprintable()}


def _split_line(line: str) -> list[str]:
    """Split a line as a shell would. The last word is the one being typed: it may be empty, or in an open quote."""
    for closing_quote in ("", "'", '"'):
        with contextlib.suppress(ValueError):
            # The NUL stands for the cursor, so that an empty last word is not dropped.
            return [word.replace("\0", "") for word in shlex.split(f"{line}\0{closing_quote}")]
    return ["", ""]


def _format_for_bash(candidate: str, word: str, replaced: str) -> str:
    """Trim and escape a candidate for bash, which inserts it literally.

    bash replaces only the part of the word that follows the last quote, `=` or `:`. That part is `replaced`.
    """
    kept_length = max(len(word) - len(_split_line(replaced)[-1]), 0)
    escaped = re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", candidate[kept_length:])
    return escaped if escaped.endswith("/") else escaped + " "


def _complete_ollie(argv: list[str], word: str) -> Candidates:
    if argv == ["help"] or not (argv or word.startswith("-")):
        return {name: summary for name, (_, summary) in ollie.COMMANDS.items()}
    if not argv or argv[0].startswith("-"):
        argv = ["chat", *argv]
    if argv[0] not in ollie.COMMANDS or "--" in argv:
        return {}

    actions = _collect_actions(argv[0])
    options = {option: action for action in actions for option in action.option_strings}
    option, equals, _ = word.partition("=")
    if equals and option in options:
        return {f"{option}={value}": text for value, text in _complete_value(options[option]).items()}
    previous = options.get(argv[-1])
    if previous and previous.nargs != 0:
        return _complete_value(previous)
    if word.startswith("-"):
        return {option: action.help or "" for option, action in options.items()}

    positionals = [action for action in actions if not action.option_strings]
    if positionals and (len(argv) == 1 or positionals[0].nargs == "+"):
        return _complete_value(positionals[0])
    return {}


def _collect_actions(command: str) -> list[Action]:
    """Return the visible options and positional arguments of a subcommand, without running it."""
    collector = _OptionCollector()
    with contextlib.suppress(_OptionsDeclared):
        ollie.load_command(command)(collector, ["--help"])
    return [action for action in collector._actions if action.help != SUPPRESS]


def _complete_value(action: Action) -> Candidates:
    if action.metavar in ("FILE", "DIR"):
        raise _CompleteFiles
    if action.choices:
        return dict.fromkeys(action.choices, "")
    if action.dest == "session":
        return _list_sessions()
    if action.dest in CHOICE_FILES:
        return _read_table(CHOICE_FILES[action.dest])
    return {}


def _complete_o(argv: list[str], word: str) -> Candidates:
    verbs = {name: verb.help for name, verb in o.VERBS.items()}
    if not argv:
        return verbs | _complete_place(word)
    if len(argv) == 1 and argv[0] not in o.VERBS:
        return verbs

    name, args = o.parse_args(argv)
    verb = o.VERBS[name]
    if name == "ctl" and len(args.words) == 1 and args.words[0] in CHOICE_FILES:
        return _read_table(CHOICE_FILES[args.words[0]])
    if args.words:
        return {}
    if word.startswith("-"):
        return {verb.flag: ""} if verb.flag else {}
    if "FILE" in verb.arguments:
        return _complete_tree_file(NinePClient(), args.place, word)
    if "ID" in verb.arguments:
        return _complete_request_id(NinePClient(), name, args.place)
    if name == "ctl":
        return _complete_ctl_verb(NinePClient(), args.place)
    return {}


def _complete_place(word: str) -> Candidates:
    session, slash, _ = word.partition("/")
    if slash:
        states = _read_table(f"session/{session}/agent/idx", name_column=2, description_column=5)
        return {f"{session}/{agent}": state for agent, state in states.items()}
    return {f"{name}/": title for name, title in _list_sessions().items()}


def _complete_tree_file(tree: NinePClient, place: str, word: str) -> Candidates:
    folder = word[: word.rfind("/") + 1]
    if folder:
        directories = [o_places.locate_file(tree, place, folder)]
    else:
        directories = [ref.path for ref in o_places.search_path(tree, o_places.resolve(tree, place))]

    candidates = {}
    for directory in directories:
        for entry in tree.entries(directory):
            suffix = "/" if entry.mode & codec.DMDIR else ""
            candidates[folder + entry.name + suffix] = ""
    return candidates


def _complete_request_id(tree: NinePClient, verb: str, place: str) -> Candidates:
    describe_pending = o_questions.describe_pending if verb == "answer" else o_approvals.describe_pending
    requests = describe_pending(tree, o_places.resolve_explicit(tree, place))
    # The command or the question follows the first line of a description.
    return {request_id: text.partition("\n")[2].strip() for request_id, text in requests.items()}


def _complete_ctl_verb(tree: NinePClient, place: str) -> Candidates:
    verbs_by_path = help_file.parse(tree.read("help"))
    candidates = {}
    # The nearest directory comes last, so that its description of a verb wins.
    for ref in reversed(o_places.search_path(tree, o_places.resolve(tree, place))):
        for verb in verbs_by_path[f"{o_places.help_directory(ref)}ctl"]:
            candidates[verb.name] = verb.help
    return candidates


def _list_sessions() -> Candidates:
    return _read_table("session/idx", name_column=1, description_column=7)


def _read_table(path: str, name_column: int = 0, description_column: int = 1) -> Candidates:
    """Return two columns of a table in the tree, or nothing if it cannot be read."""
    try:
        rows = parse_rows(NinePClient().read(path))
    except OllieError:
        return {}
    return {row[name_column]: row[description_column] for row in rows}
