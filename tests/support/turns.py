"""Helpers that hold a turn in the middle, and that show what it left in the model's context."""

from support.world import eventually

WAIT = "touch waiting; until [ -e go ]; do sleep 0.02; done"
"""A command that runs until `let_go`."""


def until_waiting(world):
    eventually((world.project / "waiting").exists)


def let_go(world):
    (world.project / "go").touch()


def queue(world, agent, prompt, held):
    """Start a turn, and return when the model has been asked."""
    world.write(f"{agent}/prompt", prompt)
    assert held.reached.wait(60)


def next_request(world, agent):
    """Run another turn, and return the request that the model gets."""
    prompt = world.model.script("next")
    assert world.ask(agent, prompt) == "next"
    return world.model.request(prompt)


def next_request_texts(world, agent, role):
    """Run another turn, and return what the model is sent in a role. The model refuses an invalid history."""
    return [m["content"] for m in next_request(world, agent)["messages"] if m["role"] == role]
