"""`ollie chat`, or `ollie` alone: starts the terminal chat, which is in `gateway9p.frontends.chat`.

The chat is slow to import, so this module takes over the keyboard first. No key that is typed early is lost.
"""

import contextlib
import os
import select
import termios
from argparse import ArgumentParser, Namespace

from gateway9p.frontends.cli.options import add_conversation_options, finish_options
from protocol.errors import ConfigError

_EPILOG = """\
`ollie` alone, or with options alone, is the same. In the chat, /help lists the keys and the commands.
Work goes on after you leave, and `ollie --continue` comes back to it."""

# Indexes into the list that `termios.tcgetattr` returns.
_INPUT_FLAGS = 0
_LOCAL_FLAGS = 3


def chat(parser: ArgumentParser, argv: list[str]) -> None:
    """Run the chat, and restore the terminal's mode afterwards."""
    args = _parse_args(parser, argv)
    _require_terminal()

    original_mode = termios.tcgetattr(0)
    raw_mode = termios.tcgetattr(0)
    raw_mode[_INPUT_FLAGS] &= ~termios.ICRNL
    raw_mode[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(0, termios.TCSANOW, raw_mode)
    try:
        typed_ahead = _read_typed_ahead()
        import asyncio

        from gateway9p.frontends.chat.app import Chat

        asyncio.run(Chat(args).run(typed_ahead))
    finally:
        with contextlib.suppress(termios.error):  # After a hang-up there is no terminal to restore.
            termios.tcsetattr(0, termios.TCSANOW, original_mode)


def _parse_args(parser: ArgumentParser, argv: list[str]) -> Namespace:
    parser.usage = "ollie chat [options] [PROMPT]"
    parser.epilog = _EPILOG
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="a first prompt")
    session_options = add_conversation_options(parser)
    session_options.add_argument(
        "-r", "--resume", action="store_true", help="pick an earlier conversation of this directory"
    )
    args = parser.parse_intermixed_args(argv)
    finish_options(parser, args)
    return args


def _require_terminal() -> None:
    remedy = 'for a script or a pipe, use `ollie run "PROMPT"`; `ollie --help` lists the commands'
    for fd, name in enumerate(("stdin", "stdout")):
        if not os.isatty(fd):
            raise ConfigError(f"the chat needs a terminal, and {name} is not one; {remedy}")
    if os.environ.get("TERM") == "dumb":
        raise ConfigError('the chat has to move the cursor, and TERM is dumb; use `ollie run "PROMPT"`')


def _read_typed_ahead() -> bytes:
    """Return the keys that were typed before raw mode began, as raw mode would have delivered them."""
    readable, _, _ = select.select([0], [], [], 0)
    if not readable:
        return b""
    return os.read(0, 4096).replace(b"\n", b"\r")  # Until now the terminal turned Enter into a line feed.
