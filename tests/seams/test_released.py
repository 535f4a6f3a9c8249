"""Datasets and exports that release 0.2.0 wrote, held to the same models as today's."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from tests import ROOT
from tests.seams import checks, exports
from tests.seams.model import Dataset, Files, Job
from tests.seams.pipeline import Pipeline
from tests.seams.rig import Rig, command
from tests.seams.steps import STEPS
from tests.support.datasets import contents
from tokenmill import open_dataset

DATA = ROOT / "tests/data/release-0.2.0"
DATASETS = ["text", "chats", "chunks", "uncased", "curated", "embedded-chunks"]
EXPORTS = {
    **{name: ("text", {}) for name in ("megatron", "datatrove", "llmc", "raw")},
    "parquet": ("text", {"shuffle": 1, "split": 0.4}),
    "npy": ("chats", {"pack": 200}),
}


def files(name: str) -> Files:
    lines = enumerate((DATA / name).read_text().splitlines(), 1)
    return Files("", {(f"/tmp/example/{name}", number): json.loads(line) for number, line in lines}, "chat" in name, [])


@pytest.fixture(scope="module")
def released(rig: Rig) -> dict[str, Dataset]:
    """What the commands of `write.sh` must have written. The folders are copies, where the fleet may read them."""
    decoder, encoder = rig.vocabularies["decoder"], rig.vocabularies["encoder"]

    def model(step: str, source: Files | Dataset, written: list | None = None, **options: object) -> Dataset:
        return STEPS[step].model(Job(step, [source], options), lambda: written)

    texts, reading = files("texts.jsonl"), {"max_rejects": 1, "keep": ["id"]}
    text = model("tokenize", texts, model=decoder, max_rejects=1, keep=["id", "score", "meta"])
    chunks = model("tokenize", texts, model=decoder, max_length=40, overlong="split", **reading)
    long = model("filter", text, where="length > 12")
    scored = model("score", long, checks.read_documents(DATA / "curated"), model=decoder)
    uncased = model("tokenize", texts, model=encoder, **reading)
    spelled = zip(uncased.documents, checks.read_documents(DATA / "uncased"), strict=True)
    uncased = replace(uncased, documents=[replace(each, text=old.text) for each, old in spelled], has_text=False)
    datasets = {
        "text": text,
        "chats": model("tokenize", files("chats.jsonl"), model=decoder, keep=["id"]),
        "chunks": replace(chunks, documents=[replace(each, record=None) for each in chunks.documents]),
        "uncased": uncased,
        "curated": replace(scored, removed=long.removed),
        # That release cut these between ids, which no model does any more.
        "embedded-chunks": replace(
            uncased,
            documents=checks.read_documents(DATA / "embedded-chunks"),
            columns=["id", "embedding", "chunk"],
            origins={"embedding": "older"},
            rejected=[],
        ),
    }
    folder = shutil.copytree(DATA, rig.folder / "released")
    return {name: replace(dataset, folder=str(folder / name), knows_json=False) for name, dataset in datasets.items()}


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_opens_whole(released: dict[str, Dataset], name: str) -> None:
    checks.check_totals(released[name], open_dataset(released[name].folder).manifest)
    checks.check_in_python(released[name])
    checks.check_in_commands(released[name], random.Random(0))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_verifies_and_is_todays(released: dict[str, Dataset], name: str) -> None:
    source, options = EXPORTS[name]
    job, folder = Job("export", [released[source]], {"format": name, **options}), DATA / "exports" / name
    assert "is sound" in command("verify", folder)
    exports.check(job, exports.model(job), contents(folder))


@pytest.mark.parametrize("turn", [0, *(pytest.param(turn, marks=pytest.mark.extended) for turn in (1, 2))])
@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_serves_every_step(rig: Rig, released: dict[str, Dataset], name: str, turn: int) -> None:
    pipeline = Pipeline(rig, f"{name}-{turn}")
    for step in [*STEPS.values(), exports]:
        pipeline.scene.datasets = [released[name]]
        jobs = (step.draw(pipeline.scene) for _ in range(100))
        job = next(job for job in jobs if job.inputs[0] is released[name])
        run = pipeline.export if step is exports else pipeline.step
        run(job)
    rig.check_logs()


@pytest.mark.parametrize("weights", [{}, {"weights": [1, 1]}], ids=["joined", "drawn"])
@pytest.mark.parametrize("name", ["text", "chunks", "uncased", "embedded-chunks"])
def test_a_mix_with_todays_chunks_is_split_only_if_all_records_are_known(
    rig: Rig, released: dict[str, Dataset], name: str, weights: dict[str, list[int]]
) -> None:
    pipeline, older = Pipeline(rig, f"{name}-{len(weights)}-mixed"), released[name]
    cut = {"model": older.vocabulary, "max_length": 40, "overlong": "split", "max_rejects": 10}
    pipeline.step(Job("tokenize", [pipeline.scene.new_files(is_chat=False)], cut))
    pipeline.step(Job("mix", [older, pipeline.scene.datasets[-1]], weights))
    pipeline.step(Job("tokenize", pipeline.scene.datasets[-1:], {"model": rig.vocabularies["llama2"]}))
    for dataset in pipeline.scene.datasets[1:]:
        pipeline.export(Job("export", [dataset], {"format": "npy", "split": 0.4}))
