import signal
import subprocess
import sys

import pytest

from protocol.system import freeze
from support.world import eventually


@pytest.fixture
def start():
    children = []

    def start(code):
        command = [sys.executable, "-c", f"import signal; signal.alarm(60); print(flush=True)\n{code}"]
        children.append(child := subprocess.Popen(command, stdout=subprocess.PIPE))
        child.stdout.readline()
        return child

    yield start
    for child in children:
        with child:
            child.kill()


def test_a_process_that_does_nothing_is_frozen_after_a_whole_period_of_misses(start):
    child = start("signal.pause()")
    detector = freeze.FreezeDetector(1000)
    assert eventually(lambda: detector.record_miss(child.pid)) == freeze.BLOCKED

    child.send_signal(signal.SIGSTOP)
    eventually(lambda: freeze.is_stopped(child.pid))
    detector.reset()
    verdicts = [detector.record_miss(child.pid) for _ in range(freeze.TICKS)]
    assert verdicts == [""] * (freeze.TICKS - 1) + [freeze.STOPPED]


def test_a_process_that_computes_is_judged_by_its_processor_time_and_not_by_misses(start):
    child = start("while True: pass")
    patient = freeze.FreezeDetector(1000)
    assert not any(patient.record_miss(child.pid) for _ in range(100 * freeze.TICKS))
    strict = freeze.FreezeDetector(0.02)
    assert eventually(lambda: strict.record_miss(child.pid)) == freeze.SPINNING
