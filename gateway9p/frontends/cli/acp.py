"""`ollie acp`."""

import contextlib
import os
import signal
import sys
import time
from argparse import ArgumentParser

from gateway9p.frontends import console
from gateway9p.frontends.acp.methods import Methods
from gateway9p.frontends.acp.rpc import Peer, background

LINGER_SECONDS = 10


def acp(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = "An editor starts this, and speaks JSON-RPC on its stdin and stdout. It starts the service."
    parser.add_argument("--agent", metavar="PROFILE", help="the profile of new sessions")
    parser.add_argument("--backend", metavar="NAME", help="their backend")
    parser.add_argument("--model", metavar="NAME", help="their model")
    parser.add_argument("--yolo", action="store_true", help="run this editor's prompts with no sandbox")
    chosen = vars(parser.parse_args(words))
    if os.isatty(0):
        console.warn("this speaks to an editor, in JSON; Ctrl-D leaves, and `ollie` is the chat for people")
    peer = Peer(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever else prints, here or in a child, cannot spoil the protocol.
    yolo = chosen.pop("yolo")
    methods = Methods(peer, {key: value for key, value in chosen.items() if value}, yolo)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        peer.serve(sys.stdin.buffer, methods.requests, methods.notifications)
        # A script that pipes its requests in still wants the answers. A turn goes on without us.
        deadline = time.monotonic() + LINGER_SECONDS
        for request, thread in list(peer.running.items()):
            if request.method != "session/prompt":
                thread.join(deadline - time.monotonic())
    background(methods.leave).join(LINGER_SECONDS)
    os._exit(0)  # Other threads may be in the middle of a write.
