"""Connecting to a host either works, or fails with an error that says what to do."""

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


def connect_error(world, host=HOST):
    with pytest.raises(OllieError) as caught:
        world.session(remote=host, cwd="work")
    return str(caught.value)


def test_each_obstacle_is_named_with_its_remedy(world):
    sshd = Sshd(world, "AllowStreamLocalForwarding no")
    sshd.configure("UserKnownHostsFile /dev/null")
    assert f"host key is unknown; run `ssh {HOST}`" in connect_error(world)

    sshd.configure(f"UserKnownHostsFile {sshd.keys}/other")
    world.put(sshd.keys / "other", f"{HOST} {(sshd.keys / 'user.pub').read_text()}")
    assert "host key has changed" in connect_error(world)

    sshd.configure("PubkeyAuthentication no")
    assert "ssh-copy-id" in connect_error(world)

    sshd.configure("Compression perhaps")
    assert "mend your ssh configuration" in connect_error(world)

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        sshd.configure(f"Port {not_listening.getsockname()[1]}")
        assert "Connection refused" in connect_error(world)

    sshd.configure()
    sshd.login("echo This account is closed >&2")
    assert "This account is closed" in connect_error(world)

    sshd.login("PATH=/nowhere exec /bin/sh")
    assert "it has no Python, and tools need 3.11" in connect_error(world)

    pretend = "import sys; sys.version_info = (3, 9, 0); exec(sys.argv[-1])"
    world.put(sshd.home / "old/python3", f"#!/bin/sh\nexec {sys.executable} -c '{pretend}' \"$4\"\n", 0o755)
    sshd.login("PATH=$HOME/old exec /bin/sh")
    assert "it has only Python 3.9" in connect_error(world)

    sshd.login("exec sh")
    sshd.installation.touch()
    assert "cannot install the tool host" in connect_error(world)

    sshd.installation.unlink()
    assert "AllowStreamLocalForwarding" in connect_error(world)
    assert not sshd.clients() and world.ls("session") == ["new", "idx"]


def test_a_host_is_never_an_option_and_ssh_may_be_missing(world):
    world.env["OLLIE_SSH"] = "no-such-ssh"
    for host in ("-oProxyCommand=true", "a;b", "$(true)"):
        assert re.search("invalid remote|not a host's name", connect_error(world, host))
    assert "install OpenSSH's client, or mend OLLIE_SSH" in connect_error(world)


def test_a_kernel_without_landlock_runs_only_yolo(world):
    sshd = Sshd(world, OLLIE_LANDLOCK_ABI=0)
    job = ("run", "--remote", f"{HOST}:work")
    done = world.ollie(*job, world.model.script(shell("touch confined")))
    assert done.returncode and f"on {HOST}" in done.stderr and "no Landlock" in done.stderr
    assert world.ollie(*job, "--yolo", world.model.script(shell("touch free"))).returncode == 0
    assert os.listdir(sshd.project) == ["free"]


def test_habits_of_the_users_ssh_and_shell_do_no_harm(world, sshd):
    sshd.configure(
        *("RequestTTY force", "RemoteCommand exit 1", "ForwardAgent yes", "ForkAfterAuthentication yes"),
        *("ControlMaster auto", f"ControlPath {sshd.keys}/master", "ControlPersist 600"),
        *(f"LocalForward {sshd.keys}/near {sshd.keys}/there", f"RemoteForward {sshd.keys}/back {sshd.keys}/here"),
        *("PermitLocalCommand yes", f"LocalCommand touch {sshd.keys}/local"),
    )
    # Like csh or fish, it could not run a POSIX script.
    sshd.login('head -c 200000 /dev/zero; printf "hi\\377" >&2; [ "$SSH_ORIGINAL_COMMAND" = sh ] && exec sh')
    world.env["OLLIE_SSH"] = f"X=1 sh -c '{world.env['OLLIE_SSH']} \"$@\"; exit' wrapper"
    assert world.results(sshd.agent(), shell("echo works")) == ["works\n"]
    assert not {"master", "near", "back", "local"} & set(os.listdir(sshd.keys))

    (client,) = sshd.clients()
    world.kill(*world.pids("link"))
    eventually(lambda: client not in sshd.clients())


def test_a_connection_that_the_user_opened_is_borrowed(world, sshd):
    sshd.configure(f"ControlPath {sshd.keys}/master")
    master = world.spawn("ssh", "-F", sshd.keys / "config", "-MN", HOST, stderr=subprocess.DEVNULL)
    eventually((sshd.keys / "master").exists)
    (sshd.keys / "user").unlink()  # As if that login had taken a password.
    assert world.results(sshd.agent(), shell("echo works")) == ["works\n"]
    world.stop()
    eventually(lambda: not sshd.remote_servers())
    assert master.poll() is None
