"""The tool `shell`: runs a command with bash, or with sh where there is no bash."""

import os
import signal

from protocol.system import linux
from toolhost.tools.common.call import Arguments, which, wrap_os_error

_MAX_ARGUMENT_BYTES = 128 * 1024 - 1  # The kernel's MAX_ARG_STRLEN, less the NUL.
# Runs a command that is too long to be an argument. It is one line, so that errors keep their line numbers.
_RUN_FROM_STDIN = b'eval "exec %s; $(command -p cat)"'


def run(arguments: Arguments) -> str:
    """Replace this process with the shell, so that the tool host times, signals and reaps the shell itself."""
    command = arguments.nonempty_text("cmd").encode()
    has_terminal = arguments.flag("tty") and os.isatty(1)
    if len(command) > _MAX_ARGUMENT_BYTES:
        stdin = linux.memfd_create("command")
        os.pwrite(stdin, command, 0)
        command = _RUN_FROM_STDIN % (b"<&1" if has_terminal else b"</dev/null")
    elif has_terminal:
        stdin = 1
    else:
        stdin = os.open(os.devnull, os.O_RDONLY)
    os.dup2(stdin, 0)

    # Python ignores these two, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

    if program := which("bash"):
        argv = [b"bash", b"--norc"]  # Under sshd, bash would read ~/.bashrc even for -c.
    else:
        program = "/bin/sh"
        argv = [b"sh"]
    try:
        os.execv(program, [*argv, b"-c", b"--", command])
    except OSError as error:
        raise wrap_os_error(f"start {program}", error) from None
