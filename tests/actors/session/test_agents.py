"""Links between peers, and the prompts that they send each other."""

import re

import pytest

from protocol.errors import NotFound
from support.model import call, shell
from support.world import eventually


def test_peers_are_linked_both_ways_and_cannot_talk_for_ever(world):
    world.limits(peer_messages=4)
    world.profile("talker", "client_9p")
    a, b = world.agent("a", agent="talker"), world.agent("b", agent="talker")
    with pytest.raises(NotFound, match="no agent 'z'"):
        world.write(f"{a}/ctl", "peeradd z\n")
    world.write(f"{a}/ctl", "peeradd b\n")
    world.restart()
    assert (world.rdwr(f"{a}/ctl", "peers"), world.ls(f"{b}/peer")) == ("b", ["a"])

    def brain(exchange):
        last = exchange.messages[-1]
        if last["role"] == "tool":
            return last["content"]
        other = (re.search(r"your peer (\w+)", last["content"]) or "-b")[1]
        return call("client_9p", op="write", path=f"session/s/agent/$OLLIE_UNAME/peer/{other}", data="/kill")

    world.model.brain = brain
    for rounds in (1, 2):  # The owner's word opens the link again.
        world.ask(a, "begin")
        eventually(lambda n=rounds: sum("peer_messages" in text for text in world.texts(a)) == n, 60)
        assert [(block["from"], block["content"]) for block in world.blocks(b, "user")] == [("a", "/kill")] * 2 * rounds
    world.write(f"{b}/ctl", "peerdel a\n")
    assert world.ls(f"{a}/peer") == []


def test_a_peer_asks_nobody_if_its_sender_could_not(world):
    a, b = world.agent("a"), world.agent("b")
    world.write(f"{a}/ctl", "peeradd b\n")
    message = world.model.script(shell("true", bypass=True))
    prompt = world.model.script(shell(f"echo '{message}' | ollie-9p write {a}/peer/b"))
    assert world.ollie("run", "--session", "s", "--bypass", "deny", prompt).returncode == 0
    assert "nobody is there" in eventually(lambda: world.texts(b, "bypass-resolved"))[0]


def test_a_link_does_not_pass_to_a_new_agent_with_the_old_id(world):
    a, b = world.agent("a"), world.agent("b")
    id = world.read(f"{b}/id").strip()
    world.write(f"{a}/ctl", "peeradd b\n")
    world.write(f"{b}/ctl", "kill\n")
    world.agent("c", id=id)
    assert world.ls(f"{a}/peer") == []
