"""Which tools the model is shown, how it gets the others, and what that costs in the first request."""

import json
import re

import pytest

from protocol.config import profiles
from protocol.errors import OllieError
from support.model import call, shell
from support.sshd import Sshd
from support.turns import next_request

MAX_FIRST_REQUEST_BYTES = 11_125
MAX_SMALL_WINDOW_BYTES = 4_500
LEAN = ["shell", "file_read", "file_write", "file_edit", "tool_load"]


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request["tools"]}


def install_language_server(world):
    world.put(world.config / "tools/language-servers.conf", "[x]\ncommand = x-server\nfiles = .x\n")
    world.put(world.config / "tools/x-server", "#!/bin/sh\n", 0o755)


def remember(world):
    assert world.command("ollie-tool", "memory_remember", input='{"text": "a quince"}').returncode == 0


def first_request(world, *options):
    """The first request of a run, and its size as it was sent."""
    sent = []
    world.model.brain = lambda exchange: sent.append((exchange.body, exchange.size))
    assert world.ollie("run", "-n", *options, "Fix the failing test.").returncode == 0
    return sent[0]


def test_first_requests_stay_small_with_everything_on_offer(world):
    install_language_server(world)
    remember(world)
    for number in range(200):  # More than the lists of files and of changes have room for.
        world.put(world.project / f"m{number}.x", "text\n")
    assert world.command("git", "init", "-q").returncode == 0

    for model in ("m", "gpt-5"):
        request, size = first_request(world, "--model", model)
        assert {"client_9p", "subagent_spawn", "lsp_rename", "memory_wake", "skill_load"} <= offered(request).keys()
        assert size <= MAX_FIRST_REQUEST_BYTES
    assert first_request(world, "--agent", "driver")[1] < 5448

    world.backend(context=32_768)
    request, size = first_request(world)
    assert list(offered(request)) == LEAN and size < MAX_SMALL_WINDOW_BYTES
    world.backend(context=32_769)
    assert "subagent_spawn" in offered(first_request(world)[0])


def test_no_shipped_profile_has_the_model_write_out_its_thinking():
    for profile in map(profiles.load, profiles.names()):
        tools = {*profile.auto_load, *profile.on_demand}
        assert "reasoning_think" not in tools and set(profile.small_window_tools or ()) <= tools


def test_the_default_profile_is_told_to_plan_and_delegate_and_can(world):
    agent = world.agent()
    request = next_request(world, agent)
    system = request["messages"][0]["content"]
    assert "client_9p" in system and "subagent_spawn" in system
    with_timeout = {name for name, tool in offered(request).items() if "timeout" in tool["parameters"]["properties"]}
    assert with_timeout == {"shell", "process", "web_fetch"}

    (path,) = [word for word in offered(request)["client_9p"]["description"].split() if word.endswith("/plan")]
    plan = call("client_9p", op="write", path=path, data="- [ ] look\n", timeout=60)
    _, reply = world.results(agent, plan, call("subagent_spawn", prompt=world.model.script("found it")))
    assert world.read(f"{agent}/plan") == "- [ ] look\n" and reply.strip() == "found it"


def test_tools_with_nothing_to_work_on_are_left_out_until_the_context_starts_again(world):
    install_language_server(world)
    agent = world.agent()
    first = next_request(world, agent)
    assert not [word for word in ("lsp_", "memory_wake", "memory_recall") if word in json.dumps(first)]
    assert "memory_remember" in offered(first)

    steps = shell("touch a.x"), call("memory_remember", text="a quince"), call("memory_recall", pattern="quince")
    assert "quince" in world.results(agent, *steps)[-1]
    world.restart()
    later = next_request(world, agent)
    assert later["tools"] == first["tools"] and later["messages"][0] == first["messages"][0]

    world.write(f"{agent}/ctl", "clear\n")
    cleared = next_request(world, agent)
    assert {"lsp_definition", "memory_wake"} <= offered(cleared).keys()
    assert "memory_wake" in cleared["messages"][0]["content"]

    world.put(world.root / "other/notes.txt", "")
    world.write(f"{agent}/ctl", f"cwd {world.root}/other\ntool_load lsp_rename reasoning_think\n")
    elsewhere = offered(next_request(world, agent))
    assert {"lsp_rename", "reasoning_think"} <= elsewhere.keys() and "lsp_definition" not in elsewhere


