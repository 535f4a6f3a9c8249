"""A step's reads grow in proportion to the number of its datasets, and it still notices one that changes."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.datasets import Steps, derive, jsonl, saved, sentences, tokenize
from tests.support.reference import shipped_model
from tokenmill import storage
from tokenmill.errors import DatasetError
from tokenmill.jobs import DatasetSpec, DecontaminateSpec, DedupSpec, ExportSpec, FilterSpec, MixSpec, StripSpec

FEW, MANY = 4, 16
JOBS = {
    "join": lambda folders, out: MixSpec(folders, out=out),
    "mix": lambda folders, out: MixSpec(folders, out=out, tokens=100 * len(folders)),
    "filter": lambda folders, out: FilterSpec(folders, out=out, where="id > 2"),
    "dedup": lambda folders, out: DedupSpec(folders, out=out),
    "dedup against": lambda folders, out: DedupSpec(folders[::2], out=out, against=folders[1::2]),
    "decontaminate": lambda folders, out: DecontaminateSpec(folders[::2], out=out, against=folders[1::2]),
    "strip": lambda folders, out: StripSpec(folders, out=out),
    "tokenize": lambda folders, out: DatasetSpec(folders, out=out, model=shipped_model("gpt-2").location),
    "export": lambda folders, out: ExportSpec(folders, out=out, format="parquet", shuffle=1, split=0.2),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory) -> list[str]:
    root = tmp_path_factory.mktemp("many")
    for number in range(MANY):
        tokenize(saved(root / f"{number}.jsonl", jsonl(sentences(10, seed=number))), root / f"{number}", keep=("id",))
    return [str(root / f"{number}") for number in range(MANY)]


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_four_times_the_datasets_take_about_four_times_the_reads(folders, tmp_path, monkeypatch, name):
    reads = Counter()
    for function in ("read", "read_range", "map_file", "open_read", "stat"):

        def counted(*arguments, real=getattr(storage, function), **options):  # noqa: B008
            reads[count] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(storage, function, counted)
    for count in (FEW, MANY):
        Steps(JOBS[name](folders[:count], f"{tmp_path}/{count}"), shipped_model("gpt-2")).begin().complete()
    assert FEW < reads[FEW] < reads[MANY] < 4.5 * reads[FEW]


def test_an_input_that_is_replaced_between_two_tasks_is_named(folders, tmp_path):
    inputs = [Path(shutil.copytree(folder, tmp_path / f"in-{number}")) for number, folder in enumerate(folders[:2])]
    job = Steps(MixSpec(list(map(str, inputs)), out=f"{tmp_path}/out")).begin()
    job.shard(0)
    derive(MixSpec, folders[2:3], inputs[1], overwrite=True)
    with pytest.raises(DatasetError, match="changed while this job ran"):
        job.shard(1)
