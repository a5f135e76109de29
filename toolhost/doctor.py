"""Says which of the sandbox's guarantees hold on this machine, by trying them, and what is misconfigured.

`python -I -m toolhost.doctor [DIR]` prints a line for each finding: ok, warn or fail, a subject, and the
detail with any cure, separated by tabs.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from protocol.config import sandbox
from protocol.config.sandbox import PROJECT_FILE
from protocol.config.tools import ToolMeta
from protocol.errors import OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.text import decode_utf8, format_row, replace_surrogates, strip_ansi, truncate_line
from protocol.workspace import Workspace
from toolhost import installation, registry
from toolhost.paths import within
from toolhost.registry import Runnable
from toolhost.runner import Runner
from toolhost.sandbox import landlock_rules, plan
from toolhost.sandbox.fs_view import Survey
from toolhost.sandbox.grants import Needs
from toolhost.sandbox.landlock_rules import UNIX_ABI
from toolhost.scratch import Scratch
from toolhost.tools.lsp import servers

# What the sandbox promises, in terms of the things that `probes` tries.


class Guarantee(NamedTuple):
    subject: str
    holds: str
    otherwise: str = "the sandbox does not hold; do not leave an agent alone here, and please report this"
    must_work: tuple[str, ...] = ()
    must_fail: tuple[str, ...] = ()
    severity: str = "warn"


def _essential(subject: str, holds: str, *must_fail: str) -> Guarantee:
    return Guarantee(subject, holds, must_work=("work",), must_fail=must_fail, severity="fail")


GUARANTEES = (
    _essential("files", "tools write the project, not the rest of your home", "read", "write", "truncate"),
    _essential("keys", "tools cannot read other processes' environments", "environment"),
    _essential("sockets", "other programs' Unix sockets are closed", "socket"),
    _essential("network", "a restricted network is closed to other ports and UDP", "closed port", "udp"),
    Guarantee(
        "signals",
        "tools can signal only their own processes",
        "tools can signal your other processes; Linux 6.12 stops that",
        must_fail=("signal",),
    ),
    Guarantee(
        "git",
        "git's hooks and configuration are read-only",
        "tools can change git's hooks and configuration, which your git then runs; allow user namespaces",
        must_fail=("hook",),
    ),
    Guarantee(
        "file modes",
        "tools cannot change modes or times outside the project",
        "tools can change the modes and times of your files; allow user namespaces",
        must_fail=("chmod",),
    ),
    Guarantee(
        "ports",
        "connect_tcp and bind_tcp work",
        "a list of ports closes the network altogether; Linux 6.7 tells ports apart",
        must_work=("open port",),
    ),
    Guarantee(
        "own sockets",
        "tools can use Unix sockets of their own",
        f"tools can make no Unix socket but pairs, and `unix:` opens none; both take Landlock ABI {UNIX_ABI}",
        must_work=("own socket",),
    ),
    Guarantee(
        "process pools",
        "they work",
        "they fail, as /dev/shm is missing or holds Ollie's own files; move those",
        must_work=("semaphore",),
    ),
    Guarantee(
        "terminals",
        "tools get ptys of their own",
        "tools cannot open a pty; allow user namespaces, or add /dev/ptmx and /dev/pts to `rw` in "
        "sandbox.yaml, which opens your own terminals to them too",
        must_work=("pty",),
    ),
    Guarantee(
        "moves",
        "files move between directories",
        "renames between directories fail, which breaks uv, for one; Linux 5.19 mends that",
        must_work=("move",),
    ),
)


Finding = tuple[str, str, str]

_ALLOW_NAMESPACES = (
    "allow them with the sysctls user.max_user_namespaces (above 0), kernel.unprivileged_userns_clone=1 "
    "(Debian) or kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu), or in a container's profile"
)


def examine(directory: str) -> Iterator[Finding]:
    namespaces = None
    try:
        abi = landlock_rules.abi()
        with _throw_away_home() as root:
            obstacle, possible = asyncio.run(_probe(root))
    except (OllieError, OSError) as error:
        yield "fail", "sandbox", f"no tool can run: {error}"
    else:
        namespaces = not obstacle
        yield "ok", "sandbox", f"Landlock ABI {abi} and seccomp"
        if obstacle:
            lost = "`deny` inside the project is refused, and tools can open shared memory whose name they know"
            yield "warn", "user namespaces", f"not in use ({obstacle}), so {lost}; {_ALLOW_NAMESPACES}"
        else:
            yield "ok", "user namespaces", "in use"
        for check in GUARANTEES:
            if possible.issuperset(check.must_work) and possible.isdisjoint(check.must_fail):
                yield "ok", check.subject, check.holds
            else:
                yield check.severity, check.subject, check.otherwise
    yield from _project(directory, namespaces)
    yield from _tools()
    yield from _language_servers()


@contextlib.contextmanager
def _throw_away_home() -> Iterator[Path]:
    """The probes see neither the user's files nor the policy, and share no mark with a running service."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="ollie-") as name:
        root = Path(name).resolve()
        for variable in (*paths.XDG_DEFAULTS, "XDG_RUNTIME_DIR"):
            os.environ.pop(variable, None)
        os.environ["HOME"] = paths.make_private_dir(f"{root}/home")
        try:
            yield root
        finally:
            os.environ.clear()
            os.environ.update(before)


