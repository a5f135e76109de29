"""What reaches the model, through the real service."""

import json
import re

import pytest

from protocol.errors import OllieError
from support import embedding_model
from support.model import Held, call, refuse, shell
from support.model import attempts as tries
from support.sshd import Sshd
from support.turns import next_request, queue
from support.world import eventually


def skill(world, folder, name, about):
    return world.put(folder / name / "SKILL.md", f"---\nname: {name}\ndescription: {about}\n---\nbody-of-{name}\n")


def ask(world, agent, words, *steps):
    """The messages of the turn's last request."""
    world.ask(agent, prompt := f"{words} {world.model.script(*steps)}")
    return world.model.request(prompt)["messages"]


def test_skills_go_in_front_once_and_outlast_a_crash(world):
    skill(world, world.config / "skills", "pdf", "Merge and split PDF documents")
    sql = skill(world, world.project / ".agents/skills", "sql", "Tune slow PostgreSQL queries")
    agent, held = world.agent(), Held("done")
    plain = ask(world, agent, "fix the failing test")
    assert "</environment>\n</context>\n\nfix the" in plain[-1]["content"] and "<skill" not in str(plain[1:])

    queue(world, agent, prompt := f"tune this slow query {world.model.script(held)}", held)
    before = world.model.request(prompt)["messages"]
    assert re.fullmatch(rf"<context>\n<skill .*body-of-sql.*</context>\n\n{prompt}", before[-1]["content"], re.S)
    sql.write_text(sql.read_text().replace("body-of", "edited"))
    world.kill(*world.pids("agent"))
    eventually(lambda: world.model.count(prompt) == 2)
    held.release()
    assert world.model.request(prompt)["messages"] == before and before[:2] == plain

    ask(world, agent, "merge two PDFs, and tune the slow query")
    last = ask(world, agent, "split the PDF, and tune the slow query")
    assert last[: len(before)] == before and last[-1]["content"].startswith("split")
    assert [str(last).count(text) for text in ("body-of-pdf", "body-of-sql", "edited-sql")] == [1, 1, 1]
    assert len(world.blocks(agent, "context")) == 3 and "body-of" not in world.read(f"{agent}/log")
    world.write(f"{agent}/ctl", "clear\n")
    assert "body-of-pdf" in ask(world, agent, "split the PDF")[-1]["content"]

    assert "file_glob" in ask(world, agent, "find files by a glob pattern")[-1]["content"]
    world.write(f"{agent}/ctl", "tool_unload file_glob\nclear\n")
    assert "file_glob" not in ask(world, agent, "find files by a glob pattern")[-1]["content"]
    assert not world.pids("embedding")


def test_tools_list_and_load_skills_and_reach_their_files(world):
    own = skill(world, world.config / "skills", "pdf", "Merge PDF documents").parent
    shared = skill(world, world.home / "shared", "sql", "Tune queries").parent
    skill(world, world.project / ".claude/skills", "here", "Of the project")
    world.put(world.config / "skills/bad/SKILL.md", "no front matter")
    world.put(world.config / "embedding.conf", "[embedding]\nskill_dirs = ~/shared\n")
    world.put(own / "run", "#!/bin/sh\necho ran\n", 0o755)
    (own / "key").symlink_to(world.config / "backends.conf")
    agent = world.agent()
    listed, loaded, unknown, broken, files = world.results(
        agent,
        [
            call("skill_list"),
            *(call("skill_load", name=name) for name in ("PDF", "pfd", "bad")),
            shell(f"{own}/run; cat {shared}/SKILL.md {own}/key; touch {own}/new"),
        ],
    )
    assert "here\tOf the project\n" in listed and "sql\tTune queries" in listed
    assert f'folder="{own}">\nbody-of-pdf\n' in loaded and "did you mean pdf?" in unknown
    assert "no front matter" in broken
    assert "ran\n" in files and "body-of-sql" in files and "[mock]" not in files and not (own / "new").exists()
    assert str(ask(world, agent, "merge PDF documents")).count("body-of-pdf") == 1
    table = dict(world.table("skills"))
    assert table["bad"].startswith("broken: ") and "pdf" in table and "here" not in table
    with pytest.raises(OllieError, match="no skill"):
        world.rdwr(f"{agent}/skills", "../backends.conf")
    doctor = world.ollie("doctor").stdout
    assert re.search(r"fail +skill bad +.*SKILL.md, line 1: there is no front matter", doctor)
    assert "here, ollie-profile" in doctor and "ollie install-models" in doctor


