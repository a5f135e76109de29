"""API keys: finding a backend's key, sending it, and keeping it out of error messages."""

import asyncio
import base64
import contextlib
import os
import re
import signal
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from actors.backends import headers
from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.errors import ConfigError

KEY_COMMAND_SECONDS = 60.0
"""The timeout of `key_cmd`. It is long enough to type a passphrase."""
AUTHORIZATION = "Authorization"
REJECTED_KEY_STATUSES = (401, 403)
_SHORT_SECRET_LENGTH = 7
_PIPE_BYTES = 1 << 16


class Rejection(NamedTuple):
    """A failed attempt at a request: its HTTP status, and the credentials' headers that it carried."""

    status: int
    headers: dict[str, str]


class Credentials(Protocol):
    """What authenticates a backend's requests: an `ApiKey`, or a `SignIn` whose token expires."""

    url: str
    """The server's base URL. A sign-in may replace it with the account's own once `headers` has returned."""

    @property
    def remedy(self) -> str:
        """What the user should do when the server rejects these credentials."""

    async def headers(self) -> dict[str, str]:
        """Return the headers that authenticate a request, and those that backends.conf adds.

        The key or token is fetched first, if need be.
        """

    def recover(self, rejections: Sequence[Rejection]) -> bool:
        """Prepare other credentials after these failures of one request. Return whether to send it again."""

    def redact(self, message: str) -> str:
        """Return the message with every secret replaced by `[key]`."""


class ApiKey:
    """Credentials from backends.conf: `key`, `key_env`, `key_cmd`, or a user and password in the URL.

    The key is loaded at the first request and then cached. It is sent in the first of `header_names`. If the server
    rejects that, the next is tried and kept. No request has it in two headers, which some servers refuse.
    """

    def __init__(self, backend: Backend, env: dict[str, str], header_names: tuple[str, ...] = (AUTHORIZATION,)) -> None:
        self.url = backend.url
        self._backend = backend
        self._env = env
        taken = {header.name.lower() for header in backend.headers}
        self._header_names = [name for name in header_names if name.lower() not in taken] or list(header_names)
        self._header_name = self._header_names[0]
        self._basic_auth = base64.b64encode(backend.login.encode()).decode()
        self._key = ""
        self._secrets = {self._basic_auth, backend.login.partition(":")[2], *headers.secrets(backend, env)}
        """Every secret seen so far, for redaction."""

    @property
    def origin(self) -> str:
        """Where the key comes from, as the end of a phrase that starts "the key". Empty if there is no key."""
        backend = self._backend
        if backend.key_env:
            return f"in ${backend.key_env}"
        if backend.key_cmd:
            return "that key_cmd prints"
        return "in backends.conf" if backend.key or backend.login else ""

    @property
    def remedy(self) -> str:
        """What the user should do when the server rejects the key."""
        secret_headers = [header.name for header in self._backend.headers if header.is_secret]
        suspects = [f"the key {self.origin}"] if self.origin else []
        suspects += [f"the header {name}" for name in secret_headers]
        if suspects:
            return f"check {' and '.join(suspects)}"
        return f"no key was sent: set key_env in {backends.path()}"

    async def headers(self) -> dict[str, str]:
        """Return the configured headers, and the one that carries the key or the password if there is either."""
        configured = headers.load(self._backend, self._env)
        return headers.merge(await self._key_header(), configured)

    def recover(self, rejections: Sequence[Rejection]) -> bool:
        """Run `key_cmd` again, since its key may have expired, and then try the key in each of the other headers."""
        status = rejections[-1].status
        if status not in REJECTED_KEY_STATUSES or not has_key(self._backend):
            return False
        if status == 401 and self._backend.key_cmd and len(rejections) == 1:
            self._key = ""
            return True

        tried = [name for rejection in rejections for name in self._header_names if name in rejection.headers]
        untried = [name for name in self._header_names if name not in tried]
        if not tried:  # A configured header has taken the key's place.
            return False
        self._header_name = untried[0] if untried else tried[0]
        return bool(untried)

    def redact(self, message: str) -> str:
        """Return the message without the key, the URL's password or a secret header."""
        return redact_secrets(message, self._secrets)

    async def _key_header(self) -> dict[str, str]:
        if not has_key(self._backend):
            return {AUTHORIZATION: f"Basic {self._basic_auth}"} if self._basic_auth else {}
        if not self._key:
            key = await self._load()
            headers.validate(self._backend, key, f"the key {self.origin}")
            self._key = key
            self._secrets.add(key)
        return {self._header_name: f"Bearer {self._key}" if self._header_name == AUTHORIZATION else self._key}

    async def _load(self) -> str:
        backend = self._backend
        if backend.key_cmd:
            return await run_key_command(backend, backend.key_cmd, self._env)
        return backend.key or headers.read_variable(backend, self._env, backend.key_env, "its key")


