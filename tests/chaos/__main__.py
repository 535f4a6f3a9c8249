import argparse
import os
import tempfile
from pathlib import Path

from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=220)
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    for name in [name for name in os.environ if name.startswith("TOKENMILL_") and name != "TOKENMILL_DOWNLOADS"]:
        del os.environ[name]
    os.environ["TOKENMILL_CACHE"] = f"{folder}/cache"
    outcome = run(Path(folder).resolve(), seed=args.seed, faults=args.faults, say=print)

print(f"\nSeed {args.seed}: {outcome.faults.total()} faults")
for name, count in sorted(outcome.faults.items()):
    print(f"{count:6}  {name}")
jobs = (
    f"{outcome.datasets} datasets, {outcome.exports} exports, {outcome.steps} steps and {outcome.small_jobs} small jobs"
)
print(f"{jobs} equal the undisturbed run's.")
