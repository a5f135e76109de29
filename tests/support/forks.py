"""A small stand-in for the tool host's launcher. It forks each tool call, so a test can afford hundreds."""

import contextlib
import json
import subprocess
import sys

SERVER = """
import json, os, sys
from protocol.system import linux
from toolhost import tools
tools.preload()
exec(sys.argv[1])
for line in sys.stdin:
    root, environment, setup, name, arguments = json.loads(line)
    given, output = linux.memfd_create("in"), linux.memfd_create("out")
    os.pwrite(given, json.dumps(arguments).encode(), 0)
    if not (pid := os.fork()):
        os.dup2(given, 0), os.dup2(output, 1), os.dup2(output, 2)
        os.chdir(root), os.environ.clear(), os.environ.update(environment), exec(setup)
        os._exit(tools.run(name))
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    print(json.dumps([code, os.pread(output, 1 << 20, 0).decode()]), flush=True)
    os.close(given), os.close(output)
"""


@contextlib.contextmanager
def launcher(preload=""):
    """Yield a function that makes a project's calls go through the launcher. `preload` is Python to run first."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", SERVER, preload], **pipes) as server:

        def adopt(project):
            def call(name, /, **arguments):
                order = [str(project.root), project.env, project.setup, name, arguments]
                print(json.dumps(order), file=server.stdin, flush=True)
                return tuple(json.loads(server.stdout.readline()))

            project.call = call
            return project

        yield adopt
