"""Well-known models' files, beside the fastest peer for each. Prints Markdown, with a blank for a peer not timed.

python -m bench.models [batch] [dataset] [cores] [post] [--models qwen3 gemma3] [--rounds 1]
python -m bench.models release --baseline OLD/bin/tokenmill
"""

import argparse
import os
import pickle
import statistics
import sys
import tempfile
from functools import cache
from pathlib import Path

import orjson

from bench import runs
from bench.corpora import corpus
from bench.library import CALLS_SCRIPT
from bench.tokenizing import FAST_PEERS, one_line
from tests.support.real_tokenizers import real_tokenizer
from tools.llama_source import DOWNLOADS, vocabulary

MODELS = {
    "qwen3": "Qwen 3",
    "llama3_1": "Llama 3.1",
    "gptoss": "gpt-oss",
    "deepseek_v3": "DeepSeek V3",
    "gemma3": "Gemma 3",
    "tekken": "Tekken",
    "modernbert": "ModernBERT",
}
KINDS = ("prose", "code", "languages")
PEERS = (*FAST_PEERS, "tiktoken")
# Of each corpus: for comparing ids, and for a call in one process. A dataset is made of the whole corpus.
COMPARED_BYTES, CALLED_BYTES = 1_000_000, 50_000_000
# Only this many peers are timed for a model: those that were fastest while ids were compared.
CONTENDERS = 3


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.inputs, self.contenders, self.calls = map(cache, (self._inputs, self._contenders, self._calls))

    def batch(self) -> None:
        runs.header("`encode_batch` on one core, MB/s", "Corpus", "tokenmill", *PEERS, "× fastest peer")
        for model in self.args.models:
            for kind in self.args.corpora:
                show(model, kind, self.calls(model, "batch", kind, 1))

    def cores(self) -> None:
        cores = len(os.sched_getaffinity(0))
        runs.header(f"`encode_batch` on {cores} cores, MB/s", "Corpus", "tokenmill", *PEERS, "× fastest peer")
        for model in self.args.models:
            show(model, "prose", self.calls(model, "batch", "prose", cores))

    def post(self) -> None:
        runs.header("`encode` of a post, MB/s", "Corpus", "tokenmill", *PEERS, "× fastest peer")
        for model in self.args.models[:2]:
            show(model, "posts", self.calls(model, "encode", "posts", 1))

    def dataset(self) -> None:
        """Of the peers, the two with the fastest batches of that corpus."""
        runs.header("A dataset on one core, MB/s", "Corpus", "tokenmill", *PEERS, "× fastest peer")
        for model in self.args.models:
            file = real_tokenizer(model) / "tokenizer.json"
            ours = self._dataset_speeds({"tokenmill": runs.PROGRAM}, file)
            for kind in self.args.corpora:
                batches = self.calls(model, "batch", kind, 1)
                speeds = {"tokenmill": ours["tokenmill", kind]}
                for peer in sorted(batches.keys() & FAST_PEERS, key=batches.__getitem__)[-2:]:
                    seconds = [float(runs.peer(peer, file, corpus(kind)).output()) for _ in range(self.args.rounds)]
                    speeds[peer] = corpus(kind).stat().st_size / 1e6 / statistics.median(seconds)
                show(model, kind, speeds)

    def release(self) -> None:
        programs, model = {"now": runs.PROGRAM, "before": self.args.baseline}, vocabulary("llama-bpe")
        ids = [runs.tokenmill_ids(model, self._compared_file(), self.scratch, each) for each in programs.values()]
        if ids[0].differing_documents(ids[1]):
            raise SystemExit("The two releases give different ids.")
        speeds = self._dataset_speeds(programs, model)
        runs.header("A dataset from Llama 3's GGUF, MB/s", "tokenmill", "The baseline", "× the baseline")
        for kind in self.args.corpora:
            now, before = speeds["now", kind], speeds["before", kind]
            runs.row(kind, f"{now:.0f}", f"{before:.0f}", f"{now / before:.2f}")

    def _dataset_speeds(self, programs: dict[str, Path], model: Path) -> dict[tuple[str, str], float]:
        """MB of JSONL a second, less the time of a job of one line. A difference is noisy, so it gets three rounds."""
        sources = {kind: corpus(kind) for kind in self.args.corpora} | {"line": one_line(self.scratch)}
        commands = {
            (name, kind): runs.tokenmill(model, path, self.scratch, program=program)
            for name, program in programs.items()
            for kind, path in sources.items()
        }
        for name in programs:
            commands[name, "line"].run()  # A model's first job also certifies it.
        seconds = runs.in_turns(commands, max(3, self.args.rounds))
        return {
            (name, kind): sources[kind].stat().st_size / 1e6 / (seconds[name, kind] - seconds[name, "line"])
            for name, kind in commands
            if kind != "line"
        }

    def _calls(self, model: str, work: str, kind: str, cores: int) -> dict[str, float]:
        """MB of text a second for tokenmill and each contender, each time in a fresh process."""
        path, size = self.inputs(corpus(kind), CALLED_BYTES)
        commands = {library: call(library, model, work, cores) for library in self.contenders(model)}
        turns = [{name: float(each.output(path)) for name, each in commands.items()} for _ in range(self.args.rounds)]
        return {name: size / 1e6 / statistics.median(turn[name] for turn in turns) for name in commands}

    def _contenders(self, model: str) -> list[str]:
        """tokenmill, once it has given the ids of the model's library, and the peers that may be the fastest."""
        path, _ = self.inputs(self._compared_file(), 10**9)
        seconds, ids = {}, {}
        for library in ("tokenmill", *PEERS):
            try:
                seconds[library] = float(call(library, model, "batch", 1).output(path, self.scratch / "ids"))
            except RuntimeError as error:
                if library in ("tokenmill", "tokenizers"):
                    raise
                print(f"{model}: {library} cannot run it: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
            else:
                ids[library] = pickle.loads((self.scratch / "ids").read_bytes())
        for library, rows in ids.items():
            if differing := sum(a != b for a, b in zip(rows, ids["tokenizers"], strict=True)):
                message = f"{model}: {library} differs from tokenizers on {differing} of {len(rows)} documents"
                if library == "tokenmill":
                    raise SystemExit(message)
                print(message, file=sys.stderr)
        del seconds["tokenmill"]
        return ["tokenmill", *sorted(seconds, key=seconds.__getitem__)[:CONTENDERS]]

    def _compared_file(self) -> Path:
        if not (path := self.scratch / "compared.jsonl").exists():
            samples = (runs.sample(corpus(kind), COMPARED_BYTES, self.scratch / "sample.jsonl") for kind in KINDS)
            path.write_bytes(b"".join(sample.read_bytes() for sample in samples))
        return path

    def _inputs(self, source: Path, size: int) -> tuple[Path, int]:
        """A pickle of about `size` bytes of texts, and how many bytes they have."""
        with runs.sample(source, size, self.scratch / "sample.jsonl").open("rb") as lines:
            texts = [orjson.loads(line)["text"] for line in lines]
        (path := self.scratch / f"{source.stem}.pickle").write_bytes(pickle.dumps(texts))
        return path, sum(len(text.encode()) for text in texts)


def call(library: str, model: str, work: str, cores: int) -> runs.Command:
    file = real_tokenizer(model) / "tokenizer.json"
    return runs.Command([sys.executable, "-P", CALLS_SCRIPT, library, file, work], cores)


def show(model: str, kind: str, speeds: dict[str, float]) -> None:
    best = max(speeds.get(peer, 0) for peer in PEERS)
    figures = (f"{speeds[name]:.0f}" if name in speeds else "" for name in ("tokenmill", *PEERS))
    runs.row(MODELS[model], kind, *figures, f"{speeds['tokenmill'] / best:.2f}")


def main() -> None:
    usual = ["batch", "dataset", "cores", "post"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(usual)}, which are the default, and release")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--corpora", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--baseline", type=Path, help="an earlier release's `tokenmill` program")
    args = parser.parse_args()
    if "release" in args.parts and not args.baseline:
        parser.error("release needs --baseline")
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    # Not the system's temporary folder, which may be in memory: the files must reach a disk.
    with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.parts or usual:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
