"""`dedup`, `decontaminate`, `filter` and `mix` on one core: `python -m bench.curating`, in the extended environment.

A speed is a corpus's size over the time of whole commands. In brackets, their time on one line is taken off. It exits
with 1 if a figure misses its floor.
"""

import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

import orjson

from bench import runs
from bench.corpora import corpus
from bench.tokenizing import one_line
from tokenmill import open_dataset
from tools.llama_source import DOWNLOADS, vocabulary

ALL = ("prose", "code", "mixed", "languages")
ITEMS = 100_000
DATATROVE_BYTES = 4_000_000
# Less start-up: how many times as fast as rensa `tokenize` and `dedup` must be, and how many times as long as
# `tokenize` `decontaminate` may take.
LEAST_BESIDE_RENSA = {"prose": 3, "posts": 1.5}
MOST_BESIDE_TOKENIZE = 4


class Bench:
    """One corpus, and a single line, as files and as datasets."""

    def __init__(self, source: Path, scratch: Path, rounds: int) -> None:
        self.source, self.scratch, self.rounds = source, scratch, rounds
        self.size = source.stat().st_size / 1e6
        self.line = one_line(scratch)
        self.misses: list[str] = []
        for path in (source, self.line):
            self.tokenize(path).run()

    def dataset(self, path: Path) -> Path:
        return self.scratch / path.stem

    def command(self, out: Path, *words: str | Path) -> runs.Command:
        return runs.Command(
            [Path(sys.executable).with_name("tokenmill"), *words, "--out", out, "--workers", "1"], 1, out
        )

    def tokenize(self, path: Path) -> runs.Command:
        return self.command(self.dataset(path), "tokenize", path, "--model", vocabulary("llama-bpe"))

    def step(self, name: str, path: Path, *flags: str | Path) -> runs.Command:
        return self.command(self.scratch / f"{path.stem}-{name}", name, self.dataset(path), *flags)

    def removed(self, name: str) -> str:
        return f"{len(open_dataset(self.scratch / f'{self.source.stem}-{name}').removed()):,}"

    def peer(self, name: str, path: Path) -> runs.Command:
        out = self.scratch / name
        return runs.Command([sys.executable, "-P", Path(__file__).with_name("dedup_peers.py"), name, path, out], 1, out)

    def dedup(self) -> list[str]:
        commands = {}
        for path in (self.source, self.line):
            commands["tokenize", path], commands["dedup", path] = self.tokenize(path), self.step("dedup", path)
            commands["rensa", path] = self.peer("rensa", path)
        times = runs.in_turns(commands, self.rounds)

        def seconds(*names: str) -> tuple[float, float]:
            whole, start = (sum(times[name, path] for name in names) for path in (self.source, self.line))
            return whole, whole - start

        ours, rensa = seconds("tokenize", "dedup"), seconds("rensa")
        if rensa[1] / ours[1] < LEAST_BESIDE_RENSA.get(self.source.stem, 0):
            self.misses.append(f"dedup on {self.source.stem}")
        speeds = (f"{self.size / whole:.0f} ({self.size / net:.0f})" for whole, net in (seconds("dedup"), ours, rensa))
        return [*speeds, f"{rensa[0] / ours[0]:.1f} ({rensa[1] / ours[1]:.1f})", self.removed("dedup")]

    def datatrove(self) -> list[str]:
        """It is too slow for all of a corpus, so its start-up is always taken off, and ours is not."""
        sample = runs.sample(self.source, DATATROVE_BYTES, self.scratch / "sample.jsonl")
        commands = [self.tokenize(self.source), self.step("dedup", self.source)]
        commands += [self.peer("datatrove", path) for path in (sample, self.line)]
        tokenize, dedup, whole, start = runs.in_turns(dict(enumerate(commands)), self.rounds).values()
        ours, theirs = self.size / (tokenize + dedup), sample.stat().st_size / 1e6 / (whole - start)
        return [f"{ours:.0f}", f"{theirs:.2f}", f"{ours / theirs:.0f}"]

    def decontaminate(self) -> list[str]:
        self.tokenize(items := write_items(self.scratch / "items.jsonl")).run()
        flags = ("--against", self.dataset(items))
        commands = {}
        for path in (self.source, self.line):
            commands["tokenize", path], commands["step", path] = (
                self.tokenize(path),
                self.step("decontaminate", path, *flags),
            )
        times = runs.in_turns(commands, self.rounds)
        tokenize, net = (times[name, self.source] - times[name, self.line] for name in ("tokenize", "step"))
        if net / tokenize > MOST_BESIDE_TOKENIZE:
            self.misses.append(f"decontaminate on {self.source.stem}")
        text = open_dataset(self.dataset(self.source)).manifest["text_bytes"] / 1e6
        speeds = f"{text / times['step', self.source]:.0f} ({text / net:.0f})"
        return [speeds, f"{net / tokenize:.1f}", f"{times['step', self.line]:.2f}", self.removed("decontaminate")]

    def others(self) -> list[str]:
        median = open_dataset(self.dataset(self.source)).manifest["lengths"]["p50"]
        commands = [
            self.tokenize(self.source),
            self.step("filter", self.source, "--where", f"length > {median}"),
            self.step("filter", self.source, "--where", "text NOT LIKE '%deprecated%'"),
            self.step("mix", self.source, self.dataset(self.source), "--weights", "0.7,0.3", "--max-epochs", "0.7"),
        ]
        return [f"{seconds:.2f}" for seconds in runs.in_turns(dict(enumerate(commands)), self.rounds).values()]


TABLES = {
    "dedup": ("dedup, MB/s", "tokenize and dedup", "rensa's signatures", "× rensa", "Removed"),
    "datatrove": ("tokenize and dedup, MB/s", "datatrove", "× datatrove"),
    "decontaminate": ("decontaminate, MB of text a second", "× tokenize's time", "Seconds on one line", "Removed"),
    "others": ("tokenize, seconds", "filter by length", "filter by text", "mix"),
}


def write_items(path: Path) -> Path:
    """Paragraphs of the prose corpus, 50 tokens on average. One in a hundred is as it stands there.

    The others have their words shuffled, since few of a real test set's items are in the training data.
    """
    chance = random.Random(0)
    with corpus("posts").open("rb") as lines:
        texts = [text for line in lines if len(text := orjson.loads(line)["text"]) >= 120]
    with path.open("wb") as file:
        for index, text in enumerate(chance.sample(texts, ITEMS)):
            words = text.split(" ")
            own = " ".join(chance.sample(words, len(words))) if index % 100 else text
            file.write(orjson.dumps({"text": own}, option=orjson.OPT_APPEND_NEWLINE))
    return path


def joined(path: Path) -> Path:
    with path.open("wb") as file:
        for name in ALL:
            with corpus(name).open("rb") as part:
                shutil.copyfileobj(part, file)
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--corpora", nargs="+", default=["all", "prose", "posts"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    misses = []
    for table in args.tables:
        runs.header("Corpus", "MB", *TABLES[table])
        for name in args.corpora:
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
                source = joined(Path(folder, "all.jsonl")) if name == "all" else corpus(name)
                bench = Bench(source, Path(folder), args.rounds)
                runs.row(name, f"{bench.size:.0f}", *getattr(bench, table)())
                misses += bench.misses
    if misses:
        print(f"\nBelow the floor: {', '.join(misses)}.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
