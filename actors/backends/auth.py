"""Finds a backend's key, and keeps it out of what is shown."""

import asyncio
import base64
import contextlib
import os
import re
import signal
from collections.abc import Iterable
from typing import Protocol

from protocol import text
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.errors import ConfigError, MissingKeyError

COMMAND_SECONDS = 60.0
"""Long enough to type a passphrase."""
_UNPRINTABLE = re.compile(r"[^ -~]")
BEARER = "Authorization"


class Credentials(Protocol):
    """A key, or a sign-in whose token runs out."""

    url: str
    """The server's base. A sign-in may know it better once `headers` has returned."""

    @property
    def cure(self) -> str:
        """What to do when the server refuses them."""

    async def headers(self) -> dict[str, str]: ...

    def renew(self, status: int) -> bool:
        """Whether other credentials are worth fetching after a failure with this status."""

    def redact(self, words: str) -> str: ...


class Key:
    def __init__(self, backend: Backend, env: dict[str, str], fields: tuple[str, ...] = (BEARER,)) -> None:
        self._backend, self._env, self._fields = backend, env, fields
        self.url = backend.url
        self._value = ""
        self._basic = base64.b64encode(backend.login.encode()).decode()
        self._printed = False

    @property
    def origin(self) -> str:
        """Where the key comes from, in words. Empty if there is none."""
        backend = self._backend
        if backend.key_env:
            return f"in ${backend.key_env}"
        if backend.key_cmd:
            return "that key_cmd prints"
        return "in backends.conf" if backend.key or backend.login else ""

    @property
    def cure(self) -> str:
        if self.origin:
            return f"check the key {self.origin}"
        return f"no key was sent: set key_env in {backends.path()}"

    async def headers(self) -> dict[str, str]:
        if not is_set(self._backend):
            return {"Authorization": f"Basic {self._basic}"} if self._basic else {}
        if not self._value:
            self._value = self._checked(await self._find())
        return {field: f"Bearer {self._value}" if field == BEARER else self._value for field in self._fields}

    def renew(self, status: int) -> bool:
        """Forget a key that a command printed, which may have expired."""
        if status != 401 or not self._printed:
            return False
        self._value, self._printed = "", False
        return True

    def redact(self, words: str) -> str:
        return strike(words, (self._value, self._basic, self._backend.login.partition(":")[2]))

    async def _find(self) -> str:
        backend = self._backend
        if backend.key_cmd:
            printed = await self._run(backend.key_cmd)
            self._printed = True
            return printed
        if backend.key_env and not self._env.get(backend.key_env, "").strip():
            raise MissingKeyError(
                f"backend {backend.name} takes its key from ${backend.key_env}, which is not set; "
                "export it and run again"
            )
        return backend.key or self._env[backend.key_env].strip()

    def _checked(self, key: str) -> str:
        if odd := _UNPRINTABLE.search(key):
            what = "a line break" if odd[0] in "\r\n" else "a character that is not plain ASCII"
            raise ConfigError(
                f"backend {self._backend.name}: the key {self.origin} has {what} "
                f"at position {odd.start() + 1}; copy it again"
            )
        return key

    async def _run(self, command: str) -> str:
        """The first line of output, as with `pass`."""
        try:
            code, output, errors = await _capture(command, self._env)
        except TimeoutError:
            cause = f"did not end in {COMMAND_SECONDS:g} s, and cannot ask on a terminal"
        except (OSError, ValueError) as error:
            cause = f"could not be started ({error})"
        else:
            key = output.strip().partition("\n")[0].strip()
            if key and not code:
                return key
            said = text.truncate_line(errors.replace(key, "[key]") if key else errors, 200)
            cause = (f"exited with {code}" if code else "printed nothing") + (said and f" ({said})")
        raise ConfigError(f"backend {self._backend.name}: key_cmd {cause}; try it in a shell")


def is_set(backend: Backend) -> bool:
    return bool(backend.key or backend.key_env or backend.key_cmd)


def strike(words: str, secrets: Iterable[str]) -> str:
    for secret in filter(None, secrets):
        # Local servers are given keys like `x`, which must not be struck out of every word.
        pattern = re.escape(secret) if len(secret) > 7 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        words = re.sub(pattern, "[key]", words)
    return words


async def _capture(command: str, env: dict[str, str]) -> tuple[int, str, str]:
    """Waits for the process and not for its pipes, which an agent that it starts may hold for ever."""
    with contextlib.ExitStack() as stack:
        pipes = [os.pipe(), os.pipe()]
        for fd in (*pipes[0], *pipes[1]):
            stack.callback(os.close, fd)
        process = await asyncio.create_subprocess_shell(
            command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipes[0][1],
            stderr=pipes[1][1],
            env=env,
            cwd=home if os.path.isdir(home := env.get("HOME", "")) else "/",
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(COMMAND_SECONDS):
                code = await process.wait()
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return code, _waiting(pipes[0][0]), _waiting(pipes[1][0])


def _waiting(pipe: int) -> str:
    os.set_blocking(pipe, False)
    try:
        return text.decode_utf8(os.read(pipe, 1 << 16))
    except BlockingIOError:
        return ""
