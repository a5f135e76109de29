"""A small process beside the remote server, which kills it if it freezes. The link then starts another.

The server has no supervisor, and the link cannot tell a frozen server from a frozen network. So the server sends
heartbeats down a pipe to this process, which can look at it in /proc, and which ends when the pipe closes.
"""

import os
import select
import signal
import sys
import time

from protocol.system import freeze
from protocol.system.freeze import FreezeDetector


def main() -> None:
    """Watch the server whose pid and `freeze_seconds` are the arguments. Its heartbeats come on standard input."""
    server_pid = int(sys.argv[1])
    freeze_seconds = float(sys.argv[2])
    tick_seconds = freeze_seconds / freeze.TICKS
    detector = FreezeDetector(freeze_seconds)
    while True:
        has_heartbeat, _, _ = select.select([0], [], [], tick_seconds)
        if has_heartbeat:
            if not os.read(0, 4096):
                return
            detector.reset()
        elif cause := detector.record_miss(server_pid):
            freeze.send_signal(server_pid, signal.SIGKILL)
            print(f"{time.ctime()}: the server (pid {server_pid}) was frozen ({cause})", file=sys.stderr)
            return
