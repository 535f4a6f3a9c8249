"""`score` and `embed` on one core, beside a bare loop over llama.cpp and beside other tools."""

import argparse
import json
import os
import sys
import tempfile
import time
from itertools import islice
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from bench.corpora import corpus
from bench.runs import Command, header, row
from tests.support import models
from tests.support.cli import SCRIPT
from tests.support.datasets import jsonl
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer
from tokenmill import Client, Tokenizer, open_dataset

MODELS = models.FOR_STEPS
# About ten seconds of work.
TOKENS = {"score": 6000, "embed": 40_000}
BATCHES = {"score": ["256", "512", "1024"], "embed": ["128", "256", "512"]}
PEERS_SCRIPT = Path(__file__).with_name("weights_peers.py")


def texts_of(name: str, tokenizer: Tokenizer, tokens: int) -> list[str]:
    """Posts from all over their corpus, or documents of 1,500 tokens."""
    texts: list[str] = []
    with corpus("posts" if name == "posts" else "prose").open() as lines:
        for line in islice(lines, 0, None, 101 if name == "posts" else 7):
            text = json.loads(line)["text"]
            if 2 < tokenizer.count(text) <= 512 if name == "posts" else tokenizer.count(text) >= 1500:
                texts.append(tokenizer.truncate(text, 1500))
                if (tokens := tokens - tokenizer.count(texts[-1])) <= 0:
                    break
    return texts


def ours(kind: str, model: Path, texts: list[str], scratch: Path) -> tuple[float, np.ndarray]:
    """The seconds of the whole command, less those of the same command on one word."""

    def run(documents: list[str]) -> float:
        (scratch / "in.jsonl").write_bytes(jsonl(documents))
        words = [SCRIPT, kind, scratch / "in.jsonl", "--model", model, "--out", scratch / "out"]
        return Command(words, out=scratch / "out").run()

    start_up = min(run(["Hello world"]) for _ in range(2))
    return run(texts) - start_up, open_dataset(scratch / "out").column("loss" if kind == "score" else "embedding")


def theirs(kind: str, peer: str, tokenizer: Tokenizer, texts: list[str], scratch: Path) -> tuple[float, np.ndarray]:
    """They would cut a long text short, so for embeddings they are given its chunks."""
    chunks = [[each.text for each in tokenizer.chunks(text, 512)] if kind == "embed" else [text] for text in texts]
    flat = [text for group in chunks for text in group]
    documents = list(map(tokenizer.encode, flat))
    (scratch / "work.json").write_text(json.dumps([flat, documents]))
    model = models.original(MODELS[kind][0]) if peer == "pytorch" else tokenizer.location
    words = [sys.executable, "-P", PEERS_SCRIPT, kind, peer, model, scratch / "work.json", scratch / "result.npy"]
    seconds, values = float(Command(words).output()), np.load(scratch / "result.npy")
    if kind == "embed":
        shares = np.array([len(ids) - 2 for ids in documents]) / np.linalg.norm(values, axis=1)
        values = np.add.reduceat(values * shares[:, None], np.cumsum([0, *map(len, chunks)])[:-1])
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    return seconds, values


def check_alike(kind: str, peer: str, our_values: np.ndarray, values: np.ndarray) -> None:
    gaps = abs(values - our_values) if kind == "score" else 1 - (values * our_values).sum(axis=1)
    if not np.median(gaps) < (0.05 if kind == "score" else 0.002):
        raise SystemExit(f"{peer} gives other results: the median difference is {np.median(gaps)}.")


def compare(kind: str, name: str, peers: list[str] | None, share: float, scratch: Path) -> None:
    tokenizer = Tokenizer(model := models.converted(*MODELS[kind]))
    texts = texts_of(name, tokenizer, round(TOKENS[kind] * share))
    tokens = sum(tokenizer.count_batch(texts))
    header(f"{kind}, {name}: {len(texts):,} documents, {tokens:,} tokens", "Tokens a second", "Ours as a multiple")
    our_seconds, our_values = ours(kind, model, texts, scratch)
    row("tokenmill", f"{tokens / our_seconds:,.0f}", "")
    for peer in peers or [*BATCHES[kind], "llama-cpp-python", "pytorch"]:
        seconds, values = theirs(kind, peer, tokenizer, texts, scratch)
        check_alike(kind, peer, our_values, values)
        shown = {"pytorch": "transformers" if kind == "score" else "sentence-transformers"}.get(peer, peer)
        label = f"a bare loop, {peer} tokens a batch" if peer.isdecimal() else shown
        row(label, f"{tokens / seconds:,.0f}", f"{seconds / our_seconds:.2f}")


def produce(url: str, texts: list[str]) -> list[np.ndarray]:
    with Client(url) as client:
        return [job.result()[0] for job in [client.embed([text], model="m") for text in texts]]


def small_jobs(scratch: Path) -> None:
    """A job for each sentence, from four processes, beside the same sentences as a dataset. The worker has one core."""
    tokenizer = Tokenizer(model := models.converted(*MODELS["embed"]))
    texts = [text for text in texts_of("posts", tokenizer, 120_000) if tokenizer.count(text) <= 32][:1000]
    (scratch / "in.jsonl").write_bytes(jsonl(texts))
    cores = os.sched_getaffinity(0)
    with RedisServer(scratch / "redis") as redis, Pool(4) as producers:
        os.sched_setaffinity(0, [max(cores)])
        daemon = Daemon(redis.url, {"m": model}, root=scratch)
        os.sched_setaffinity(0, cores)
        with daemon, Client(redis.url) as client:
            client.embed_dataset(
                scratch / "in.jsonl", model="m", out=scratch / "warm", max_length=5, overlong="drop"
            ).result()
            producers.starmap(produce, [(redis.url, ["Hello"])] * 4, chunksize=1)
            started = time.perf_counter()
            client.embed_dataset(scratch / "in.jsonl", model="m", out=scratch / "dataset").result()
            between = time.perf_counter()
            rows = producers.starmap(produce, [(redis.url, texts[at : at + 250]) for at in range(0, 1000, 250)])
            as_dataset, as_jobs = between - started, time.perf_counter() - between
    if (np.concatenate(rows) * open_dataset(scratch / "dataset").column("embedding")).sum(axis=1).min() < 0.9999:
        raise SystemExit("The jobs and the dataset have other embeddings.")
    tokens = sum(tokenizer.count_batch(texts))
    header(f"embed through Redis: {len(texts):,} sentences, {tokens:,} tokens", "Tokens a second", "Share")
    row("one dataset", f"{tokens / as_dataset:,.0f}", "")
    row("a job for each", f"{tokens / as_jobs:,.0f}", f"{as_dataset / as_jobs:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", nargs="+", choices=[*MODELS, "jobs"], default=[*MODELS, "jobs"])
    parser.add_argument("--corpus", nargs="+", choices=["posts", "long"], default=["posts", "long"])
    parser.add_argument("--peers", nargs="+", help="llama-cpp-python, pytorch, or a bare loop's batch size")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of tokens")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in args.kind:
            if kind == "jobs":
                small_jobs(Path(scratch))
                continue
            for name in args.corpus:
                compare(kind, name, args.peers, args.share, Path(scratch))


if __name__ == "__main__":
    main()