def test_rules_always_reach_the_model(world):
    (world.project / ".git").mkdir()
    own = world.put(world.config / "AGENTS.md", "rule-own")
    root = world.put(world.project / "AGENTS.md", "rule-a")
    world.put(world.project / "sub/AGENTS.md", "rule-sub")
    world.profile("boss", "subagent_spawn", "shell")
    agent, earlier = world.agent(agent="boss"), []

    def rules(messages):
        return re.findall(r"rule-(\w+)", json.dumps(messages))

    for change, news in [
        (lambda: None, ["own", "a"]),
        (lambda: None, []),
        (lambda: root.write_text("rule-b"), ["own", "b"]),
        (lambda: root.write_text("rule-a"), ["own", "a"]),
    ]:
        change()
        messages = next_request(world, agent)["messages"]
        assert messages[: len(earlier)] == earlier and rules(messages[len(earlier) :]) == news
        earlier = messages
    world.write(f"{agent}/ctl", "clear\ncwd sub\n")
    assert rules(next_request(world, agent)["messages"]) == ["own", "a", "sub"]

    for inherit in (True, False):
        task = world.model.script("done")
        world.results(agent, call("subagent_spawn", prompt=task, inherit=inherit))
        assert rules(world.model.request(task)["messages"]) == ["own", "a", "sub"]

    world.model.brain = lambda exchange: None if "tools" in exchange.body else "a summary"
    too_long = tries(refuse(400, "The maximum context length is 8192 tokens"), "done")
    compacted = ask(world, agent, "", "word " * 9000) and ask(world, agent, "", too_long)
    assert "a summary" in compacted[1]["content"] and rules(compacted) == ["own", "a", "sub"]

    for path in (own, root, world.project / "sub/AGENTS.md"):
        path.unlink()
    root.symlink_to(world.config / "backends.conf")
    assert "no longer apply" in next_request(world, agent)["messages"][-1]["content"]
    assert "[mock]" not in str(next_request(world, agent)["messages"])
    assert sum("leads out of the project" in text for text in world.texts(agent, "info")) == 1


def test_a_remote_session_gets_the_remote_projects_and_the_owners(world):
    far = Sshd(world)
    for folder, name in ((world.project, "near"), (far.project, "far"), (world.config, "own")):
        world.put(folder / "AGENTS.md", f"rule-{name}")
        skill(world, folder / ("skills" if name == "own" else ".ollie/skills"), name, "Merge PDF documents")
    loads = [call("skill_load", name=name) for name in ("far", "own")]
    _, prompt, _, *loaded = ask(world, far.agent(agent="default"), "merge the PDF documents", loads)
    assert re.findall(r"(?:rule|body-of)-(\w+)", prompt["content"]) == ["own", "far", "far", "own"]
    assert "body-of-far" in loaded[0]["content"] and "body-of-own" in loaded[1]["content"]


def test_the_model_is_installed_used_and_done_without(world):
    source = embedding_model.fetch()
    parts = world.stored / f"models/{source.name}.parts"
    for file in source.iterdir():
        world.put(parts / file.name, file.read_bytes())
    skill(world, world.config / "skills", "pdf", "Merge and split PDF documents")
    skill(world, world.config / "skills", "a11y", "Audit web pages for screen readers and accessibility")
    agent, by_meaning = world.agent(), "can a blind person use our website?"
    assert "body-of" not in str(ask(world, agent, by_meaning))
    assert "is installed" in world.ollie("install-models").stdout
    sent = str(ask(world, agent, by_meaning))
    assert "body-of-a11y" in sent and "body-of-pdf" not in sent and len(world.pids("embedding")) == 1
    assert not (world.home / ".cache/Microsoft").exists()

    (world.stored / "models" / source.name / "model_quantized.onnx").write_text("damaged")
    assert "body-of-pdf" in str(ask(world, agent, "merge two PDF documents"))
    assert "by keywords for now: cannot load the model" in world.texts(agent, "info")[-1]
