"""Times file_grep and file_glob against a bare ripgrep: `python tests/bench/search.py [TREE]`.

The default tree is a copy of Python's standard library and this environment's packages. Each tool is
forked warm, as the tool host does it, once with ripgrep on PATH and once without.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from bench.forked import run_tool
from bench.gauges import milliseconds
from toolhost import tools

ROUNDS = 7
CASES = [
    ("file_grep", {"pattern": "ThreadPoolExecutor"}),
    ("file_grep", {"pattern": "self"}),
    ("file_grep", {"pattern": "(?i)deprecationwarning"}),
    ("file_grep", {"pattern": r"class \w+Error\("}),
    ("file_grep", {"pattern": "TODO|FIXME|XXX"}),
    ("file_grep", {"pattern": r"[A-Z]{12}\d"}),
    ("file_grep", {"pattern": "import socket", "glob": "*.py"}),
    ("file_glob", {"pattern": "**/test_*.py"}),
]


def ripgrep(name, arguments):
    if name == "file_glob":
        options = ["--files", "--glob", arguments["pattern"]]
    else:
        options = ["-n", arguments["pattern"], *(["--glob", arguments["glob"]] if "glob" in arguments else [])]
    subprocess.run(["rg", "--no-config", "--hidden", *options, "."], capture_output=True)


def compare(tree):
    os.chdir(tree)
    sizes = [os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(".") for name in names]
    print(f"{len(sizes):,} files, {sum(sizes) >> 20} MiB, {os.cpu_count()} cores; best of {ROUNDS}\n")
    print(f"{'':44}{'rg':>8}{'with rg':>9}{'without':>9}  same answer")
    for name, arguments in CASES:
        ours = [partial(run_tool, name, arguments, PATH=path) for path in (os.environ["PATH"], "/nonexistent")]
        # In turns, so that a busy moment does not count against one of them.
        rounds = [[milliseconds(run) for run in (partial(ripgrep, name, arguments), *ours)] for _ in range(ROUNDS)]
        bare, fast, fallback = map(min, zip(*rounds, strict=True))
        label = " ".join([name, *arguments.values()])
        ratios = f"{fast / bare:8.2f}x{fallback / bare:8.2f}x"
        print(f"{label:44}{bare:5.0f} ms{ratios}  {ours[0]() == ours[1]()}")


def main():
    if not shutil.which("rg"):
        sys.exit("the comparison needs rg: install the package ripgrep")
    tools.preload()
    if len(sys.argv) > 1:
        return compare(sys.argv[1])
    with tempfile.TemporaryDirectory() as tree:
        for part in ("stdlib", "purelib"):
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(sysconfig.get_path(part), f"{tree}/{part}", symlinks=True, ignore=skipped)
        return compare(tree)


if __name__ == "__main__":
    main()
