"""Running a command on a pseudo-terminal."""

import contextlib
import os


def on_terminal(world, *argv, **variables):
    """Run a command with a pty for its three streams, and return all that it showed."""
    master, slave = os.openpty()
    env = world.env | {"TERM": "xterm"} | variables
    child = world.spawn(*argv, stdin=slave, stdout=slave, stderr=slave, env=env)
    os.close(slave)
    output = b""
    with contextlib.suppress(OSError):  # A pty ends with EIO.
        while data := os.read(master, 1 << 16):
            output += data
    os.close(master)
    child.wait()
    return output.decode()
