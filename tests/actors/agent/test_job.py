"""One whole job, from the command line through every actor."""

from support.model import call, shell


def test_a_job_goes_through_every_actor(world):
    source = world.put(world.project / "calc.py", "def add(a, b):\n    return a - b\n")
    prompt = world.model.script(
        call("file_edit", path="calc.py", old_string="a - b", new_string="a + b"),
        shell("python3 -c 'import calc; print(calc.add(40, 2))'"),
        "Fixed.",
    )
    done = world.ollie("run", prompt)
    assert (done.returncode, done.stdout) == (0, "Fixed.\n")
    assert "a + b" in source.read_text() and world.model.results(prompt)[1].strip() == "42"
    assert "+    return a + b" in done.stderr
    roles = {row[0] for row in world.table("actors")}
    assert roles == {"supervisor", "forkserver", "gateway", "catalog", "session", "agent", "toolhost"}
