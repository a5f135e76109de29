"""`ollie watch`: an observer, on the ZeroMQ socket that any program can use."""

import json
from argparse import ArgumentParser

import msgspec
import zmq

from gateway9p.client.ninep import answering
from gateway9p.frontends import console
from protocol import events
from protocol.errors import ConfigError, OllieError
from protocol.system import paths
from protocol.text import strip_controls


def watch(parser: ArgumentParser, words: list[str]) -> None:
    parser.epilog = (
        "Each line is a topic, a tab and the payload; a finished block's is JSON. `overflow` counts events that\n"
        "this command was too slow for. It goes on when the service restarts.\n\n"
        "example: ollie watch 'session.*.agent.*.turn' 'chat.>'"
    )
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="* is one segment of a topic, and > all the rest")
    filters = parser.parse_args(words).filters
    try:
        events.validate_filters(filters)
    except OllieError as error:
        raise ConfigError(error) from None
    if not answering():
        console.warn("the service is down; waiting for it")
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
    socket.subscribe(b"")  # Everything, since only then does a gap in the numbers mean a loss.
    socket.connect(f"ipc://{paths.socket('events')}")
    epoch, seq = None, 0
    while True:
        topic, body = socket.recv_multipart()
        event = msgspec.msgpack.decode(body)
        if event["epoch"] == epoch and event["seq"] > seq + 1:
            print(f"overflow\t{event['seq'] - seq - 1}", flush=True)
        epoch, seq, payload = event["epoch"], event["seq"], event["payload"]
        if events.matches_any(filters, topic.decode()):
            print(
                strip_controls(f"{topic.decode()}\t{payload if isinstance(payload, str) else json.dumps(payload)}"),
                flush=True,
            )
