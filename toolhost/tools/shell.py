"""shell: becomes the command, so that the host times, signals and reaps the shell itself."""

import os
import signal

from protocol.system import linux
from toolhost.tools.common.call import Arguments, explain, which

_LONGEST_ARGUMENT = 128 * 1024 - 1  # the kernel's MAX_ARG_STRLEN, less the NUL
# On one line, so that the command's errors keep their line numbers.
_FROM_STDIN = b'eval "exec </dev/null; $(command -p cat)"'


def run(arguments: Arguments) -> str:
    command = arguments.word("cmd").encode()
    if len(command) > _LONGEST_ARGUMENT:
        stdin = linux.memfd_create("command")
        os.pwrite(stdin, command, 0)
        command = _FROM_STDIN
    else:
        stdin = os.open(os.devnull, os.O_RDONLY)
    os.dup2(stdin, 0)

    # Python ignores these two, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

    bash = which("bash")
    # Under sshd, bash would read ~/.bashrc even for -c.
    program, words = (bash, [b"bash", b"--norc"]) if bash else ("/bin/sh", [b"sh"])
    try:
        os.execv(program, [*words, b"-c", b"--", command])
    except OSError as error:
        raise explain(f"start {program}", error) from None
