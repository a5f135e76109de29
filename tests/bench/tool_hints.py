"""How often a tool hint is right: python tests/bench/tool_hints.py [--tune]

With --tune it shows what each margin would do on the tuning prompts, and leaves the others unseen.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from actors.skills import matching
from actors.skills.encoder import TextEncoder
from actors.skills.vectors import VectorCache
from protocol.config import profiles
from protocol.config.embedding import THRESHOLD
from protocol.messages.toolhost import Tool
from support import embedding_model
from toolhost import registry

DATA = tomllib.loads(Path(__file__).with_name("tool_prompts.toml").read_text())


def candidates():
    """The default profile's tools, and those that stand for a user's own."""
    profile = profiles.load("default")
    shipped, _ = registry.list_tools({})
    own = [Tool(name, description, {}) for name, description in DATA["tools"].items()]
    return [shipped[name] for name in (*profile.auto_load, *profile.on_demand)] + own


def score_prompts(compare, tools, prompts):
    """Each prompt's right tools, with the score of every tool."""
    texts = [matching.describe(tool) for tool in tools]
    return [
        (label.split(), compare(matching.prompt_excerpt(prompt), texts))
        for label in prompts
        for prompt in prompts[label]
    ]


def best_above(tools, threshold):
    return lambda scores: [tool for tool in [matching.select_tool_hint(tools, scores, threshold)] if tool]


def five_like_skills(tools):
    """The baseline: up to five tools, with the threshold that skills have."""

    def choose(scores):
        ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
        return [tool for score, tool in ranked[:5] if score >= THRESHOLD]

    return choose


def quality(scored, choose):
    hints = [(right, [tool.name for tool in choose(scores)]) for right, scores in scored]
    named = [name in right for right, names in hints for name in names]
    helped = [bool(set(names) & set(right)) for right, names in hints if right != ["none"]]
    misled = [bool(names) for right, names in hints if right == ["none"]]
    return (
        f"tools named that are right {sum(named)}/{len(named)}; a right one named {sum(helped)}/{len(helped)}; "
        f"one named where none is right {sum(misled)}/{len(misled)}"
    )


def main():
    folder = embedding_model.fetch()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home}
        tools = candidates()
        ways = {
            "meaning": (VectorCache(TextEncoder(str(folder))).score, matching.HINT_MARGIN_BY_MEANING),
            "keywords": (matching.score_by_keywords, matching.HINT_MARGIN_BY_KEYWORDS),
        }
        for way, (compare, margin) in ways.items():
            if "--tune" in sys.argv:
                scored = score_prompts(compare, tools, DATA["tuning"])
                for tried in (n / 100 for n in range(0, 26, 2)):
                    print(f"{way}, margin {tried:.2f}: {quality(scored, best_above(tools, THRESHOLD + tried))}")
            else:
                scored = score_prompts(compare, tools, DATA["test"])
                print(f"{way}: {quality(scored, best_above(tools, THRESHOLD + margin))}")
                print(f"{way}, baseline: {quality(scored, five_like_skills(tools))}")


if __name__ == "__main__":
    main()
