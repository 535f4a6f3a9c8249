"""Whole `tokenmill tokenize` runs beside other tokenizers. Prints Markdown tables; docs/performance.md has the method.

python -m bench.tokenizing [peers] [huggingface] [vocabularies] [workers] [--rounds 5] [--chart docs/speed.svg]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench import runs
from bench.chart import draw_chart
from bench.corpora import CORPORA, corpus
from bench.runs import header, row
from bench.tokenizer_json import write_tokenizer_json
from tokenmill.gguf import read_metadata, write_vocabulary
from tokenmill_worker.tokenizer.opening import open_model
from tools.llama_source import DOWNLOADS, vocabulary

MODELS = {"llama-bpe": "Llama 3", "qwen2": "Qwen 2", "gpt-2": "GPT-2", "llama-spm": "Llama 2"}
FAST_PEERS = ("gigatoken", "fastokens", "snaptokens", "tokenizers")
# llama.cpp needs minutes for a whole corpus, and has no cache to warm, so it gets a sample.
SAMPLE_BYTES = 4_000_000


def one_line(scratch: Path) -> Path:
    path = scratch / "line.jsonl"
    path.write_text('{"text": "The quick brown fox jumped over the lazy dog."}\n')
    return path


def able_peers(model: str) -> list[str]:
    """snaptokens refuses Llama 2's normalizer."""
    return [peer for peer in FAST_PEERS if (peer, model) != ("snaptokens", "llama-spm")]


def shown_speed(speed: float) -> str:
    return "" if not speed else f"{speed:.1f}" if speed < 10 else f"{speed:.0f}"


def steady_speeds(
    model: Path, source: Path, tokenizers: dict[str, Path], scratch: Path, rounds: int
) -> tuple[dict[str, float], dict[tuple[str, str], float]]:
    """MB/s, and each job's seconds, for tokenmill, the model's library and the peers, once their ids are compared."""
    sample = runs.sample(source, SAMPLE_BYTES, scratch / "sample.jsonl")
    ours = runs.tokenmill_ids(model, sample, scratch)
    library = "tokenizers" if model.suffix == ".json" else "llama.cpp"
    tokenizers = tokenizers | {library: model}
    for name, tokenizer in tokenizers.items():
        if differing := ours.differing_documents(runs.peer_ids(name, tokenizer, sample, scratch)):
            message = f"{model.name}, {source.name}: {name} differs on {differing} of {len(ours.lengths)} documents"
            if name == library:
                raise SystemExit(message)
            print(message, file=sys.stderr)

    inputs = {name: sample if name == "llama.cpp" else source for name in ("tokenmill", *tokenizers)}
    commands = {
        (name, size): runs.peer(name, tokenizers[name], path)
        if name in tokenizers
        else runs.tokenmill(model, path, scratch)
        for name, whole in inputs.items()
        for size, path in (("whole", whole), ("line", one_line(scratch)))
    }
    seconds = runs.in_turns(commands, rounds)
    speeds = {
        name: path.stat().st_size / 1e6 / (seconds[name, "whole"] - seconds[name, "line"])
        for name, path in inputs.items()
    }
    return speeds, seconds


