"""Exports of 400 MB of text, beside tokenizing it. `--baseline` names another release's command, to compare with."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import pyarrow.parquet

from bench.corpora import FOLDER, corpus
from bench.runs import Command, header, in_turns, row, sample, tokenmill
from tokenmill import open_dataset
from tools.llama_source import vocabulary

PROGRAM = Path(sys.executable).with_name("tokenmill")
EXPORTS = ("megatron", "raw", "megatron --shuffle 1", "parquet", "parquet --pack 2048 --shuffle 1")


def check_ids(out: Path, source: Path) -> None:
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


def check_texts(out: Path, text: Path) -> None:
    with (out / "train.jsonl").open("rb") as written, text.open("rb") as given:
        for one, other in zip(written, given, strict=True):
            if orjson.loads(one)["text"] != orjson.loads(other)["text"]:
                raise RuntimeError(f"{out} has other texts than {text}")


def tokenized(text: Path, scratch: Path, cores: int) -> tuple[Command, Path]:
    """The command that tokenizes a text, and a dataset that it made."""
    command = tokenmill(vocabulary("llama-bpe"), text, scratch, workers=cores)
    command.run()
    return command, shutil.move(scratch / "out", scratch / f"{text.stem}-{cores}")


def export(source: Path, options: str, cores: int) -> Command:
    out = source.with_name("out")
    words = [PROGRAM, "export", source, "--out", out, "--workers", str(cores), "--format", *options.split()]
    return Command(words, cores, out)


def run_by(program: Path, command: Command) -> Command:
    return replace(command, words=[program, *command.words[1:]])


def time_ids(text: Path, scratch: Path, baseline: Path, rounds: int) -> None:
    """Whole commands, on two cores."""
    tokenize, source = tokenized(text, scratch, 2)
    commands = {f"`{options}`": export(source, options, 2) for options in EXPORTS}
    for command in commands.values():
        command.run()
        check_ids(scratch / "out", source)
    first = {"`tokenize`, baseline": run_by(baseline, tokenize)}
    seconds = in_turns(first | commands | {"`parquet`, baseline": run_by(baseline, commands["`parquet`"])}, rounds)
    header("Command", "Seconds", "Times tokenizing")
    for name, time in seconds.items():
        row(name, f"{time:.2f}", f"{time / seconds['`tokenize`, baseline']:.1f}")
    saved = 1 - seconds["`parquet`"] / seconds["`parquet`, baseline"]
    print(f"\nParquet takes {saved:.0%} less time than the baseline's.")


def time_jsonl(texts: list[Path], scratch: Path, baseline: Path, rounds: int) -> None:
    """On one core, less the time that each command takes for one line."""
    line = sample(texts[0], 1, scratch / "line.jsonl")
    commands = {}
    for text in (line, *texts):
        tokenize, source = tokenized(text, scratch, 1)
        commands["tokenize", text], commands["export", text] = run_by(baseline, tokenize), export(source, "jsonl", 1)
        commands["export", text].run()
        check_texts(scratch / "out", text)
    seconds = in_turns(commands, rounds)
    header("Corpus", "`tokenize`, baseline", "`jsonl`", "Times tokenizing")
    for text in texts:
        tokenizing, exporting = (seconds[name, text] - seconds[name, line] for name in ("tokenize", "export"))
        row(text.stem, f"{tokenizing:.2f} s", f"{exporting:.2f} s", f"{exporting / tokenizing:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--baseline", type=Path, default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        scratch = Path(name)
        text = scratch / "text.jsonl"
        text.write_bytes(b"".join(corpus(name).read_bytes() for name in ("prose", "code", "mixed")))
        time_ids(text, scratch, args.baseline, args.rounds)
        time_jsonl([corpus(name) for name in ("prose", "posts", "code")], scratch, args.baseline, args.rounds)


if __name__ == "__main__":
    main()
