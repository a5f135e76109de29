"""Another machine for a World: an sshd on loopback, with keys of its own and a separate home."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.world import eventually

HOST = "box.invalid"


class Sshd:
    """Starts the sshd, and points the world's OLLIE_SSH at it. Sessions reach it as HOST."""

    def __init__(self, world, *settings, **variables):
        """`settings` are lines for sshd_config, and `variables` are those of its logins."""
        program = shutil.which("sshd", path="/usr/sbin:/usr/bin")
        if not program:
            pytest.skip("sshd is missing; install the package openssh-server")
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.world = world
        self.keys = world.root / "ssh"
        self.home = world.root / "far"
        self.project = self.home / "work"
        self.installation = self.home / ".ollie-remote"
        self.project.mkdir(parents=True)
        self.keys.mkdir()
        for name in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.keys / name], check=True)
        # The remote Python is the tests' own, so that no test needs a package index.
        self.bin = self.home / "bin"
        self.bin.mkdir()
        (self.bin / f"python3.{sys.version_info.minor}").symlink_to(os.path.realpath(sys.executable))
        variables = {"HOME": self.home, "PATH": f"{self.bin}:/usr/bin:/bin", **variables}
        self.login('eval "$SSH_ORIGINAL_COMMAND"')
        self._settings = [
            *settings,
            *("PidFile none", "StrictModes no", "PermitUserRC no", "PrintMotd no"),
            *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
            f"UsePAM {'yes' if os.getuid() == 0 else 'no'}",  # Root's account may be locked.
            f"HostKey {self.keys}/host",
            f"AuthorizedKeysFile {self.keys}/user.pub",
            f"ForceCommand /bin/sh {self.keys}/login",
            "SetEnv " + " ".join(f"{name}={value}" for name, value in variables.items()),
        ]
        eventually(lambda: self._listen(program))
        world.put(self.keys / "known", f"{HOST} {(self.keys / 'host.pub').read_text()}")
        self.configure()
        world.env["OLLIE_SSH"] = f"ssh -F {self.keys}/config"

    def _listen(self, program):
        """Start sshd on a free port. Return False if another test has taken the port meanwhile."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        lines = [f"ListenAddress 127.0.0.1:{self.port}", *self._settings, ""]
        config = self.world.put(self.keys / "sshd", "\n".join(lines))
        log = self.world.put(self.keys / "log", "")
        self.server = self.world.spawn(program, "-D", "-f", config, "-E", log)
        eventually(lambda: "listening" in log.read_text() or self.server.poll() is not None)
        return self.server.poll() is None

    def login(self, script):
        """Set the script that stands in for the remote user's shell and its start-up files."""
        self.world.put(self.keys / "login", f"cd\n{script}\n")

    def configure(self, *lines):
        """Write the user's ssh configuration. The first value that is given for a setting wins."""
        usual = [
            *("HostName 127.0.0.1", f"Port {self.port}", f"User {pwd.getpwuid(os.getuid()).pw_name}"),
            *(f"IdentityFile {self.keys}/user", "IdentitiesOnly yes", "IdentityAgent none"),
            *(f"UserKnownHostsFile {self.keys}/known", "GlobalKnownHostsFile /dev/null", f"HostKeyAlias {HOST}"),
        ]
        self.world.put(self.keys / "config", "\n".join([*lines, *usual, ""]))

    def ssh(self, *words):
        """Run ssh as the user would."""
        return self.world.command("ssh", "-F", self.keys / "config", *words)

    def agent(self, name="a", session="s", **more):
        """Create an agent in a remote session, and that session if need be."""
        if session not in self.world.ls("session"):
            self.world.session(session, remote=HOST, cwd="work")
        return self.world.agent(name, session, **more)

    def clients(self):
        """Return the pids of the ssh processes that carry links."""
        return self._find_processes("ssh", "ControlMaster=")

    def remote_servers(self):
        """Return the pids of the remote servers."""
        return self._find_processes("ollie-outpost")

    def _find_processes(self, name, containing=""):
        return [pid for pid in self.world.processes(containing) if _process_name(pid) == name]


def _process_name(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""
