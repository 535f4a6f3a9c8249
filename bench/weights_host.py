"""The most tokens a second that the host lets a GPU `score`, with a vocabulary of Llama 3's size. It needs no GPU."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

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
        header(
            "Cores", "Cores in use", "Tokens a second", *(["Baseline", "Ours as a multiple"] if args.baseline else [])
        )
        for cores in args.cores:
            commands = [Command([python, "-P", STAND_IN, model], cores) for python in pythons]
            turns = np.array([[command.output().split() for command in commands] for _ in range(args.rounds)], float)
            if not np.ptp(losses := turns[:, :, 0]) < 1e-5:
                raise SystemExit(f"The losses differ: {losses.tolist()}.")
            (_, ours, in_use), *others = np.median(turns, axis=0)
            beside = [cell for _, theirs, _ in others for cell in (f"{theirs:,.0f}", f"{ours / theirs:.2f}")]
            row(cores, f"{in_use:.2f}", f"{ours:,.0f}", *beside)


if __name__ == "__main__":
    main()
