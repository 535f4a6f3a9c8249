"""Exports of 400 MB of text on two cores, beside tokenizing it. `--baseline` names another release's command."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet

from bench.corpora import FOLDER, corpus
from bench.runs import Command, header, in_turns, row, tokenmill
from tokenmill import open_dataset
from tools.llama_source import vocabulary

EXPORTS = ("megatron", "raw", "megatron --shuffle 1", "parquet", "parquet --pack 2048 --shuffle 1")


def check(out: Path, source: Path) -> None:
    """The export has each of the dataset's ids as often as the dataset has it, its delimiter apart."""
    dataset = open_dataset(source)
    if (out / "train.bin").exists():
        ids = np.memmap(out / "train.bin", "<i4", "r")
    else:
        ids = pyarrow.parquet.read_table(out / "train.parquet")["input_ids"].combine_chunks().flatten().to_numpy()
    size, eos = (dataset.manifest["vocabulary"][name] for name in ("size", "eos"))
    counts = np.bincount(ids, minlength=size) - sum(np.bincount(part.tokens, minlength=size) for part in dataset.parts)
    if np.delete(counts, eos).any() or counts[eos] not in (0, len(dataset)):
        raise RuntimeError(f"{out} has other ids than {source}")


def main() -> None:
    program = Path(sys.executable).with_name("tokenmill")
    parser = argparse.ArgumentParser()
    parser.add_argument("--baseline", type=Path, default=program)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        scratch = Path(name)
        text, source, out = scratch / "text.jsonl", scratch / "source", scratch / "out"
        text.write_bytes(b"".join(corpus(name).read_bytes() for name in ("prose", "code", "mixed")))
        tokenize = tokenmill(vocabulary("llama-bpe"), text, scratch, workers=2)
        tokenize.run()
        shutil.move(out, source)
        commands = {
            options: Command([program, "export", source, "--out", out, "--format", *options.split()], 2, out)
            for options in EXPORTS
        }
        for command in commands.values():
            command.run()
            check(out, source)
        baseline = Command([args.baseline, *tokenize.words[1:]], 2, out)
        seconds = in_turns({"tokenize": baseline} | commands, args.rounds)
    header("Command", "Seconds", "Times tokenizing")
    for options, time in seconds.items():
        row(f"`{options}`", f"{time:.2f}", f"{time / seconds['tokenize']:.1f}")


if __name__ == "__main__":
    main()
