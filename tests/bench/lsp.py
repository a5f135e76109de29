"""Times the language-server tools through a real tool host: `python tests/bench/lsp.py`.

The projects are copies of Python's standard library, of Go's `net/http` and of Python's C headers. Each is
measured with the server that is found on PATH.
"""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.hosted import Host, Machine

RUNS = 21


def python(project):
    leave_out = shutil.ignore_patterns("site-packages", "__pycache__", "test", "*.a", "*.so")
    shutil.copytree(sysconfig.get_path("stdlib"), project, ignore=leave_out, dirs_exist_ok=True)
    return "json/__init__.py", "JSONDecoder(object_hook=None"


def go(project):
    root = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    shutil.copytree(f"{root}/src/net/http", project, dirs_exist_ok=True)
    (project / "go.mod").write_text("module http\n\ngo 1.22\n")
    return "client.go", "NewRequest("


def c(project):
    shutil.copytree(sysconfig.get_path("include"), project, dirs_exist_ok=True)
    (project / "main.c").write_text('#include "Python.h"\nPyObject *f(void) { return PyTuple_New(1); }\n')
    return "main.c", "PyTuple_New("


def time_call(host, name, arguments):
    began = time.perf_counter()
    result = host.call(name, arguments)
    assert not result.is_error, result.text
    return (time.perf_counter() - began) * 1000


def print_median(label, action, runs=RUNS):
    print(f"  {label:32}{statistics.median(action() for _ in range(runs)):8.1f} ms", flush=True)


def measure(make_project):
    host = Host(Machine())
    host.environment["PATH"] = os.environ["PATH"]
    path, needle = make_project(host.project)
    lines = enumerate((host.project / path).read_text().split("\n"), 1)
    line, text = next((n, text) for n, text in lines if needle in text and "//" not in text)
    at = {"path": path, "line": line, "column": text.index(needle) + 6}
    print(f"{make_project.__name__}: {sum(len(files) for _, _, files in os.walk(host.project))} files")

    def write_notes():
        return time_call(host, "file_write", {"path": "notes.txt", "content": str(time.time())})

    print_median("file_write, no server", write_notes)
    print_median("the first call", partial(time_call, host, "lsp_hover", at), 1)
    for tool in ("diagnostics", "hover", "definition", "symbols", "completion", "references"):
        print_median(tool, partial(time_call, host, f"lsp_{tool}", at), 5 if tool == "references" else RUNS)
    print_median("file_write, another language", write_notes)
    host.close()


if __name__ == "__main__":
    for make_project in (python, go, c):
        if make_project.__name__ in (sys.argv[1:] or [make_project.__name__]):
            measure(make_project)
