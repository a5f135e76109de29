"""Short chaos runs, one for each table of faults."""

import os
import subprocess
import sys
from pathlib import Path

from chaos.faults import GENTLE_FAULTS, HARSH_FAULTS, LINK_FAULTS
from chaos.runner import ChaosRunner
from chaos.worktrees import WorktreeChaosRunner
from support.sshd import Sshd


def test_no_result_is_lost_while_the_tool_host_lives(world):
    figures = ChaosRunner(world, 1, GENTLE_FAULTS).run(15)
    assert figures["calls"] and not figures["interrupted"]


def test_the_promises_hold_whatever_dies(world):
    assert ChaosRunner(world, 2, HARSH_FAULTS).run(15)["calls"]


def test_no_result_is_lost_to_a_cut_link(world):
    figures = ChaosRunner(world, 3, LINK_FAULTS, Sshd(world)).run(6)
    assert figures["calls"] and figures["by role"]["ssh"] and not figures["interrupted"]


def test_each_change_in_a_worktree_lands_once_whatever_dies(world):
    assert WorktreeChaosRunner(world, 4, HARSH_FAULTS).run(15)["merges"]


def test_everyday_trouble_costs_no_work_and_no_typed_line():
    command = [sys.executable, "-m", "chaos", "--parts", "everyday", "--faults", "120"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.endswith("Every promise held.\n"), done
    for kind in ("edit", "pause", "outage", "rate limit", "full disk", "kill"):
        assert f"'{kind}'" in done.stdout
