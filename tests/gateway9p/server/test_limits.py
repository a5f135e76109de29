"""Passing a limit gives a clear error, and a slow client costs the others nothing."""

import asyncio
import json
import re
from pathlib import Path

import py9p
import pytest

from actors.supervisor.events import MAX_EVENTS, EventLog
from gateway9p.client.ninep import NinePClient
from gateway9p.tree import service
from gateway9p.tree.nodes import RequestContext
from protocol.errors import OllieError
from protocol.messages.supervisor import Publish
from protocol.text import MAX_PROMPT_BYTES
from support.joined import joined
from support.model import Held
from support.ninep import refused
from support.world import eventually


def megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def test_each_limit_names_its_setting_and_lifts_again(world, dial):
    world.limits(fids=8, connections=6, sessions=1, agents=1, queued_prompts=1)
    agent = world.agent()
    with pytest.raises(OllieError, match="raise `sessions`"):
        world.session("second")
    with pytest.raises(OllieError, match="raise `agents`"):
        world.agent("second")
    world.write(f"{agent}/prompt", world.model.script(held := Held("done")))
    assert held.reached.wait(60)
    world.write(f"{agent}/prompt", "waits")
    with pytest.raises(OllieError, match="raise `queued_prompts`"):
        world.write(f"{agent}/prompt", "one too many")

    nine = dial(world)
    fids = [nine.opened("event") for _ in range(7)]
    with refused("raise `fids`"):
        nine.at("version")
    nine.write(fids[0], b"never")
    *waiting, extra = nine.send(*[(py9p.Tread, fids[0], 0, 10)] * 9)
    assert "too many requests" in nine.replies([extra])[0].ename
    assert isinstance(nine.replies([*nine.send((py9p.Tclunk, fids[0])), *waiting])[0], py9p.Rclunk)
    assert nine.read(nine.reading("version"))

    clients = []
    with pytest.raises(OllieError, match="raise `connections`"):
        while len(clients) < 7:
            clients.append(NinePClient(world.address))
    for client in clients:
        client.close()
    assert eventually(lambda: world.ollie("status").returncode == 0)


def test_a_prompt_holds_16_mib_and_no_more(shared, session, agent):
    shared.write(f"{session}/ctl", "pause\n")
    with pytest.raises(OllieError, match="at most 16 MiB"):
        shared.write(f"{agent}/prompt", "x" * (MAX_PROMPT_BYTES + 1))
    shared.write(f"{agent}/prompt", "x" * MAX_PROMPT_BYTES)
    assert len(shared.read(f"{agent}/fifo")) == MAX_PROMPT_BYTES and shared.read(f"{agent}/fifo") == ""


def test_uncommitted_writes_are_bounded(shared, agent):
    tree, data = shared.connect(), bytes(15 << 20)
    with pytest.raises(OllieError, match="not committed"):
        for _ in range(5):
            tree.open(f"{agent}/prompt", py9p.OWRITE).write(data)
    tree.close()


def test_what_is_buffered_for_readers_is_bounded(shared, agent):
    shared.ask(agent, shared.model.script("x" * 4_000_000))
    tree, opened = shared.connect(), []
    with pytest.raises(OllieError, match="hold over 64 MiB"):
        while len(opened) < 20:
            opened.append(tree.open(f"{agent}/chat.raw"))
            assert next(opened[-1].chunks())
    for file in opened:
        file.close()
    assert tree.read(f"{agent}/state") == "idle\n"


def test_a_reader_that_never_reads_costs_little_and_delays_nobody(world, dial):
    agent = world.agent()
    world.ask(agent, world.model.script(text := "x" * 1_000_000))
    (gateway,) = world.pids("gateway")
    before, nine = megabytes(gateway), dial(world, msize=128 << 10)
    streams = [nine.reading(f"{agent}/{name}") for name in ("chat", "chat.raw", "log.raw")]
    nine.send(*((py9p.Tread, fid, 1, 1 << 17) for _ in range(1000) for fid in streams))
    for _ in range(15):
        world.write(f"{agent}/ctl", "clear\n")
        assert world.ask(agent, world.model.script(text)) == text
    assert megabytes(gateway) - before < 30


def test_callers_environments_are_not_kept_over_and_over(world):
    def set_environments(numbers):
        for number in numbers:
            variables = {f"V{n}": "x" * 100_000 for n in range(10)} | {"PWD": f"/{number}"}
            world.rdwr(f"{world.session(f's{number}')}/caller", json.dumps(variables))
        return megabytes(*world.pids("supervisor"))

    before = set_environments(range(5))
    assert set_environments(range(5, 35)) - before < 15


def test_an_event_reader_that_falls_behind_is_told_how_far():
    """In one process: through the tree, each of these events would wait for the disk."""

    async def first_lines():
        log = EventLog("inproc://overflow")
        async with joined(lambda bus: bus.serve(log)) as bus:
            context = RequestContext(bus, "/")
            stream = service.follow_events(context, "", await service.get_event_cursor(context))
            for number in range(MAX_EVENTS + 4):
                await log.publish(Publish("topic", [str(number)]))
            return (await anext(stream)).split(b"\n")[:2]

    assert asyncio.run(first_lines()) == [b"overflow\t4", b"topic\t4"]