async def run_key_command(backend: Backend, command: str, env: dict[str, str], label: str = "key_cmd") -> str:
    """Return the first line that a command prints, which is the convention of `pass`. Errors call it `label`."""
    try:
        result = await _run_shell(command, env)
    except TimeoutError:
        cause = f"did not end in {KEY_COMMAND_SECONDS:g} s, and cannot ask on a terminal"
    except (OSError, ValueError) as error:
        cause = f"could not be started ({error})"
    else:
        key = result.stdout.strip().partition("\n")[0].strip()
        if key and not result.exit_code:
            return key
        cause = f"exited with {result.exit_code}" if result.exit_code else "printed nothing"
        stderr = result.stderr.replace(key, "[key]") if key else result.stderr
        if detail := text.truncate_line(stderr, 200):
            cause += f" ({detail})"
    raise ConfigError(f"backend {backend.name}: {label} {cause}; try it in a shell")


def has_key(backend: Backend) -> bool:
    """Return whether the backend is configured with a key, in any of the three ways."""
    return bool(backend.key or backend.key_env or backend.key_cmd)


def redact_secrets(message: str, secrets: Iterable[str]) -> str:
    """Return the message with each secret replaced by `[key]`."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):  # One may be part of another.
        pattern = re.escape(secret)
        if len(secret) <= _SHORT_SECRET_LENGTH:
            # Local servers are given keys like `x`, which must not be cut out of every word.
            pattern = rf"(?<!\w){pattern}(?!\w)"
        message = re.sub(pattern, "[key]", message)
    return message


class _KeyCommandResult(NamedTuple):
    """How a `key_cmd` ended, and what it printed."""

    exit_code: int
    stdout: str
    stderr: str


async def _run_shell(command: str, env: dict[str, str]) -> _KeyCommandResult:
    """Run a shell command in the user's home, and kill its process group if it times out or is cancelled.

    This waits for the process and not for its pipes, which a daemon that it starts, such as gpg-agent, may hold open.
    """
    home = env.get("HOME", "")
    with contextlib.ExitStack() as stack:
        stdout_read, stdout_write = os.pipe()
        stderr_read, stderr_write = os.pipe()
        for fd in (stdout_read, stdout_write, stderr_read, stderr_write):
            stack.callback(os.close, fd)

        process = await asyncio.create_subprocess_shell(
            command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stdout_write,
            stderr=stderr_write,
            env=env,
            cwd=home if os.path.isdir(home) else "/",
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(KEY_COMMAND_SECONDS):
                exit_code = await process.wait()
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return _KeyCommandResult(exit_code, _read_available(stdout_read), _read_available(stderr_read))


def _read_available(pipe: int) -> str:
    """Return what a pipe holds now, without waiting for more."""
    os.set_blocking(pipe, False)
    try:
        return text.decode_utf8(os.read(pipe, _PIPE_BYTES))
    except BlockingIOError:
        return ""
