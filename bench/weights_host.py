"""The most tokens a second that the host lets a GPU `score`, with a vocabulary of Llama 3's size. It needs no GPU."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from bench.runs import Command, header, row
from tests.support import tiny_models
from tokenmill import Tokenizer

VOCABULARY_SIZE = 128_256
STAND_IN = Path(__file__).with_name("weights_stand_in.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PYTHON", help="the interpreter of another release, to compare with")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    pythons = [sys.executable, *([args.baseline] if args.baseline else [])]
    with tempfile.TemporaryDirectory() as scratch:
        smallest = Tokenizer(tiny_models.decoder(Path(scratch, "small.gguf"))).vocab_size
        model = tiny_models.decoder(Path(scratch, "model.gguf"), spare_tokens=VOCABULARY_SIZE - smallest)
        header("Cores", "Tokens a second", *(["Baseline", "Ours as a multiple"] if args.baseline else []))
        for cores in args.cores:
            commands = [Command([python, "-P", STAND_IN, model], cores) for python in pythons]
            turns = [[tuple(map(float, command.output().split())) for command in commands] for _ in range(args.rounds)]
            losses = [loss for turn in turns for loss, _ in turn]
            if not max(losses) - min(losses) < 1e-5:
                raise SystemExit(f"The losses differ: {losses}.")
            ours, *others = (statistics.median(speed for _, speed in runs) for runs in zip(*turns, strict=True))
            row(cores, f"{ours:,.0f}", *(cell for other in others for cell in (f"{other:,.0f}", f"{ours / other:.2f}")))


if __name__ == "__main__":
    main()
