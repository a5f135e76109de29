"""Reading a cgroup's event files, as the kernel writes them."""

import pytest

from toolhost.limits.cgroup import ExecutionCgroup


def cgroup_with(tmp_path, files):
    (tmp_path / "7").mkdir()
    for name, text in files.items():
        (tmp_path / "7" / name).write_text(text)
    return ExecutionCgroup(str(tmp_path), 7)


@pytest.mark.parametrize(("oom", "kills", "is_own"), [(1, 2, True), (0, 1, False), (0, 0, False)])
def test_a_kill_for_the_machines_memory_is_not_the_calls_limit(tmp_path, oom, kills, is_own):
    cgroup = cgroup_with(tmp_path, {"memory.events": f"low 0\nhigh 0\nmax 35\noom {oom}\noom_kill {kills}\n"})
    assert cgroup.ran_out_of_memory() == is_own


@pytest.mark.parametrize(("refusals", "peak", "is_own"), [(1, 30, True), (1, 4, False), (0, 30, False), (1, 0, True)])
def test_a_fork_refused_for_a_cgroup_above_is_not_the_calls_limit(tmp_path, refusals, peak, is_own):
    files = {"pids.events": f"max {refusals}\n", "pids.max": "30\n"}
    if peak:
        files["pids.peak"] = f"{peak}\n"
    assert cgroup_with(tmp_path, files).refused_fork() == is_own
