"""`tokenmill.Tokenizer` beside other libraries, on one core. Prints Markdown; docs/performance.md has the method.

python -m bench.library [encode] [cold] [prose] [languages] [decode] [start] [--rounds 5]
"""

import argparse
import pickle
import statistics
import sys
import tempfile
from pathlib import Path

import orjson

from bench import runs
from bench.calls import LIBRARIES
from bench.corpora import corpus
from bench.tokenizer_json import write_tokenizer_json
from tokenmill import Tokenizer
from tools.llama_source import vocabulary

CALLS_SCRIPT = Path(__file__).with_name("calls.py")
MODEL = vocabulary("llama-bpe")
COMPARED_DOCUMENTS = 1000
# The label, the work, the corpus, and the most bytes of it.
ROWS = {
    "encode": ("`encode` of a post, µs", "encode", "posts", 10**9),
    "cold": ("The same, over every sixth post", "encode", "posts", 12_000_000),
    "prose": ("`encode_batch` of prose, MB/s", "batch", "prose", 10**9),
    "languages": ("`encode_batch` of many languages, MB/s", "batch", "languages", 10**9),
    "decode": ("`decode` of a document, MB/s", "decode", "prose", 12_000_000),
    "start": ("Import, load and one `encode`, seconds", "start", "posts", 1000),
}


def measure(name: str, paths: dict[str, Path], scratch: Path, rounds: int) -> None:
    label, work, kind, size = ROWS[name]
    with runs.sample(corpus(kind), size, scratch / "sample.jsonl").open("rb") as lines:
        texts = [orjson.loads(line)["text"] for line in lines]
    inputs: list[object] = list(texts)
    if work == "decode":
        inputs = [ids.tolist() for ids in Tokenizer(MODEL).encode_batch(texts, add_special=False)]
    (scratch / "all").write_bytes(pickle.dumps(inputs))
    (scratch / "some").write_bytes(pickle.dumps(inputs[:: 1 + len(inputs) // COMPARED_DOCUMENTS]))

    def run(library: str, *files: Path) -> float:
        return float(runs.Command([sys.executable, "-P", CALLS_SCRIPT, library, paths[library], work]).output(*files))

    results = {}
    for library in paths:
        run(library, scratch / "some", scratch / "results")
        results[library] = pickle.loads((scratch / "results").read_bytes())
        if differing := sum(a != b for a, b in zip(results["tokenmill"], results[library], strict=True)):
            print(f"{label}: {library} differs on {differing} of {len(results[library])} documents", file=sys.stderr)
    if results["tokenmill"] not in list(results.values())[1:]:
        raise SystemExit(f"{label}: no other library gives tokenmill's results.")

    turns = [{library: run(library, scratch / "all") for library in paths} for _ in range(rounds)]
    ours, *theirs = seconds = [statistics.median(turn[library] for turn in turns) for library in paths]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    figures = {"start": lambda s: f"{s:.3f}", "encode": lambda s: f"{s / len(texts) * 1e6:.2f}"}
    runs.row(label, *map(figures.get(work, lambda s: f"{megabytes / s:.0f}"), seconds), f"{min(theirs) / ours:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--peers", nargs="+", default=list(LIBRARIES)[1:], choices=list(LIBRARIES)[1:])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_tokenizer_json(MODEL, config := Path(scratch, "tokenizer.json"))
        paths = {"tokenmill": MODEL} | dict.fromkeys(args.peers, config)
        runs.header("Work", *paths, "× fastest peer")
        for name in args.rows or ROWS:
            measure(name, paths, Path(scratch), args.rounds)


if __name__ == "__main__":
    main()
