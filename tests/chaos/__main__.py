"""The long run of the chaos test, which `make chaos` starts."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile

from chaos.faults import EVERYDAY_FAULTS, GENTLE_FAULTS, HARSH_FAULTS, LINK_FAULTS
from chaos.runner import ChaosRunner
from chaos.surroundings import SmallDisk
from chaos.worktrees import WorktreeChaosRunner
from support.sshd import Sshd
from support.world import World

PARTS = {
    "gentle": ("Killing all but the tool host, its launcher and the supervisor", GENTLE_FAULTS, 130),
    "harsh": ("Killing anything", HARSH_FAULTS, 220),
    "link": ("Cutting the link of remote sessions", LINK_FAULTS, 100),
    "worktrees": ("Killing anything while jobs in worktrees are run, merged and dropped", HARSH_FAULTS, 200),
    "everyday": ("Outages, rate limits, stopped processes, a full disk, edits and kills", EVERYDAY_FAULTS, 1000),
}
"""Each part's title, its table, and its usual number of faults."""


def run_part(part, count, seed):
    """Run one part, and print its figures."""
    title, table, _ = PARTS[part]
    print(f"{title} (seed {seed})", flush=True)
    world = World()
    disk = SmallDisk(world) if table is EVERYDAY_FAULTS else None
    try:
        sshd = Sshd(world) if table is LINK_FAULTS else None
        if part == "worktrees":
            figures = WorktreeChaosRunner(world, seed, table).run(count)
        else:
            figures = ChaosRunner(world, seed, table, sshd=sshd, disk=disk).run(count)
    except Exception:
        kept = shutil.copytree(world.home / ".local", tempfile.mkdtemp(prefix="ollie-chaos-") + "/kept")
        print(f"The logs and journals are kept in {kept}")
        raise
    finally:
        world.close()
        if disk:
            disk.close()
    for name, figure in figures.items():
        print(f"  {name:18}{figure}", flush=True)


def run_part_unshared(part, count, seed):
    """Run one part in a process with its own mount namespace, in which it may mount a small disk."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
    arguments = ["--unshared", "--parts", part, "--faults", str(count), "--seed", str(seed)]
    if status := subprocess.call([*unshare, sys.executable, "-m", "chaos", *arguments]):
        sys.exit(status)


parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--faults", type=int, help="at least this many in each part, in place of its usual number")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()

for part in options.parts:
    _, table, usual_count = PARTS[part]
    run = run_part_unshared if table is EVERYDAY_FAULTS and not options.unshared else run_part
    run(part, options.faults or usual_count, options.seed)
if not options.unshared:
    print("Every promise held.")
