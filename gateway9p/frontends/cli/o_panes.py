"""`o tui` and the three verbs that run in its tmux panes: `o chat`, `o prompt` and `o status`.

Each of the three is also useful alone. What only one verb needs is imported in its function.
"""

import contextlib
import os
import sys

from gateway9p.client import follow, help_file, ninep
from gateway9p.client.jobs import read_job
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.frontends import console
from gateway9p.frontends.cli import o_approvals, o_questions
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.text import replace_surrogates, strip_ansi, truncate_line

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_PROMPT_HELP = "Enter sends. /approve, /deny, /answer, /VERB.\nCtrl-C stops the turn, Ctrl-D leaves."
_STATUS_WIDTH = 200
_THEN_CLOSE_WINDOW = ["sh", "-c", 'trap : INT; "$@"; tmux kill-window -t "$TMUX_PANE"', "sh"]
"""A prefix for a pane's command, which closes the whole window when that command ends."""


def find_tmux() -> str:
    """Return the path of tmux, or raise `ConfigError` if it is not installed."""
    import shutil

    path = shutil.which("tmux")
    if not path:
        raise ConfigError("tui needs tmux; install it, or run `ollie` for a chat in this terminal")
    return path


def open_window(agent: AgentRef, title: str) -> None:
    """Open a tmux window with an agent's chat, a prompt and its status. Attach to it if there is a terminal."""
    import subprocess

    inside_tmux = bool(os.environ.get("TMUX"))
    has_terminal = os.isatty(0) and os.isatty(1)
    if inside_tmux:
        create = ["new-window"]
    elif has_terminal:
        create = ["new-session"]
    else:
        create = ["new-session", "-dP", "-F", "#S"]  # Stay detached, and print the session's name.

    # A pane has the tmux server's environment, which may know of neither this installation nor this service.
    # tmux runs a command of several words without a shell, so the words need no quoting.
    address = os.path.abspath(ninep.default_address().removeprefix("unix!"))
    o_command = ["env", f"OLLIE_ADDR={address}", os.path.abspath(sys.argv[0]), f"{agent.session}/{agent.agent}"]
    argv = _build_tmux_argv(
        [*create, "-n", title.replace("#", "##"), *o_command, "chat"],
        ["split-window", "-v", "-l", "35%", *_THEN_CLOSE_WINDOW, *o_command, "prompt"],
        ["split-window", "-d", "-h", "-l", "40%", *o_command, "status", "-f"],
    )
    if has_terminal and not inside_tmux:
        os.execv(argv[0], argv)

    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise OllieError(f"tmux says: {result.stderr.strip()}; tui needs tmux 3.1 or later, and room for three panes")
    if not inside_tmux:
        print(f"there is no terminal here; see it with `tmux attach -t {result.stdout.strip()}`")


def _build_tmux_argv(*commands: list[str]) -> list[str]:
    """Join several tmux commands into one invocation."""
    argv = [find_tmux()]
    for command in commands:
        # tmux ends a command at any word that ends with a semicolon, unless that is escaped.
        argv += [word[:-1] + "\\;" if word.endswith(";") else word for word in command]
        argv.append(";")
    return argv[:-1]


def follow_chat(agent: AgentRef) -> None:
    """Print an agent's conversation as it grows, until the agent is removed."""
    import msgspec

    from protocol import blocks

    deltas = follow.TextDeltas()
    in_reply = False

    def print_block(block: follow.BlockDict) -> None:
        nonlocal deltas, in_reply
        if block["role"] == "assistant":
            text = strip_ansi(deltas.feed(block))
            in_reply = bool(block.get("partial"))
            if not in_reply:
                text += blocks.separator(block["content"])
        elif block.get("partial"):
            return
        else:
            text = blocks.render(msgspec.convert(block, blocks.Block))
            if not text:
                return
            if in_reply:  # The reply was abandoned in the middle of a line.
                text = "\n\n" + text
            in_reply = False
            deltas = follow.TextDeltas()
        print(text, end="", flush=True)

    follow.StreamFollower(follow.warn_once(console.warn)).follow_blocks(agent, print_block)


