"""A turn that the provider refuses leaves the model's context, and nothing else."""

import json

from support.model import shell


def refuse_the_word(exchange):
    if "hemlock" in json.dumps(exchange.messages):
        return lambda exchange: exchange.finish_with({}, "content_filter")
    return None


def test_a_refused_turn_is_counted_and_blocks_no_later_one(world):
    def run(prompt):
        return world.ollie("run", "--session", "s", prompt)

    def requests_and_output():
        stats = world.pairs(f"{agent}/stats")
        return int(stats["requests"]), int(stats["output_tokens"])

    agent = world.agent()
    world.model.brain = refuse_the_word
    first = world.model.script("remembered")
    assert run(first).returncode == 0

    done = run("brew hemlock")
    assert done.returncode == 1 and "(content_filter)" in done.stderr
    assert requests_and_output() == (2, 10)

    # The word is now in a tool's result.
    in_result = world.model.script(shell("touch made; printf 'hem%s' lock"))
    assert run(in_result).returncode == 1

    world.restart()
    last = world.model.script("answered")
    assert run(last).stdout == "answered\n"
    shown = json.dumps(world.model.request(last)["messages"])
    assert first in shown and "remembered" in shown and in_result not in shown
    assert shown.count("The provider refused a request here") == 1
    assert "brew hemlock" in world.texts(agent, "user") and (world.project / "made").exists()

    for _ in range(2):
        world.rdwr(f"{agent}/ctl", "undo")
    assert not (world.project / "made").exists()
    assert run(world.model.script("still answered")).stdout == "still answered\n"
