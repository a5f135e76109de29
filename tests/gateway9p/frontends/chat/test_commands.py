"""The /commands that come from the tree's `help`."""

from gateway9p.client import help_file
from gateway9p.tree.help import render_help
from gateway9p.tree.root import AGENT_CTL, ROOT


def test_the_verbs_are_read_from_help():
    parsed = [
        (f"{name} {verb.arguments}".strip(), verb.help)
        for name, verb in help_file.parse_agent_verbs(render_help(ROOT)).items()
    ]
    assert parsed == [(verb.usage, verb.help) for verb in AGENT_CTL.verbs]
