"""The scripts in docs/jobs.md, taken from the page and run as they stand."""

import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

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