def peers(args: argparse.Namespace, scratch: Path) -> None:
    header("Vocabulary", "Corpus", "tokenmill", *FAST_PEERS, "llama.cpp", "× fastest peer", "× llama.cpp")
    table, times, tools = {}, {}, ("tokenmill", *FAST_PEERS)
    for name in args.models or MODELS:
        write_tokenizer_json(vocabulary(name), config := scratch / "tokenizer.json")
        for kind in args.corpora:
            tokenizers = dict.fromkeys(able_peers(name), config)
            speeds, times[name, kind] = steady_speeds(vocabulary(name), corpus(kind), tokenizers, scratch, args.rounds)
            table[MODELS[name], kind] = {tool: speeds.get(tool, 0) for tool in (*tools, "llama.cpp")}
            ours, best = speeds["tokenmill"], max(speeds[peer] for peer in tokenizers)
            figures = map(shown_speed, table[MODELS[name], kind].values())
            row(MODELS[name], kind, *figures, f"{ours / best:.2f}", f"{ours / speeds['llama.cpp']:.0f}")

    def shown(seconds: dict[tuple[str, str], float], tool: str, size: str) -> str:
        return f"{seconds[tool, size]:.2f}" if (tool, size) in seconds else ""

    header("Whole job, seconds", "Corpus", *tools)
    for (name, kind), seconds in times.items():
        row(MODELS[name], kind, *(shown(seconds, tool, "whole") for tool in tools))
    header("One-line job, seconds", *tools, "llama.cpp")
    for name, seconds in {name: seconds for (name, _), seconds in times.items()}.items():
        row(MODELS[name], *(shown(seconds, tool, "line") for tool in (*tools, "llama.cpp")))
    if args.chart:
        draw_chart(table, args.chart)


def huggingface(args: argparse.Namespace, scratch: Path) -> None:
    """tokenmill gets the same tokenizer.json as the peers."""
    header("tokenizer.json", "Corpus", "tokenmill", *FAST_PEERS, "× fastest peer")
    for name in args.models or MODELS:
        write_tokenizer_json(vocabulary(name), config := scratch / "tokenizer.json")
        for kind in args.corpora:
            tokenizers = dict.fromkeys(able_peers(name), config)
            speeds, _ = steady_speeds(config, corpus(kind), tokenizers, scratch, args.rounds)
            ours, *theirs = figures = [speeds.get(tool, 0) for tool in ("tokenmill", *FAST_PEERS)]
            row(MODELS[name], kind, *map(shown_speed, figures), f"{ours / max(theirs):.2f}")


def for_datasets(model: Path, scratch: Path) -> Path:
    """A dataset refuses a vocabulary that is wrong as published, so its copy spells out what llama.cpp assumes."""
    if (flaw := open_model(str(model)).flaw()) is None:
        return model
    write_vocabulary(read_metadata(model), scratch / model.name, changes={flaw.key: flaw.current})
    return scratch / model.name


def vocabularies(args: argparse.Namespace, scratch: Path) -> None:
    header("Vocabulary", "tokenmill", "llama.cpp", "× llama.cpp")
    shipped = sorted(path.stem.removeprefix("ggml-vocab-") for path in vocabulary("gpt-2").parent.glob("*.gguf"))
    for name in args.models or shipped:
        speeds, _ = steady_speeds(for_datasets(vocabulary(name), scratch), corpus("prose"), {}, scratch, args.rounds)
        ours, theirs = speeds.values()
        row(name, f"{ours:.0f}", f"{theirs:.1f}", f"{ours / theirs:.0f}")


def workers(args: argparse.Namespace, scratch: Path) -> None:
    """Large jobs, so that there are shards enough to share."""
    header("Job", "MB", "One worker", "Two workers", "× one")
    for label, kinds in {"All corpora": args.corpora, "Linux's source": ["linux"]}.items():
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for kind in kinds:
            os.link(corpus(kind), folder / f"{kind}.jsonl")
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        inputs = {"whole": folder, "line": one_line(scratch)}
        commands = {
            (count, name): runs.tokenmill(vocabulary("llama-bpe"), path, scratch, count)
            for count in (1, 2)
            for name, path in inputs.items()
        }
        seconds = runs.in_turns(commands, args.rounds)
        one, two = (size / (seconds[count, "whole"] - seconds[count, "line"]) for count in (1, 2))
        row(label, f"{size:,.0f}", f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (peers, huggingface, vocabularies, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--models", nargs="+", help="names of llama.cpp's vocabularies")
    parser.add_argument("--corpora", nargs="+", default=list(CORPORA), choices=list(CORPORA))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    # Not the system's temporary folder, which may be in memory: the files must reach a disk.
    with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
        for name in args.parts or parts:
            parts[name](args, Path(scratch))


if __name__ == "__main__":
    main()
