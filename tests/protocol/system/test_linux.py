import os
import signal
import subprocess

import pytest

from protocol.system import linux


@pytest.fixture(autouse=True)
def python_built_on_an_old_library(monkeypatch):
    for module, name in ((os, "pidfd_open"), (os, "memfd_create"), (signal, "pidfd_send_signal")):
        monkeypatch.delattr(module, name, raising=False)


def test_a_process_is_signalled_through_its_descriptor():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, open(linux.pidfd_open(child.pid)) as process:
        linux.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
        with pytest.raises(ProcessLookupError):
            linux.pidfd_send_signal(process.fileno(), signal.SIGKILL)


def test_a_file_in_memory_is_not_inherited():
    with open(linux.memfd_create("test"), "wb", buffering=0) as file:
        file.write(b"kept")
        assert os.pread(file.fileno(), 9, 0) == b"kept" and not os.get_inheritable(file.fileno())
