"""The `o` command: short forms of the file tree, for people."""

import os
import sys
from collections import namedtuple
from functools import partial

from gateway9p.client import help_file
from gateway9p.client.ninep import Disconnected, NinePClient, expand
from gateway9p.frontends import console
from gateway9p.frontends.cli import approvals, lookup, ollie_9p
from protocol.errors import ConfigError, NotFound, OllieError, did_you_mean
from protocol.text import replace_surrogates, strip_ansi, truncate_line

Given = namedtuple("Given", "place flag words")
Verb = namedtuple("Verb", "flag arguments help run")


def locate(tree: NinePClient, written: str, file: str) -> str:
    if (file := expand(file)).startswith("/"):
        return file
    at, first = lookup.find(tree, written), file.partition("/")[0]
    for near in lookup.around(tree, at):
        if first in ("", ".", "..", *(entry.name for entry in tree.entries(near.path))):
            return near.path + file
    if not at.agent and {help_file.AGENT + first, f"{help_file.AGENT}{first}/"} & set(
        help_file.declared(tree.read("help"))
    ):
        raise ConfigError(f"{first} belongs to an agent; name one before the verb, as in `o SESSION/AGENT VERB {file}`")
    if not at.session and help_file.SESSION + first in help_file.declared(tree.read("help")):
        raise ConfigError(f"{first} belongs to a session; name one before the verb, as in `o SESSION VERB {file}`")
    raise NotFound(f"there is no file {truncate_line(first, 60)!r} here; `ls` lists them")


def transfer(verb: str, given: Given) -> None:
    tree, (file, *text) = NinePClient(), given.words or [""]
    path = locate(tree, given.place, file)
    try:
        if text:
            tree.write(path, replace_surrogates(" ".join(text)) + "\n" * any(text))
        else:
            ollie_9p.perform(tree, verb, [path], given.flag)
    except Disconnected:
        raise
    except OllieError as error:
        raise OllieError(f"{truncate_line(file)}: {error}") from None


def ctl(given: Given) -> None:
    tree = NinePClient()
    at, declared = lookup.find(tree, given.place), help_file.declared(tree.read("help"))
    if not given.words:
        known = declared[f"{lookup.shape(at)}ctl"]
        print(console.table([[f"{verb.name} {verb.arguments}", verb.help] for verb in known]))
        return
    line = replace_surrogates(" ".join(given.words))
    if "\n" in line.strip():
        raise ConfigError("a ctl command is one line; take the line break out")
    name = "".join(line.split()[:1])
    knows = {path.removesuffix("ctl") for path, own in declared.items() if name in (v.name for v in own)}
    target = next((near for near in lookup.around(tree, at) if lookup.shape(near) in knows), None)
    if not target and knows & {help_file.SESSION, help_file.AGENT}:
        needed = "SESSION" if help_file.SESSION in knows and help_file.AGENT not in knows else "SESSION/AGENT"
        raise ConfigError(f"say whose {name} is meant, as in `o {needed} ctl {name}`")
    print(strip_ansi((target or at).control(tree, line)), end="")


def prompt(given: Given) -> None:
    from gateway9p.frontends.cli import panes, run

    tree = NinePClient()
    at = lookup.agent(tree, given.place)
    if not given.words and os.isatty(0):
        tree.close()
        panes.converse(at)
    else:
        panes.send(tree, at, replace_surrogates(" ".join(given.words)) if given.words else run.read(True), given.flag)


def chat(given: Given) -> None:
    from gateway9p.frontends.cli import panes

    panes.chat(lookup.agent(NinePClient(), given.place))


def status(given: Given) -> None:
    from gateway9p.frontends.cli import panes

    at = lookup.agent(tree := NinePClient(), given.place)
    panes.follow_status(at) if given.flag else print(panes.status(tree, at))


def env(given: Given) -> None:
    at = lookup.find(tree := NinePClient(), given.place)
    at = at if at.session else lookup.agent(tree, "")
    print(f"export OLLIE_SESSION_ID={at.session} OLLIE_UNAME={at.agent}")


def open_(given: Given) -> None:
    from gateway9p.client import connect
    from gateway9p.client.conversation import Conversation

    tree, (session, _, agent) = connect.connect(), given.place.partition("/")
    if given.flag and session:
        raise ConfigError("-n takes no place; `o NAME open` makes the session if it is new")
    if agent:
        at = lookup.find(tree, given.place)
    else:
        here = [] if session or given.flag else Conversation().stored_here(tree)
        at = Conversation(here[0].id if here else session).open(tree)
    at.hand_over(tree)
    print(at.name(tree))


