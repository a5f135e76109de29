"""Times code_symbols against universal-ctags: `python tests/bench/code.py [TREE [NAME...]]`.

The default tree is a copy of Python's standard library. The tool is forked, as the tool host does it, and
imports tree-sitter within its time. ctags indexes the whole tree, which is how it finds one name.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from bench.forked import run_tool
from toolhost import tools

ROUNDS = 3
# Rare; defined in many places; used everywhere and seldom defined; a common local; defined nowhere.
NAMES = ["ThreadPoolExecutor", "__init__", "read", "len", "result", "self", "quokka"]


def time_ctags():
    began = time.perf_counter()
    subprocess.run(["ctags", "-R", "-f", os.environ["XDG_CACHE_HOME"] + ".tags", "."], capture_output=True, check=True)
    return time.perf_counter() - began


def time_tool(name, /, **arguments):
    began = time.perf_counter()
    output = run_tool(name, arguments)
    return time.perf_counter() - began, output


def clear_cache():
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)


def one_round(name):
    """Time ctags and the tool in turn, so that a busy moment does not count against one of them."""
    clear_cache()
    baseline = time_ctags()
    cold, first = time_tool("code_symbols", name=name)
    warm, second = time_tool("code_symbols", name=name)
    assert first == second
    return baseline, cold, warm, first.count(b"\n")


def compare(tree, names):
    os.chdir(tree)
    sizes = [os.lstat(f"{folder}/{name}").st_size for folder, _, files in os.walk(".") for name in files]
    print(f"{len(sizes):,} files, {sum(sizes) >> 20} MiB, {os.cpu_count()} cores; best of {ROUNDS}\n")
    print(f"{'':20}{'rows':>5}{'ctags':>10}{'cold':>8}{'warm':>8}")
    for name in names:
        baseline, cold, warm, rows = map(min, zip(*(one_round(name) for _ in range(ROUNDS)), strict=True))
        print(f"{name:20}{rows:5}{baseline * 1000:7.0f} ms{cold / baseline:7.2f}x{warm / baseline:7.2f}x")
    clear_cache()
    baseline = time_ctags()
    cold, _ = time_tool("codebase_overview")
    warm, _ = time_tool("codebase_overview")
    print(f"{'codebase_overview':25}{baseline * 1000:7.0f} ms{cold / baseline:7.2f}x{warm / baseline:7.2f}x")
    slowest = max(time_tool("code_symbols", name=name)[0] for name in names)
    print(f"\nThe slowest name after that: {slowest / baseline:.2f}x. Load average: {os.getloadavg()[0]:.1f}")


def main():
    if not shutil.which("ctags"):
        sys.exit("the comparison needs ctags: install the package universal-ctags")
    tools.preload()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        if len(sys.argv) > 1:
            return compare(sys.argv[1], sys.argv[2:] or NAMES)
        skipped = shutil.ignore_patterns("__pycache__", "site-packages")
        shutil.copytree(sysconfig.get_path("stdlib"), f"{scratch}/stdlib", symlinks=True, ignore=skipped)
        return compare(f"{scratch}/stdlib", NAMES)


if __name__ == "__main__":
    main()
