"""Reading Llama 3's metadata, beside the gguf package: `python -m bench.metadata`. Each run is a new process."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tokenmill.gguf import Tensor, read_metadata
from tokenmill.gguf.writer import encode_header
from tools.llama_source import vocabulary

# The clock leaves out the imports. For the gguf package it also leaves out making Python objects of what it read.
TIMED = """
import json, sys, time
{imports}
start = time.perf_counter()
{read}
seconds = time.perf_counter() - start
print(json.dumps([seconds, {values}]))
"""
PACKAGE = TIMED.format(
    imports="from gguf import GGUFReader",
    read="fields = GGUFReader(sys.argv[1]).fields",
    values="{key: field.contents() for key, field in fields.items() if not key.startswith('GGUF.')}",
)
OURS = "from tokenmill import read_metadata"
WHOLE = TIMED.format(imports=OURS, read="values = dict(read_metadata(sys.argv[1]))", values="values")
KEYS = TIMED.format(imports=OURS, read="keys = list(read_metadata(sys.argv[1]))", values="keys")


def in_process(program: str, path: Path, runs: int) -> tuple[float, object]:
    results = [json.loads(subprocess.check_output([sys.executable, "-c", program, path])) for _ in range(runs)]
    return min(seconds for seconds, _ in results), results[0][1]


def command(path: Path, runs: int) -> tuple[float, float, object]:
    """Seconds, peak megabytes and values of `tokenmill metadata --json`."""
    # A child's peak memory starts at its parent's, so a small process stands between.
    watcher = "import os, resource as r, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]); "
    watcher += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    arguments = [shutil.which("tokenmill", path=Path(sys.executable).parent) or "", "metadata", "--json", path]
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        output = subprocess.check_output(arguments)
        times.append(time.perf_counter() - start)
    peak = int(subprocess.run([sys.executable, "-c", watcher, *arguments], capture_output=True, check=True).stderr)
    return min(times), peak / (1e6 if sys.platform == "darwin" else 1e3), json.loads(output)["metadata"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each tokenmill row; the best counts")
    runs = parser.parse_args().runs
    path = vocabulary("llama-bpe")
    baseline, expected = in_process(PACKAGE, path, 1)
    print(f"{'gguf package, GGUFReader':<42}{baseline:7.3f} s")

    def show(name: str, seconds: float, same: bool, memory: str = "") -> None:
        if not same:
            raise SystemExit(f"{name}: the values differ from the gguf package's.")
        print(f"{name:<42}{seconds:7.3f} s {baseline / seconds:5.0f}x {memory}")

    seconds, values = in_process(WHOLE, path, runs)
    show("read_metadata, every value", seconds, values == expected)
    seconds, keys = in_process(KEYS, path, runs)
    show("read_metadata, arrays left as stored", seconds, keys == list(expected))

    with tempfile.TemporaryDirectory() as folder:
        large, metadata = Path(folder, "large.gguf"), read_metadata(path)
        tensors = [Tensor(f"blk.{index}.weight", (10_000, 5_000), "F16", index * 10**8) for index in range(400)]
        large.write_bytes(encode_header(metadata.stored, metadata.types, tensors=tensors))
        for name, size in (("a header alone", large.stat().st_size), ("sparse 40 GB model", 40_100_000_000)):
            os.truncate(large, size)
            seconds, peak, values = command(large, runs)
            show(f"metadata --json, {name}", seconds, values == expected, f"{peak:4.0f} MB")


if __name__ == "__main__":
    main()
