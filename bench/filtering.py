"""`filter`'s rules and a search on one core: `python -m bench.filtering`, in the extended environment.

Each time is that of a whole command, less the same command's time on one line.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import orjson

from bench import runs
from bench.corpora import corpus
from bench.curating import Bench
from tokenmill import open_dataset
from tools.llama_source import DOWNLOADS

DATATROVE_BYTES = 4_000_000
PHRASE = "is no longer supported"
RULES = ("--language", "en", "--rules", "gopher,fineweb")
SEARCHES = (f"text LIKE '%{PHRASE}%'", f"text ILIKE '%{PHRASE}%'")


def datatrove(path: Path) -> None:
    """Its three filters alone, in FineWeb's order. It identifies no language, and writes nothing."""
    from datatrove.data import Document
    from datatrove.pipeline.filters import FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter

    filters = [GopherRepetitionFilter(), GopherQualityFilter(), FineWebQualityFilter()]
    with path.open("rb") as lines:
        for line in lines:
            document = Document(orjson.loads(line)["text"], "")
            all(each.filter(document) is True for each in filters)


def rules(bench: Bench) -> list[str]:
    # A filter that leaves nothing fails, so the smallest run is on one document that passes.
    passing = bench.scratch / "passing.jsonl"
    bench.step("filter", bench.source, *RULES).run()
    kept = open_dataset(bench.scratch / f"{bench.source.stem}-filter")
    passing.write_bytes(orjson.dumps({"text": kept.text(0)}))
    bench.tokenize(passing).run()

    sample = runs.sample(bench.source, DATATROVE_BYTES, bench.scratch / "sample.jsonl")
    peer = [sys.executable, "-m", "bench.filtering", "--datatrove"]
    commands = [bench.step("filter", path, *RULES) for path in (bench.source, passing)]
    commands += [runs.Command([*peer, path]) for path in (sample, passing)]
    ours, our_start, theirs, their_start = runs.in_turns(dict(enumerate(commands)), bench.rounds).values()
    our_speed, their_speed = bench.size / (ours - our_start), sample.stat().st_size / 1e6 / (theirs - their_start)
    return [f"{our_speed:.1f}", f"{their_speed:.2f}", f"{our_speed / their_speed:.0f}", bench.removed("filter")]


def search(bench: Bench) -> list[str]:
    def query(path: Path, condition: str) -> runs.Command:
        sql = f"SELECT count(*) FROM documents WHERE {condition}"
        return runs.Command([Path(sys.executable).with_name("tokenmill"), "query", bench.dataset(path), "--sql", sql])

    with bench.source.open("rb") as lines:
        hits = sum(PHRASE in orjson.loads(line)["text"] for line in lines)
    if orjson.loads(query(bench.source, SEARCHES[0]).output("--json")) != [{"count_star()": hits}]:
        raise RuntimeError(f"The search does not find the {hits:,} documents that hold the phrase.")

    commands = {}
    for path in (bench.source, bench.line):
        commands["tokenize", path] = bench.tokenize(path)
        commands |= {(condition, path): query(path, condition) for condition in SEARCHES}
    times = runs.in_turns(commands, bench.rounds)
    tokenize, *searches = (times[name, bench.source] - times[name, bench.line] for name in ("tokenize", *SEARCHES))
    return [f"{tokenize:.2f}", *(f"{seconds:.2f} ({seconds / tokenize:.1f}×)" for seconds in searches)]


TABLES = {
    rules: ("filter by language and rules, MB/s", "datatrove's three filters", "× datatrove", "Removed"),
    search: ("tokenize, seconds", "A search with LIKE", "With ILIKE"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", default=["prose"], help="names, or JSONL files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--datatrove", type=Path, help="only run its filters on this file")
    args = parser.parse_args()
    if args.datatrove:
        datatrove(args.datatrove)
        return
    for table, headings in TABLES.items():
        runs.header("Corpus", "MB", *headings)
        for name in args.corpora:
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
                source = Path(name) if name.endswith(".jsonl") else corpus(name)
                bench = Bench(source, Path(folder), args.rounds)
                runs.row(source.stem, f"{bench.size:.0f}", *table(bench))


if __name__ == "__main__":
    main()