async def _probe(root: Path) -> tuple[str, set[str]]:
    """Why user namespaces are not in use, and what a tool could do."""
    project = root / "project"
    (project / ".git/hooks").mkdir(parents=True)
    (root / "home/secret").write_text("secret")
    with (
        socket.socket(socket.AF_UNIX) as local,
        socket.create_server(("127.0.0.1", 0)) as allowed,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        local.bind(f"{root}/s")
        local.listen()
        ports = {"open": allowed.getsockname()[1], "closed": other.getsockname()[1]}
        (project / PROJECT_FILE).write_text(f"network: {{connect_tcp: [{ports['open']}]}}")
        targets = json.dumps({"pid": os.getpid(), "socket": local.getsockname(), **ports})
        tool = Runnable("probes", ToolMeta(), installation.command("toolhost.sandbox.probes"))
        runner, output = Runner(), bytearray()
        try:
            caller = Caller("doctor", "doctor", Workspace.at(str(project)), {})
            status = await runner.complete(caller, tool, targets.encode(), output.extend)
            if status:
                raise OllieError(
                    f"a trial ended with status {status}: {truncate_line(decode_utf8(output[-300:]), 300)}"
                )
            return await runner.cells.obstacle(), set(output.decode().splitlines())
        finally:
            runner.launcher.close()


def _project(directory: str, namespaces: bool | None) -> Iterator[Finding]:
    try:
        policy, waiting = sandbox.load(directory), sandbox.untrusted_files(directory)
    except OllieError as error:
        yield "fail", "sandbox.yaml", str(error)
        return
    yield "ok", "sandbox.yaml", f"the network is {'open' if policy.network.is_open else 'restricted'}"
    for path in waiting:
        yield "warn", "project", f"what {path} grants does not apply; read it, then run `ollie trust` there"
    if namespaces is not None:
        unused = paths.cache("tmp", "doctor")
        needs = Needs(directory, policy, Scratch(unused, unused, paths.cache("bin")), tuple(os.environ.items()))
        try:
            plan.make(needs, Survey(), namespaces)
        except OllieError as error:
            yield "warn", "project", f"no tool can run here: {error}"
            return
    if os.getuid() == 0 and os.path.isdir(directory) and os.stat(directory).st_uid != 0:
        cure = "run Ollie as that user"
        yield "warn", "project", f"it belongs to another user, and root's tools have no privileges; {cure}"
    if any(within(os.path.realpath(path), directory) for path in installation.directories()):
        risk = "Ollie is installed inside this project, so a tool can change the code that confines it"
        yield "warn", "project", f"{risk}; install Ollie elsewhere, with pipx for one"


def _tools() -> Iterator[Finding]:
    try:
        usable, broken = registry.survey(dict(os.environ))
    except OllieError as error:
        yield "fail", "tools", str(error)
        return
    yield "ok", "tools", ", ".join(usable)
    for name, why in broken.items():
        yield "warn", f"tool {name}", why


def _language_servers() -> Iterator[Finding]:
    """Nobody needs every language, so a missing server is no fault."""
    try:
        specs = servers.load(registry.directories())
    except OllieError as error:
        yield "warn", "language servers", str(error)
        return
    for ending in dict.fromkeys(next(iter(spec.languages)) for spec in specs):
        fitting = [spec for spec in specs if spec.language(ending)]
        chosen = next((spec.name for spec in fitting if spec.installed()), "")
        yield "ok", f"language server {ending}", chosen or f"none; {servers.cure(fitting)}"


def main() -> None:
    for finding in examine(os.path.realpath(sys.argv[1] if sys.argv[1:] else ".")):
        sys.stdout.write(strip_ansi(replace_surrogates(format_row(*finding))))


if __name__ == "__main__":
    main()
