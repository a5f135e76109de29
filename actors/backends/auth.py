"""API keys: finding a backend's key, sending it, and keeping it out of error messages."""

import asyncio
import base64
import contextlib
import os
import re
import signal
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.errors import ConfigError, MissingKeyError

KEY_COMMAND_SECONDS = 60.0
"""The timeout of `key_cmd`. It is long enough to type a passphrase."""
AUTHORIZATION = "Authorization"
_UNPRINTABLE = re.compile(r"[^ -~]")
_SHORT_SECRET_LENGTH = 7
_PIPE_BYTES = 1 << 16


class Credentials(Protocol):
    """What authenticates a backend's requests: an `ApiKey`, or a `SignIn` whose token expires."""

    url: str
    """The server's base URL. A sign-in may replace it with the account's own once `headers` has returned."""

    @property
    def remedy(self) -> str:
        """What the user should do when the server rejects these credentials."""

    async def headers(self) -> dict[str, str]:
        """Return the headers that authenticate a request, first fetching the key or token if need be."""

    def invalidate(self, status: int) -> bool:
        """Discard the credentials if a failure with this HTTP status calls for new ones. Return whether it does."""

    def redact(self, message: str) -> str:
        """Return the message with every secret replaced by `[key]`."""


class ApiKey:
    """Credentials from backends.conf: `key`, `key_env`, `key_cmd`, or a user and password in the URL.

    The key is sent in each of `header_names`. It is loaded at the first request and then cached.
    """

    def __init__(self, backend: Backend, env: dict[str, str], header_names: tuple[str, ...] = (AUTHORIZATION,)) -> None:
        self.url = backend.url
        self._backend = backend
        self._env = env
        self._header_names = header_names
        self._basic_auth = base64.b64encode(backend.login.encode()).decode()
        self._key = ""
        self._is_from_command = False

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
        if self.origin:
            return f"check the key {self.origin}"
        return f"no key was sent: set key_env in {backends.path()}"

    async def headers(self) -> dict[str, str]:
        """Return the headers that carry the key. There are none for a backend that has no key or password."""
        if not has_key(self._backend):
            return {AUTHORIZATION: f"Basic {self._basic_auth}"} if self._basic_auth else {}
        if not self._key:
            key = await self._load()
            self._validate(key)
            self._key = key
        return {name: f"Bearer {self._key}" if name == AUTHORIZATION else self._key for name in self._header_names}

    def invalidate(self, status: int) -> bool:
        """Forget a rejected key that came from `key_cmd`, since it may have expired. Return whether it did so."""
        if status != 401 or not self._is_from_command:
            return False
        self._key = ""
        self._is_from_command = False
        return True

    def redact(self, message: str) -> str:
        """Return the message without the key or the URL's password."""
        password = self._backend.login.partition(":")[2]
        return redact_secrets(message, (self._key, self._basic_auth, password))

    async def _load(self) -> str:
        backend = self._backend
        if backend.key_cmd:
            key = await self._run_key_command(backend.key_cmd)
            self._is_from_command = True
            return key
        if backend.key_env and not self._env.get(backend.key_env, "").strip():
            raise MissingKeyError(
                f"backend {backend.name} takes its key from ${backend.key_env}, which is not set; "
                "export it and run again"
            )
        return backend.key or self._env[backend.key_env].strip()

    def _validate(self, key: str) -> None:
        """Raise ConfigError if the key cannot be sent in a header."""
        if bad := _UNPRINTABLE.search(key):
            what = "a line break" if bad[0] in "\r\n" else "a character that is not plain ASCII"
            raise ConfigError(
                f"backend {self._backend.name}: the key {self.origin} has {what} "
                f"at position {bad.start() + 1}; copy it again"
            )

    async def _run_key_command(self, command: str) -> str:
        """Return the first line that the command prints, which is the convention of `pass`."""
        try:
            result = await _run_shell(command, self._env)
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
        raise ConfigError(f"backend {self._backend.name}: key_cmd {cause}; try it in a shell")


def has_key(backend: Backend) -> bool:
    """Return whether the backend is configured with a key, in any of the three ways."""
    return bool(backend.key or backend.key_env or backend.key_cmd)


def redact_secrets(message: str, secrets: Iterable[str]) -> str:
    """Return the message with each secret replaced by `[key]`."""
    for secret in filter(None, secrets):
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
