"""Talks a remote `sh` into running `bootstrap`, and is the other end of that."""

import asyncio
import inspect
import sys
from typing import Annotated

import msgspec

from protocol.config.limits import Limits
from protocol.errors import ConfigError, OllieError
from protocol.text import truncate_line
from toolhost.remote.install import bootstrap
from toolhost.remote.install.bundle import Bundle, Platform
from toolhost.remote.transports.ssh import Silence, Ssh

SILENCE_SECONDS = 25
_UPLOAD_SECONDS = 300
"""ssh takes in megabytes at once, so most of an upload looks like silence."""
_PIECE_BYTES = 1 << 16
_MARK = bootstrap.MARK.encode()

# Ours first: its libraries are at hand.
_PYTHONS = f"python3.{sys.version_info.minor} python3 python3.14 python3.13 python3.12 python3.11 python"
_LOADER = f"""
import json, sys
old = "%d.%d" % sys.version_info[:2] if sys.version_info < (3, 11) else ""
print("", "{bootstrap.MARK}" + json.dumps(dict(old=old)), sep=chr(10), flush=True)
sys.exit(1 if old else exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
"""
# The login shell, of whatever kind, sees only the word `sh`. And sh has read all of this before it runs any.
_SEARCH = f"""{{
for python in "$HOME/{bootstrap.ROOT}/python" {_PYTHONS}; do
    "$python" -I -S -c '{_LOADER}' 2>/dev/null && exit
done
echo; echo '{bootstrap.MARK}{{"none": true}}'; exit
}}
"""


class Card(msgspec.Struct):
    """How to reach an outpost."""

    socket: Annotated[str, msgspec.Meta(pattern=r"\A/[^\x00-\x1f$]{1,200}\Z")]
    secret: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    config: Annotated[str, msgspec.Meta(min_length=1)]


class _Word(msgspec.Struct):
    """A line from the other end. With nothing set, Python waits for the bootstrap's text."""

    old: str = ""
    none: bool = False
    platform: Platform | None = None
    missing: bool = False
    card: Card | None = None
    fault: str = ""


class Installer:
    def __init__(self, link: str, limits: Limits) -> None:
        """`link` tells this link's outpost from others in the same account."""
        self._link, self._limits = link, msgspec.json.encode(limits).decode()
        self._bundles: dict[Platform, Bundle] = {}

    async def attend(self, ssh: Ssh, environment: dict[str, str]) -> Card:
        try:
            await _find_python(ssh)
            await _send(ssh, inspect.getsource(bootstrap).encode())
            if not (platform := (await _hear(ssh)).platform):
                raise _garbled()
            if platform not in self._bundles:
                self._bundles = {platform: await asyncio.to_thread(Bundle, platform, environment)}
            bundle = self._bundles[platform]
            await _write(ssh, msgspec.json.encode([bundle.name, self._link, self._limits]) + b"\n")
            if (word := await _hear(ssh)).missing:
                await _send(ssh, await asyncio.to_thread(bundle.archive))
                word = await _hear(ssh, _UPLOAD_SECONDS)
        except (EOFError, ConnectionError):
            raise await ssh.last_words() from None
        except TimeoutError:
            raise Silence(
                "it has gone silent; check the network, and that neither ssh nor a start-up file of the "
                "remote shell waits for input"
            ) from None
        if not word.card:
            raise _garbled()
        return word.card


async def _find_python(ssh: Ssh) -> None:
    await _write(ssh, _SEARCH.encode())
    found = "no Python"
    for _ in range(len(_PYTHONS.split()) + 2):
        word = await _hear(ssh)
        if word.none:
            break
        if not word.old:
            return
        found = f"only Python {truncate_line(word.old, 10)}"
    raise ConfigError(
        f"it has {found}, and tools need 3.11 or later; install that there, and if it is not on the PATH "
        f"of ssh commands, link it at ~/{bootstrap.ROOT}/python"
    )


async def _hear(ssh: Ssh, seconds: float = SILENCE_SECONDS) -> _Word:
    """Skips whatever the login shell's start-up files print."""
    async with asyncio.timeout(seconds):
        while True:
            try:
                line = await ssh.stdout.readline()
            except ValueError:  # Too long to be ours.
                continue
            if not line.endswith(b"\n"):
                raise EOFError
            if line.startswith(_MARK):
                break
    try:
        word = msgspec.json.decode(line.removeprefix(_MARK), type=_Word)
    except (ValueError, RecursionError):
        raise _garbled() from None
    if word.fault:
        raise OllieError(truncate_line(word.fault, 500))
    return word


async def _send(ssh: Ssh, data: bytes) -> None:
    await _write(ssh, b"%d\n%s" % (len(data), data))


async def _write(ssh: Ssh, data: bytes) -> None:
    """In pieces, so that the time limit is on silence, however slow the network."""
    for start in range(0, len(data), _PIECE_BYTES):
        if ssh.stdin.is_closing():
            raise EOFError
        ssh.stdin.write(data[start : start + _PIECE_BYTES])
        await asyncio.wait_for(ssh.stdin.drain(), SILENCE_SECONDS)


def _garbled() -> OllieError:
    return OllieError(f"its answer makes no sense; remove ~/{bootstrap.ROOT} there, and try again")
