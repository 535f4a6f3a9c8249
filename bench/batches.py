"""`Dataset.batches` beside litdata's `TokensLoader`, on one core: `python -m bench.batches`."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from litdata import StreamingDataset, TokensLoader
from litdata.streaming import Cache

from bench.corpora import corpus
from bench.runs import header, row
from tokenmill import Client, open_dataset
from tokenmill.dataset import Dataset
from tools.llama_source import vocabulary

LENGTH, BATCH_SIZE, ROUNDS = 2048, 8, 5
# Copies of the corpus, so that a round lasts long enough and no cache of the processor holds it.
COPIES = 8
CHUNK_ROWS = 8192


def write_litdata(dataset: Dataset, folder: Path) -> None:
    cache = Cache(str(folder), chunk_size=LENGTH * CHUNK_ROWS, item_loader=TokensLoader())
    tokens = np.concatenate([part.tokens for part in dataset.parts]).astype(np.int32)
    for index, start in enumerate(range(0, len(tokens) - LENGTH + 1, LENGTH)):
        cache[index] = torch.from_numpy(tokens[start : start + LENGTH])
    cache.done()
    cache.merge()


def litdata_batches(folder: Path) -> Iterator[np.ndarray]:
    rows = iter(StreamingDataset(str(folder), item_loader=TokensLoader(block_size=LENGTH), shuffle=True))
    for batch in zip(*[rows] * BATCH_SIZE, strict=False):
        yield torch.stack(batch).long().numpy()


def our_batches(dataset: Dataset, **options: object) -> Iterator[np.ndarray]:
    return (batch["input_ids"] for batch in dataset.batches(LENGTH, batch_size=BATCH_SIZE, **options))


def row_sums(batches: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([batch @ np.arange(LENGTH) for batch in batches])


def speed(batches: Callable[[], Iterable[np.ndarray]]) -> float:
    """Millions of tokens a second, for a whole epoch from its start."""
    start = time.perf_counter()
    tokens = sum(batch.size for batch in batches())
    return tokens / (time.perf_counter() - start) / 1e6


def measure(name: str, scratch: Path) -> None:
    with Client() as client:
        job = client.tokenize_dataset([corpus(name)], model=vocabulary("llama-bpe"), out=scratch / "one")
        tokens = COPIES * job.result()["tokens"]
        client.mix([scratch / "one"], out=scratch / "ours", tokens=tokens, max_epochs=COPIES).result()
    dataset = open_dataset(scratch / "ours")
    write_litdata(dataset, scratch / "litdata")
    loaders = [
        lambda: our_batches(dataset, fields=["input_ids"]),
        lambda: our_batches(dataset),
        lambda: litdata_batches(scratch / "litdata"),
    ]
    # Each leaves out a few rows that fill no batch.
    if np.isin(row_sums(loaders[0]()), row_sums(loaders[2]()), invert=True).sum() > BATCH_SIZE:
        raise SystemExit("litdata gives other rows.")
    rounds = [[speed(loader) for loader in loaders] for _ in range(ROUNDS)]
    ids, whole, peer = map(statistics.median, zip(*rounds, strict=True))
    row(name, f"{ids:,.0f} ({ids / peer:.1f}x)", f"{whole:,.0f} ({whole / peer:.1f}x)", f"{peer:,.0f}")


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    torch.set_num_threads(1)
    header("Million tokens a second", "Ids alone", "All three fields", "litdata, ids alone")
    for name in ("prose", "posts"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, Path(scratch))
