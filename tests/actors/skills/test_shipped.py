"""The examples in the shipped skills are run as they stand."""

import re
from pathlib import Path

from protocol.system import paths
from support.model import call, shell


def load_examples(world, name):
    """Save the blocks that are named as files, and return the others."""
    text = Path(paths.shipped("data", "skills", name, "SKILL.md")).read_text()
    blocks = re.findall(r"(?:^`([\w.]+)`:\n\n)?```\w+\n(.*?)```", text, re.DOTALL | re.MULTILINE)
    for file, content in blocks:
        if file:
            world.put(world.project / file, content)
    return [content for file, content in blocks if not file]


def run(world, *scripts):
    done = world.command("sh", "-ec", "".join(scripts))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_examples_work(world):
    as_tool, as_user = load_examples(world, "ollie-tree")
    assert "[user] Review the last commit." in run(world, as_user)
    agent = world.agent()
    (output,) = world.results(agent, shell(f"set -e\n{as_tool}"))
    assert "input_tokens=" in output and output.strip().endswith("ok")
    assert "fix it" in world.read(f"{agent}/plan")

    assert run(world, *load_examples(world, "ollie-tool")).startswith("9\n")
    world.write(f"{agent}/ctl", "tool_load count_lines\n")
    assert world.results(agent, call("count_lines", path="count_lines.meta"))[0].strip() == "9"

    world.model.brain = lambda exchange: "audited" * ("untrusted input" in exchange.messages[0]["content"])
    assert run(world, *load_examples(world, "ollie-profile")) == "audited\n"

    asked = []
    world.model.brain = lambda exchange: asked.append(exchange.messages[-1]["content"]) or f"reply {len(asked)}"
    assert run(world, *load_examples(world, "ollie-workflow")) == "reply 3\n"
    assert "--verbose" in asked[1] and asked[2].endswith("reply 2")
