"""`ollie jobs --watch`, in a real terminal."""

import re

from support.model import Held, call, shell
from support.repositories import Repository
from support.stored import store_sessions
from support.tmux import Pane


def start(world, name, *steps):
    world.write(f"{world.agent(session=name)}/prompt", prompt := world.model.script(*steps))
    return prompt


def selects(pane, name, state):
    return pane.until(lambda shown: re.search(rf"^▸ {name} +{state} ", shown, re.MULTILINE))


def test_a_job_is_followed_answered_opened_and_stopped(world):
    assert world.ollie("jobs", "--watch").returncode == 2
    pane = Pane(world, "sh", "-c", "cd /; exec ollie jobs --watch")
    pane.shows("there are no jobs yet")
    pane.press("a", "Enter", "d", "Down")

    tall = "\n".join(f"echo line-{number} >> ran" for number in range(30))
    answer = "\x1b[2Jfirst line\n\nlast line"
    question = call("ask_user", question="Which database?", options=["SQLite", "Postgres"])
    prompt = start(world, "asks", shell("touch refused", bypass=True), shell(tall, bypass=True), question, answer)
    selects(pane, "asks", "needs-you")
    start(world, "busy", Held("never"))
    pane.shows("2 jobs: 1 needs-you, 1 working")
    pane.paste("a\ry\r")
    pane.press("a")
    pane.shows("asks asks to run this", "│ touch refused")
    pane.enter("just ask later")
    pane.shows("approve: echo line-0", "asks: denied")

    pane.press("a")
    pane.shows("There is more below")
    pane.enter("y")
    pane.press("NPage")
    pane.shows("line-29", "> y")
    assert not (world.project / "ran").exists()
    pane.press("Enter")
    pane.shows("Which database?", "asks: approved")
    pane.press("a")
    pane.shows("2. Postgres")
    pane.enter("2")
    pane.until(lambda shown: re.search(r"  busy +working .*▸ asks +done ", shown, re.DOTALL))
    assert "just ask later" in world.model.results(prompt)[0] and not (world.project / "refused").exists()
    assert "Postgres" in world.model.results(prompt)[2]
    assert len((world.project / "ran").read_text().split()) == 30

    pane.press("a")
    pane.shows("asks: done", "first line\n\nlast line")
    pane.press("q")
    pane.shows("q quit")
    pane.press("Enter")
    pane.shows("Ask for anything", "last line")
    pane.enter(world.model.script("from the chat"))
    pane.shows("from the chat", "Ask for anything")
    pane.press("C-d")
    pane.shows("q quit", "  from the chat")

    pane.press("k", "s")
    pane.shows("Stop busy?")
    pane.enter("y")
    selects(pane, "busy", "stopped")
    world.stop()
    pane.shows("The service is down")
    world.start()
    world.write("session/busy/name", "renamed")
    selects(pane, "renamed", "stopped")
    pane.press("q")
    pane.shows("[exit 0]")


def test_a_long_list_scrolls_in_a_small_terminal_and_wakes_nobody(world):
    store_sessions(world, 40)
    names = [row[1] for row in world.table("jobs")]
    pane = Pane(world, "ollie", "jobs", "--watch", width=50, height=10)
    selects(pane, names[0], "done")
    pane.press("End")
    selects(pane, names[-1], "done")
    pane.press("Up", "Up", "Up", "Up")
    assert f"{names[-1]} " not in selects(pane, names[-5], "done")
    pane.do("resize-window", "-x", "100", "-y", "30")
    pane.shows(f"{names[-1]} ", str(world.project))
    assert not world.pids("agent") and not world.pids("session")
    world.write(f"session/{names[-5]}/ctl", "kill\n")
    selects(pane, names[-4], "done")


def test_work_is_reviewed_and_merged_or_dropped(world):
    repository = Repository(world)
    repository.job("bad", "echo unwanted > bad.txt")
    repository.job("good", r"printf 'shown\033[8mhidden\n' > good.txt")
    pane = Pane(world, "ollie", "jobs", "--watch")
    assert "ollie/good" in selects(pane, "good", "done")
    pane.press("d")
    assert "bad.txt" not in pane.shows("What good has changed", r"+shown\x1b[8mhidden")
    pane.press("Escape")
    pane.shows("q quit")

    for answer, is_merged in (("n", False), ("y", True)):
        pane.press("m")
        pane.shows("Merge good?")
        pane.enter(answer)
        pane.until(lambda shown: "q quit" in shown and "…" not in shown.splitlines()[-3])
        assert (world.project / "good.txt").exists() == is_merged

    pane.press("Down", "x")
    pane.shows("Drop bad")
    pane.enter("y")
    pane.shows("bad: drop failed")
    assert "ollie/bad" in repository.branches()
    pane.press("q")
    selects(pane, "bad", "done")
    pane.press("x")
    pane.shows("Drop bad")
    pane.enter("force")
    pane.shows("1 job: 1 done")
    assert "ollie/bad" not in repository.branches() and not (world.project / "bad.txt").exists()
