"""The scripts in docs/jobs.md, taken from the page and run as they stand."""

import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.model import refuse, shell
from support.scripted_http import ScriptedServer, whole
from support.world import eventually

PAGE = Path(__file__).parents[1] / "docs/jobs.md"

pytestmark = pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")


def recipe(name):
    """The start of a command line that runs the script whose first line names it."""
    fences = [token.content for token in MarkdownIt().parse(PAGE.read_text()) if token.type == "fence"]
    (script,) = [fence for fence in fences if fence.split()[:2] == ["#", name]]
    return "sh", "-c", script, name


def test_the_news_of_a_job_reaches_a_phone_and_a_chat_room_as_text(world):
    answer = '@/etc/passwd "$(touch ran)" %s <!channel> *'
    world.start()
    with ScriptedServer() as server:
        server.on("", whole(b"ok"))
        for name in ("phone", "slack"):
            world.spawn(*recipe(f"notify-{name}"), f"{server.url}/{name}")

        def both_have_heard():  # A watcher misses what happens before it has subscribed.
            world.ollie("run", "--session", "news", world.model.script(answer))
            return {request.path for request in server.asked} == {"/phone", "/slack"}

        eventually(both_have_heard)
        text = f"news done: {answer}"
        assert {request.body.decode() for request in server.asked if request.path == "/phone"} == {text}
        posted = next(request.json for request in server.asked if request.path == "/slack")
        assert posted == {"blocks": [{"type": "section", "text": {"type": "plain_text", "text": text}}]}
    assert not (world.project / "ran").exists()


@pytest.fixture
def git(world):
    def run(*words):
        done = world.command("git", "-c", "user.name=Me", "-c", "user.email=me@example.com", *words)
        assert done.returncode == 0, done.stderr

    world.put(world.project / "a.txt", "old\n")
    run("init", "-b", "main")
    run("add", ".")
    run("commit", "-m", "first")
    return run


def test_a_ci_job_leaves_its_patch_conversation_and_result_however_it_ends(world, git):
    artifacts = world.root / "artifacts"
    artifacts.mkdir()
    world.env["ARTIFACTS"] = str(artifacts)

    def result():
        return json.loads((artifacts / "result.json").read_text())

    prompt = world.model.script(shell("echo new > a.txt; printf '\\0' > b.bin"), "Changed both.")
    assert world.command(*recipe("ci-job"), prompt).returncode == 0
    assert result()["changed"] == ["a.txt", "b.bin"] and "Changed both." in (artifacts / "conversation.md").read_text()
    git("reset", "--hard")
    git("apply", artifacts / "changes.patch")
    assert [(world.project / name).read_text() for name in ("a.txt", "b.bin")] == ["new\n", "\0"]

    assert world.command(*recipe("ci-job"), world.model.script(refuse(400, "no such luck"))).returncode == 1
    assert result()["status"] == "failed" and "no such luck" in (artifacts / "conversation.md").read_text()
    assert world.command(*recipe("ci-job"), "--agent", "nobody", "hello").returncode == 2


def test_a_review_passes_only_on_an_approval_and_changes_nothing(world, git):
    git("switch", "-c", "feature")
    assert world.command(*recipe("review"), "main").returncode == 0
    assert world.command(*recipe("review"), "no-such-branch").returncode != 0

    for last_step, exit_code in (("Fine.\nAPPROVE", 0), ("I cannot APPROVE\nREJECT", 1), (refuse(400, "APPROVE"), 1)):
        prompt = world.model.script(shell("touch meddled"), last_step)
        world.put(world.project / "a.txt", prompt + "\n")  # So the model finds its script only in the diff.
        git("commit", "-am", "change")
        review = world.command(*recipe("review"), "main")
        assert (review.returncode, world.model.count(prompt)) == (exit_code, 2)
        assert review.stdout == (last_step + "\n" if isinstance(last_step, str) else "")
    assert not (world.project / "meddled").exists()
