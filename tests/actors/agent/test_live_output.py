"""The latest lines of a running call, through the tree."""

import json

import pytest

from gateway9p.codec import ORDWR
from support.model import shell
from support.sshd import Sshd
from support.world import eventually
from toolhost.output import MAX_TAIL_BYTES, render_tail


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_slow_call_streams_a_bounded_tail_that_is_never_stored(world, is_remote):
    place = Sshd(world) if is_remote else world
    agent = place.agent()
    wait_for = "until [ -e {} ]; do sleep 0.05; done".format
    slow = shell(f"echo first; {wait_for('a')}; seq 300000; printf '\\033[1mlast'; {wait_for('b')}")
    prompt = world.model.script(shell("echo behind; sleep 100", background=True), slow)
    stream = world.connect().open(f"{agent}/turn", ORDWR)
    stream.write(f"{{}}\n{prompt}".encode())

    tails = []
    for block in map(json.loads, stream.lines()):
        if block.get("role") == "output":
            tails.append(block)
            (place.project / "a").touch()
            if block["content"].endswith("last"):
                (place.project / "b").touch()
    assert tails[0]["content"] == "first"
    assert tails[-1]["content"].split("\n") == [*map(str, range(299_982, 300_001)), "last"]
    assert {(block["partial"], block["call"]) for block in tails} == {(True, world.blocks(agent, "call")[1]["id"])}
    assert not world.blocks(agent, "output")

    (proc,) = world.ls(f"{agent}/proc")
    eventually(lambda: world.read(f"{agent}/proc/{proc}/tail") == "behind\n")
    assert world.pairs(f"{agent}/stats")["procs"] == "1"


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (b"", ""),
        (b"a\n\n", "a"),
        (b"  9%\r 10%\r\x1b[K 11%", " 11%"),
        (b"half \x1b[3", "half"),
        ("a語".encode()[:-1], "a"),
        (b"\x1b[31m" * 2000 + b"\nred\0\x07", "red"),
        (b"x" * 100_000, "x" * MAX_TAIL_BYTES),
    ],
    ids=range(7),
)
def test_a_tail_is_what_a_terminal_would_show(output, text):
    assert render_tail(output, len(output)).text == text
