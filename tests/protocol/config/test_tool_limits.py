"""Reading `limits:` in sandbox.yaml, and its defaults."""

import os
import resource
import subprocess

import pytest

from protocol.config import sandbox, tool_limits
from protocol.config.tool_limits import UNLIMITED, ToolLimits
from protocol.errors import ConfigError
from protocol.system import capacity, paths

G = 1 << 30


def parse(line):
    return sandbox.parse("sandbox.yaml", f"limits:\n  {line}\n").limits


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *[(text, 4 * G) for text in ("4G", "4GB", "4 GiB", "4gi", '" 4 gb "', "4096M", "4294967296", "4G # why")],
        *[("512m", G // 2), (".5G", G // 2), ("1.5g", 3 * G // 2), ("1T", 1024 * G), ("65536 kB", 64 << 20)],
        *[("Unlimited", UNLIMITED), ("off", UNLIMITED), ("9" * 18 + "T", UNLIMITED), ("", 0)],
    ],
)
def test_a_size_reads_as_people_write_it(text, size):
    assert parse(f"memory: {text}") == ToolLimits(memory=size)


@pytest.mark.parametrize("text", ["2000", "2,000", "2_000", "'2000'"])
def test_a_count_reads_as_people_write_it(text):
    assert parse(f"processes: {text}") == ToolLimits(processes=2000)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("memory: 4096", "add a unit"),
        ("memory: 1M", "below the least, 32M"),
        ("tmp: 0", "`unlimited`"),
        *[(f"memory: {text}", "such as 512M") for text in ("lots", "-1G", "1,5G", "50%", "4 G B", "1e9", "4X")],
        *[(f"processes: {text}", "such as 500") for text in ("0", "-1", "1.5", "1,5", "4G", "9" * 5000)],
        ("memory: [4G]", "one value"),
        ("memroy: 4G", "did you mean memory"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_limit_gives_its_line_and_a_remedy(line, cause):
    with pytest.raises(ConfigError, match=r"^sandbox\.yaml, line 2: ") as caught:
        parse(line)
    assert cause in str(caught.value)


def test_a_project_lowers_limits_at_once_and_raises_them_while_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in paths.XDG_DEFAULTS:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".config/ollie").mkdir(parents=True)
    (tmp_path / ".config/ollie/sandbox.yaml").write_text("limits: {memory: 1G, processes: 100}")
    project = paths.make_private_dir(f"{tmp_path.resolve()}/project")
    file = tmp_path / "project" / sandbox.PROJECT_FILE

    file.write_text("limits: {processes: 50}")
    assert sandbox.load(project).limits.processes == 50
    assert not sandbox.untrusted_files(project)

    file.write_text("limits: {memory: 2G, processes: 50, tmp: unlimited}")
    assert sandbox.load(project).limits == ToolLimits(G, 50, tool_limits.defaults().tmp)
    assert sandbox.untrusted_files(project)
    assert sandbox.trust(project) == ["raise limits.memory to 2G", "raise limits.tmp to unlimited"]
    assert sandbox.load(project).limits == ToolLimits(2 * G, 50, UNLIMITED)


def test_the_defaults_leave_room_within_the_users_own_limit():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        resource.prlimit(process.pid, resource.RLIMIT_NPROC, (200, 200))
        limits = tool_limits.defaults(process.pid)
    assert limits.processes == 100
    assert 0.49 < limits.memory / capacity.memory(os.getpid()) <= 0.75


@pytest.mark.parametrize(
    ("membership", "filesystem", "memory_file"),
    [
        ("0::/pod/box/inner", "cgroup2 cgroup2 rw", "memory.max"),
        ("4:memory,pids:/pod/box/inner\n0::/", "cgroup cgroup rw,memory,pids", "memory.limit_in_bytes"),
    ],
)
def test_a_containers_limits_count_in_either_version_of_cgroups(
    tmp_path, monkeypatch, membership, filesystem, memory_file
):
    top = tmp_path / "c group"
    (top / "inner").mkdir(parents=True)
    (top / memory_file).write_text(f"{64 << 20}\n")
    (top / "pids.max").write_text("max\n")
    (top / "inner/pids.max").write_text("77\n")
    mount = f"36 27 0:32 /pod/box {tmp_path}/c\\040group rw shared:9 - {filesystem}"
    tables = {"cgroup": membership.splitlines(), "mountinfo": ["1 0 8:1 / / rw - ext4 /dev/sda1 rw", mount]}
    monkeypatch.setattr(capacity, "_read_lines", lambda path: tables[os.path.basename(path)])
    assert (capacity.memory(os.getpid()), capacity.processes(os.getpid())) == (64 << 20, 77)
