"""The code that runs in a fork of the launcher: it confines itself and runs a tool, or it builds namespaces."""

import errno
import fcntl
import os
import resource
import signal
import socket
import sys
import termios
from collections.abc import Callable
from typing import NamedTuple, Never

from protocol.system import tool_socket
from protocol.system.tool_marker import RLIMIT_LOCKS
from toolhost.launcher import messages, namespace, syscalls
from toolhost.launcher.messages import Confinement, LauncherMessage, MountLayout, Program
from toolhost.launcher.syscalls import OwnedFd
from toolhost.limits import kernel
from toolhost.limits.cgroup import ExecutionCgroup

_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_STANDARD_STREAMS = 3
_MAX_ERROR_CHARS = 2000
# The exit codes that shells use.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


class ForkContext(NamedTuple):
    """What a fork needs from the launcher."""

    launcher_pid: int
    host_socket: socket.socket
    listener_socket: socket.socket
    """Carries a seccomp listener back to the launcher."""
    run_shipped_tool: Callable[[str], int] | None
    """None if the shipped tools could not be preloaded."""


def run_execution(context: ForkContext, request: LauncherMessage, cgroup: ExecutionCgroup | None) -> Never:
    """Carry out an ENTER or BUILD request, and exit. A failure of set-up is reported to the tool host as FAILED."""
    marker = request.marker
    status = _CANNOT_EXECUTE
    try:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            resource.setrlimit(RLIMIT_LOCKS, (marker, marker))
            kernel.reserve_processes()
            fields = messages.unpack(request.fds[0])

            if request.kind == messages.BUILD:
                namespaces = namespace.build(MountLayout._make(fields), ruleset=request.fds[1])
                devpts = syscalls.open_path("/dev/pts")
                messages.send(context.host_socket, messages.BUILT, marker, fds=[devpts, *namespaces])
                os._exit(0)

            confinement = Confinement._make(fields)
            _limit(confinement, cgroup)
            _confine(context, marker, confinement, sandbox_fds=request.fds[2:])
            program, fds = _wait_for_program(confinement, run_socket=request.fds[1])
            _install_fds(fds)
        except EOFError:  # The process was forked ahead of time, and was not needed.
            pass
        except Exception as error:
            messages.send(context.host_socket, messages.FAILED, marker, str(error)[:_MAX_ERROR_CHARS])
        else:
            if program.shipped_tool and context.run_shipped_tool:
                status = context.run_shipped_tool(program.shipped_tool)
            else:
                status = _exec(program.argv)
    finally:
        os._exit(status)


def _limit(confinement: Confinement, cgroup: ExecutionCgroup | None) -> None:
    """Apply the limits that the kernel enforces. Inside the sandbox, /proc and /sys would be read-only."""
    kernel.raise_oom_score()
    if confinement.namespace_count:
        kernel.limit_namespace_processes(confinement.max_processes)
    if cgroup:
        try:
            cgroup.join(confinement.max_memory, confinement.max_processes)
        except OSError as error:
            print(f"ollie-launcher: a call has no cgroup, so only the watchdog limits it: {error}", file=sys.stderr)


def _confine(context: ForkContext, marker: int, confinement: Confinement, sandbox_fds: list[OwnedFd]) -> None:
    """Enter the sandbox, if there is one, and arrange to die with the launcher."""
    for namespace_fd in sandbox_fds[: confinement.namespace_count]:
        syscalls.call("setns", namespace_fd.fd, 0)

    if confinement.filters:
        ruleset = sandbox_fds[-1]
        syscalls.drop_capabilities()
        syscalls.call("landlock_restrict_self", ruleset.fd, 0)
        syscalls.install_filter(confinement.filters[0])
        for signal_filter in confinement.filters[1:]:
            _install_signal_filter(context, marker, signal_filter)

    # This comes last, because a change of credentials clears it.
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != context.launcher_pid:
        os._exit(1)  # Send no FAILED: the set-up did not fail, and the tool host will see that the launcher died.


def _install_signal_filter(context: ForkContext, marker: int, program: bytes) -> None:
    """Install the filter that suspends signals for the launcher to check, and send the launcher its listener."""
    try:
        listener = OwnedFd(syscalls.install_filter(program, _SECCOMP_FILTER_FLAG_NEW_LISTENER))
    except OSError as error:
        # A process can have only one listener, and WSL and some containers have taken it. `ollie doctor` reports that.
        if error.errno != errno.EBUSY:
            raise
    else:
        messages.send(context.listener_socket, messages.LISTENER, marker, fds=[listener])


def _wait_for_program(confinement: Confinement, run_socket: OwnedFd) -> tuple[Program, list[int]]:
    """Set the environment and wait for RUN. Return the program, and its descriptors for `_install_fds`."""
    os.environ.clear()
    os.environ.update(confinement.environment)
    with socket.socket(fileno=os.dup(run_socket.fd)) as connection:
        description, stdin, output, *inherited = messages.receive(connection).fds
    program = Program._make(messages.unpack(description))
    os.chdir(program.cwd)
    if program.has_terminal:
        fcntl.ioctl(output.fd, termios.TIOCSCTTY, 0)

    # Copy the descriptors to numbers above their final ones, so that installing one cannot overwrite another.
    streams = [stdin, output, output, *inherited]
    lowest_safe_fd = tool_socket.FD + len(streams)
    return program, [fcntl.fcntl(stream.fd, fcntl.F_DUPFD, lowest_safe_fd) for stream in streams]


def _install_fds(fds: list[int]) -> None:
    """Make the first three the standard streams, number the rest from the tool socket's, and close all others."""
    inherited = fds[_STANDARD_STREAMS:]
    for number, fd in enumerate(fds[:_STANDARD_STREAMS]):
        os.dup2(fd, number)
    for number, fd in enumerate(inherited, tool_socket.FD):
        os.dup2(fd, number)
    os.closerange(_STANDARD_STREAMS, tool_socket.FD)
    fd_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.closerange(tool_socket.FD + len(inherited), fd_limit)


def _exec(argv: list[str]) -> int:
    """Execute a program. If that fails, print why and return the exit code that a shell would."""
    # Python ignores these two signals, and that would last through exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = argv[0]
    try:
        try:
            os.execv(program, argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execv("/bin/sh", ["sh", *argv])  # Shells run a script without a #! line this way too.
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        remedy = "; check its #! line, and that its lines end in LF" if is_missing else ""
        os.write(2, os.fsencode(f"cannot run {program}: {error.strerror}{remedy}\n"))
        return _NOT_FOUND if is_missing else _CANNOT_EXECUTE
