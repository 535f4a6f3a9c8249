"""Exports, read back by their documented layouts. test_export_consumers.py uses the trainers' own readers."""

import json
import shlex
import struct
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import CHATML
from tests.support.cli import tokenmill
from tests.support.datasets import (
    Steps,
    begin,
    chat_row,
    contents,
    documents,
    export,
    jsonl,
    saved,
    sentences,
    tokenize,
)
from tests.support.texts import variant
from tokenmill import layout, open_dataset, storage
from tokenmill.dataset.packing import best_fit
from tokenmill.dataset.verify import find_export_faults
from tokenmill.errors import DatasetError, LimitError, UsageError
from tokenmill.jobs import ExportSpec, Format
from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters import EXPORTERS
from tokenmill_worker.steps.export.packing import pack
from tokenmill_worker.tokenizer import ModelTokenizer

TEXTS = [*sentences(299), ""]
EOS = 50256


@pytest.fixture(scope="module")
def corpus(tmp_path_factory) -> str:
    return saved(tmp_path_factory.mktemp("corpus") / "a.jsonl", jsonl(TEXTS))


@pytest.fixture(scope="module")
def source(corpus, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("source")
    tokenize(corpus, folder, shard_size=5000, keep=("id",))
    return folder


@pytest.fixture(scope="module")
def chats(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("chats")
    path = saved(folder / "a.jsonl", jsonl(chat_row(text, text[::-1]) for text in sentences(60, longest=9)))
    tokenize(path, folder / "out", "qwen2", chat=True, chat_template=CHATML, shard_size=3000)
    return folder / "out"


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a small dataset take the many runs, buckets, batches and tasks of a large one."""
    for name, value in {
        "shuffle.MIN_BLOCK": 500,
        "shuffle.MAX_BLOCK": 600,
        "weighing.MAX_BLOCK": 1100,
        "job.BATCH_WEIGHT": 900,
        "job.TASK_WEIGHT": 2500,
    }.items():
        monkeypatch.setattr(f"tokenmill_worker.steps.export.{name}", value)
    monkeypatch.setattr("tokenmill_worker.exporters.megatron.INDEX_STEP", 50)


def cut(ids, edges):
    return [ids[start:stop].tolist() for start, stop in pairwise(edges)]


def read_megatron(prefix):
    index = Path(f"{prefix}.idx").read_bytes()
    magic, version, code, count, boundaries = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, boundaries, len(index)) == (b"MMIDIDX\0\0", 1, count + 1, 34 + 20 * count + 8)
    assert np.frombuffer(index, "<i8", offset=34 + 12 * count).tolist() == list(range(count + 1))
    data, dtype = Path(f"{prefix}.bin").read_bytes(), {8: "<u2", 4: "<i4"}[code]
    places = zip(
        np.frombuffer(index, "<i4", count, 34), np.frombuffer(index, "<i8", count, 34 + 4 * count), strict=True
    )
    return [np.frombuffer(data, dtype, length, place).tolist() for length, place in places]


def read_parquet(folder, split="train"):
    return [
        row for path in sorted(folder.glob(f"{split}*.parquet")) for row in pyarrow.parquet.read_table(path).to_pylist()
    ]


def test_every_format_has_its_row():
    assert tuple(EXPORTERS) == get_args(Format)


@pytest.mark.parametrize(("model", "eos", "width"), [("gpt-2", EOS, 2), ("qwen2", 151643, 4)])
def test_each_layout(corpus, tmp_path, small_blocks, model, eos, width):
    tokenize(corpus, tmp_path / "source", model, shard_size=5000)
    stored = documents(tmp_path / "source")
    ended, dtype = [[*ids, eos] for ids in stored], f"<u{width}"
    records = {name: export(tmp_path / "source", tmp_path / name, name) for name in EXPORTERS}

    assert cut(np.load(tmp_path / "npy/train.tokens.npy"), np.load(tmp_path / "npy/train.offsets.npy")) == stored
    assert read_parquet(tmp_path / "parquet") == [
        {"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in stored
    ]
    assert read_megatron(tmp_path / "megatron/train") == ended
    ends = np.fromfile(tmp_path / "datatrove/train.ds.index", "<u8").tolist()
    assert cut(np.fromfile(tmp_path / "datatrove/train.ds", dtype), [0, *ends]) == ended
    assert (tmp_path / "datatrove/train.ds.metadata").read_text().startswith(f"ggml-vocab-{model}.gguf|{width}\n")
    assert np.fromfile(tmp_path / "raw/train.bin", dtype).tolist() == [token for ids in ended for token in ids]
    assert ("4 bytes" in records["raw"]["settings"][-1]) == (width == 4)
    header = np.fromfile(tmp_path / "llmc/train.bin", "<i4", 256).tolist()
    assert header == [*{2: (20240520, 1), 4: (20240801, 7)}[width], ends[-1], *[0] * 253]
    assert np.fromfile(tmp_path / "llmc/train.bin", dtype, offset=1024).tolist() == [
        t for ids in stored for t in (eos, *ids)
    ]
    assert not list(tmp_path.rglob(".*"))
    assert not [fault for name, record in records.items() for fault in find_export_faults(f"{tmp_path}/{name}", record)]


def test_megatron_widens_ids_from_65500_entries(tmp_path):
    model = ModelTokenizer(variant("gpt-2", tmp_path, tokens=tuple(f"<{i}>" for i in range(65_500 - 50_257))))
    assert tokenize(saved(tmp_path / "a.txt", b"a"), tmp_path / "source", model)["dtype"] == "uint16"
    assert export(tmp_path / "source", tmp_path / "out", "megatron")["dtype"] == "int32"
    assert read_megatron(tmp_path / "out/train") == [[64, EOS]]


@pytest.mark.parametrize(
    ("stored", "name", "eos_token", "expected"),
    [
        ({}, "raw", None, [1, 263, 2]),
        ({"append_eos": True}, "raw", None, [1, 263, 2]),
        ({"append_eos": True}, "raw", "</s>", [1, 263, 2]),
        ({"append_eos": True, "eos_token": "<unk>"}, "raw", None, [1, 263, 0]),
        ({"append_eos": True}, "raw", "<unk>", [1, 263, 0]),
        ({}, "llmc", None, [1, 263]),
        ({}, "llmc", "</s>", [2, 1, 263]),
        ({"add_special": False}, "llmc", None, [2, 263]),
        ({"add_special": False, "append_eos": True}, "llmc", None, [2, 263]),
    ],
)
def test_documents_are_parted_by_one_delimiter(tmp_path, stored, name, eos_token, expected):
    tokenize(saved(tmp_path / "a.jsonl", jsonl(["a", "a"])), tmp_path / "source", "llama-spm", **stored)
    record = export(tmp_path / "source", tmp_path / "out", name, eos_token=eos_token)
    assert np.fromfile(tmp_path / "out/train.bin", "<u2", offset=1024 * (name == "llmc")).tolist() == expected * 2
    assert record["delimiter"]["id"] == expected[0 if name == "llmc" else -1]


def test_a_shuffle_mixes_all_shards_and_depends_on_the_seed_alone(corpus, source, tmp_path, request):
    def shuffled(folder, name, **options):
        export(folder, tmp_path / name, "parquet", **options)
        return read_parquet(tmp_path / name)

    first = shuffled(source, "a", shuffle=0)
    order, stored = [row["id"] for row in first], documents(source)
    assert sorted(order) == list(range(300))
    assert [row["input_ids"] for row in first] == [stored[index] for index in order]
    assert abs(np.corrcoef(order, range(300))[0, 1]) < 0.2
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.2
    assert shuffled(source, "b", shuffle=1) != first
    request.getfixturevalue("small_blocks")
    tokenize(corpus, tmp_path / "one-part", keep=("id",))
    assert shuffled(tmp_path / "one-part", "c", shuffle=0, part_size=5000) == first


@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_document_keeps_its_side_as_data_grows_and_so_do_its_copies(tmp_path, small_blocks, shuffle):
    def sides(name, texts, **options):
        tokenize(saved(tmp_path / f"{name}.jsonl", jsonl(texts)), tmp_path / name, "llama-spm", keep=("id",), **options)
        export(tmp_path / name, tmp_path / name / "out", "parquet", split=0.2, shuffle=shuffle)
        ids = [[row["id"] for row in read_parquet(tmp_path / name / "out", side)] for side in ("train", "validation")]
        assert sorted(ids[0] + ids[1]) == list(range(len(texts)))
        assert (ids[0] == sorted(ids[0])) == (shuffle is None)
        return [{texts[index] for index in side} for side in ids]

    train, validation = sides("first", TEXTS, shard_size=5000)
    assert 40 < len(validation) < 80
    grown = sides("grown", [*sentences(77, seed=1), *TEXTS[::-1], *TEXTS], add_special=False, append_eos=True)
    assert train <= grown[0] and validation <= grown[1]
    assert not grown[0] & grown[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTERS)
@pytest.mark.parametrize("options", [{}, {"shuffle": 1, "split": 0.3, "part_size": 9000}])
def test_no_byte_depends_on_how_the_work_is_cut(source, tmp_path, small_blocks, monkeypatch, name, options):
    if options and name in ("npy", "parquet"):
        options = options | {"pack": 16}
    export(source, tmp_path / "out", name, **options)
    first = contents(tmp_path / "out", *EXPORTERS[name].suffixes)
    monkeypatch.setattr("tokenmill_worker.steps.export.job.TASK_WEIGHT", 10**9)
    export(source, tmp_path / "out", name, overwrite=True, **options)
    assert contents(tmp_path / "out", *EXPORTERS[name].suffixes) == first


def test_one_file_is_written_by_many_tasks(source, out, small_blocks):
    job = Steps(ExportSpec(source=str(source), out=out, format="llmc")).begin()
    assert (job.work.name, job.work.tasks > 3) == ("write", True)
    record = job.complete()
    ids = np.frombuffer(storage.read(f"{out}/train.bin"), "<u2", offset=1024)
    assert ids.tolist() == [token for ids in documents(source) for token in (EOS, *ids)]
    assert not list(find_export_faults(out, record))


def test_labels_give_text_the_column(source, tmp_path):
    export(source, tmp_path, "parquet", labels=True)
    assert [row["labels"] for row in read_parquet(tmp_path)] == documents(source)


@pytest.mark.parametrize("suffix", [layout.TOKENS, layout.OFFSETS, layout.KEPT])
@pytest.mark.parametrize("shuffle", [None, 1])
def test_a_damaged_source_is_not_exported(corpus, tmp_path, suffix, shuffle):
    tokenize(corpus, tmp_path / "source", keep=("id",))
    [path] = tmp_path.glob(f"source/shards/*{suffix}")
    flip(path, 136)
    with pytest.raises(DatasetError, match=f"{path.name} has a wrong checksum"):
        export(tmp_path / "source", tmp_path / "out", "parquet", shuffle=shuffle)
    assert not contents(tmp_path / "out", ".parquet")


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_verify_checks_exports(corpus, tmp_path, small_blocks):
    tokenize(corpus, tmp_path, format="npy")
    assert tokenmill("verify", tmp_path).stdout.count("is sound") == 2
    flip(tmp_path / "npy/train.tokens.npy", -1)
    for folder in (tmp_path, tmp_path / "npy"):
        assert "train.tokens.npy has a wrong checksum" in tokenmill("verify", folder, code=1).stdout


@pytest.mark.parametrize(("name", "scratch"), [("parquet", "rows-*"), ("raw", "shuffle-*")])
def test_scratch_that_a_power_cut_damaged_is_written_again(source, tmp_path, small_blocks, name, scratch):
    right = export(source, tmp_path / "right", name, shuffle=1)
    job = Steps(ExportSpec(source=str(source), out=f"{tmp_path}/out", format=name, shuffle=1)).begin()
    while not (found := list(tmp_path.glob(f"out/.work-*/{scratch}"))):
        for index in range(job.work.tasks):
            job.shard(index)
        job.advance()
    flip(found[0], -20)
    with pytest.raises(DatasetError, match="To resume"):
        job.complete()
    assert job.begin().complete()["checksums"] == right["checksums"]


def test_part_size_gives_megatron_pairs_and_a_blend_list(source, tmp_path, small_blocks):
    folder = tmp_path / "my data"
    record = export(source, folder, "megatron", part_size=4000)
    _, *blend, _, _ = shlex.split(record["settings"][0])
    parts = [read_megatron(prefix) for prefix in blend[1::2]]
    assert [ids for part in parts for ids in part] == [[*ids, EOS] for ids in documents(source)]
    assert list(map(int, blend[::2])) == [sum(map(len, part)) for part in parts]
    assert (folder / "train.blend.txt").read_text().split() == " ".join(blend).split()
    assert all(3000 < path.stat().st_size <= 4000 for path in folder.glob("*.bin"))


@pytest.mark.parametrize("shuffle", [None, 1])
def test_a_document_larger_than_a_part_stays_whole(tmp_path, small_blocks, shuffle):
    tokenize(saved(tmp_path / "a.jsonl", jsonl(["", "a", "word " * 5000, "", "b"])), tmp_path / "source")
    record = export(tmp_path / "source", tmp_path / "out", "megatron", part_size=1000, shuffle=shuffle)
    found = [ids[:-1] for part in record["parts"] for ids in read_megatron(tmp_path / "out" / part["name"])]
    assert sorted(found) == sorted(documents(tmp_path / "source"))


@given(st.lists(st.integers(1, 20), max_size=60))
def test_best_fit_leaves_the_room_that_a_slow_search_leaves(sizes):
    slow = []
    for size in sorted(sizes, reverse=True):
        fullest = max((used for used in slow if used + size <= 20), default=0)
        if fullest:
            slow.remove(fullest)
        slow.append(fullest + size)
    used = Counter()
    for row, size in zip(best_fit(np.array(sizes, np.int64), 20).tolist(), sizes, strict=True):
        used[row] += size
    assert sorted(used.values()) == sorted(slow)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.integers(1, 20))
def test_packing_cuts_long_documents_and_drops_no_token(sizes, length):
    edges = np.array(list(accumulate(sizes, initial=0)))
    ids = np.arange(edges[-1], dtype=np.uint16)
    rows = pack(Documents(ids, edges.astype(np.uint64), mask=(ids % 2).astype(np.uint8)), length)
    lengths = rows.columns["seq_lengths"].to_pylist()
    assert np.diff(rows.offsets).tolist() == list(map(sum, lengths))
    assert all(0 < sum(row) <= length for row in lengths)
    pieces = [document[at : at + length] for document in cut(ids, edges) for at in range(0, len(document), length)]
    assert sorted(cut(rows.ids, accumulate((size for row in lengths for size in row), initial=0))) == pieces
    assert (rows.mask == rows.ids % 2).all()


def test_packed_rows_name_their_documents(source, tmp_path, small_blocks):
    record = export(source, tmp_path, "parquet", pack=64, shuffle=1)
    stored, found = [[*ids, EOS] for ids in documents(source)], Counter()
    for row in read_parquet(tmp_path):
        pieces = cut(np.array(row["input_ids"]), accumulate(row["seq_lengths"], initial=0))
        for index, piece in zip(row["id"], pieces, strict=True):
            assert piece in (stored[index][:64], stored[index][64:128], stored[index][128:])
            found[index] += len(piece)
    assert [found[index] for index in range(300)] == list(map(len, stored))
    assert (record["delimiter"]["id"], record["tokens"]) == (EOS, found.total())
    assert record["tokens"] / (record["rows"] * 64) > 0.9


def test_chats_keep_their_masks_and_are_never_cut(chats, tmp_path, small_blocks):
    dataset = open_dataset(chats)
    labels = [np.where(dataset.mask(i), dataset[i].astype(int), -100).tolist() for i in range(len(dataset))]
    export(chats, tmp_path / "plain", "parquet")
    assert [row["labels"] for row in read_parquet(tmp_path / "plain")] == labels
    export(chats, tmp_path / "npy", "npy", pack=128, shuffle=5)
    ids, mask, lengths = (np.load(tmp_path / f"npy/train.{name}.npy") for name in ("tokens", "mask", "seq_lengths"))
    assert sorted(cut(np.where(mask, ids.astype(int), -100), accumulate(lengths, initial=0))) == sorted(labels)
    with pytest.raises(DatasetError, match=r"never cut.*max_length=20"):
        export(chats, tmp_path / "short", "parquet", pack=20)
    with pytest.raises(UsageError, match="no place for a chat's mask"):
        export(chats, tmp_path / "flat", "megatron")


def test_kept_columns_that_change_type_or_take_our_names(tmp_path):
    rows = [{"text": "a", "labels": value} for value in (None, 1, "two")]
    tokenize(saved(tmp_path / "a.jsonl", jsonl(rows)), tmp_path / "source", keep=("labels",), shard_size=30)
    export(tmp_path / "source", tmp_path / "out", "parquet")
    assert [row["kept_labels"] for row in read_parquet(tmp_path / "out")] == [None, "1", "two"]


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("megatron", {"pack": 64}, UsageError, "Use pack with parquet"),
        ("parquet", {"eos_token": "a"}, UsageError, "no delimiter"),
        ("raw", {"eos_token": "two words"}, UsageError, "not one token"),
        ("raw", {"labels": True}, UsageError, "Use format='parquet'"),
        ("raw", {"split": 1e-9}, DatasetError, "none of the 300 documents .* for validation.*Raise split"),
        ("raw", {"split": 1 - 1e-9}, DatasetError, "for training.*Lower split"),
        ("raw", {"part_size": 1}, LimitError, "Raise part_size"),
        ("npy", {"pack": 10**9}, LimitError, "over the limit"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(source, tmp_path, name, options, error, message):
    with pytest.raises(error, match=message):
        export(source, tmp_path, name, **options)
    assert not contents(tmp_path)


def test_an_export_resumes(corpus, tmp_path, out, small_blocks):
    options = {"shuffle": 7, "split": 0.2, "part_size": 6000}
    tokenize(corpus, f"{out}-source", shard_size=20_000)
    export(f"{out}-source", tmp_path / "undisturbed", "datatrove", **options)
    spec = ExportSpec(source=f"{out}-source", out=out, format="datatrove", **options)

    first = Steps(spec).begin()
    phases = []
    while first.work.name != "join":
        counts = first.shard(1)
        second = Steps(spec).begin()
        assert (second.work.name, second.work.done, second.work.totals) == (first.work.name, [1], counts)
        phases.append(first.work.name)
        for index in {*range(first.work.tasks)} - {1}:
            second.shard(index)
        first.advance()
    assert phases == ["weigh", "shuffle", "write"]
    record = Steps(spec).begin().complete()
    # The first run's workers wake up late.
    first.shard(0)
    second.shard(0)
    assert first.finish() == record
    suffixes = EXPORTERS["datatrove"].suffixes
    assert contents(out).keys() == contents(tmp_path / "undisturbed").keys()
    storage.remove(f"{out}/train/train-00001.ds.index")
    assert Steps(spec).begin().complete() == record
    assert contents(out, *suffixes) == contents(tmp_path / "undisturbed", *suffixes)


def test_overwrite_spares_a_file_that_only_has_one_of_our_names(source, tmp_path):
    export(source, tmp_path, "parquet")
    saved(tmp_path / "validation.parquet", b"mine")
    export(source, tmp_path, "parquet", shuffle=1, overwrite=True)
    with pytest.raises(DatasetError, match=r"validation\.parquet .*Move it away"):
        export(source, tmp_path, "parquet", split=0.5, overwrite=True)
    assert contents(tmp_path).keys() == {"export.json", "train.parquet", "validation.parquet"}
    assert (tmp_path / "validation.parquet").read_bytes() == b"mine"


def test_a_retry_does_not_overwrite_a_later_export(source, tmp_path):
    earlier = ExportSpec(source=str(source), out=str(tmp_path), format="raw", overwrite=True)
    export(source, tmp_path, "megatron")
    before = contents(tmp_path)
    with pytest.raises(DatasetError, match="submitted after this one"):
        Steps(earlier).begin()
    assert contents(tmp_path) == before


def test_another_export_needs_overwrite_which_removes_only_ours(source, tmp_path):
    late = Steps(ExportSpec(source=str(source), out=str(tmp_path), format="megatron", part_size=4000)).begin()
    late.shard(0)
    saved(tmp_path / "train.parquet", b"mine")
    with pytest.raises(DatasetError, match="its export format differs"):
        export(source, tmp_path, "raw")
    with pytest.raises(DatasetError, match=r"train\.parquet .*not written by tokenmill"):
        export(source, tmp_path, "parquet", overwrite=True)
    export(source, tmp_path, "raw", overwrite=True)
    with pytest.raises(DatasetError, match="overwritten"):
        late.complete()
    assert contents(tmp_path).keys() == {"export.json", "train.bin", "train.parquet"}


def test_tokenize_exports_as_its_last_step_and_overwrite_leaves_no_stale_export(corpus, tmp_path):
    tokenize(corpus, tmp_path)
    job = begin(corpus, tmp_path, format="megatron", eos_token="!")
    assert job.work.done == [0]
    result = job.complete()
    assert read_megatron(tmp_path / "megatron/train") == [[*ids, 0] for ids in documents(tmp_path)]
    assert json.loads((tmp_path / "megatron/export.json").read_text())["tokens"] == result["export"]["tokens"]
    tokenize(corpus, tmp_path, overwrite=True, append_eos=True)
    assert not contents(tmp_path / "megatron")
