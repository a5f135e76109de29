"""Runs the user's ssh, with `sh` at the other end, and explains its failures.

The ssh process never prompts, and it dies with the process that started it.
"""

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

NO_FORWARDING = (
    "its sshd does not forward Unix sockets; set AllowStreamLocalForwarding and AllowTcpForwarding to yes "
    "(or local) and DisableForwarding to no there, and take `restrict` or `no-port-forwarding` off your key"
)

_HOST = re.compile(r"[\w\[][\w.@%:+=\[\]-]{0,254}", re.ASCII)
_MAX_STDERR_BYTES = 8192
_LOCAL_COMMAND_SECONDS = 10
# On the command line these override the user's configuration.
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=20",
    "LogLevel=ERROR",
    "ServerAliveInterval=30",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "Tunnel=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ControlPersist=no",
    "StreamLocalBindUnlink=yes",
    "StreamLocalBindMask=0177",
    # Clients before 8.7 do not know the last three. Listing their names here would replace the user's own list.
    "IgnoreUnknown=*",
    "ForkAfterAuthentication=no",
    "SessionType=default",
    "StdinNull=no",
)


class ConnectionLostError(OllieError):
    """The connection broke, and the next one may well work."""

    max_attempts = 4
    """How many connections may fail like this in a row before the error is reported."""


class NoResponseError(ConnectionLostError):
    """The remote machine did not answer in time. Each such attempt is slow, so fewer are made."""

    max_attempts = 2


class LoginRefusedError(ConfigError):
    """The remote machine accepted none of the user's keys."""


class _SshFailure(NamedTuple):
    """A known way for ssh to fail."""

    pattern: str
    """Matches a line of ssh's stderr."""
    error_class: type[OllieError]
    message: str
    """The cause and the remedy. `{line}` is the line that matched."""


_KNOWN_FAILURES = (
    _SshFailure(
        r"IDENTIFICATION HAS CHANGED|REVOKED HOST KEY",
        ConfigError,
        "its host key has changed; find out why, and run `ssh {host}` to see how to accept the new one",
    ),
    _SshFailure(
        r"Host key verification failed",
        ConfigError,
        "its host key is unknown; run `ssh {host}` once, and check and accept the key",
    ),
    _SshFailure(
        r"Permission denied \(|Too many authentication failures",
        LoginRefusedError,
        "the login was refused ({line}); Ollie cannot type a password, so set up a key (`ssh-copy-id {host}`, "
        "`ssh-add`), or keep a ControlMaster connection open",
    ),
    _SshFailure(
        r"Bad configuration option|bad configuration options|Bad owner or permissions|open user config|usage: ssh",
        ConfigError,
        "ssh cannot run ({line}); mend your ssh configuration or OLLIE_SSH",
    ),
    _SshFailure(
        r"(?m)^ollie-ssh: .*",  # From the shell that starts ssh, which is given this name.
        ConfigError,
        "ssh cannot run ({line}); install OpenSSH's client, or mend OLLIE_SSH",
    ),
    _SshFailure(
        r"Could not resolve|Connection refused|timed out|No route to host|Network is unreachable",
        OllieError,
        "{line}; check the name and the network, and that `ssh {host}` works",
    ),
)


class SshResult(NamedTuple):
    """How a short ssh command ended."""

    succeeded: bool
    output: str
    """Its stdout, and then its stderr."""


class SshTarget(NamedTuple):
    """A host, and the environment in which ssh runs to reach it. OLLIE_SSH there replaces the command `ssh`."""

    host: str
    environment: dict[str, str]

    async def spawn(self, *arguments: str) -> asyncio.subprocess.Process:
        """Start ssh in a session of its own, so that not even a jump host's ssh has a terminal to prompt on."""
        return await asyncio.create_subprocess_exec(
            *self._build_command(arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=paths.runtime(),
            env=self.environment | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,
        )

    async def run_local_command(self, *options: str) -> SshResult:
        """Run an ssh command that needs no new login, such as one that talks to a control master."""
        process = await self.spawn(*options, "--", self.host)
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(b""), _LOCAL_COMMAND_SECONDS)
        except TimeoutError:
            return SshResult(succeeded=False, output="ssh does not answer")
        finally:
            _kill_group(process)
        return SshResult(succeeded=not process.returncode, output=(stdout + stderr).decode(errors="replace"))

    async def find_user_master(self) -> str | None:
        """Return the socket of a ControlMaster that the user has open to this host, if there is one."""
        config = await self.run_local_command("-G")
        control_path = re.search(r"(?m)^controlpath (.+)$", config.output)
        if not control_path:
            return None
        check = await self.run_local_command("-O", "check")
        return control_path[1] if check.succeeded else None

    def _build_command(self, arguments: tuple[str, ...]) -> list[str]:
        if not _HOST.fullmatch(self.host):
            raise ConfigError("that is not a host's name; give HOST or USER@HOST, as you would to ssh")
        ssh = self.environment.get("OLLIE_SSH") or "ssh"
        return ["/bin/sh", "-c", f'{ssh} "$@"', "ollie-ssh", *arguments]


