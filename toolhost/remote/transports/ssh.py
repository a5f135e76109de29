"""One run of the user's ssh, with `sh` at the other end. It never prompts, and it dies with this process."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
from typing import NamedTuple

from protocol.errors import ConfigError, OllieError
from protocol.system import paths
from protocol.text import truncate_line

# Turns what ssh said before it gave up into a cause and a cure.


class Cut(OllieError):
    """The connection broke in a way that the next one may well not."""

    attempts = 4
    """How many may fail in a row before anyone is told."""


class Silence(Cut):
    attempts = 2


class LoginRefused(ConfigError):
    pass


NO_FORWARDING = (
    "its sshd does not forward Unix sockets; set AllowStreamLocalForwarding and AllowTcpForwarding to yes "
    "(or local) and DisableForwarding to no there, and take `restrict` or `no-port-forwarding` off your key"
)
_KNOWN: tuple[tuple[str, type[OllieError], str], ...] = (
    (
        r"IDENTIFICATION HAS CHANGED|REVOKED HOST KEY",
        ConfigError,
        "its host key has changed; find out why, and run `ssh {host}` to see how to accept the new one",
    ),
    (
        r"Host key verification failed",
        ConfigError,
        "its host key is unknown; run `ssh {host}` once, and check and accept the key",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        LoginRefused,
        "the login was refused ({said}); Ollie cannot type a password, so set up a key (`ssh-copy-id {host}`, "
        "`ssh-add`), or keep a ControlMaster connection open",
    ),
    (
        r"Bad configuration option|bad configuration options|Bad owner or permissions|open user config|usage: ssh",
        ConfigError,
        "ssh cannot run ({said}); mend your ssh configuration or OLLIE_SSH",
    ),
    (r"(?m)^ollie-ssh: .*", ConfigError, "ssh cannot run ({said}); install OpenSSH's client, or mend OLLIE_SSH"),
    (
        r"Could not resolve|Connection refused|timed out|No route to host|Network is unreachable",
        OllieError,
        "{said}; check the name and the network, and that `ssh {host}` works",
    ),
)


def explain(host: str, stderr: str) -> OllieError:
    lines = [line for line in stderr.splitlines() if line.strip()]
    for pattern, kind, text in _KNOWN:
        if line := next((line for line in lines if re.search(pattern, line)), ""):
            return kind(text.format(host=host, said=truncate_line(line.removeprefix("ollie-ssh: "), 200)))
    said = f" ({truncate_line(lines[-1], 200)})" if lines else ""
    return Cut(f"the connection ended{said}; check that `ssh {host} sh` gives you a shell")


_HOST = re.compile(r"[\w\[][\w.@%:+=\[\]-]{0,254}", re.ASCII)
_STDERR_BYTES = 8192
_ORDER_SECONDS = 10
# On the command line these win over the user's configuration.
_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=20", "LogLevel=ERROR", "ServerAliveInterval=30"),
    *("ForwardAgent=no", "ForwardX11=no", "GSSAPIDelegateCredentials=no", "Tunnel=no"),
    *("ClearAllForwardings=yes", "PermitLocalCommand=no", "RemoteCommand=none", "RequestTTY=no"),
    *("ControlPersist=no", "StreamLocalBindUnlink=yes", "StreamLocalBindMask=0177"),
    # Clients before 8.7 do not know the last three. A list would displace the user's own.
    "IgnoreUnknown=*",
    *("ForkAfterAuthentication=no", "SessionType=default", "StdinNull=no"),
)


class Target(NamedTuple):
    host: str
    environment: dict[str, str]

    def command(self, *words: str) -> list[str]:
        if not _HOST.fullmatch(self.host):
            raise ConfigError("that is not a host's name; give HOST or USER@HOST, as you would to ssh")
        return ["/bin/sh", "-c", f'{self.environment.get("OLLIE_SSH") or "ssh"} "$@"', "ollie-ssh", *words]

    async def spawn(self, *words: str) -> asyncio.subprocess.Process:
        """In a session of its own, so that not even a jump host's ssh has a terminal to ask on."""
        return await asyncio.create_subprocess_exec(
            *self.command(*words),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=paths.runtime(),
            env=self.environment | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,
        )

    async def run(self, *words: str) -> tuple[bool, str]:
        """For what ssh does without the network. Returns whether it worked, and what it said."""
        process = await self.spawn(*words, "--", self.host)
        try:
            out, err = await asyncio.wait_for(process.communicate(b""), _ORDER_SECONDS)
        except TimeoutError:
            return False, "ssh does not answer"
        finally:
            _kill(process)
        return not process.returncode, (out + err).decode(errors="replace")

    async def open_master(self) -> str | None:
        """The socket of a ControlMaster that the user has open to this host."""
        path = re.search(r"(?m)^controlpath (.+)$", (await self.run("-G"))[1])
        return path[1] if path and (await self.run("-O", "check"))[0] else None


class Ssh:
    """The remote socket's path is learnt over this login, so the forwarding is added later, through its master."""

    def __init__(self, target: Target, process: asyncio.subprocess.Process, control: str) -> None:
        assert process.stdin and process.stdout
        self.stdin, self.stdout = process.stdin, process.stdout
        self._target, self._process, self._control = target, process, control.replace("%", "%%")
        self._forwarding = ""
        self._stderr = asyncio.create_task(self._collect_stderr())
        # A parent-death signal would reach neither a wrapper's children nor a ProxyCommand.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill -s KILL -- -{process.pid}", "ollie-ssh-watchdog"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @classmethod
    async def start(cls, target: Target, control: str, as_master: bool) -> "Ssh":
        options = [f"-o{each}" for each in (*_OPTIONS, f"ControlMaster={'yes' if as_master else 'no'}")]
        words = [*options, "-a", "-x", "-T", "-S", control.replace("%", "%%"), "--", target.host, "sh"]
        return cls(target, await target.spawn(*words), control)

    async def forward(self, here: str, there: str) -> None:
        ends = [re.sub(r"[\\:]", r"\\\g<0>", path).replace("%", "%%") for path in (here, there)]
        worked, said = await self._order("forward", ":".join(ends))
        if not worked:
            raise explain(self._target.host, said)
        self._forwarding = ":".join(ends)

    async def stop_forwarding(self) -> None:
        """A master that is not ours would go on listening."""
        if self._forwarding:
            await self._order("cancel", self._forwarding)

    async def outlasts(self, seconds: float) -> bool:
        return not (await asyncio.wait([self._stderr], timeout=seconds))[0]

    async def last_words(self) -> OllieError:
        """Why it has ended."""
        if await self.outlasts(1):
            _kill(self._process)
            await self.outlasts(1)
        return explain(self._target.host, self._stderr.result() if self._stderr.done() else "")

    def close(self) -> None:
        _kill(self._process)
        self._stderr.cancel()
        self.stdin.close()
        self._watchdog.kill()
        self._watchdog.communicate()

    async def _order(self, verb: str, forwarding: str) -> tuple[bool, str]:
        # With the user's configuration, it would ask for the user's own forwardings too.
        return await self._target.run("-F", os.devnull, "-S", self._control, "-O", verb, "-L", forwarding)

    async def _collect_stderr(self) -> str:
        assert self._process.stderr
        tail = b""
        while data := await self._process.stderr.read(_STDERR_BYTES):
            tail = (tail + data)[-_STDERR_BYTES:]
        return tail.decode(errors="replace")


def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
