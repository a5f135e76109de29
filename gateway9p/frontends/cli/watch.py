"""`ollie watch`: prints the service's events, from the ZeroMQ socket that any program can subscribe to."""

import json
from argparse import ArgumentParser

import msgspec
import zmq

from gateway9p.client.ninep import try_connect
from gateway9p.frontends import console
from protocol import events
from protocol.errors import ConfigError, OllieError
from protocol.system import paths
from protocol.text import strip_controls


def watch(parser: ArgumentParser, argv: list[str]) -> None:
    """Print each event that matches the filters, until interrupted."""
    parser.epilog = (
        "Each line is a topic, a tab and the payload; a finished block's is JSON. `overflow` counts events that\n"
        "this command was too slow for. It goes on when the service restarts.\n\n"
        "example: ollie watch 'session.*.agent.*.turn' 'chat.>'"
    )
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="* is one segment of a topic, and > all the rest")
    filters = parser.parse_args(argv).filters
    try:
        events.validate_filters(filters)
    except OllieError as error:
        raise ConfigError(error) from None
    if not try_connect():
        console.warn("the service is down; waiting for it")

    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
    socket.subscribe(b"")  # Take every event, since only then does a gap in the sequence numbers mean a loss.
    socket.connect(f"ipc://{paths.socket('events')}")
    last_epoch = None
    last_seq = 0
    while True:
        raw_topic, body = socket.recv_multipart()
        event = msgspec.msgpack.decode(body)
        missed = event["seq"] - last_seq - 1
        if event["epoch"] == last_epoch and missed > 0:  # The numbers start again in each epoch.
            print(f"overflow\t{missed}", flush=True)
        last_epoch = event["epoch"]
        last_seq = event["seq"]

        topic = raw_topic.decode()
        if events.matches_any(filters, topic):
            payload = event["payload"]
            text = payload if isinstance(payload, str) else json.dumps(payload)
            print(strip_controls(f"{topic}\t{text}"), flush=True)
