"""Coverage-guided fuzzing, which `make fuzz` starts. An input that fails is saved, and its path printed."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["protocol", "actors", "gateway9p", "yaml"]):
    from fuzz.targets import TARGETS

parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", default=list(TARGETS), help=f"of {', '.join(TARGETS)}")
parser.add_argument("--seconds", type=int, default=180, help="for each target")
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"there is no target {unknown.pop()}; choose among {', '.join(TARGETS)}")

if options.targets[1:]:  # libFuzzer ends its process, so each target needs its own.
    command = [sys.executable, "-m", "fuzz", f"--seconds={options.seconds}"]
    failed = [name for name in options.targets if subprocess.run([*command, name]).returncode]
    sys.exit(f"faults found by: {', '.join(failed)}" if failed else 0)

name = options.targets[0]
function, seeds = TARGETS[name]
corpus = Path(tempfile.mkdtemp(prefix=f"ollie-fuzz-{name}-"))
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)
flags = [f"-max_total_time={options.seconds}", "-timeout=20", f"-artifact_prefix={corpus}/"]
atheris.Setup(["fuzz", str(corpus), *flags], function)
atheris.Fuzz()