class SshProcess:
    """A running ssh, whose `stdin` and `stdout` are those of a remote `sh`.

    The path of the remote server's socket is learnt over this login, so its forwarding is added afterwards, through
    the login's control master.
    """

    def __init__(self, target: SshTarget, process: asyncio.subprocess.Process, control_path: str) -> None:
        assert process.stdin and process.stdout
        self.stdin = process.stdin
        self.stdout = process.stdout
        self._target = target
        self._process = process
        self._control_path = control_path
        self._forwarding = ""
        """The argument of `-L` for the forwarding that is in place, if any."""
        self._stderr_task = asyncio.create_task(self._read_stderr())
        # The watchdog kills ssh's process group when its stdin closes, which happens if this process dies. A
        # parent-death signal would reach neither a wrapper's children nor a ProxyCommand.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill -s KILL -- -{process.pid}", "ollie-ssh-watchdog"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @classmethod
    async def start(cls, target: SshTarget, control_path: str, as_master: bool) -> "SshProcess":
        """Log in, either as a new control master at `control_path` or through the one that is there."""
        master_option = "ControlMaster=yes" if as_master else "ControlMaster=no"
        options = [f"-o{option}" for option in (*_OPTIONS, master_option)]
        arguments = [*options, "-a", "-x", "-T", "-S", _escape_percent(control_path), "--", target.host, "sh"]
        return cls(target, await target.spawn(*arguments), control_path)

    async def forward(self, local_path: str, remote_path: str) -> None:
        """Forward a Unix socket on this machine to one on the remote machine."""
        forwarding = f"{_escape_socket_path(local_path)}:{_escape_socket_path(remote_path)}"
        result = await self._control_forwarding("forward", forwarding)
        if not result.succeeded:
            raise _explain_failure(self._target.host, result.output)
        self._forwarding = forwarding

    async def stop_forwarding(self) -> None:
        """Cancel the forwarding. The user's own master outlives this process, and would go on listening."""
        if self._forwarding:
            await self._control_forwarding("cancel", self._forwarding)

    async def wait_for_exit(self, timeout: float) -> bool:
        """Return whether ssh ends within `timeout` seconds, which shows in its stderr being closed."""
        done, _ = await asyncio.wait([self._stderr_task], timeout=timeout)
        return bool(done)

    async def get_exit_error(self) -> OllieError:
        """Return an error that says why ssh has ended. Kill ssh first, if it has not ended within a second."""
        if not await self.wait_for_exit(timeout=1):
            _kill_group(self._process)
            await self.wait_for_exit(timeout=1)
        stderr = self._stderr_task.result() if self._stderr_task.done() else ""
        return _explain_failure(self._target.host, stderr)

    def close(self) -> None:
        """Kill ssh and its watchdog."""
        _kill_group(self._process)
        self._stderr_task.cancel()
        self.stdin.close()
        self._watchdog.kill()
        self._watchdog.communicate()

    async def _control_forwarding(self, command: str, forwarding: str) -> SshResult:
        # No configuration file is read, or ssh would apply the command to the user's own forwardings too.
        options = ["-F", os.devnull, "-S", _escape_percent(self._control_path), "-O", command, "-L", forwarding]
        return await self._target.run_local_command(*options)

    async def _read_stderr(self) -> str:
        """Read stderr until it is closed, and return its end."""
        assert self._process.stderr
        tail = b""
        while data := await self._process.stderr.read(_MAX_STDERR_BYTES):
            tail = (tail + data)[-_MAX_STDERR_BYTES:]
        return tail.decode(errors="replace")


def _explain_failure(host: str, stderr: str) -> OllieError:
    """Turn what ssh printed before it ended into an error that gives a cause and a remedy."""
    lines = [line for line in stderr.splitlines() if line.strip()]
    for failure in _KNOWN_FAILURES:
        for line in lines:
            if re.search(failure.pattern, line):
                quoted = truncate_line(line.removeprefix("ollie-ssh: "), 200)
                return failure.error_class(failure.message.format(host=host, line=quoted))

    detail = f" ({truncate_line(lines[-1], 200)})" if lines else ""
    return ConnectionLostError(f"the connection ended{detail}; check that `ssh {host} sh` gives you a shell")


def _escape_percent(path: str) -> str:
    """Keep ssh from expanding `%` tokens in a path."""
    return path.replace("%", "%%")


def _escape_socket_path(path: str) -> str:
    """Escape a path for `-L`, in which a colon separates the two ends."""
    return _escape_percent(re.sub(r"[\\:]", r"\\\g<0>", path))


def _kill_group(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
