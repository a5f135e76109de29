"""Every host either works or says what to do."""

import os
import re
import socket
import subprocess
import sys

import pytest

from protocol.errors import OllieError
from support.model import shell
from support.sshd import HOST, Sshd
from support.world import eventually


def refusal(world, host=HOST):
    with pytest.raises(OllieError) as caught:
        world.session(remote=host, cwd="work")
    return str(caught.value)


def test_each_obstacle_is_named_with_its_cure(world):
    far = Sshd(world, "AllowStreamLocalForwarding no")
    far.configure("UserKnownHostsFile /dev/null")
    assert f"host key is unknown; run `ssh {HOST}`" in refusal(world)

    far.configure(f"UserKnownHostsFile {far.keys}/other")
    world.put(far.keys / "other", f"{HOST} {(far.keys / 'user.pub').read_text()}")
    assert "host key has changed" in refusal(world)

    far.configure("PubkeyAuthentication no")
    assert "ssh-copy-id" in refusal(world)

    far.configure("Compression perhaps")
    assert "mend your ssh configuration" in refusal(world)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        far.configure(f"Port {deaf.getsockname()[1]}")
        assert "Connection refused" in refusal(world)

    far.configure()
    far.login("echo This account is closed >&2")
    assert "This account is closed" in refusal(world)

    far.login("PATH=/nowhere exec /bin/sh")
    assert "it has no Python, and tools need 3.11" in refusal(world)

    pretend = "import sys; sys.version_info = (3, 9, 0); exec(sys.argv[-1])"
    world.put(far.home / "old/python3", f"#!/bin/sh\nexec {sys.executable} -c '{pretend}' \"$4\"\n", 0o755)
    far.login("PATH=$HOME/old exec /bin/sh")
    assert "it has only Python 3.9" in refusal(world)

    far.login("exec sh")
    far.lodging.touch()
    assert "cannot install the tool host" in refusal(world)

    far.lodging.unlink()
    assert "AllowStreamLocalForwarding" in refusal(world)
    assert not far.clients() and world.ls("session") == ["new", "idx"]


def test_a_host_is_never_an_option_and_ssh_may_be_missing(world):
    world.env["OLLIE_SSH"] = "no-such-ssh"
    for host in ("-oProxyCommand=true", "a;b", "$(true)"):
        assert re.search("invalid remote|not a host's name", refusal(world, host))
    assert "install OpenSSH's client, or mend OLLIE_SSH" in refusal(world)


def test_a_kernel_without_landlock_runs_only_yolo(world):
    far = Sshd(world, OLLIE_LANDLOCK_ABI=0)
    job = ("run", "--remote", f"{HOST}:work")
    done = world.ollie(*job, world.model.script(shell("touch confined")))
    assert done.returncode and f"on {HOST}" in done.stderr and "no Landlock" in done.stderr
    assert world.ollie(*job, "--yolo", world.model.script(shell("touch free"))).returncode == 0
    assert os.listdir(far.project) == ["free"]


def test_habits_of_the_users_ssh_and_shell_do_no_harm(world, far):
    far.configure(
        *("RequestTTY force", "RemoteCommand exit 1", "ForwardAgent yes", "ForkAfterAuthentication yes"),
        *("ControlMaster auto", f"ControlPath {far.keys}/master", "ControlPersist 600"),
        *(f"LocalForward {far.keys}/near {far.keys}/there", f"RemoteForward {far.keys}/back {far.keys}/here"),
        *("PermitLocalCommand yes", f"LocalCommand touch {far.keys}/local"),
    )
    # Like csh or fish, it could not run a POSIX script.
    far.login('head -c 200000 /dev/zero; printf "hi\\377" >&2; [ "$SSH_ORIGINAL_COMMAND" = sh ] && exec sh')
    world.env["OLLIE_SSH"] = f"X=1 sh -c '{world.env['OLLIE_SSH']} \"$@\"; exit' wrapper"
    assert world.results(far.agent(), shell("echo works")) == ["works\n"]
    assert not {"master", "near", "back", "local"} & set(os.listdir(far.keys))

    (client,) = far.clients()
    world.kill(*world.pids("link"))
    eventually(lambda: client not in far.clients())


def test_a_connection_that_the_user_opened_is_borrowed(world, far):
    far.configure(f"ControlPath {far.keys}/master")
    master = world.spawn("ssh", "-F", far.keys / "config", "-MN", HOST, stderr=subprocess.DEVNULL)
    eventually((far.keys / "master").exists)
    (far.keys / "user").unlink()  # As if that login had taken a password.
    assert world.results(far.agent(), shell("echo works")) == ["works\n"]
    world.stop()
    eventually(lambda: not far.outposts())
    assert master.poll() is None
