"""`strip` on one core, as a multiple of the time to tokenize the same text: `python -m bench.stripping`.

Each command's time on one line is taken off. Nearly every document of `pages` changes, and none of the other corpora.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench import runs
from bench.corpora import corpus
from bench.curating import Bench
from tokenmill import open_dataset
from tools.llama_source import DOWNLOADS

MOST, AIM = 6, 3


def measure(bench: Bench) -> tuple[float, float]:
    """The seconds that `tokenize` and `strip` take."""
    commands = {}
    for path in (bench.source, bench.line):
        commands["tokenize", path], commands["strip", path] = bench.tokenize(path), bench.step("strip", path)
    times = runs.in_turns(commands, bench.rounds)
    tokenize, strip = (times[name, bench.source] - times[name, bench.line] for name in ("tokenize", "strip"))
    return tokenize, strip


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", default=["pages", "prose", "posts"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    runs.header("Corpus", "MB", "strip, MB/s", f"× tokenize (at most {MOST}, aim {AIM})", "Tokens that went")
    ratios = []
    for name in args.corpora:
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
            bench = Bench(corpus(name), Path(folder), args.rounds)
            tokenize, strip = measure(bench)
            step = open_dataset(Path(folder, f"{bench.source.stem}-strip")).steps[-1]
        ratios.append(strip / tokenize)
        share = step["stripped"]["tokens"] / step["before"]["tokens"]
        runs.row(name, f"{bench.size:.0f}", f"{bench.size / strip:.0f}", f"{ratios[-1]:.1f}", f"{share:.1%}")
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
