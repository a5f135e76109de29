"""Several files change together, or none does."""

import os
import subprocess
import sys

import pytest

SAVE = """
import errno, os, resource, signal, sys
from toolhost.tools.common import save
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
{error_setup}
save.overwrite_all([(name, os.open(name, os.O_RDWR), b"new" * size) for name, size in zip("abc", (1, 2, 100))])
"""
FULL = "resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"
LAST_RENAME_FAILS = """
def hook(event, details):
    if event == "os.rename" and details[1] == "c":
        raise OSError(errno.EIO, "Input/output error")
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("error_setup", "linked"), [("", "b"), (FULL, "b"), (FULL, "bc"), (LAST_RENAME_FAILS, "b")], ids=range(4)
)
def test_all_or_nothing(tmp_path, error_setup, linked):
    for name in "abc":
        (tmp_path / name).write_text(name)
    for name in linked:
        os.link(tmp_path / name, tmp_path / f"{name}-too")
    names = sorted(os.listdir(tmp_path))
    code = SAVE.format(error_setup=error_setup)
    done = subprocess.run([sys.executable, "-PB", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert ("OSError" in done.stderr) == bool(error_setup), done.stderr
    expected = ["a", "b", "c"] if error_setup else ["new", "new" * 2, "new" * 100]
    assert [(tmp_path / name).read_text() for name in "abc"] == expected
    assert (tmp_path / "b-too").read_text() == expected[1] and sorted(os.listdir(tmp_path)) == names


def test_a_stop_before_the_first_rename_changes_nothing(tmp_path):
    """SIGKILL follows SIGTERM so soon that going on with many files could end half way."""
    for name in "abc":
        (tmp_path / name).write_text(name)
    stop = "sys.addaudithook(lambda event, _: event == 'os.link' and signal.raise_signal(signal.SIGTERM))"
    subprocess.run([sys.executable, "-PB", "-c", SAVE.format(error_setup=stop)], cwd=tmp_path, capture_output=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: name for name in "abc"}
