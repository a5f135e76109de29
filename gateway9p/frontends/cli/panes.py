"""`o chat`, `o status` and `o prompt`: what the panes of `o tui` run. Each is of use alone."""

import contextlib
import sys

import msgspec

from gateway9p.client import follow, help_file
from gateway9p.client.ninep import Disconnected, NinePClient
from gateway9p.client.rows import AgentRef
from gateway9p.frontends import console
from gateway9p.frontends.cli import approvals
from protocol import blocks
from protocol.errors import OllieError
from protocol.text import replace_surrogates, strip_ansi, truncate_line

CLEAR = "\x1b[H\x1b[2J"
KEYS = "Enter sends. /approve, /deny, /VERB.\nCtrl-C stops the turn, Ctrl-D leaves."


def chat(at: AgentRef) -> None:
    arrival, midway = follow.Arrival(), False

    def show(block: follow.Block) -> None:
        nonlocal arrival, midway
        if block["role"] == "assistant":
            text, midway = strip_ansi(arrival.news(block)), bool(block.get("partial"))
            text += "" if midway else blocks.separator(block["content"])
        elif not block.get("partial") and (text := blocks.render(msgspec.convert(block, blocks.Block))):
            text, midway, arrival = "\n\n" * midway + text, False, follow.Arrival()
        else:
            return
        print(text, end="", flush=True)

    follow.Follower(follow.once_each(console.warn)).blocks(at, show)


def status(tree: NinePClient, at: AgentRef) -> str:
    settings, stats = at.pairs(tree, "cfg"), at.pairs(tree, "stats")
    facts = {
        "place": at.name(tree),
        "state": at.value(tree, "state") + f", {stats['queued']} queued" * (stats["queued"] != "0"),
        "profile": settings["agent"],
        "model": settings["model"],
        "context": stats["ctxsz"] + f" of {stats['window']}" * stats["window"].isdigit(),
        "cost": stats["cost"],
    }
    waiting = [f"waits for approval: {each}" for each in approvals.waiting(tree, at.whole).values()]
    table = console.table([[key, truncate_line(value, 200)] for key, value in facts.items()])
    # A small pane shows only the end, so the most urgent comes last.
    return strip_ansi("\n\n".join(filter(None, [at.plan(tree), table, *waiting])))


def follow_status(at: AgentRef) -> None:
    terminal, last = sys.stdout.isatty(), ""

    def show(text: str) -> None:
        nonlocal last
        if text != last:
            print(CLEAR + text if terminal else text, end="" if terminal else "\n\n", flush=True)
        last = text

    def troubled(error: OllieError) -> None:
        show("waiting for the service" if isinstance(error, Disconnected) else strip_ansi(str(error)))

    follow.Follower(troubled).changes(at, lambda tree: show(status(tree, at)))
    show("the agent was removed")


def send(tree: NinePClient, at: AgentRef, text: str, wait: bool) -> None:
    """A command's answer is always waited for."""
    is_command = text[:1] == "/" and text.split()[0][1:] in help_file.of_agents(tree.read("help"))
    if not is_command and at.value(tree, "state") == "paused":
        console.warn(f"the agent is paused, so the prompt waits; try `o {at.name(tree)} ctl resume`", "o")
    if wait or is_command:
        print(strip_ansi(tree.rdwr(f"{at.path}prompt", text)), end="", flush=True)
    else:
        tree.write(f"{at.path}prompt", text)


def converse(at: AgentRef) -> None:
    with contextlib.suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # So that a paste is one prompt.
    print(KEYS)
    interrupted = False
    while True:
        try:
            stop, interrupted = interrupted, False
            _enter(at, "/stop" if stop else _typed())
        except EOFError:
            return print()
        except OllieError as error:
            console.warn(error, "o")
        except KeyboardInterrupt:
            interrupted = True
            print()


def _typed() -> str:
    text = input("> ")
    while text.endswith("\\"):
        text = text[:-1] + "\n" + input("  ")
    return replace_surrogates(text)


def _enter(at: AgentRef, text: str) -> None:
    if words := text.split():
        with contextlib.closing(NinePClient()) as tree:
            if words[0] in ("/approve", "/deny"):
                approvals.answer(words[0][1:], tree, at.whole, words[1:])
            else:
                send(tree, at, text, wait=False)