def format_status(tree: NinePClient, agent: AgentRef) -> str:
    """Describe an agent: its plan, its state and settings, and the session's requests and questions."""
    settings = agent.read_pairs(tree, "cfg")
    stats = agent.read_pairs(tree, "stats")
    fields = {
        "place": agent.read_name(tree),
        "state": agent.read_value(tree, "state"),
        "profile": settings["agent"],
        "model": settings["model"],
        "context": stats["ctxsz"],
        "cost": stats["cost"],
    }
    with contextlib.suppress(NotFound):  # The service may still be that of a release without jobs.
        fields["job"] = read_job(tree, agent).state
    if stats["queued"] != "0":
        fields["state"] += f", {stats['queued']} queued"
    if stats["window"].isdigit():
        fields["context"] += f" of {stats['window']}"
    table = console.format_table([[key, truncate_line(value, _STATUS_WIDTH)] for key, value in fields.items()])
    requests = [
        f"waits for approval: {text}" for text in o_approvals.describe_pending(tree, agent.session_ref).values()
    ]
    requests += [f"asks: {text}" for text in o_questions.describe_pending(tree, agent.session_ref).values()]
    waits = [f"{row.name} is {row.wait_detail}" for row in agent.list_all_agents(tree) if row.wait_detail]

    # A small pane shows only the end, so the most urgent section comes last.
    sections = [agent.read_plan(tree), table, *waits, *requests]
    return strip_ansi("\n\n".join(section for section in sections if section))


def follow_status(agent: AgentRef) -> None:
    """Print an agent's status again whenever it changes, until the agent is removed."""
    is_terminal = sys.stdout.isatty()
    last_text = ""

    def redraw(text: str) -> None:
        nonlocal last_text
        if text != last_text:
            print(_CLEAR_SCREEN + text if is_terminal else text + "\n\n", end="", flush=True)
        last_text = text

    def on_error(error: OllieError) -> None:
        redraw("waiting for the service" if isinstance(error, DisconnectedError) else strip_ansi(str(error)))

    follow.StreamFollower(on_error).follow_changes(agent, lambda tree: redraw(format_status(tree, agent)))
    redraw("the agent was removed")


def send_prompt(tree: NinePClient, agent: AgentRef, text: str, wait: bool) -> None:
    """Queue a prompt and, with `wait`, print the reply. The answer to a slash command is always printed."""
    is_command = text.startswith("/") and text.split()[0][1:] in help_file.parse_agent_verbs(tree.read("help"))
    if not is_command and agent.read_value(tree, "state") == "paused":
        console.warn(f"the agent is paused, so the prompt waits; try `o {agent.read_name(tree)} ctl resume`", "o")
    if wait or is_command:
        print(strip_ansi(tree.rdwr(f"{agent.path}prompt", text)), end="", flush=True)
    else:
        tree.write(f"{agent.path}prompt", text)


def prompt_loop(agent: AgentRef) -> None:
    """Send each line that the user types to an agent, until Ctrl-D. Ctrl-C stops the running turn."""
    with contextlib.suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # This makes a paste one prompt.
    print(_PROMPT_HELP)

    interrupted = False
    while True:
        try:
            # The stop is sent from inside the `try`, so that its error or a second Ctrl-C is handled too.
            text = "/stop" if interrupted else _read_input()
            interrupted = False
            _submit(agent, text)
        except EOFError:
            print()
            return
        except OllieError as error:
            console.warn(error, "o")
        except KeyboardInterrupt:
            interrupted = True
            print()


def _read_input() -> str:
    """Read one prompt. A line that ends with a backslash continues on the next."""
    text = input("> ")
    while text.endswith("\\"):
        text = text[:-1] + "\n" + input("  ")
    return replace_surrogates(text)


def _submit(agent: AgentRef, text: str) -> None:
    """Send typed text on a new connection, since the service may have restarted while the user typed."""
    words = text.split()
    if not words:
        return
    with contextlib.closing(NinePClient()) as tree:
        if words[0] in ("/approve", "/deny"):
            o_approvals.answer(words[0].removeprefix("/"), tree, agent.session_ref, words[1:])
        elif words[0] == "/answer":
            o_questions.answer(tree, agent.session_ref, words[1:])
        else:
            send_prompt(tree, agent, text, wait=False)
