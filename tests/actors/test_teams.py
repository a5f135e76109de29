"""The shipped profiles, observers, and the examples in the manual's page on teams."""

import json
import re
import sys
from pathlib import Path
from select import select

import msgspec
import zmq

from support.model import call, shell
from support.world import eventually

ROOT = Path(__file__).parents[2]
COMPLETE = call("client_9p", op="write", path="session/$OLLIE_SESSION_ID/goalstatus", data="complete")
READ_ONLY = {"reviewer", "foreman", "panelist", "observer", "researcher", "planner"}


def system_prompt(exchange):
    return exchange.messages[0]["content"]


def test_every_profile_works_and_the_read_only_ones_cannot_write(world):
    names = [row[0] for row in world.table("agents")]
    assert len(names) == 14
    for name in names:
        agent = world.agent(name, agent=name)
        world.write(f"{agent}/ctl", "tool_load shell\n")
        world.results(agent, shell(f"touch {name}"))
        assert not world.blocks(agent, "info")
    assert {path.name for path in world.project.iterdir()} == set(names) - READ_ONLY


def test_observers_subscribe_with_plain_zeromq(world):
    agent, watcher = world.agent(), world.agent("watcher", agent="observer")
    script = world.spawn(sys.executable, ROOT / "data/examples/observe.py", "s", "a", "watcher")
    watch = world.spawn("ollie", "watch", "chat.>")
    world.model.brain = lambda exchange: "seen \x1b[2J"  # A subscriber may join in the middle of a turn.
    with zmq.Context() as context, context.socket(zmq.SUB) as events:
        events.linger = 0
        events.subscribe(b"")
        events.connect(json.loads(world.ollie("status", "--json").stdout)["events"])

        def all_are_listening():
            world.ask(agent, "look")
            return world.texts(watcher) and select([watch.stdout], [], [], 0)[0] and events.poll(0)

        eventually(all_are_listening, 60)
        world.ask(agent, "once more")
        numbers = []
        while events.poll(0):
            numbers.append(msgspec.msgpack.decode(events.recv_multipart()[1])["seq"])
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert script.stdout.readline().startswith("seen") and "has ended a turn (done)" in world.texts(watcher, "user")[0]
    topic, payload = watch.stdout.readline().split("\t")
    assert topic.startswith("chat.") and json.loads(payload)["id"]


def test_the_commands_in_the_manual_work(world):
    world.model.brain = lambda e: COMPLETE if "conductor" in system_prompt(e) and len(e.messages) == 2 else "so say I"
    world.start()
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.DOTALL)
    done = world.command("sh", "-ec", "".join(blocks))
    assert done.returncode == 0, done.stderr
    assert "\ncomplete\n" in done.stdout and done.stdout.count("so say I") >= 4
    assert world.blocks("session/team/agent/critic", "user")[0]["from"] == "author"
