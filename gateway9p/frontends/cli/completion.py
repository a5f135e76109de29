"""`ollie completion`. Candidates come from the commands' own declarations and from the tree."""

import contextlib
import re
import shlex
import signal
from argparse import SUPPRESS, Action, ArgumentParser
from typing import NoReturn

from gateway9p import codec
from gateway9p.client.help_file import LISTS, declared
from gateway9p.client.ninep import NinePClient
from gateway9p.frontends.cli import approvals, lookup, o, ollie
from protocol.errors import OllieError
from protocol.system import paths
from protocol.text import parse_rows, truncate_line

Choices = dict[str, str]
"""Each word, and what it means."""
PATIENCE = 2
FILE_NAMES = 3
"""The exit status that leaves it to the shell."""


class FileNames(Exception):
    pass


class Declared(Exception):
    pass


class Probe(ArgumentParser):
    """Learns a command's options by asking for its help, so that it does nothing."""

    def print_help(self, file: object = None) -> NoReturn:
        raise Declared


def options_of(command: str) -> list[Action]:
    probe = Probe()
    with contextlib.suppress(Declared):
        ollie.function(command)(probe, ["--help"])
    return [action for action in probe._actions if action.help != SUPPRESS]


def _listed(path: str, name: int = 0, about: int = 1) -> Choices:
    with contextlib.suppress(OllieError):
        return {row[name]: row[about] for row in parse_rows(NinePClient().read(path))}
    return {}


def _values(action: Action) -> Choices:
    if action.metavar in ("FILE", "DIR"):
        raise FileNames
    if action.choices:
        return dict.fromkeys(action.choices, "")
    if action.dest == "session":
        return _listed("session/idx", 1, 7)
    return _listed(LISTS[action.dest]) if action.dest in LISTS else {}


def for_ollie(words: list[str], word: str) -> Choices:
    if words == ["help"] or not (words or word.startswith("-")):
        return {name: summary for name, (_, summary) in ollie.COMMANDS.items()}
    if not words or words[0].startswith("-"):
        words = ["chat", *words]
    if words[0] not in ollie.COMMANDS or "--" in words:
        return {}
    actions = options_of(words[0])
    options = {option: action for action in actions for option in action.option_strings}
    option, equals, _ = word.partition("=")
    if equals and option in options:
        return {f"{option}={value}": about for value, about in _values(options[option]).items()}
    if words[-1] in options and options[words[-1]].nargs != 0:
        return _values(options[words[-1]])
    if word.startswith("-"):
        return {option: action.help or "" for option, action in options.items()}
    first = [action for action in actions if not action.option_strings][:1]
    return _values(first[0]) if first and not words[1:] else {}


def _places(word: str) -> Choices:
    session, slash, _ = word.partition("/")
    if slash:
        return {f"{session}/{name}": state for name, state in _listed(f"session/{session}/agent/idx", 2, 5).items()}
    return {f"{name}/": title for name, title in _listed("session/idx", 1, 7).items()}


def _files(tree: NinePClient, written: str, word: str) -> Choices:
    if folder := word[: word.rfind("/") + 1]:
        paths = [o.locate(tree, written, folder)]
    else:
        paths = [near.path for near in lookup.around(tree, lookup.find(tree, written))]
    entries = (entry for path in paths for entry in tree.entries(path))
    return {folder + entry.name + "/" * bool(entry.mode & codec.DMDIR): "" for entry in entries}


def for_o(words: list[str], word: str) -> Choices:
    verbs = {name: verb.help for name, verb in o.VERBS.items()}
    if not words:
        return verbs | _places(word)
    if not (words[1:] or words[0] in o.VERBS):
        return verbs
    name, given = o.parse(words)
    verb = o.VERBS[name]
    if name == "ctl" and len(given.words) == 1 and given.words[0] in LISTS:
        return _listed(LISTS[given.words[0]])
    if given.words:
        return {}
    if word.startswith("-"):
        return {verb.flag: ""} if verb.flag else {}
    if "FILE" in verb.arguments:
        return _files(NinePClient(), given.place, word)
    if "ID" in verb.arguments:
        requests = approvals.waiting(tree := NinePClient(), lookup.named(tree, given.place))
        return {id: request.partition("\n")[2].strip() for id, request in requests.items()}
    if name == "ctl":
        files = declared((tree := NinePClient()).read("help"))
        near = reversed(lookup.around(tree, lookup.find(tree, given.place)))
        return {each.name: each.help for at in near for each in files[f"{lookup.shape(at)}ctl"]}
    return {}


def _split(line: str) -> list[str]:
    """The last word is the one being typed. It may be empty, or inside an open quote."""
    for end in ("", "'", '"'):
        with contextlib.suppress(ValueError):
            return [word.replace("\0", "") for word in shlex.split(f"{line}\0{end}")]
    return ["", ""]


def candidates(line: str) -> tuple[str, Choices]:
    *words, word = _split(line)
    while words and "=" in words[0]:  # Variables set for this one command.
        del words[0]
    program, *words = words or [""]
    try:
        found = (for_o if program.rpartition("/")[2] == "o" else for_ollie)(words, word)
    except OllieError:
        found = {}
    return word, {name: about for name, about in found.items() if name.startswith(word) and name.isprintable()}


def _for_bash(name: str, word: str, replaced: str) -> str:
    """bash inserts a candidate as it is, and only in place of what follows the last quote, `=` or `:`."""
    name = name[max(len(word) - len(_split(replaced)[-1]), 0) :]
    return re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", name) + " " * (not name.endswith("/"))


def completion(parser: ArgumentParser, words: list[str]) -> int:
    parser.epilog = (
        "bash, in ~/.bashrc:               source <(ollie completion bash)\n"
        "zsh, in ~/.zshrc after compinit:  source <(ollie completion zsh)\n"
        "fish, in config.fish:             ollie completion fish | source"
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.add_argument("--line", help=SUPPRESS)
    parser.add_argument("--replaced", default="", help=SUPPRESS)
    chosen = parser.parse_args(words)
    if chosen.line is None:
        with open(paths.shipped("data", "completion", f"ollie.{chosen.shell}")) as script:
            print(script.read(), end="")
        return 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE)  # A slow backend must not hang the shell.
    try:
        word, found = candidates(chosen.line)
    except FileNames:
        return FILE_NAMES
    for name, about in found.items():
        print(
            _for_bash(name, word, chosen.replaced) if chosen.shell == "bash" else f"{name}\t{truncate_line(about, 70)}"
        )
    return 0
