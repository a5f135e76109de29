"""What a fork of the launcher does: confine itself and become a tool, or build namespaces."""

import errno
import fcntl
import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import NamedTuple, Never

from protocol.system import tool_socket
from protocol.system.tool_marker import RLIMIT_LOCKS
from toolhost.launcher import messages, namespace, syscalls
from toolhost.launcher.messages import Layout, Post, Program
from toolhost.launcher.syscalls import Handle

_NEW_LISTENER = 8


class Parent(NamedTuple):
    pid: int
    host: socket.socket
    desk: socket.socket
    """Takes seccomp listeners to the launcher."""
    run_warm: Callable[[str], int] | None


def become(parent: Parent, word: str, mark: int, files: list[Handle]) -> Never:
    status = 126
    try:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            resource.setrlimit(RLIMIT_LOCKS, (mark, mark))
            order = messages.unpack(files[0])
            if word == messages.BUILD:
                messages.send(parent.host, messages.BUILT, mark, None, namespace.build(Layout(*order), files[1]))
                os._exit(0)
            post = Post(*order)
            _confine(parent, mark, post, files[2:])
            program, streams = _await_program(post, files[1])
            _keep_only(streams)
        except EOFError:  # It stood by, and was not needed.
            pass
        except Exception as error:
            messages.send(parent.host, messages.FAILED, mark, str(error)[:2000])
        else:
            status = parent.run_warm(program.warm) if program.warm and parent.run_warm else _exec(program.argv)
    finally:
        os._exit(status)


def _confine(parent: Parent, mark: int, post: Post, cell: list[Handle]) -> None:
    for each in cell[: post.namespaces]:
        syscalls.call("setns", each.fd, 0)
    if post.filters:
        syscalls.drop_capabilities()
        syscalls.call("landlock_restrict_self", cell[-1].fd, 0)
        syscalls.install_filter(post.filters[0])
        for program in post.filters[1:]:
            _submit_signals(parent, mark, program)
    # Late, because a change of credentials clears it.
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent.pid:
        os._exit(1)  # Silently: the tool host is about to hear of that death, and this is no fault of set-up.


def _await_program(post: Post, line: Handle) -> tuple[Program, list[int]]:
    os.environ.clear()
    os.environ.update(post.environment)
    with socket.socket(fileno=os.dup(line.fd)) as link:
        files = messages.receive(link)[3]
    program = Program(*messages.unpack(files[0]))
    os.chdir(program.cwd)
    stdin, output, *inherited = files[1:]
    streams = [stdin, output, output, *inherited]
    return program, [fcntl.fcntl(file.fd, fcntl.F_DUPFD, tool_socket.FD + len(streams)) for file in streams]


def _submit_signals(parent: Parent, mark: int, program: bytes) -> None:
    try:
        listener = Handle(syscalls.install_filter(program, _NEW_LISTENER))
    except OSError as error:
        # A process can have one listener, and WSL and some containers have taken it. The doctor tells.
        if error.errno != errno.EBUSY:
            raise
    else:
        messages.send(parent.desk, messages.SIGNAL, mark, None, [listener])


def _keep_only(fds: list[int]) -> None:
    """Make these the three standard streams, then the door and on, and close all others."""
    for number, fd in enumerate(fds):
        os.dup2(fd, number if number < 3 else tool_socket.FD + number - 3)
    os.closerange(3, tool_socket.FD)
    os.closerange(tool_socket.FD + len(fds) - 3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def _exec(argv: list[str]) -> int:
    # Python ignores these two, and that would last through exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = argv[0]
    try:
        try:
            os.execv(program, argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execv("/bin/sh", ["sh", *argv])  # As shells treat a bare script.
    except OSError as error:
        cure = "; check its #! line, and that its lines end in LF" if error.errno == errno.ENOENT else ""
        os.write(2, os.fsencode(f"cannot run {program}: {error.strerror}{cure}\n"))
        return 127 if error.errno == errno.ENOENT else 126
