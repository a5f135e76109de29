"""What the model is sent, as the conversation and its settings change."""

import contextlib
import ctypes
import os
import select

import pytest

from protocol.errors import OllieError
from support.model import call, shell
from support.turns import WAIT, let_go, next_request, next_request_texts, until_waiting
from support.world import meanwhile

SAMPLING = {"temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort", "stop"}


def sampling(request):
    return {key: request[key] for key in SAMPLING & request.keys()}


def tools(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


@contextlib.contextmanager
def watching(folder):
    """Gives a function that tells whether any process has opened the folder, or anything in it."""
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init1(os.O_CLOEXEC), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), in_open) > 0
        yield lambda: bool(select.select([events], [], [], 0)[0])


def test_sampling_is_sent_only_while_it_is_set(world):
    agent = world.agent()
    assert sampling(next_request(world, agent)) == {}
    world.write(f"{agent}/cfg", "temperature=0 topP=0.5 maxTokens=9 reasoningEffort=low stop=END")
    wanted = {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "reasoning_effort": "low", "stop": ["END"]}
    assert sampling(next_request(world, agent)) == wanted
    world.write(f"{agent}/cfg", "temperature= topP= maxTokens= reasoningEffort= stop=")
    assert sampling(next_request(world, agent)) == {}


def test_the_plan_is_shown_when_it_changes_and_after_a_clear(world):
    def plans():
        return [
            text.partition("<plan>")[2].split()[0]
            for text in next_request_texts(world, agent, "user")
            if "<plan>" in text
        ]

    agent = world.agent()
    world.write(f"{agent}/plan", "alpha")
    assert plans() == plans() == ["alpha"]
    world.write(f"{agent}/plan", "beta")
    assert plans() == ["alpha", "beta"]
    world.write(f"{agent}/ctl", "clear\n")
    assert plans() == ["beta"]


def test_clear_empties_the_context_and_keeps_the_transcript(world):
    agent = world.agent()
    world.ask(agent, world.model.script(shell("echo old"), "old answer"))
    world.write(f"{agent}/ctl", "clear\n")
    world.restart()
    assert [message["role"] for message in next_request(world, agent)["messages"]] == ["system", "user"]
    assert world.texts(agent) == ["old answer", "next"]


def test_model_profile_and_tools_change_and_the_history_stays(world):
    world.put(world.config / "prompts/terse.md", "Be terse.")
    world.profile("reader", "file_read", prompt=["terse.md"])
    agent = world.agent()
    world.ask(agent, world.model.script(shell("echo old")))
    world.write(f"{agent}/ctl", "model other\nagent reader\ntool_load file_glob\n")
    request = next_request(world, agent)
    assert (request["model"], tools(request)) == ("other", ["file_read", "file_glob"])
    assert request["messages"][0]["content"].startswith("Be terse.")
    world.write(f"{agent}/ctl", "tool_unload file_read file_glob\n")
    assert "tools" not in next_request(world, agent)
    assert "unknown tool" in world.results(agent, shell("touch a"))[0] and not (world.project / "a").exists()
    assert next_request_texts(world, agent, "tool")[0] == "old\n"


def test_a_change_in_the_middle_of_a_turn_counts_from_its_next_request(world):
    agent, prompt = world.agent(), world.model.script(shell(WAIT), "done")
    turn = meanwhile(world.ask, agent, prompt)
    until_waiting(world)
    world.write(f"{agent}/ctl", "model other\ntool_unload shell\n")
    let_go(world)
    assert turn.result(60) == "done"
    request = world.model.request(prompt)
    assert request["model"] == "other" and "shell" not in tools(request)


def test_edits_to_files_count_from_the_next_turn(world):
    agent = world.agent()
    # Each edit keeps its file's size.
    for word, tool in (("one", "file_read"), ("two", "file_glob")):
        world.put(world.config / "prompts/default.md", word)
        world.profile("default", tool)
        world.backend(model=word, key=word)
        request = next_request(world, agent)
        assert request["messages"][0]["content"].startswith(word) and tools(request) == [tool]
        assert (request["model"], request["headers"]["Authorization"]) == (word, f"Bearer {word}")
    world.put(world.config / "agents/default.json", '{\n"autoLoad": 1}')
    with pytest.raises(OllieError, match=r"default\.json, line 2"):
        world.ask(agent, "hello")
    world.profile("default")
    assert next_request(world, agent)["model"] == "two"


def test_a_conversation_comes_back_whole_after_a_restart(world):
    def thoughtful(exchange):
        exchange.delta({"reasoning_content": "hmm"}, {"content": "Two\u2028things: é 🙂"})
        exchange.play([shell("echo one"), shell("exit 3"), call("nothing")])

    agent = world.agent(model="other", temperature=0.5)
    world.ask(agent, world.model.script(thoughtful, "done"))
    before, blocks = next_request(world, agent), world.blocks(agent)
    stats = world.pairs(f"{agent}/stats")
    world.restart()
    assert world.blocks(agent) == blocks
    assert world.pairs(f"{agent}/stats") == stats
    after = next_request(world, agent)
    assert after["messages"][:-2] == before["messages"]
    assert all(after[key] == before[key] for key in ("model", "temperature", "tools"))


def test_an_ignored_tree_is_never_entered(world):
    world.put(world.project / ".gitignore", "node_modules\n")
    world.put(world.project / "own.js", "")
    ignored = world.put(world.project / "node_modules/theirs.js", "").parent
    with watching(ignored) as opened:
        assert world.ollie("run", world.model.script("hello")).stdout == "hello\n"
        assert world.results(world.agent(), call("file_glob", pattern="**/*.js"))[0].split() == ["own.js"]
        assert not opened()
        os.listdir(ignored)
        assert opened()
