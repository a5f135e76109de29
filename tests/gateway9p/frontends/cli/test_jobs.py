"""`ollie jobs`, and the states in the other listings."""

import json
import re

import pytest
from wcwidth import wcswidth

from gateway9p.client.jobs import JobRow
from gateway9p.frontends.job_list.table import JobTable
from support.model import Held, refuse, shell
from support.stored import store_sessions
from support.tmux import Pane
from support.world import eventually


def listed(world):
    return {job["name"]: job for job in map(json.loads, world.ollie("jobs", "--json").stdout.splitlines())}


def test_every_listing_says_how_each_job_stands(world):
    empty = world.ollie("jobs")
    assert (empty.returncode, empty.stdout) == (0, "") and "ollie run -d" in empty.stderr
    assert world.ollie("jobs", "--json").stdout == ""

    world.backend(price_input=10, price_output=10)
    scripts = {
        "asks": [shell("echo \x1b[2Jgone", bypass=True)],
        "busy": [Held("never")],
        "broke": [refuse(400, "no such thing")],
        "fine": [shell("touch made"), shell("sleep 100", background=True), "all \x1b]0;title\x07is\n\x1b[31mwell"],
    }
    wanted = {"asks": "needs-you", "busy": "working", "fine": "done", "broke": "failed"}
    for name, steps in scripts.items():
        world.write(f"{world.agent(session=name)}/prompt", world.model.script(*steps))
        eventually(lambda name=name: world.table(f"session/{name}/job")[0][2] == wanted[name])

    jobs = listed(world)
    assert [(name, job["state"]) for name, job in jobs.items()] == list(wanted.items())
    fine = jobs["fine"]
    assert (fine["detail"], fine["cwd"], fine["branch"]) == ("all is well", str(world.project), "")
    assert (fine["changed"], fine["running"]) == (1, 1) and fine["cost"] > 0

    table = world.ollie("jobs").stdout
    header, *lines = table.splitlines()
    assert header.split() == ["NAME", "STATE", "AGE", "FILES", "COST", "PROJECT"] and "\x1b" not in table
    assert [line.split()[:2] for line in lines[::2]] == list(map(list, wanted.items()))
    assert lines[1] == r"  approve: echo \x1b[2Jgone" and lines[5] == "  (1 process still running) all is well"
    assert lines[4].split()[3:] == ["1", f"${fine['cost']:.2f}", str(world.project)] and "no such thing" in lines[7]

    assert "4 jobs: 1 needs-you, 1 working, 1 done, 1 failed" in world.ollie("status").stdout
    assert json.loads(world.ollie("status", "--json").stdout)["jobs"] == dict.fromkeys(wanted.values(), 1)
    assert re.search(r"^job +needs-you$", world.command("o", "asks", "status").stdout, re.MULTILINE)
    completed = world.ollie("completion", "fish", "--line", "ollie wait fine b").stdout
    assert sorted(line.split("\t")[0] for line in completed.splitlines()) == ["broke", "busy"]


@pytest.mark.parametrize("width", [20, 40, 80, 200])
def test_the_table_fits_the_terminal_and_its_columns_line_up(width):
    def job(name, detail, project):
        return JobRow(
            ["id", name, "done", detail, "", "", project, project, f"ollie/{name}", "123.4", "0", "7", "true", "0"]
        )

    jobs = [
        job("plain", "word " * 99, "/p"),
        job("修复登录", "界e\u0301😀" * 99, "/长" * 60),
        job("n" * 70, "", "/a\nb"),
    ]
    table = JobTable(jobs, width)
    lines = ["".join(text for _, text in line) for job in jobs for line in table.format_job(job)]
    assert all(0 < wcswidth(line) <= width for line in lines)
    if width >= 80:
        (column,) = {wcswidth(line.partition("done")[0]) for line in lines if " done " in line}
        assert column > 8 and any(line.startswith("n" * 70) for line in lines)
        assert re.search(r"7\+ +\$123  /p ollie/plain$", lines[0])


def test_old_jobs_do_not_push_an_urgent_one_off_the_screen(world):
    store_sessions(world, 30)
    world.write(f"{world.agent()}/prompt", world.model.script(shell("true", bypass=True)))
    eventually(lambda: listed(world)["s"]["state"] == "needs-you")
    Pane(world, "ollie", "jobs").shows("NAME", "approve: true", "and 21 older", "[exit 0]")
    assert world.ollie("jobs").stdout.count("Done.") == 30
    pane = Pane(world, "ollie", "jobs", "--all")
    pane.shows("[exit 0]")
    assert pane.everything().count("Done.") == 30
