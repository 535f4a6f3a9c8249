"""`score` and `embed` on the first GPU, beside a bare loop and transformers. With no GPU, its CPU twin runs."""

import argparse
import json
import logging
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench.corpora import corpus
from bench.runs import header, row
from bench.weights import MODELS, check_alike
from bench.weights_peers import pytorch
from tests.support import models
from tests.support.cards import Meter, card_names
from tests.support.datasets import jsonl, saved
from tokenmill import Client, Tokenizer, open_dataset
from tokenmill_worker.cpus import usable_cores

# The least share of the bare loop's speed that a GPU must reach.
FLOOR = 0.9
# On a GPU, and on the processor.
TOKENS = {"score": (8_000_000, 3000), "embed": (16_000_000, 20_000)}
BATCH = 2048, 512
# Every tool reads a text of this length whole.
LONGEST = 512


def prepare() -> None:
    """Fetch all that this and the tests in tests/gpu read."""
    corpus("prose")
    for repository, precision in MODELS.values():
        models.original(repository)
        models.converted(repository, precision)


def paragraphs(tokenizer: Tokenizer, tokens: int) -> tuple[list[str], list[list[int]]]:
    """The first paragraphs of the prose corpus, and their ids."""
    texts, documents = [], []
    with corpus("prose").open() as lines:
        for text in (text for line in lines for text in json.loads(line)["text"].split("\n\n")):
            if 8 <= len(ids := tokenizer.encode(text)) <= LONGEST:
                texts.append(text)
                documents.append(ids)
                if (tokens := tokens - len(ids)) <= 0:
                    break
    return texts, documents


def packs(documents: list[list[int]], size: int) -> Iterator[list[list[int]]]:
    """The longest documents that fit, and then the shortest."""
    left = deque(sorted(documents, key=len, reverse=True))
    while left:
        pack, room = [], size
        while left and len(left[-1]) <= room and len(pack) < 256:
            pack.append(left.popleft() if len(left[0]) <= room else left.pop())
            room -= len(pack[-1])
        yield pack


@contextmanager
def bare_loop(kind: str, model: Path, documents: list[list[int]], on_gpu: bool) -> Iterator[Callable[[], None]]:
    """Ready-made batches through one context of llama.cpp. It works out every result, and reads none."""
    import llama_cpp as c

    from tokenmill_worker.llama.calls import start_backends

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    start_backends()
    size, settings, params = BATCH[not on_gpu], c.llama_model_default_params(), c.llama_context_default_params()
    settings.n_gpu_layers = -1 if on_gpu else 0
    params.n_ctx = params.n_batch = params.n_ubatch = size
    params.n_seq_max, params.kv_unified, params.embeddings = 256, True, kind == "embed"
    params.n_threads = params.n_threads_batch = usable_cores()
    weights = c.llama_model_load_from_file(bytes(model), settings)
    context = c.llama_init_from_model(weights, params)
    sequence_ids, ones = np.arange(256, dtype=np.int32), np.ones(size, np.int32)
    wanted, kinds = np.ones(size, np.int8), dict(c.llama_batch._fields_)

    def arrays(pack: list[list[int]]) -> dict[str, np.ndarray]:
        positions = np.concatenate([np.arange(len(ids), dtype=np.int32) for ids in pack])
        pointers = np.repeat(sequence_ids.ctypes.data + 4 * np.arange(len(pack)), list(map(len, pack)))
        ids = np.concatenate(pack, dtype=np.int32)
        return {"token": ids, "pos": positions, "n_seq_id": ones, "seq_id": pointers, "logits": wanted}

    # A loss needs no logits for a document's last token.
    held = list(map(arrays, packs(documents if kind == "embed" else [ids[:-1] for ids in documents], size)))
    batches = [
        c.llama_batch(len(each["token"]), **{name: array.ctypes.data_as(kinds[name]) for name, array in each.items()})
        for each in held
    ]

    def run(batches: list = batches) -> None:
        for batch in batches:
            c.llama_memory_clear(c.llama_get_memory(context), False)
            assert c.llama_decode(context, batch) == 0
        c.llama_synchronize(context)

    run(batches[:1])
    yield run
    c.llama_free(context)
    c.llama_model_free(weights)


def timed(work: Callable[[], object]) -> tuple[float, str, object]:
    """The seconds, the card's use, and the result."""
    with Meter() as meter:
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
    return seconds, "" if meter.use is None else f"{meter.use:.0%}", result


def compare(kind: str, on_gpu: bool, share: float, scratch: Path) -> float:
    """Prints a table, and returns our speed as a share of the bare loop's. Nobody's loading is timed."""
    model = models.converted(*MODELS[kind])
    texts, documents = paragraphs(Tokenizer(model), round(TOKENS[kind][not on_gpu] * share))
    tokens, runs = sum(map(len, documents)), {}
    with Client(gpus="0" if on_gpu else None) as client:
        step = client.score_dataset if kind == "score" else client.embed_dataset
        for name, some in {"warm": texts[: len(texts) // 10 + 1], "all": texts}.items():
            file = saved(scratch / f"{name}.jsonl", jsonl(some))
            client.tokenize_dataset(file, model=model, out=scratch / name).result()
        step(scratch / "warm", model=model, out=scratch / "warmed").result()
        runs["tokenmill"] = timed(lambda: step(scratch / "all", model=model, out=scratch / "out").result())
    with bare_loop(kind, model, documents, on_gpu) as loop:
        runs["a bare loop that reads no results"] = bare = timed(loop)
    # Most processors have no instructions for bf16, and PyTorch is then many times slower.
    place = {"device": "cuda"} if on_gpu else {"threads": usable_cores(), "dtype": "float32"}
    peer = pytorch(kind, str(models.original(MODELS[kind][0])), **place)
    peer(texts[:8], documents[:8])
    runs["transformers" if kind == "score" else "sentence-transformers"] = theirs = timed(
        lambda: peer(texts, documents)
    )

    ours, values = open_dataset(scratch / "out").column("loss" if kind == "score" else "embedding"), np.array(theirs[2])
    check_alike(kind, "PyTorch", ours, values)
    our_seconds = runs["tokenmill"][0]
    title = f"{kind}: {len(texts):,} documents, {tokens:,} tokens"
    header(title, "Tokens a second", "Ours as a multiple", "The card's use")
    for name, (seconds, use, _) in runs.items():
        row(name, f"{tokens / seconds:,.0f}", f"{seconds / our_seconds:.2f}", use)
    return bare[0] / our_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="only fetch the models and the corpus")
    parser.add_argument("--kind", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--share", type=float, default=1, help="of the usual number of tokens")
    args = parser.parse_args()
    if args.prepare:
        return prepare()
    if cards := card_names():
        os.environ["CUDA_VISIBLE_DEVICES"] = cards[0]
    shares = {}
    for kind in args.kind:
        with tempfile.TemporaryDirectory() as scratch:
            shares[kind] = compare(kind, bool(cards), args.share, Path(scratch))
    if not cards:
        print("\nNo GPU was found, so this was the CPU twin. It shows nothing about CUDA, or a card's speed.")
    elif slow := [kind for kind, share in shares.items() if share < FLOOR]:
        raise SystemExit(f"On {cards[0]}, {' and '.join(slow)} reached under {FLOOR:.0%} of the bare loop's speed.")


if __name__ == "__main__":
    main()
