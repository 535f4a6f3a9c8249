"""Whole commands, timed in turns on chosen cores."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from tokenmill import open_dataset

Key = TypeVar("Key")
PEERS_SCRIPT = Path(__file__).with_name("peers.py")
PROGRAM = Path(sys.executable).with_name("tokenmill")
# An editable install must be allowed its bytecode, as an installed package has it.
SETTINGS = {"PYTHONDONTWRITEBYTECODE": ""}


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path]
    cores: int = 1
    # Removed before each run, so that nothing is resumed.
    out: Path | None = None

    def run(self, *more: str | Path) -> float:
        if self.out:
            shutil.rmtree(self.out, ignore_errors=True)
            os.sync()
        start = time.perf_counter()
        self.output(*more)
        return time.perf_counter() - start

    def output(self, *more: str | Path) -> str:
        cores = sorted(os.sched_getaffinity(0))[-self.cores :]
        threads = {"RAYON_NUM_THREADS": str(self.cores), "TOKENIZERS_PARALLELISM": str(self.cores > 1).lower()}
        done = subprocess.run(
            [*self.words, *more],
            capture_output=True,
            text=True,
            env=os.environ | SETTINGS | threads,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, self.words))} failed:\n{done.stderr[-2000:]}")
        return done.stdout


@dataclass(frozen=True)
class Ids:
    flat: np.ndarray
    lengths: np.ndarray

    def differing_documents(self, other: "Ids") -> int:
        """Among the documents that both have."""
        rows = (np.split(ids.flat, np.cumsum(ids.lengths, dtype=np.int64))[:-1] for ids in (self, other))
        return sum(not np.array_equal(mine, theirs) for mine, theirs in zip(*rows, strict=False))


def tokenmill(model: Path, corpus: Path, scratch: Path, workers: int = 1, program: Path = PROGRAM) -> Command:
    out = scratch / "out"
    words = [program, "tokenize", corpus, "--model", model, "--out", out, "--workers", str(workers)]
    # Two releases that share a cache each void the other's entries, and so certify the model on every run.
    apart = [] if program == PROGRAM else ["env", f"TOKENMILL_CACHE={scratch / 'baseline-cache'}"]
    return Command([*apart, *words], workers, out)


def tokenmill_ids(model: Path, corpus: Path, scratch: Path, program: Path = PROGRAM) -> Ids:
    tokenmill(model, corpus, scratch, program=program).run("--no-add-special", "--engine", "native")
    dataset = open_dataset(scratch / "out")
    rows = [dataset[index] for index in range(len(dataset))]
    return Ids(np.concatenate(rows), np.array([len(row) for row in rows]))


def peer(name: str, tokenizer: Path, corpus: Path) -> Command:
    return Command([sys.executable, "-P", PEERS_SCRIPT, name, tokenizer, corpus])


def peer_ids(name: str, tokenizer: Path, corpus: Path, scratch: Path) -> Ids:
    peer(name, tokenizer, corpus).run(scratch / "ids.npz")
    with np.load(scratch / "ids.npz") as saved:
        return Ids(saved["ids"], saved["lengths"])


def in_turns(commands: Mapping[Key, Command], rounds: int) -> dict[Key, float]:
    """Each command's median seconds. They alternate, so that a slow minute is everybody's."""
    times = [{key: command.run() for key, command in commands.items()} for _ in range(rounds)]
    return {key: statistics.median(turn[key] for turn in times) for key in commands}


def sample(corpus: Path, size: int, path: Path) -> Path:
    """About `size` bytes of lines from all over the corpus; at least one line."""
    step = max(1, corpus.stat().st_size // size)
    with corpus.open("rb") as lines, path.open("wb") as file:
        file.writelines(line for index, line in enumerate(lines) if index % step == 0)
    return path


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
