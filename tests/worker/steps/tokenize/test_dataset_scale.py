"""Peak memory of whole runs, as a dataset grows."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.datasets import begin, jsonl, saved, sentences
from tokenmill import layout, open_dataset
from tools.llama_source import vocabulary

# A child's ru_maxrss starts from its parent's, so the work is done in a grandchild.
MEASURE = """
import json, os, resource, sys
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
from tokenmill import open_dataset
from tokenmill.jobs import *
from tokenmill_worker.run.phases import Task
from tokenmill_worker.run.worker import Worker

def run(spec):
    worker, payload, phase = Worker(model_of(spec)), encode(spec), None
    def do(*task):
        outcome = worker.run_task(Task(payload, *task), lambda: False)
        assert not isinstance(outcome, Exception), outcome
        return outcome
    while not isinstance(phase := do(phase), bytes):
        for index in set(range(phase.tasks)) - set(phase.done):
            do(phase, index)
    return json.loads(phase)

exec(sys.argv[1])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def peak(code: str) -> int:
    megabytes = int(subprocess.check_output([sys.executable, "-c", MEASURE, code]))
    print(f"{megabytes} MB: {code}")
    return megabytes


def tokenizing(path: Path | str, out: Path, model: str = "llama-bpe", **options: object) -> str:
    # The default audit loads llama.cpp's whole vocabulary only once a job has run for a while. This one does at once.
    options = {"audit": 1e-9} | options
    return f"run(DatasetSpec(model='{vocabulary(model)}', inputs=('{path}',), out='{out}', **{options}))"


def repeated(path: Path, block: bytes, count: int) -> Path:
    with path.open("wb") as file:
        file.writelines([block] * count)
    return path


@pytest.fixture(scope="module")
def megabyte(tmp_path_factory) -> bytes:
    # The first run with a model certifies it, which no measurement should include.
    folder = tmp_path_factory.mktemp("warm")
    peak(tokenizing(saved(folder / "a.txt", b"a"), folder / "out"))
    return jsonl(sentences(1100, longest=250))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "large"), [("a.jsonl", 200), pytest.param("a.jsonl.gz", 2000, marks=pytest.mark.extended)]
)
def test_a_worker_takes_no_more_memory_for_a_corpus_ten_times_larger(tmp_path, megabyte, name, large):
    block = gzip.compress(megabyte) if name.endswith(".gz") else megabyte
    peaks = []
    for count in (large // 10, large):
        peaks.append(peak(tokenizing(repeated(tmp_path / name, block, count), tmp_path / "out")))
        assert len(open_dataset(tmp_path / "out")) == 1100 * count
        parts = len(open_dataset(tmp_path / "out").parts)
        shutil.rmtree(tmp_path / "out")
    assert parts > large / 100
    assert peaks[1] < min(600, peaks[0] + 20)


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_500_000_tiny_files_take_no_more_memory_than_50_000(tmp_path, megabyte):
    """The files are empty, since a block for each would be 2 GB for the disk to write and to read."""
    peaks = []
    for folders in (range(50), range(50, 500)):
        for folder in folders:
            (tmp_path / f"in/{folder:03}").mkdir(parents=True)
            for number in range(1000):
                (tmp_path / f"in/{folder:03}/{number:03}.txt").touch()
        peaks.append(peak(tokenizing(tmp_path / "in", tmp_path / "out", overwrite=True, audit=0)))
    assert open_dataset(tmp_path / "out").source(499_999) == (f"{tmp_path}/in/499/999.txt", 1)
    assert peaks[1] < peaks[0] + 20


@pytest.mark.extended
def test_an_export_takes_no_more_memory_for_a_larger_dataset(tmp_path, megabyte):
    peaks = []
    for count in (150, 1500):
        source = tmp_path / f"{count}"
        peak(tokenizing(repeated(tmp_path / "a.jsonl", megabyte, count), source))
        options = "format='parquet', shuffle=1, pack=2048, split=0.01"
        peaks.append(peak(f"run(ExportSpec(source='{source}', out='{source}/parquet', {options}))"))
    assert peaks[1] < min(600, peaks[0] * 1.2)


@pytest.mark.extended
def test_large_kept_columns_take_no_more_memory_at_ten_times_the_size(tmp_path, megabyte):
    rows = ({"text": text, "page": f"{line} {'markup ' * 580}"} for line, text in enumerate(sentences(250)))
    block = gzip.compress(jsonl(rows))
    peaks = []
    for count in (250, 2500):
        source = tmp_path / f"{count}"
        export = f"ExportSpec(source='{source}', out='{source}-out', format='parquet', shuffle=1, pack=2048)"
        steps = (
            tokenizing(repeated(tmp_path / "a.jsonl.gz", block, count), source, keep=("page",)),
            f"run({export})",
            f"run(FilterSpec(sources=('{source}',), out='{source}-filtered', where='length > 20'))",
            f"run(MixSpec(sources=('{source}',) * 2, out='{source}-mixed', weights=(1, 0.1)))",
        )
        peaks.append(list(map(peak, steps)))
    assert all(large < min(800, small * 1.2 + 20) for small, large in zip(*peaks, strict=True))


@pytest.mark.extended
def test_100_000_shards_are_planned_resumed_and_read_in_little_memory(tmp_path, megabyte):
    line = b'{"text": "one line"}\n'
    peaks = []
    for count in (1000, 100_000):
        path, out = repeated(tmp_path / "a.jsonl", line, count), tmp_path / f"{count}"
        job = begin(str(path), out, "llama-bpe", shard_size=len(line))
        assert job.work.tasks == count and len(json.dumps(job.work.state)) < 2000
        job.shard(0)
        copy_first_part(out, job.work.key, count)
        finishing = peak(tokenizing(path, out, shard_size=len(line)))
        reading = peak(f"d = open_dataset('{out}'); assert sum(len(d[i]) for i in range(len(d))) == 3 * {count}")
        peaks.append((finishing, reading))
        assert open_dataset(out).source(-1) == (str(path), count)
        assert max((out / name).stat().st_size for name in (layout.PLAN, layout.MANIFEST)) < 200_000
    assert peaks[1][0] < peaks[0][0] + 60
    assert peaks[1][1] < peaks[0][1] + 15


def copy_first_part(out: Path, plan: str, count: int) -> None:
    """Stands in for the other shards, which hold the same line, and spares their syncs."""
    first = layout.read_marker(str(out), layout.part_name(plan, 0, 0))
    files = {suffix: (out / "shards" / (first.name + suffix)).read_bytes() for suffix in first.files}
    for shard in range(1, count):
        marker = replace(first, shard=shard)
        for suffix, data in (files | {layout.MARKER: layout.dump(marker)}).items():
            (out / "shards" / (marker.name + suffix)).write_bytes(data)
