"""A lack of descriptors, processes or threads delays or fails one request, and harms nothing else."""

import asyncio
import errno
import os
import socket
from unittest.mock import Mock

import pytest

from actors.supervisor import children as children_module
from actors.supervisor import lifeline
from actors.supervisor.children import Child, Children
from protocol.bus import Bus
from protocol.config.limits import Limits
from protocol.errors import OllieError
from protocol.messages.agent import SessionChanged
from support.model import shell
from support.world import eventually


def refuse_fork(request):
    supervisor_end, actor_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with actor_end:
        lifeline.send_report(actor_end, lifeline.ForkFailed("fork: Resource temporarily unavailable"))
    return supervisor_end


def refuse_descriptor(request):
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


@pytest.mark.parametrize(("fork", "remedy"), [(refuse_fork, "ulimit -u"), (refuse_descriptor, "ulimit -Hn")])
def test_a_client_is_told_of_a_shortage_and_a_running_job_waits_it_out(fork, remedy, monkeypatch, caplog):
    monkeypatch.setattr(children_module, "SHORTAGE_SECONDS", 0)

    def join(children, address):
        sender = children.by_address[address] = Child(address)
        sender.timer = Mock()  # So that it is not forked.
        bus = Bus(address, Limits(), lambda envelope: children.dispatch(sender, envelope))
        sender.mailbox.attach(bus.receive)
        return bus

    async def ask():
        children = Children(Mock(endpoint=""), Mock(fork=fork), Limits(), on_restart=Mock(), on_start_failure=Mock())
        job = asyncio.create_task(join(children, "agent/s/a").ask("session/s", SessionChanged()))
        with pytest.raises(OllieError, match=f"cannot start the session: .*{remedy}"):
            await join(children, "gateway").ask("session/s", SessionChanged())
        assert not job.done() and children.by_address["session/s"].is_active

    asyncio.run(ask())
    assert len(caplog.messages) == 1


def test_finished_and_running_jobs_fit_in_few_descriptors(world):
    assert world.command("sh", "-c", "ulimit -n 256; ollie start").returncode == 0
    for number in range(12):
        assert world.results(world.agent(session=f"done{number}"), shell("echo ok")) == ["ok\n"]

    agents = []
    for number in range(8):
        (directory := world.project / str(number)).mkdir()
        world.session(f"s{number}", cwd=directory)
        agents.append(world.agent(session=f"s{number}"))
        command = "touch began; until [ -e go ]; do sleep 0.1; done; echo ok"
        world.write(f"{agents[-1]}/prompt", world.model.script(shell(command)))
        eventually((directory / "began").exists)
    for number, agent in enumerate(agents):
        (world.project / str(number) / "go").touch()
        assert eventually(lambda agent=agent: world.texts(agent, "tool")) == ["ok\n"]

    with pytest.raises(OllieError, match=r"too many connections .* `ulimit -Hn`"):
        for _ in range(256):
            world.connect()
