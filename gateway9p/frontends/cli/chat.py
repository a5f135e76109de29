"""`ollie` alone: the chat. This takes the keyboard before the slow imports, so that no early key is lost."""

import contextlib
import os
import select
import termios
from argparse import ArgumentParser, Namespace

from gateway9p.frontends.cli.options import conversation_options, settle
from protocol.errors import ConfigError

EPILOG = """\
`ollie` alone, or with options alone, is the same. In the chat, /help lists the keys and the commands.
Work goes on after you leave, and `ollie --continue` comes back to it."""


def options(parser: ArgumentParser, words: list[str]) -> Namespace:
    parser.epilog, parser.usage = EPILOG, "ollie chat [options] [PROMPT]"
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="a first prompt")
    where = conversation_options(parser)
    where("-r", "--resume", action="store_true", help="pick an earlier conversation of this directory")
    chosen = parser.parse_intermixed_args(words)
    settle(parser, chosen)
    return chosen


def chat(parser: ArgumentParser, words: list[str]) -> None:
    chosen = options(parser, words)
    instead = 'for a script or a pipe, use `ollie run "PROMPT"`; `ollie --help` lists the commands'
    for fd, name in enumerate(("stdin", "stdout")):
        if not os.isatty(fd):
            raise ConfigError(f"the chat needs a terminal, and {name} is not one; {instead}")
    if os.environ.get("TERM") == "dumb":
        raise ConfigError('the chat has to move the cursor, and TERM is dumb; use `ollie run "PROMPT"`')
    cooked, raw = termios.tcgetattr(0), termios.tcgetattr(0)
    raw[0] &= ~termios.ICRNL
    raw[3] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(0, termios.TCSANOW, raw)
    try:
        # Until now the terminal has turned Enter into a line feed.
        early = os.read(0, 4096).replace(b"\n", b"\r") if select.select([0], [], [], 0)[0] else b""
        import asyncio

        from gateway9p.frontends.chat.app import Chat

        asyncio.run(Chat(chosen).run(early))
    finally:
        with contextlib.suppress(termios.error):  # After a hang-up there is no terminal to restore.
            termios.tcsetattr(0, termios.TCSANOW, cooked)
