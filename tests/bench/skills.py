"""How well and how fast skills are matched: python tests/bench/skills.py [--tune]

With --tune it shows what each threshold would do on the tuning prompts, and leaves the others unseen.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from actors.skills import matching
from actors.skills.encoder import TextEncoder
from actors.skills.vectors import VectorCache
from protocol.config.embedding import THRESHOLD
from protocol.messages.instructions import Skill
from support import embedding_model
from support.world import World
from toolhost.instructions.sources import load_owner_instructions

DATA = tomllib.loads(Path(__file__).with_name("skill_prompts.toml").read_text())


def quality(compare, prompts, threshold):
    known = load_owner_instructions().effective_skills() + [
        Skill(n, "", n, about) for n, about in DATA["skills"].items()
    ]
    texts = [*map(matching.describe, known)]

    def sent(prompt):
        prompt = matching.prompt_excerpt(prompt)
        return {skill.name for skill in matching.select_skills(prompt, known, compare(prompt, texts), threshold)}

    fitting = [(name, sent(prompt)) for name in prompts if name != "none" for prompt in prompts[name]]
    idle = [sent(prompt) for prompt in prompts["none"]]
    return (
        f"right one sent {sum(name in names for name, names in fitting)}/{len(fitting)}, "
        f"with a wrong one {sum(bool(names - {name}) for name, names in fitting)}/{len(fitting)}; "
        f"any sent where none is right {sum(map(bool, idle))}/{len(idle)}, "
        f"a shipped one {sum(any(name.startswith('ollie-') for name in names) for names in idle)}"
    )


def turn_times(folder):
    """Whole turns in the real service, with a model that answers at once. The worlds take turns."""
    worlds = {"shipped skills, keywords": World(), "500 more, keywords": World(), "500 more, embeddings": World()}
    try:
        for title, world in worlds.items():
            about = itertools.cycle(DATA["skills"].items())
            for number, (name, text) in zip(range(500 * ("500" in title)), about, strict=False):
                skill = f"---\ndescription: {text} For team {number}.\n---\n" + "Do it well.\n" * 300
                world.put(world.config / f"skills/{name}-{number}/SKILL.md", skill)
            if "embeddings" in title:
                world.put(world.config / "embedding.conf", f"[embedding]\nmodel = {folder}\n")
        agents = {title: world.agent() for title, world in worlds.items()}
        times = {title: [] for title in worlds}
        for prompt in itertools.chain(*DATA["test"].values()):
            for title, world in worlds.items():
                world.write(f"{agents[title]}/ctl", "clear\n")
                began = time.perf_counter()
                world.ask(agents[title], prompt)
                times[title].append(time.perf_counter() - began)
        for title, seconds in times.items():
            print(f"a turn, {title}: median {statistics.median(seconds) * 1000:.1f} ms, first {seconds[0]:.2f} s")
    finally:
        for world in worlds.values():
            world.close()


def main():
    folder = embedding_model.fetch()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home}
        ways = {"embeddings": VectorCache(TextEncoder(str(folder))).score, "keywords": matching.score_by_keywords}
        for way, compare in ways.items():
            if "--tune" in sys.argv:
                for threshold in (n / 100 for n in range(20, 52, 2)):
                    print(f"{way} at {threshold:.2f}: {quality(compare, DATA['tuning'], threshold)}")
            else:
                print(f"{way}: {quality(compare, DATA['test'], THRESHOLD)}")
                print(f"{way}, with no threshold: {quality(compare, DATA['test'], 1e-9).partition(',')[0]}")
    if "--tune" not in sys.argv:
        turn_times(folder)


if __name__ == "__main__":
    main()