def test_a_small_model_loads_the_rest_and_nothing_more(world):
    world.backend(context=16_000)
    agent = world.agent()
    first = next_request(world, agent)
    assert "file_grep" in offered(first)["tool_load"]["description"]
    assert "subagent_spawn" not in first["messages"][0]["content"]
    assert world.rdwr(f"{agent}/ctl", "systemprompt\n") == first["messages"][0]["content"]

    loads = [call("tool_load", name="web_fetch"), call("tool_load", name="file_glob, file_grep")]
    refused = [call("tool_load", name="reasoning_think"), call("tool_load", name="file_grp")]
    world.ask(agent, prompt := world.model.script(loads, refused))
    request = world.model.request(prompt)
    assert request["tools"][: len(LEAN)] == first["tools"]
    assert sorted(list(offered(request))[len(LEAN) :]) == ["file_glob", "file_grep", "web_fetch"]
    *_, not_its_own, misspelt = world.model.results(prompt)
    assert "does not have it" in not_its_own and "did you mean file_grep?" in misspelt

    world.restart()
    assert next_request(world, agent)["tools"] == request["tools"]
    world.write(f"{agent}/ctl", "tool_unload web_fetch\n")
    assert "web_fetch" not in json.dumps(next_request(world, agent)["tools"])
    states = {name: state for name, state, _ in world.table(f"{agent}/tools")}
    assert (states["file_grep"], states["code_outline"]) == ("offered", "hidden") and "web_fetch" not in states
    with pytest.raises(OllieError, match="names no tool"):
        world.rdwr(f"{agent}/tools", " ,\n")


def test_a_profile_has_tools_for_some_models(world):
    world.profile("kit", "shell", modelTools={"*gpt-*": ["file_glob"], "o3": ["file_glob", "file_grep"]})
    agent = world.agent(agent="kit")
    for model, extra in {"m": [], "openai/GPT-5": ["file_glob"], "o3": ["file_glob", "file_grep"], "o3x": []}.items():
        world.write(f"{agent}/cfg", f"model={model}\n")
        assert list(offered(next_request(world, agent))) == ["shell", *extra]


def test_a_profile_chooses_what_is_on_demand(world):
    world.backend(context=16_000)
    world.profile("plain", "shell", "file_read")
    world.profile("lazy", "shell", onDemand=["file_glob"])
    world.profile("typo", "shell", smallWindowTools=["shel"])
    assert list(offered(next_request(world, world.agent("p", agent="plain")))) == ["shell", "file_read"]

    lazy = world.agent("l", agent="lazy")
    assert list(offered(next_request(world, lazy))) == ["shell", "tool_load"]
    meddle = call("client_9p", op="rdwr", path="session/s/agent/l/tools", data="file_glob")
    assert "denied" in world.results(world.agent(), meddle)[0]
    world.rdwr(f"{lazy}/tools", "file_glob")
    assert list(offered(next_request(world, lazy))) == ["shell", "tool_load", "file_glob"]

    next_request(world, typo := world.agent("t", agent="typo"))
    assert "there is no shel.meta" in " ".join(world.texts(typo, "info"))


def test_a_hint_names_one_likely_tool_and_says_how_to_get_it(world):
    def hint(prompt):
        world.write(f"{agent}/ctl", "clear\n")
        sent.clear()
        world.ask(agent, prompt)
        return "".join(re.findall("may help here: (.*)", sent[0].messages[-1]["content"]))

    install_language_server(world)
    world.put(world.project / "a.x", "")
    agent = world.agent()
    sent = []
    world.model.brain = sent.append
    assert hint("Give me an overview of this codebase") == "codebase_overview."
    assert hint("Use a tree-sitter query to find every bare except") == "code_query, which tool_load gives you."
    assert hint("Add a changelog entry: we rename --out to --output") == ""


def test_a_remote_project_is_judged_by_its_own_machine_and_memory_by_this_one(world):
    sshd = Sshd(world)
    world.put(world.config / "tools/language-servers.conf", "[x]\ncommand = x-server\nfiles = .x\n")
    world.put(sshd.home / ".profile", "PATH=$HOME/kit:$PATH\n")
    world.put(sshd.home / "kit/x-server", "#!/bin/sh\n", 0o755)
    world.put(sshd.project / "a.x", "")
    remember(world)
    world.ask(sshd.agent(), prompt := world.model.script(call("tool_load", name="lsp_symbols")))
    assert {"lsp_definition", "lsp_symbols", "memory_wake"} <= offered(world.model.request(prompt)).keys()
