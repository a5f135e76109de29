"""The restart budget, by itself."""

import pytest

from actors.supervisor.budget import CRASH_WINDOW_SECONDS, MAX_CRASHES, MAX_FAILED_STARTS, RestartBudget


def test_restarts_slow_down_and_speed_up_again():
    budget = RestartBudget()
    delays = [budget.record_death(tenth / 10, crashed=False, made_progress=True) for tenth in range(40)]
    assert delays[:2] == [0, 0] and delays == sorted(delays) and delays[-1] == 1
    assert budget.record_death(60, crashed=False, made_progress=True) == 0


@pytest.mark.parametrize(
    ("deaths", "crashed", "made_progress"), [(MAX_CRASHES, True, True), (MAX_FAILED_STARTS, False, False)]
)
def test_the_budget_runs_out(deaths, crashed, made_progress):
    budget = RestartBudget()
    given_up = [budget.record_death(second, crashed, made_progress) is None for second in range(deaths)]
    assert given_up == [False] * (deaths - 1) + [True]


def test_rare_crashes_never_use_up_the_budget():
    budget = RestartBudget()
    assert None not in [
        budget.record_death(number * CRASH_WINDOW_SECONDS / 3, crashed=True, made_progress=True)
        for number in range(100)
    ]
