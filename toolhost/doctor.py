"""The part of `ollie doctor` that tries the sandbox's guarantees on this machine, and checks the tools' config.

`python -I -m toolhost.doctor [DIR]` prints a line for each finding: ok, warn or fail, a subject, and the detail with
any remedy, separated by tabs.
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
from toolhost import installation, registry, scratch
from toolhost.launcher.syscalls import OwnedFd
from toolhost.limits import doctor as limits_doctor
from toolhost.paths import within
from toolhost.registry import ResolvedTool
from toolhost.runner import ExecContext, Runner
from toolhost.sandbox import landlock_rules
from toolhost.sandbox.fs_view import FsView
from toolhost.sandbox.grants import SandboxSpec
from toolhost.sandbox.landlock_rules import UNIX_ABI
from toolhost.sandbox.plan import make_plan
from toolhost.scratch import ScratchDirs
from toolhost.tools.lsp import config

_Finding = tuple[str, str, str]
"""The level, the subject and the detail of one line."""

_MAX_ERROR_CHARS = 300
_SERVER_TIMEOUT_SECONDS = 5
_ALLOW_NAMESPACES = (
    "allow them with the sysctls user.max_user_namespaces (above 0), kernel.unprivileged_userns_clone=1 "
    "(Debian) or kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu), or in a container's profile"
)


class Guarantee(NamedTuple):
    """Something that the sandbox promises, in terms of the probes in `toolhost.sandbox.probes`."""

    subject: str
    if_holds: str
    if_broken: str
    must_work: tuple[str, ...] = ()
    must_fail: tuple[str, ...] = ()
    severity: str = "warn"


def _essential(subject: str, if_holds: str, must_fail: tuple[str, ...]) -> Guarantee:
    """Return a guarantee that must hold on every kernel that the sandbox supports."""
    return Guarantee(
        subject=subject,
        if_holds=if_holds,
        if_broken="the sandbox does not hold; do not leave an agent alone here, and please report this",
        must_work=("work",),
        must_fail=must_fail,
        severity="fail",
    )


GUARANTEES = (
    _essential("files", "tools write the project, not the rest of your home", must_fail=("read", "write", "truncate")),
    _essential("keys", "tools cannot read other processes' environments", must_fail=("environment",)),
    _essential("sockets", "other programs' Unix sockets are closed", must_fail=("socket",)),
    _essential("network", "a restricted network is closed to other ports and UDP", must_fail=("closed port", "udp")),
    Guarantee(
        subject="signals",
        if_holds="tools can signal only their own processes",
        if_broken="tools can signal your other processes; Linux 6.12 stops that",
        must_fail=("signal",),
    ),
    Guarantee(
        subject="git",
        if_holds="git's hooks and configuration are read-only",
        if_broken="tools can change git's hooks and configuration, which your git then runs; allow user namespaces",
        must_fail=("hook",),
    ),
    Guarantee(
        subject="file modes",
        if_holds="tools cannot change modes or times outside the project",
        if_broken="tools can change the modes and times of your files; allow user namespaces",
        must_fail=("chmod",),
    ),
    Guarantee(
        subject="ports",
        if_holds="connect_tcp and bind_tcp work",
        if_broken="a list of ports closes the network altogether; Linux 6.7 tells ports apart",
        must_work=("open port",),
    ),
    Guarantee(
        subject="own sockets",
        if_holds="tools can use Unix sockets of their own",
        if_broken=f"tools can make no Unix socket but pairs, and `unix:` opens none; both take Landlock ABI {UNIX_ABI}",
        must_work=("own socket",),
    ),
    Guarantee(
        subject="process pools",
        if_holds="they work",
        if_broken="they fail, as /dev/shm is missing or holds Ollie's own files; move those",
        must_work=("semaphore",),
    ),
    Guarantee(
        subject="terminals",
        if_holds="tools get ptys of their own",
        if_broken="tools cannot open a pty; allow user namespaces, or add /dev/ptmx and /dev/pts to `rw` in "
        "sandbox.yaml, which opens your own terminals to them too",
        must_work=("pty",),
    ),
    Guarantee(
        subject="moves",
        if_holds="files move between directories",
        if_broken="renames between directories fail, which breaks uv, for one; Linux 5.19 fixes that",
        must_work=("move",),
    ),
    Guarantee(
        subject="out of memory",
        if_holds="the kernel kills tools before Ollie",
        if_broken="the kernel may kill Ollie before a tool, as oom_score_adj cannot be raised here",
        must_work=("oom score",),
    ),
)


def main() -> None:
    """Print the findings for the directory on the command line, or for the current one."""
    directory = sys.argv[1] if len(sys.argv) > 1 else "."
    for finding in examine(os.path.realpath(directory)):
        sys.stdout.write(strip_ansi(replace_surrogates(format_row(*finding))))


def examine(root: str) -> Iterator[_Finding]:
    """Yield the findings about the sandbox, the project at `root`, the tools and the language servers."""
    use_namespaces = None
    try:
        abi = landlock_rules.abi_version()
        with _throw_away_home() as directory:
            namespace_error, succeeded = asyncio.run(_run_probes(directory))
    except (OllieError, OSError) as error:
        yield "fail", "sandbox", f"no tool can run: {error}"
    else:
        use_namespaces = not namespace_error
        yield "ok", "sandbox", f"Landlock ABI {abi} and seccomp"
        yield _describe_namespaces(namespace_error)
        yield from _check_guarantees(succeeded)
    yield from _check_project(root, use_namespaces)
    yield from _check_tools()
    yield from _check_language_servers(root)


@contextlib.contextmanager
def _throw_away_home() -> Iterator[Path]:
    """Yield a temporary directory, with HOME set to `home` inside it.

    The probes then see neither the user's files nor the policy, and share no tool marker with a running service.
    """
    with _restored_environment(), tempfile.TemporaryDirectory(prefix="ollie-") as name:
        directory = Path(name).resolve()
        for variable in (*paths.XDG_DEFAULTS, "XDG_RUNTIME_DIR"):
            os.environ.pop(variable, None)
        os.environ["HOME"] = paths.make_private_dir(f"{directory}/home")
        yield directory


@contextlib.contextmanager
def _restored_environment() -> Iterator[None]:
    """Undo the block's changes to this process's environment when it ends."""
    saved = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


async def _run_probes(directory: Path) -> tuple[str, set[str]]:
    """Run the probes as a tool. Return why user namespaces are not in use, or "", and the probes that succeeded."""
    project = directory / "project"
    (project / ".git/hooks").mkdir(parents=True)
    (directory / "home/secret").write_text("secret")
    with (
        socket.socket(socket.AF_UNIX) as unix_server,
        socket.create_server(("127.0.0.1", 0)) as allowed_server,
        socket.create_server(("127.0.0.1", 0)) as denied_server,
    ):
        unix_server.bind(f"{directory}/s")
        unix_server.listen()
        targets = {
            "pid": os.getpid(),
            "socket": unix_server.getsockname(),
            "open": allowed_server.getsockname()[1],
            "closed": denied_server.getsockname()[1],
        }
        (project / PROJECT_FILE).write_text(f"network: {{connect_tcp: [{targets['open']}]}}")

        program = ResolvedTool("probes", ToolMeta(), installation.python_command("toolhost.sandbox.probes"))
        caller = Caller(session="doctor", agent="doctor", workspace=Workspace.at(str(project)), environment={})
        output = bytearray()
        runner = Runner()
        try:
            status = await runner.run_to_completion(caller, program, json.dumps(targets).encode(), output.extend)
            if status:
                raise OllieError(f"a trial ended with status {status}: {_summarize(output)}")
            return await runner.sandboxes.probe_namespaces(), set(output.decode().splitlines())
        finally:
            runner.launcher.close()


def _summarize(output: bytearray) -> str:
    return truncate_line(decode_utf8(output[-_MAX_ERROR_CHARS:]), _MAX_ERROR_CHARS)


def _describe_namespaces(error: str) -> _Finding:
    if not error:
        return "ok", "user namespaces", "in use"
    effect = "`deny` inside the project is refused, and tools can open shared memory whose name they know"
    return "warn", "user namespaces", f"not in use ({error}), so {effect}; {_ALLOW_NAMESPACES}"


def _check_guarantees(succeeded: set[str]) -> Iterator[_Finding]:
    for guarantee in GUARANTEES:
        if succeeded.issuperset(guarantee.must_work) and succeeded.isdisjoint(guarantee.must_fail):
            yield "ok", guarantee.subject, guarantee.if_holds
        else:
            yield guarantee.severity, guarantee.subject, guarantee.if_broken


def _check_project(root: str, use_namespaces: bool | None) -> Iterator[_Finding]:
    """Check the policy, and whether tools can work at `root`. `use_namespaces` is None if there is no sandbox."""
    try:
        policy = sandbox.load(root)
        untrusted_files = sandbox.untrusted_files(root)
    except OllieError as error:
        yield "fail", "sandbox.yaml", str(error)
        return
    yield "ok", "sandbox.yaml", f"the network is {'open' if policy.network.is_open else 'restricted'}"
    yield from limits_doctor.examine(policy.limits)
    for path in untrusted_files:
        yield "warn", "project", f"what {path} grants does not apply; read it, then run `ollie trust` there"

    if use_namespaces is not None:
        unused = paths.cache("tmp", "doctor")  # The sandbox is only planned, so this need not exist.
        scratch_dirs = ScratchDirs(tmp=unused, cache=unused, bin=paths.cache("bin"))
        spec = SandboxSpec(root, policy, scratch_dirs, variables=tuple(os.environ.items()))
        try:
            make_plan(spec, FsView(), use_namespaces)
        except OllieError as error:
            yield "warn", "project", f"no tool can run here: {error}"
            return

    if os.getuid() == 0 and os.path.isdir(root) and os.stat(root).st_uid != 0:
        remedy = "run Ollie as that user"
        yield "warn", "project", f"it belongs to another user, and root's tools have no privileges; {remedy}"
    if any(within(os.path.realpath(path), root) for path in installation.directories()):
        risk = "Ollie is installed inside this project, so a tool can change the code that confines it"
        yield "warn", "project", f"{risk}; install Ollie elsewhere, with pipx for one"


def _check_tools() -> Iterator[_Finding]:
    try:
        usable, broken = registry.list_tools(dict(os.environ))
    except OllieError as error:
        yield "fail", "tools", str(error)
        return
    yield "ok", "tools", ", ".join(usable)
    for name, reason in broken.items():
        yield "warn", f"tool {name}", reason


def _check_language_servers(root: str) -> Iterator[_Finding]:
    """Name the server for each language. Nobody needs every language, so a missing server is no warning."""
    try:
        specs = config.load_server_configs(registry.directories())
    except OllieError as error:
        yield "warn", "language servers", str(error)
        return
    main_suffixes = dict.fromkeys(next(iter(spec.languages)) for spec in specs)
    candidates = {suffix: [spec for spec in specs if spec.language_of(suffix)] for suffix in main_suffixes}
    # A tool call uses the first candidate that is installed, whether or not it can run.
    first_installed = {suffix: next((s for s in candidates[suffix] if s.is_installed()), None) for suffix in candidates}
    errors = _try_language_servers(root, {spec.name: spec.argv for spec in first_installed.values() if spec})

    for suffix, spec in first_installed.items():
        remedy = config.install_remedy(candidates[suffix])
        if not spec:
            detail = f"none; {remedy}"
        elif cause := errors.get(spec.name):
            detail = f"none; {spec.argv[0]} is there but does not run ({cause}); {remedy}"
        else:
            detail = spec.name
        yield "ok", f"language server {suffix}", detail


def _try_language_servers(root: str, commands: dict[str, list[str]]) -> dict[str, str]:
    """Start each server, and return by name why it does not run, or "". Without a sandbox, none is started.

    A program on PATH may be only a stub, as the shims of rustup, pyenv and asdf are when the real one is missing. Tools
    may have written it, or the project file by which a shim chooses what to run. So it is tried in a read-only sandbox.
    """
    if not commands:
        return {}
    with _restored_environment(), tempfile.TemporaryDirectory(prefix="ollie-") as name:
        directory = os.path.realpath(name)
        # The runtime directory selects the tool markers, which must not be those of a running service.
        os.environ["XDG_RUNTIME_DIR"] = paths.make_private_dir(f"{directory}/run")
        # No tool can work in a directory such as the home, so an empty project is the second choice.
        for project in (root, paths.make_private_dir(f"{directory}/project")):
            with contextlib.suppress(OllieError, OSError):  # Other findings say why there is no sandbox.
                return asyncio.run(_try_in_sandbox(project, commands))
    return {}


async def _try_in_sandbox(root: str, commands: dict[str, list[str]]) -> dict[str, str]:
    caller = Caller(
        session=f"doctor{os.getpid()}",
        agent="doctor",
        workspace=Workspace.at(root),
        environment=sandbox.tool_environment(dict(os.environ), root),
        read_only=True,
    )
    # The shell looks each program up on the PATH that tools get.
    programs = [
        ResolvedTool(name, ToolMeta(), ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]) for name, argv in commands.items()
    ]
    runner = Runner()
    try:
        context = await runner.prepare(caller, programs[0], confined=True)
        errors = await asyncio.gather(*[_try_language_server(runner, program, context) for program in programs])
        return dict(zip(commands, errors, strict=True))
    finally:
        runner.launcher.close()
        scratch.delete(caller.session)


async def _try_language_server(runner: Runner, program: ResolvedTool, context: ExecContext) -> str:
    """Send a server `initialize`. If it exits without an answer, return its first line of output, and otherwise ""."""
    request: dict[str, object] = {"processId": None, "rootUri": None, "capabilities": {}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": request}).encode()
    # The write end stays open until this function returns, because a server may exit at EOF before it has answered.
    stdin, write_end = map(OwnedFd, os.pipe())
    os.write(write_end.fd, b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    output = bytearray()
    has_answered = False

    def on_output(data: bytes) -> None:
        nonlocal has_answered
        output.extend(data[: _MAX_ERROR_CHARS - len(output)])
        if b"content-length:" in data.lower():
            has_answered = True
            execution.stop()

    execution, pipe = runner.start(program, context, stdin, on_output)
    try:
        status = await asyncio.wait_for(execution.wait(), _SERVER_TIMEOUT_SECONDS)
    except TimeoutError:
        return ""  # It is slow, but it runs. A stub exits at once.
    finally:
        pipe.close()
    if has_answered:
        return ""
    first_line = decode_utf8(output).strip().partition("\n")[0]
    return first_line or f"it ended with status {status}"


if __name__ == "__main__":
    main()
