"""Short chaos runs, one for each table of faults."""

from chaos.faults import GENTLE_FAULTS, HARSH_FAULTS, LINK_FAULTS
from chaos.runner import ChaosRunner
from support.sshd import Sshd


def test_no_result_is_lost_while_the_tool_host_lives(world):
    figures = ChaosRunner(world, 1, GENTLE_FAULTS).run(kills=30)
    assert figures["calls"] and not figures["interrupted"]


def test_the_promises_hold_whatever_dies(world):
    assert ChaosRunner(world, 2, HARSH_FAULTS).run(kills=40)["calls"]


def test_no_result_is_lost_to_a_cut_link(world):
    figures = ChaosRunner(world, 3, LINK_FAULTS, Sshd(world)).run(kills=12)
    assert figures["calls"] and figures["by role"]["ssh"] and not figures["interrupted"]
