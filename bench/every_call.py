"""Every public call of `Tokenizer`, and `accelerate`, beside the peers that have such a call. Prints Markdown.

    python -m bench.every_call [calls] [offsets] [tiktoken] [accelerate] [--rounds 3]

Each library gets a fresh process on one core. Results are compared first, and a peer that differs is left out.
`calls` and `offsets` repeat their inputs, so they show a call's own cost, with the words cached. `tiktoken` and
`accelerate` time one pass over new text. transformers and tokenizers 0.23 come from .venv-extended.
`offsets` runs tokenmill with both versions of tokenizers, and the slower counts.
"""

import argparse
import base64
import json
import os
import pickle
import random
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import orjson
from huggingface_hub import snapshot_download

from bench import runs
from bench.corpora import corpus
from bench.every_call_peers import EXTENDED, GROUPS, ON_OLD, UNCOMPARED
from tests.support.real_tokenizers import real_tokenizer
from tests.support.tiktoken_files import tiktoken_cache
from tokenmill import Tokenizer

SCRIPT = Path(__file__).with_name("every_call_peers.py")
EXTENDED_PYTHON = Path(__file__).parents[1] / ".venv-extended" / "bin" / "python"
# Each group's tables, with their titles and models.
TABLES = {
    "calls": {"Llama 3.1, µs a call": "llama3_1"},
    "offsets": {"Flan-T5, µs a call": "flan_t5", "XLM-R, µs a call": "FacebookAI/xlm-roberta-base"},
    "tiktoken": {"o200k_base, MB/s": None},
    "accelerate": {"Qwen 3 in transformers, MB/s": "qwen3"},
}


def texts_of(kind: str, size: int, scratch: Path) -> list[str]:
    with runs.sample(corpus(kind), size, scratch / "sample.jsonl").open("rb") as lines:
        return [orjson.loads(line)["text"] for line in lines]


def inputs_of(group: str, folder: Path, scratch: Path) -> dict[str, list]:
    if group == "tiktoken":
        return {"languages": texts_of("languages", 6_000_000, scratch)}
    if group == "accelerate":
        return {kind: texts_of(kind, 3_000_000, scratch) for kind in ("prose", "posts")}
    tokenizer = Tokenizer(folder)
    posts = texts_of("posts", 400_000, scratch)[:1000]
    pages = [text[:20_000] for text in texts_of("prose", 1_000_000, scratch)[:20]]
    post_ids, page_ids = ([tokenizer.encode(text, add_special=False) for text in texts] for texts in (posts, pages))
    ids = [token for row in post_ids[:200] for token in row]
    words = [piece.decode() for piece in map(tokenizer.piece, ids) if piece.isalpha()]
    encoded = [base64.b64encode(random.Random(0).randbytes(75_000)).decode()]
    return {
        "posts": posts,
        "pages": pages,
        "post ids": post_ids,
        "page ids": page_ids,
        "ids": ids,
        "words": words,
        "base64": encoded,
    }


def folder_of(model: str) -> Path:
    if "/" not in model:
        return real_tokenizer(model)
    return Path(snapshot_download(model, allow_patterns=["tokenizer.json", "tokenizer_config.json", "config.json"]))


def measure(group: str, title: str, folder: Path, scratch: Path, rounds: int) -> None:
    (scratch / "inputs").write_bytes(pickle.dumps(inputs_of(group, folder, scratch)))
    packages = Path(find_spec("gigatoken").origin).parents[1]

    def run(library: str) -> dict[str, dict]:
        python = EXTENDED_PYTHON if library in EXTENDED or group == "accelerate" else sys.executable
        command = runs.Command([python, "-P", SCRIPT, group, library, folder, scratch / "inputs", packages])
        return json.loads(command.output().splitlines()[-1])

    # The groups that repeat their inputs take a median within their process.
    turns = [{library: run(library) for library in GROUPS[group]} for _ in range(rounds if group == "tiktoken" else 1)]
    runs.header(title, *GROUPS[group], "× fastest peer")
    for call, ours in turns[0]["tokenmill"].items():
        others = {library: calls[call] for library, calls in turns[0].items() if call in calls}
        agreeing = [library for library, it in others.items() if it["hash"] == ours["hash"] or call in UNCOMPARED]
        if not set(agreeing) - {"tokenmill", ON_OLD}:
            raise SystemExit(f"{call}: no other library gives tokenmill's results.")
        seconds = {library: statistics.median(turn[library][call]["seconds"] for turn in turns) for library in agreeing}
        cells = dict.fromkeys(GROUPS[group], "") | dict.fromkeys(others, "differs")
        for library, each in seconds.items():
            cells[library] = f"{ours['bytes'] / each / 1e6:.1f}" if "bytes" in ours else f"{each * 1e6:.2f}"
        own = max(seconds.pop("tokenmill"), seconds.pop(ON_OLD, 0))
        runs.row(call, *cells.values(), f"{min(seconds.values()) / own:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["TIKTOKEN_CACHE_DIR"] = str(tiktoken_cache())
    with tempfile.TemporaryDirectory() as scratch:
        for group in args.groups or GROUPS:
            for title, model in TABLES[group].items():
                measure(group, title, folder_of(model) if model else Path(scratch), Path(scratch), args.rounds)


if __name__ == "__main__":
    main()
