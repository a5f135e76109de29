"""The link's side of the installation. It has a remote `sh` run `bootstrap`, and then talks to that.

1. A shell script tries each Python on `_LOADER`, which reports whether that Python is new enough.
2. The link sends the source of `bootstrap`, which reports the remote platform.
3. The link names the bundle for that platform, and uploads it if `bootstrap` reports that it is missing.
4. `bootstrap` reports how to reach the remote server.
"""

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
from toolhost.remote.transports.ssh import NoResponseError, SshProcess

RESPONSE_TIMEOUT_SECONDS = 25
_UPLOAD_TIMEOUT_SECONDS = 300
"""The wait for the report after an upload. ssh buffers megabytes at once, so most of the upload falls within it."""
_WRITE_BYTES = 64 << 10
_REPORT_PREFIX = bootstrap.REPORT_PREFIX.encode()

# This machine's version comes first, because its libraries can be sent without a download.
_PYTHONS = f"python3.{sys.version_info.minor} python3 python3.14 python3.13 python3.12 python3.11 python"
# This goes between single quotes in the script below, so it must hold none.
_LOADER = f"""
import json, sys
old = "%d.%d" % sys.version_info[:2] if sys.version_info < (3, 11) else ""
print("", "{bootstrap.REPORT_PREFIX}" + json.dumps(dict(old_python=old)), sep=chr(10), flush=True)
sys.exit(1 if old else exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
"""
# The script goes to the stdin of `sh`, so the user's login shell, which may not be a POSIX one, sees only that word.
# The braces make `sh` read all of the script before it runs any, which leaves the rest of stdin to Python.
_FIND_PYTHON_SCRIPT = f"""{{
for python in "$HOME/{bootstrap.ROOT}/python" {_PYTHONS}; do
    "$python" -I -S -c '{_LOADER}' 2>/dev/null && exit
done
echo; echo '{bootstrap.REPORT_PREFIX}{{"no_python": true}}'; exit
}}
"""


class RemoteServerInfo(msgspec.Struct):
    """How to reach a remote server. It comes from the remote machine, so each field is checked."""

    socket: Annotated[str, msgspec.Meta(pattern=r"\A/[^\x00-\x1f$]{1,200}\Z")]
    secret: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    config: Annotated[str, msgspec.Meta(min_length=1)]
    """The directory of its copy of the owner's configuration."""


class _BootstrapReport(msgspec.Struct):
    """A line from the remote machine. If no field is set, a Python is waiting for the source of `bootstrap`."""

    old_python: str = ""
    """The version of a Python that was tried, and is too old."""
    no_python: bool = False
    platform: Platform | None = None
    bundle_missing: bool = False
    server: RemoteServerInfo | None = None
    error: str = ""


class Installer:
    """Installs and starts one link's remote server."""

    def __init__(self, link_id: str, limits: Limits) -> None:
        """`link_id` tells this link's server from others in the same remote account."""
        self._link_id = link_id
        self._limits_json = msgspec.json.encode(limits).decode()
        self._bundle: Bundle | None = None
        """The last one that was built, since building one reads every file in it."""

    async def ensure_server(self, ssh: SshProcess, environment: dict[str, str]) -> RemoteServerInfo:
        """Install and start the server unless it is running, and return how to reach it. `environment` is for pip."""
        try:
            return await self._run_bootstrap(ssh, environment)
        except (EOFError, ConnectionError):
            raise await ssh.get_exit_error() from None
        except TimeoutError:
            raise NoResponseError(
                "it has gone silent; check the network, and that neither ssh nor a start-up file of the "
                "remote shell waits for input"
            ) from None

    async def _run_bootstrap(self, ssh: SshProcess, environment: dict[str, str]) -> RemoteServerInfo:
        await _start_python(ssh)
        await _write_with_length(ssh, inspect.getsource(bootstrap).encode())
        report = await _read_report(ssh)
        if not report.platform:
            raise _invalid_report_error()

        if not self._bundle or self._bundle.platform != report.platform:
            self._bundle = await asyncio.to_thread(Bundle, report.platform, environment)
        bundle = self._bundle
        await _write(ssh, msgspec.json.encode([bundle.name, self._link_id, self._limits_json]) + b"\n")
        report = await _read_report(ssh)

        if report.bundle_missing:
            await _write_with_length(ssh, await asyncio.to_thread(bundle.build_archive))
            report = await _read_report(ssh, _UPLOAD_TIMEOUT_SECONDS)
        if not report.server:
            raise _invalid_report_error()
        return report.server


async def _start_python(ssh: SshProcess) -> None:
    """Have the remote shell start a Python that is new enough, and that waits for a program on its stdin."""
    await _write(ssh, _FIND_PYTHON_SCRIPT.encode())
    found = "no Python"
    max_reports = len(_PYTHONS.split()) + 2  # One more for the user's link, and one for `no_python`.
    for _ in range(max_reports):
        report = await _read_report(ssh)
        if report.no_python:
            break
        if not report.old_python:
            return
        found = f"only Python {truncate_line(report.old_python, 10)}"
    raise ConfigError(
        f"it has {found}, and tools need 3.11 or later; install that there, and if it is not on the PATH "
        f"of ssh commands, link it at ~/{bootstrap.ROOT}/python"
    )


async def _read_report(ssh: SshProcess, timeout: float = RESPONSE_TIMEOUT_SECONDS) -> _BootstrapReport:
    """Return the next report, or raise the error that it holds."""
    async with asyncio.timeout(timeout):
        line = await _read_report_line(ssh)
    try:
        report = msgspec.json.decode(line, type=_BootstrapReport)
    except (ValueError, RecursionError):
        raise _invalid_report_error() from None
    if report.error:
        raise OllieError(truncate_line(report.error, 500))
    return report


async def _read_report_line(ssh: SshProcess) -> bytes:
    """Return the JSON of the next report, skipping whatever the login shell's start-up files print."""
    while True:
        try:
            line = await ssh.stdout.readline()
        except ValueError:  # The line is too long to be a report.
            continue
        if not line.endswith(b"\n"):
            raise EOFError
        if line.startswith(_REPORT_PREFIX):
            return line.removeprefix(_REPORT_PREFIX)


async def _write_with_length(ssh: SshProcess, data: bytes) -> None:
    await _write(ssh, b"%d\n%s" % (len(data), data))


async def _write(ssh: SshProcess, data: bytes) -> None:
    """Write in pieces with a timeout for each, so that a stalled network times out and a slow one does not."""
    for start in range(0, len(data), _WRITE_BYTES):
        if ssh.stdin.is_closing():
            raise EOFError
        ssh.stdin.write(data[start : start + _WRITE_BYTES])
        await asyncio.wait_for(ssh.stdin.drain(), RESPONSE_TIMEOUT_SECONDS)


def _invalid_report_error() -> OllieError:
    return OllieError(f"its answer makes no sense; remove ~/{bootstrap.ROOT} there, and try again")
