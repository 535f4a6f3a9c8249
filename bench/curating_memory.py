"""The largest process of each curating step, on 5 and on 50 million short documents: `python -m bench.curating_memory`.

The documents have 12 words, and a sixth of them are copies. At 50 million this needs about 16 GB of disk.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bench import runs
from bench.curating import write_items
from bench.inputs import resident_sizes
from tokenmill import Tokenizer
from tools.llama_source import DOWNLOADS, vocabulary

MOST_MB = 1000
WORDS, BATCH = 12, 120_000
STEPS = {
    "dedup": (),
    "decontaminate": ("--against", "items"),
    "strip": (),
    "filter": ("--where", "_words > 0"),
    "export": ("--format", "jsonl"),
}


def write_documents(path: Path, count: int) -> None:
    """Each copy is of a document in the batch before its own, or in the first batch of one there."""
    tokens = Tokenizer(str(vocabulary("llama-bpe"))).decode_batch([[token] for token in range(1000, 30_000)])
    words = pa.array([token[1:] for token in tokens if token[:1] == " " and token[1:].isalpha()])
    chance, earlier = np.random.default_rng(0), None
    with pyarrow.parquet.ParquetWriter(path, pa.schema({"text": pa.string()}), compression="zstd") as file:
        for start in range(0, count, BATCH):
            fresh = chance.integers(len(words), size=(BATCH * 5 // 6, WORDS))
            copies = (fresh if earlier is None else earlier)[: BATCH // 6]
            rows, earlier = chance.permutation(np.concatenate([fresh, copies]))[: count - start], fresh
            texts = pc.binary_join_element_wise(*(words.take(column) for column in rows.T), " ")
            file.write_table(pa.table({"text": texts}))


def measure(folder: Path, *words: str | Path) -> tuple[int, float]:
    """The largest process in MB, and the seconds, of a command that runs in this folder."""
    command, start = [Path(sys.executable).with_name("tokenmill"), *words, "--workers", "1"], time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        peak = max(resident_sizes(process))
    if process.returncode:
        raise RuntimeError(f"{words[0]} failed.")
    return peak // 10**6, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", nargs="+", type=float, default=[5, 50])
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    args = parser.parse_args()
    runs.header("Step", "Documents, millions", f"Largest process, MB (at most {MOST_MB:,})", "Seconds")
    peaks, model = [], ("--model", vocabulary("llama-bpe"))
    for millions in args.millions:
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as name:
            folder = Path(name)
            write_documents(folder / "documents.parquet", int(millions * 1e6))
            measure(folder, "tokenize", "documents.parquet", *model, "--out", "data")
            measure(folder, "tokenize", write_items(folder / "items.jsonl"), *model, "--out", "items")
            for step in args.steps:
                peak, seconds = measure(folder, step, "data", *STEPS[step], "--out", "out")
                shutil.rmtree(folder / "out")
                runs.row(step, f"{millions:g}", peak, f"{seconds:.0f}")
                peaks.append(peak)
    return int(max(peaks) > MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
