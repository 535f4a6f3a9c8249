"""Inputs and result storage, through the command."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import tokenmill
from tests.support.http import Hub
from tests.support.inputs import WRITERS, as_arrow, as_jsonl, as_parquet, saved
from tokenmill import Client, open_dataset, storage
from tokenmill.errors import InputError
from tools.llama_source import vocabulary

ROWS = [{"id": n, "text": f' Document {n}: "é",\t中\r\n' * (n % 4)} for n in range(60)]


@pytest.fixture(scope="module")
def model() -> str:
    return str(vocabulary("gpt-2"))


def arrays(out: str) -> list[bytes]:
    wanted = (".tokens.npy", ".offsets.npy")
    return [storage.read(entry) for entry in storage.walk(out) if entry.location.endswith(wanted)]


def test_every_format_and_store_gives_identical_token_files(tmp_path: Path, model: str, bucket: str, hub: Hub) -> None:
    sources = [str(saved(tmp_path, name, write(ROWS))) for name, write in WRITERS.items()]
    for row in ROWS:
        saved(tmp_path, f"texts/{row['id']:02}.txt", row["text"])
    storage.write(f"{bucket}/in/a.parquet", as_parquet(ROWS))
    commit = hub.commit("datasets/owner/name", {"a.jsonl.gz": gzip.compress(as_jsonl(ROWS)), "README.md": b"#"})
    sources += [f"{tmp_path}/texts", f"{bucket}/in", "hf://datasets/owner/name"]
    sources += [f"{hub.downloads.url}/{commit}/a.jsonl.gz"]
    with Client() as client:
        expected = client.tokenize([row["text"] for row in ROWS], model=model).result()
        for index, source in enumerate(sources):
            client.tokenize_dataset([source], model=model, out=f"{tmp_path}/out/{index}").result()
            assert arrays(f"{tmp_path}/out/{index}") == arrays(f"{tmp_path}/out/0") != [], source
    dataset = open_dataset(f"{tmp_path}/out/0")
    assert [dataset[i].tolist() for i in range(len(dataset))] == [expected[i].tolist() for i in range(len(ROWS))]


def test_a_dataset_on_s3_resumes_and_equals_one_on_disk(tmp_path: Path, model: str, bucket: str) -> None:
    source = saved(tmp_path, "a.jsonl", as_jsonl(ROWS))
    command = ("tokenize", source, "--model", model, "--shard-size", "1KB", "--keep", "id", "--out")
    tokenmill(*command, tmp_path / "out")
    tokenmill(*command, f"{bucket}/out")
    first, second = [each.location for each in storage.glob(f"{bucket}/out/shards/*-000.json")][:2]
    for location in (second, second.replace(".json", ".tokens.npy"), f"{bucket}/out/manifest.json"):
        storage.remove(location)
    # A part that is written again would lose this mark.
    storage.write(first, storage.read(first) + b" ")
    tokenmill(*command, f"{bucket}/out")
    assert storage.read(first).endswith(b" ")
    assert arrays(f"{bucket}/out") == arrays(f"{tmp_path}/out")
    dataset = open_dataset(f"{bucket}/out")
    assert (tuple(dataset.source(59)), dataset.kept(59)) == ((str(source), 60), {"id": 59})
    assert b"dummy" not in storage.read(f"{bucket}/out/plan.json")


def test_a_changed_input_is_named_before_a_resume(tmp_path: Path, model: str) -> None:
    saved(tmp_path, "in/a.jsonl", as_jsonl(ROWS))
    changed = saved(tmp_path, "in/b.jsonl", as_jsonl(ROWS))
    command = ("tokenize", tmp_path / "in", "--model", model, "--out", tmp_path / "in/out")
    tokenmill(*command)
    changed.write_bytes(as_jsonl(ROWS[::-1]))
    assert str(changed) in tokenmill(*command, code=1).stderr


@pytest.mark.slow
def test_a_bad_line_in_a_late_shard_is_named_by_its_line_in_the_file(tmp_path: Path, model: str) -> None:
    source = saved(tmp_path, "a.jsonl", as_jsonl([*ROWS, {"content": "a", "url": "b"}]))
    message = r'a.jsonl, line 61: no field "text" \(found "content", "url"\). Use text_field=.content.'
    with Client() as client, pytest.raises(InputError, match=message):
        client.tokenize_dataset([str(source)], model=model, out=f"{tmp_path}/out", shard_size=1024).result()


# A child's ru_maxrss starts from its parent's, so the reader is a grandchild.
MEASURE = """
import json, os, resource, sys
from tokenmill_worker import readers
if os.fork() == 0:
    options = readers.ReadOptions()
    shards = readers.cut_shards(readers.find_inputs(sys.argv[1:2], out=None, skipped=print), options, 1 << 40)
    counts = [(len(batch), len(batch.rejects)) for shard in shards for batch in readers.read_shard(shard, options)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(json.dumps([peak, *map(sum, zip(*counts))]))
else:
    os.wait()
"""


def measure(path: Path) -> list[int]:
    """Peak megabytes, documents and rejects of reading one file."""
    result = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path]))
    path.unlink()
    return result


def one_batch(rows: list[dict]) -> bytes:
    return as_arrow(rows, batch_rows=len(rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((name, WRITERS[name]) for name in ("lines.jsonl", "array.json", "commas.csv", "lines.jsonl.zst")),
        ("one group.parquet", as_parquet),
        ("one batch.arrow", one_batch),
    ],
)
def test_memory_does_not_grow_with_the_file(tmp_path: Path, name: str, write) -> None:
    chance = random.Random(0)
    rows = [{"text": chance.randbytes(1000).hex()} for _ in range(50_000)]
    small, large = (measure(saved(tmp_path, name, write(rows[:count]))) for count in (10_000, 50_000))
    assert large[1:] == [50_000, 0] and large[0] < small[0] + 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "opening", "closing"),
    [
        ("a.jsonl.gz", b'{"text": "', b'"}\n'),
        ("a.json.gz", b'[{"text": "', b'"}]'),
        ("a.txt.gz", b"", b""),
        ("a.csv.gz", b'text\n"', b'"'),
    ],
)
def test_a_record_past_the_limit_is_never_held(tmp_path: Path, name: str, opening: bytes, closing: bytes) -> None:
    megabyte = b"x" * (1 << 20) + b"\n" * ("json" not in name)
    data = gzip.compress(opening) + gzip.compress(megabyte) * 300 + gzip.compress(closing)
    peak, documents, rejects = measure(saved(tmp_path, name, data))
    assert (documents, rejects) == (0, 1) and peak < 200