def tui(given: Given) -> None:
    from gateway9p.client import connect
    from gateway9p.client.conversation import Conversation
    from gateway9p.frontends.cli import tui

    tui.program()
    tree = connect.connect()
    if given.place or lookup.from_environment() or Conversation().stored_here(tree):
        at = lookup.agent(tree, given.place)
    else:
        at = Conversation().open(tree)
    at.hand_over(tree)
    tui.show(at, at.name(tree))


def bypass(given: Given) -> None:
    for request in approvals.waiting(tree := NinePClient(), lookup.named(tree, given.place)).values():
        print(request)


def answer(verb: str, given: Given) -> None:
    approvals.answer(verb, tree := NinePClient(), lookup.named(tree, given.place), given.words)


# fmt: off
VERBS = {
    "ls": Verb("-l", "[FILE]", "list the files there", partial(transfer, "ls")),
    "read": Verb("-l", "FILE", "print a file or follow a stream; with -l, in whole lines", partial(transfer, "read")),
    "write": Verb("", "FILE [TEXT...]", "write the text to a file, or else stdin", partial(transfer, "write")),
    "ctl": Verb("", "[VERB] [ARGUMENT...]", "run a ctl verb and print its answer, or list the verbs", ctl),
    "prompt": Verb("-w", "[TEXT...]", "queue the text, stdin, or each line you type; -w waits for the reply", prompt),
    "chat": Verb("", "", "follow the conversation, through restarts", chat),
    "status": Verb("-f", "", "show state, model, context, cost, plan and requests; -f follows", status),
    "tui": Verb("", "", "open tmux panes for chat, prompt and status", tui),
    "open": Verb("-n", "", "find or make this directory's conversation, and name it; -n makes a new one", open_),
    "env": Verb("", "", 'print the variables that choose the place: eval "$(o work/main env)"', env),
    "bypass": Verb("", "", "show the requests to leave the sandbox that wait for you", bypass),
    "approve": Verb("", "[ID]", "let one run, this once; ID is needed when several wait", partial(answer, "approve")),
    "deny": Verb("", "[ID] [REASON...]", "refuse one; the model is told the reason", partial(answer, "deny")),
}
# fmt: on


def form(name: str) -> str:
    verb = VERBS[name]
    return " ".join(filter(None, (name, verb.flag and f"[{verb.flag}]", verb.arguments)))


def usage() -> str:
    listed = console.table([["", form(name), verb.help] for name, verb in VERBS.items()])
    return (
        f"usage: o [SESSION[/AGENT]] VERB\n\nShort forms for people.\n\n{listed}\n\n"
        "With no place, it is the one that `env` has set. Failing that, files are the service's own, requests\n"
        "are those of all sessions, and the other verbs take this directory's conversation if it has just one."
    )


def parse(words: list[str]) -> tuple[str, Given]:
    """The verb, and what it is given."""
    placed = words[0] not in VERBS and words[1:]
    written, name, *rest = words if placed else ["", *words]
    if not placed and "/" in name:
        raise ConfigError(f"a verb must follow the place; known: {', '.join(VERBS)}")
    if name not in VERBS:
        import difflib

        is_misspelt_verb = "/" not in written and difflib.get_close_matches(written[:100].lower(), VERBS)
        wrong = written if is_misspelt_verb else name
        raise ConfigError(f"unknown verb {wrong[:40]!r}; {did_you_mean(wrong, list(VERBS))}")
    if placed and not written:
        raise ConfigError("the place is empty; is a variable unset?")
    flag = bool(VERBS[name].flag) and rest[:1] == [VERBS[name].flag]
    del rest[:flag]
    return name, Given(written, flag, rest[rest[:1] == ["--"] :])


def command(words: list[str]) -> int:
    if not words or words == ["help"] or {"-h", "--help"} & set(words[: 2 if words[0] in VERBS else 3]):
        print(usage(), file=sys.stdout if words else sys.stderr)
        return 0 if words else console.USAGE
    name, given = parse(words)
    shape = VERBS[name].arguments.split()
    most = len(given.words) if "..." in VERBS[name].arguments else len(shape)
    if not sum(word[0] != "[" for word in shape) <= len(given.words) <= most:
        raise ConfigError(f"write `o [SESSION[/AGENT]] {form(name)}`")
    VERBS[name].run(given)
    return 0


def main() -> int:
    return console.guarded("o", lambda: command(sys.argv[1:]))
