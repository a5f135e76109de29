"""`ollie acp`: serves an editor on stdin and stdout. The protocol itself is in `gateway9p.frontends.acp`."""

import contextlib
import os
import signal
import sys
import time
from argparse import ArgumentParser

from gateway9p.frontends import console
from gateway9p.frontends.acp.methods import AcpMethods
from gateway9p.frontends.acp.rpc import EditorConnection, start_thread

_EXIT_TIMEOUT = 10
"""How many seconds to wait, once the input ends, for the last answers, and then again for the clean-up."""


def acp(parser: ArgumentParser, argv: list[str]) -> None:
    """Serve the editor until its input ends or a signal arrives, and then exit the process."""
    parser.epilog = "An editor starts this, and speaks JSON-RPC on its stdin and stdout. It starts the service."
    parser.add_argument("--agent", metavar="PROFILE", help="the profile of new sessions")
    parser.add_argument("--backend", metavar="NAME", help="their backend")
    parser.add_argument("--model", metavar="NAME", help="their model")
    parser.add_argument("--yolo", action="store_true", help="run this editor's prompts with no sandbox")
    args = parser.parse_args(argv)
    settings = {key: getattr(args, key) for key in ("agent", "backend", "model") if getattr(args, key)}
    if os.isatty(0):
        console.warn("this speaks to an editor, in JSON; Ctrl-D leaves, and `ollie` is the chat for people")

    editor = EditorConnection(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Anything else that prints, here or in a child, now cannot corrupt the protocol.
    methods = AcpMethods(editor, settings, yolo=args.yolo)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        editor.serve(sys.stdin.buffer, methods.requests, methods.notifications)
        _wait_for_answers(editor)
    start_thread(methods.discard_unused_sessions).join(_EXIT_TIMEOUT)
    os._exit(0)  # Skip the interpreter's shutdown, since other threads may be in the middle of a write.


def _wait_for_answers(editor: EditorConnection) -> None:
    """Let running requests finish, for a script that piped them in. A turn goes on without this process."""
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for request, thread in list(editor.running.items()):
        if request.method != "session/prompt":
            thread.join(deadline - time.monotonic())
