"""What snapshots add to a turn that writes, in a repository of 20,000 files and in one of 500 MB.

Run it as python tests/bench/undo.py
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.gauges import milliseconds
from support.model import shell
from support.world import World

FOLDERS, FILES_EACH, TURNS = 2000, 10, 21


def turn(world, agent, command):
    return milliseconds(world.ask, agent, world.model.script(shell(command)))


def large_files():
    world = World()
    try:
        for number in range(500):
            (world.project / f"{number}.bin").write_bytes(os.urandom(1 << 20))
        subprocess.run("git init -q; git -c core.compression=0 add .; sync", shell=True, cwd=world.project, check=True)
        print(f"in 500 MB, a first turn takes {turn(world, world.agent(), 'ls'):.0f} ms")
        files = [path.stat() for path in world.home.glob(".local/state/ollie/undo/**/*")]
        print(f"its snapshot takes {sum(file.st_size for file in files if file.st_nlink == 1) / 1e6:.1f} MB")
    finally:
        world.close()


def many_files():
    world = World()
    try:
        subprocess.run(["git", "init", "-q", world.project], check=True)
        world.put(world.project / ".gitignore", "*.o\n/build\n")
        for folder in range(FOLDERS):
            for file in range(FILES_EACH):
                world.put(world.project / f"{folder % 40}/{folder}/{file}.c", f"int f{folder}_{file};\n" * 400)
        world.put(world.project / "build/ignored.o", "")
        subprocess.run(["git", "add", "."], cwd=world.project, check=True)
        time.sleep(2)  # Until their stamps can be trusted.
        world.session("bare", ephemeral=True)
        agents = world.agent(session="bare"), world.agent()
        first = [turn(world, agent, "true") for agent in agents]
        times = [[turn(world, agent, f"echo {n} >>0/0/0.c; touch 1/1/{n}") for agent in agents] for n in range(TURNS)]
        bare, kept = map(statistics.median, zip(*times, strict=True))
        print(f"the first snapshot adds {first[1] - first[0]:.0f} ms")
        print(f"after that they add {kept - bare:.0f} ms to a turn of {bare:.0f} ms")
    finally:
        world.close()


if __name__ == "__main__":
    many_files()
    large_files()
