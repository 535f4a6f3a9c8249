"""What every step gets from its base."""

from collections.abc import Iterator
from typing import Any

import pytest

from tests.support.datasets import Steps, begin, chat_row, contents, export, jsonl, saved, sentences, tokenize
from tests.support.reference import shipped_model
from tokenmill.errors import DatasetError, InputError, UsageError
from tokenmill.jobs import DecontaminateSpec, DedupSpec, ExportSpec, FilterSpec, MixSpec
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep


@pytest.fixture
def corpus(tmp_path):
    return saved(tmp_path / "corpus.jsonl", jsonl(sentences(40)))


@pytest.fixture
def source(corpus, tmp_path):
    tokenize(corpus, tmp_path / "source")
    return str(tmp_path / "source")


@pytest.mark.parametrize("kind", ["filter", "mix", "dedup", "decontaminate", "export"])
def test_a_finished_job_that_is_sent_again_has_its_totals_and_writes_nothing(kind, source, tmp_path):
    out, items = str(tmp_path / "out"), str(tmp_path / "items")
    tokenize(saved(tmp_path / "items.jsonl", jsonl(["one two three four five six seven eight nine ten"])), items)
    spec = {
        "filter": lambda: FilterSpec(sources=(source,), out=out, where="length > 9"),
        "mix": lambda: MixSpec(sources=(source,), out=out, tokens=200),
        "dedup": lambda: DedupSpec(sources=(source,), out=out),
        "decontaminate": lambda: DecontaminateSpec(sources=(source,), out=out, against=(items,)),
        "export": lambda: ExportSpec(source=source, out=out, format="raw"),
    }[kind]
    result, written = Steps(spec()).begin().complete(), contents(out)

    again = Steps(spec()).begin()

    assert len(again.work.done) == again.work.tasks
    assert (again.work.totals.documents, again.work.totals.tokens) == (result["documents"], result["tokens"])
    assert result["tokens"] > 0
    assert again.complete() == result
    assert contents(out) == written


class Probe(DerivedStep):
    def options(self) -> dict[str, Any]:
        self.learnt["size"] = self.context.tokenizer.vocabulary.size
        return {}

    def phases(self) -> Iterator[Phase]:
        yield self.noted("look", 1, needs="vocabulary")
        yield self.writing()

    def look(self, index: int) -> Counts:
        return self.write_note("look", index, Counts(tokens=self.context.tokenizer.vocabulary.size))

    def write(self, index: int) -> Counts:
        with pytest.raises(UsageError, match="needs a model"):
            _ = self.context.tokenizer
        return self.carry(index)

    def report(self) -> dict[str, Any]:
        return self.learnt


def test_only_the_claim_and_the_phases_that_ask_have_the_model(source, tmp_path):
    spec = FilterSpec(sources=(source,), out=str(tmp_path / "out"), where="true")
    context = Context(lambda: shipped_model("gpt-2"))
    outcome, counts = Probe.advance(spec, None, context), {}
    while isinstance(outcome, Phase):
        counts[outcome.name] = Probe.run(spec, outcome, 0, context)
        outcome = Probe.advance(spec, outcome, context)
    assert counts["look"].tokens == outcome["steps"][-1]["size"] == 50_257
    assert counts["write"].documents == 40


def test_an_input_is_refused_as_the_output_however_it_is_spelt(corpus, bucket):
    tokenize(corpus, f"{bucket}/a")
    before = contents(f"{bucket}/a")
    with pytest.raises(UsageError, match="is an input"):
        Steps(FilterSpec(sources=(f"{bucket}/a",), out=f"{bucket}//a", where="true", overwrite=True)).begin()
    assert contents(f"{bucket}/a") == before


def test_tokenize_finds_its_exports_place_taken_before_any_work(corpus, source, tmp_path):
    saved(tmp_path / "first/raw/train.bin", b"mine")
    with pytest.raises(DatasetError, match=r"train\.bin is damaged, or was not written by tokenmill"):
        begin(corpus, tmp_path / "first", format="raw")

    export(source, tmp_path / "second/raw", "raw")
    with pytest.raises(DatasetError, match="holds another export: its dataset differs"):
        begin(corpus, tmp_path / "second", format="raw", append_eos=True)
    assert not contents(tmp_path / "first", ".npy") and not contents(tmp_path / "second", ".npy")


def test_tokenize_and_its_export_have_one_plan_and_are_done_once(corpus, tmp_path):
    steps = begin(corpus, tmp_path / "out", format="raw")
    keys, result = steps.keys(), steps.complete()
    assert keys == dict.fromkeys(["tokenize", "write", "join"], result["plan"])

    times = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.*")}
    again = begin(corpus, tmp_path / "out", format="raw")
    assert (again.work.done, again.work.totals.tokens) == ([0], result["tokens"])
    assert again.advance()["export"] == result["export"]
    assert {path: path.stat().st_mtime_ns for path in times} == times


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["one two three", "four five six"], {"max_length": 2}, "2 longer than max_length=2"),
        (["one two three"], {"max_length": 2, "count": True}, "1 longer than max_length=2"),
        ([chat_row("Hi", "Ho")], {"chat": True, "max_length": 3, "overlong": "truncate"}, "1 left with nothing"),
        ([chat_row("Hi", "Ho") | {"label": False}], {"chat": True}, "1 labelled false"),
    ],
)
def test_a_job_that_drops_every_document_fails_and_gives_way_to_the_mended_one(rows, options, cause, corpus, tmp_path):
    with pytest.raises(InputError, match=f"Every document was dropped \\({cause}"):
        tokenize(saved(tmp_path / "rows.jsonl", jsonl(rows)), tmp_path / "out", "qwen2", **options)
    assert not (tmp_path / "out/manifest.json").exists()
    assert tokenize(corpus, tmp_path / "out", "qwen2")["documents"] == 40
