"""Speed and peak memory of whole `tokenmill tokenize` runs for each input format. Prints Markdown tables.

python -m bench.inputs [speed] [memory] [--rounds 7] [--only NAME...]
"""

import argparse
import bz2
import gzip
import lzma
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import orjson
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64

from bench import runs
from bench.corpora import corpus
from tests.support.inputs import Rows, as_arrow, as_csv, as_jsonl, as_parquet
from tokenmill import layout
from tokenmill_worker.readers.compression import compression_of, decompress
from tools.llama_source import vocabulary

PLAIN = "a.jsonl"
FORMATS: dict[str, Callable[[Rows], bytes]] = {
    PLAIN: as_jsonl,
    "snappy.parquet": lambda rows: as_parquet(rows, row_group_size=1000),
    "zstd.parquet": lambda rows: as_parquet(rows, row_group_size=1000, compression="zstd"),
    "a.arrow": lambda rows: as_arrow(rows, stream=True, batch_rows=1000),
    "a.json": orjson.dumps,
    "a.csv": as_csv,
    "a.jsonl.gz": lambda rows: gzip.compress(as_jsonl(rows), 6),
    "a.jsonl.zst": lambda rows: pa.Codec("zstd", 3).compress(as_jsonl(rows), asbytes=True),
    "a.jsonl.xz": lambda rows: lzma.compress(as_jsonl(rows), preset=1),
    "a.jsonl.bz2": lambda rows: bz2.compress(as_jsonl(rows)),
}


def load(name: str) -> Rows:
    with corpus(name).open("rb") as lines:
        return [{"text": orjson.loads(line)["text"]} for line in lines]


def ids_hash(command: runs.Command) -> str:
    command.run()
    digest = xxh3_64()
    for path in sorted(command.out.glob(f"{layout.PARTS_FOLDER}/*{layout.TOKENS}")):
        digest.update(path.read_bytes()[layout.NPY_HEADER_SIZE :])
    return digest.hexdigest()


def seconds_to_decompress(path: Path) -> float:
    start = time.perf_counter()
    with path.open("rb") as file:
        for _ in decompress(file, compression_of(path.name), path.name):
            pass
    return time.perf_counter() - start


def speed(args: argparse.Namespace, scratch: Path) -> None:
    """Steady speed: a file's time less that of one record in the same format, per megabyte of the plain JSONL."""
    rows, model = load(args.corpus), vocabulary("llama-bpe")
    names = [name for name in FORMATS if name == PLAIN or not args.only or name in args.only]
    commands = {}
    for name in names:
        for prefix, some in (("", rows), ("one-", rows[:1])):
            (scratch / f"{prefix}{name}").write_bytes(FORMATS[name](some))
            commands[prefix + name] = runs.tokenmill(model, scratch / f"{prefix}{name}", scratch)
    if len({ids_hash(commands[name]) for name in names}) > 1:
        raise SystemExit("The formats gave different ids.")
    seconds = runs.in_turns(
        {(key, cores): replace(command, cores=cores) for key, command in commands.items() for cores in (1, 2)},
        args.rounds,
    )
    steady, spare = ({name: seconds[name, n] - seconds[f"one-{name}", n] for name in names} for n in (1, 2))
    megabytes = (scratch / PLAIN).stat().st_size / 1e6
    runs.header(
        "Input",
        "MB/s",
        "Of plain JSONL",
        "Of decompressing plus plain JSONL",
        "With a spare core",
        "Of plain JSONL",
    )
    for name in names:
        allowed = ""
        if compression_of(name):
            alone = min(seconds_to_decompress(scratch / name) for _ in range(2))
            allowed = f"{(alone + steady[PLAIN]) / steady[name]:.0%}"
        one, two = ((f"{megabytes / its[name]:.0f}", f"{its[PLAIN] / its[name]:.0%}") for its in (steady, spare))
        runs.row(name, *one, allowed, *two)


def repeated(data: bytes, folder: Path, size: float) -> Path:
    member, path = gzip.compress(data, 1), folder / "a.jsonl.gz"
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(member)
    return path


def gzip_file(folder: Path, share: float) -> Path:
    return repeated(corpus("prose").read_bytes(), folder, 2e9 * share)


def kept_pages(folder: Path, share: float) -> Path:
    rows = [{"text": row["text"][:100], "page": row["text"]} for row in load("prose")[:5000]]
    return repeated(as_jsonl(rows), folder, 1e9 * share)


def row_group(folder: Path, share: float) -> Path:
    texts, path = pa.array([row["text"] for row in load("prose")]), folder / "a.parquet"
    column = pa.chunked_array([texts] * round(2e9 * share / texts.nbytes))
    pq.write_table(pa.table({"text": column}), path, row_group_size=len(column), use_dictionary=False)
    return path


def tiny_files(folder: Path, share: float) -> Path:
    for number, row in enumerate(islice(cycle(load("posts")), int(500_000 * share))):
        (folder / f"{number:06}.txt").write_bytes(row["text"].encode())
    return folder


LARGE_INPUTS = {
    "gzip": ("One gzip file of 2 GB", gzip_file),
    "kept": ("One gzip file of 1 GB, with `--keep` of a 4 kB column", kept_pages, "--keep", "page"),
    "group": ("One Parquet row group of 2 GB of text", row_group),
    "files": ("500,000 tiny files in one folder", tiny_files),
}


def resident_sizes(process: subprocess.Popen[bytes]) -> Iterator[int]:
    while process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            yield from (each.memory_info().rss for each in (parent, *parent.children(recursive=True)))
        time.sleep(0.02)


def memory(args: argparse.Namespace, scratch: Path) -> None:
    runs.header("Input", "Peak MB, a tenth of it", "Peak MB", "Seconds")
    for name in args.only or LARGE_INPUTS:
        label, make, *flags = LARGE_INPUTS[name]
        peaks = []
        for share in (0.1, 1):
            (folder := scratch / "large").mkdir()
            command = runs.tokenmill(vocabulary("llama-bpe"), make(folder, share), folder / ".run")
            start = time.perf_counter()
            with subprocess.Popen(
                [*command.words, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                peaks.append(max(resident_sizes(process)) / 1e6)
            seconds = time.perf_counter() - start
            if process.returncode:
                raise SystemExit(f"{' '.join(map(str, command.words))} failed.")
            shutil.rmtree(folder)
        runs.row(label, *(f"{figure:.0f}" for figure in (*peaks, seconds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "memory"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--corpus", default="prose")
    parser.add_argument("--only", nargs="+", choices=[*FORMATS, *LARGE_INPUTS], help="some rows of one part")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts:
            {"speed": speed, "memory": memory}[part](args, Path(scratch))


if __name__ == "__main__":
    main()
