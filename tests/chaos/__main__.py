"""The long run of the chaos test, which `make chaos` starts."""

import argparse
import contextlib
import shutil
import tempfile

from chaos.faults import GENTLE_FAULTS, HARSH_FAULTS, LINK_FAULTS
from chaos.runner import ChaosRunner
from support.sshd import Sshd
from support.world import World

parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
parser.add_argument("--kills", type=int, default=1000, help="at least this many, in all")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

gentle_kills = options.kills // 3
for title, faults, kills in (
    ("Sparing the tool host, its launcher and the supervisor", GENTLE_FAULTS, gentle_kills),
    ("Sparing nothing", HARSH_FAULTS, options.kills - gentle_kills),
    ("Cutting the link of remote sessions", LINK_FAULTS, options.kills // 4),
):
    print(f"{title} (seed {options.seed})", flush=True)
    with contextlib.closing(World()) as world:
        try:
            sshd = Sshd(world) if faults is LINK_FAULTS else None
            figures = ChaosRunner(world, options.seed, faults, sshd).run(kills)
        except Exception:
            kept = shutil.copytree(world.home / ".local", tempfile.mkdtemp(prefix="ollie-chaos-") + "/kept")
            print(f"The logs and journals are kept in {kept}")
            raise
    for name, figure in figures.items():
        print(f"  {name:12}{figure}", flush=True)
print("Every promise held.")
