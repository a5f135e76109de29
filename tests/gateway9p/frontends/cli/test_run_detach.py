"""`ollie run --detach`."""

from support.model import Held, shell
from support.world import eventually


def state(world, name):
    return world.table(f"session/{name}/job")[0][2]


def test_the_name_comes_once_the_prompt_is_on_disk(world):
    prompt = world.model.script(held := Held("all done"))
    started = world.ollie("run", "-d", "Tidy up the imports, " + prompt)
    assert (started.returncode, started.stdout, started.stderr) == (0, "tidy-up-imports-do\n", "")
    world.kill_everything()
    held.release()
    world.start()
    assert eventually(lambda: world.read("session/tidy-up-imports-do/answer")) == "all done\n"


def test_jobs_that_race_with_one_prompt_get_a_name_each(shared):
    runs = [shared.spawn("ollie", "run", "--detach", "race it") for _ in range(4)]
    assert sorted(run.communicate()[0] for run in runs) == ["race\n", "race-2\n", "race-3\n", "race-4\n"]
    assert shared.ollie("run", "-d", "--session", "race-2", "again").stdout == "race-2\n"


def test_an_approval_waits_for_the_owner(shared):
    prompt = shared.model.script(shell(f"touch {shared.home}/approved", bypass=True), "ok")
    name = shared.ollie("run", "-d", prompt).stdout.strip()
    eventually(lambda: state(shared, name) == "needs-you")
    ((request, *_),) = shared.table(f"bypass/pending/{shared.read(f'session/{name}/id').strip()}")
    shared.write("bypass/resolve", f"approve {request}\n")
    eventually(lambda: state(shared, name) == "done")
    assert (shared.home / "approved").exists()


def test_a_goal_can_be_detached(shared):
    shared.put(shared.config / "workflows/quick", QUICK_WORKFLOW, 0o755)
    assert shared.ollie("run", "-d", "--workflow", "quick", "ship a release").stdout == "ship-release\n"
    eventually(lambda: state(shared, "ship-release") == "done")


def test_options_that_need_someone_attached_are_refused(shared):
    for option in ("--ephemeral", "--json"):
        refused = shared.ollie("run", "-d", option, "hello")
        assert (refused.returncode, refused.stdout) == (2, "") and option in refused.stderr.splitlines()[-1]


QUICK_WORKFLOW = '#!/bin/sh\necho complete | ollie-9p write "session/$OLLIE_SESSION_ID/goalstatus"\n'
