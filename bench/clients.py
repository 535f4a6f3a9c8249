"""Local `Client` and `AsyncClient`, and `open_dataset`: `python -m bench.clients`. No text is given twice."""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import orjson

from bench.corpora import corpus
from bench.runs import header, row
from tokenmill import AsyncClient, Client, Tokenizer, open_dataset
from tools.llama_source import vocabulary

MODEL = vocabulary("llama-bpe")
ROUNDS, POSTS, BATCH_DOCUMENTS, READS = 5, 2000, 1000, 100_000


def texts(name: str, count: int) -> list[list[str]]:
    """`count` of them for each round."""
    with corpus(name).open("rb") as lines:
        return [[orjson.loads(line)["text"] for line in islice(lines, count)] for _ in range(ROUNDS)]


def timed(call: Callable[..., object], *arguments: object) -> tuple[float, object]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def median_seconds(call: Callable[..., object], rounds: Sequence[list], unit: Callable[[list], float]) -> float:
    return statistics.median(timed(call, inputs)[0] / unit(inputs) for inputs in rounds)


def megabytes(batch: list[str]) -> float:
    return sum(len(text.encode()) for text in batch) / 1e6


def measure(name: str, together: Callable[..., list]) -> None:
    """`together` submits a job for each list of documents, and then waits for them all."""
    posts, prose = texts("posts", 2 * POSTS), texts("prose", 4 * BATCH_DOCUMENTS)
    sample = texts("mixed", 20)[0]
    if together([sample])[0].ids(19) != Tokenizer(MODEL).encode(sample[19]):
        raise SystemExit(f"{name} gives other ids than Tokenizer.")

    def batches(batch: list[str], **options: bool) -> None:
        for start in range(0, len(batch), BATCH_DOCUMENTS):
            together([batch[start : start + BATCH_DOCUMENTS]], **options)

    single = median_seconds(lambda some: [together([[text]]) for text in some], [each[:POSTS] for each in posts], len)
    many = median_seconds(lambda some: together([[text] for text in some]), [each[POSTS:] for each in posts], len)
    pieces = median_seconds(batches, [each[::2] for each in prose], megabytes)
    bare = median_seconds(lambda some: batches(some, pieces=False), [each[1::2] for each in prose], megabytes)
    row(f"`{name}`", f"{single * 1e6:.0f}", f"{many * 1e6:.0f}", f"{1 / pieces:.0f}", f"{1 / bare:.0f}")


def clients() -> None:
    header("", "A post, µs", "Of many at once, µs", "Prose, MB/s", "With `pieces=False`")
    with Client(workers=1) as client:

        def together(lists: list[list[str]], **options: bool) -> list:
            return [job.result() for job in [client.tokenize(each, model=MODEL, **options) for each in lists]]

        measure("Client", together)

    async def one(documents: list[str], **options: bool) -> object:
        return await (await waiting.tokenize(documents, model=MODEL, **options)).result()

    async def gathered(lists: list[list[str]], **options: bool) -> list:
        return await asyncio.gather(*(one(each, **options) for each in lists))

    loop, waiting = asyncio.new_event_loop(), AsyncClient(workers=1)
    measure("AsyncClient", lambda lists, **options: loop.run_until_complete(gathered(lists, **options)))
    loop.run_until_complete(waiting.close())


def reading(folder: Path) -> None:
    with Client() as client:
        client.tokenize_dataset([corpus("posts")], model=MODEL, out=folder).result()
    opening, dataset = timed(open_dataset, folder)
    windows, chance = dataset.windows(1024), random.Random(0)
    header("`open_dataset`, ms", "Each document in order, µs", "One at random, µs", "A window of 1,024 at random, µs")
    seconds = [median_seconds(lambda each: sum(map(len, each)), [dataset] * ROUNDS, len)]
    for rows in (dataset, windows):
        rounds = [chance.choices(range(len(rows)), k=READS) for _ in range(ROUNDS)]
        seconds.append(median_seconds(lambda places, rows=rows: sum(len(rows[at]) for at in places), rounds, len))
    row(f"{opening * 1e3:.1f}", *(f"{each * 1e6:.1f}" for each in seconds))


if __name__ == "__main__":
    clients()
    with tempfile.TemporaryDirectory() as scratch:
        reading(Path(scratch, "posts"))
