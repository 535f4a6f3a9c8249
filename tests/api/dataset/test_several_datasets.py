"""Datasets read as one, their columns and windows, and what every step that writes a dataset must do."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from tests import ROOT
from tests.support.chats import CHATML
from tests.support.datasets import Steps, chat_row, contents, derive, documents, jsonl, saved, sentences, tokenize
from tokenmill import layout, open_dataset, storage
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError, UsageError
from tokenmill.jobs import ExportSpec, FilterSpec, MixSpec

FORMAT_1 = ROOT / "tests/data/format-1"


def made(folder: Path, rows, model="gpt-2", **options) -> Path:
    tokenize(saved(folder.with_suffix(".jsonl"), jsonl(rows)), folder, model, **options)
    return folder


@pytest.fixture(scope="module")
def pair(tmp_path_factory) -> tuple[Path, Path]:
    folder = tmp_path_factory.mktemp("pair")
    scored = [{"text": text, "id": i, "score": i / 2} for i, text in enumerate(sentences(50, seed=1))]
    first = made(folder / "a", sentences(100), keep=("id",), shard_size=3000)
    return first, made(folder / "b", scored, keep=("score", "id"), shard_size=3000)


def test_several_datasets_read_as_one(pair, tmp_path):
    both = pickle.loads(pickle.dumps(open_dataset(pair)))
    assert [ids.tolist() for ids in both] == documents(pair[0]) + documents(pair[1]) == documents(list(pair))
    assert (both.source(99), both.source(100)) == ((f"{pair[0]}.jsonl", 100), (f"{pair[1]}.jsonl", 1))
    assert (both.kept(3), both.kept(103)) == ({"id": 3, "score": None}, {"id": 3, "score": 1.5})
    assert both.column("length").tolist() == list(map(len, both))
    assert both.column("id").tolist() == [*range(100), *range(50)]
    np.testing.assert_array_equal(both.column("score"), [np.nan] * 100 + [i / 2 for i in range(50)])
    with pytest.raises(UsageError, match=r'no column "loss"\. It has length, id, score'):
        both.column("loss")
    Steps(ExportSpec(source=tuple(map(str, pair)), out=str(tmp_path), format="parquet")).begin().complete()
    table = pyarrow.parquet.read_table(tmp_path / "train.parquet")
    assert table["input_ids"].to_pylist() == documents(pair)
    assert table["score"].null_count == 100


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (["a"], {"model": "llama-spm"}, "ids mean other tokens"),
        (["a"], {"append_eos": True}, "other BOS and EOS"),
        ([chat_row("a", "b")], {"chat": True, "chat_template": CHATML.replace("<|im_end|>", "<|endoftext|>")}, "chats"),
        ([{"text": "a", "id": "one"}], {"keep": ("id",)}, 'column "id" has the types int64 and string'),
    ],
)
def test_datasets_that_do_not_belong_together_are_named(pair, tmp_path, rows, options, reason):
    other = made(tmp_path / "other", rows, **options)
    with pytest.raises(DatasetError, match=f"{pair[0]} and {other} cannot be used together: .*{reason}"):
        open_dataset(pair[0], other)


def test_texts_with_an_added_space_and_without_are_not_read_as_one(tmp_path):
    spaced = made(tmp_path / "spaced", ["a"], "llama-spm")
    bare = made(tmp_path / "bare", [" a"], "llama-spm", overrides={"tokenizer.ggml.add_space_prefix": False})
    assert documents(spaced) == documents(bare)
    with pytest.raises(DatasetError, match=f"{spaced} and {bare} cannot be used together: .*a space"):
        open_dataset(bare, spaced)


@pytest.mark.parametrize("length", [1, 97, 2500])
def test_windows_are_cut_from_the_documents_end_to_end(pair, length):
    flat = [token for ids in documents(pair) for token in ids]
    windows = pickle.loads(pickle.dumps(open_dataset(pair).windows(length)))
    assert len(windows) == len(flat) // length
    assert np.concatenate(list(windows)).tolist() == flat[: len(windows) * length]
    assert windows[-1].dtype == np.int64


def test_chats_have_no_windows():
    with pytest.raises(UsageError, match="no mask"):
        open_dataset(FORMAT_1 / "chats").windows(4)


@pytest.mark.extended
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_windows_and_columns_serve_a_data_loader(pair, start):
    from torch.utils.data import DataLoader

    dataset = open_dataset(pair)
    for items in (dataset.windows(16), dataset.column("length")):
        loader = DataLoader(items, batch_size=8, num_workers=2, multiprocessing_context=start)
        assert [row.tolist() for batch in loader for row in batch] == [item.tolist() for item in items]


def test_a_join_links_its_files_and_needs_no_parent(pair, tmp_path):
    parents = [shutil.copytree(folder, tmp_path / folder.name) for folder in pair]
    manifest = derive(MixSpec, parents, tmp_path / "out")
    assert all(path.stat().st_nlink == 2 for path in tmp_path.glob(f"out/shards/*{layout.TOKENS}"))
    for parent in parents:
        shutil.rmtree(parent)
    assert [step["step"] for step in manifest["steps"]] == ["tokenize", "tokenize", "mix"]
    joined, both = open_dataset(tmp_path / "out"), open_dataset(pair)
    assert not list(find_faults(joined))
    for read in ("source", "kept", "pieces"):
        assert [getattr(joined, read)(i) for i in range(150)] == [getattr(both, read)(i) for i in range(150)]


@pytest.mark.parametrize("name", ["text", "chats"])
def test_a_dataset_of_the_first_release_goes_through_steps_and_exports(tmp_path, name):
    old = open_dataset(FORMAT_1 / name)
    derive(FilterSpec, [FORMAT_1 / name], tmp_path / "a", where="length(text) >= 0")
    derive(MixSpec, [tmp_path / "a"], tmp_path / "b", weights=(1,), max_epochs=2)
    new = open_dataset(tmp_path / "b")
    for read in ("source", "kept", "pieces", "mask"):
        np.testing.assert_equal(*([getattr(each, read)(i % len(each)) for i in range(len(new))] for each in (old, new)))
    Steps(ExportSpec(source=str(FORMAT_1 / name), out=f"{tmp_path}/c", format="parquet", shuffle=1)).begin().complete()
    rows = pyarrow.parquet.read_table(tmp_path / "c/train.parquet")["input_ids"].to_pylist()
    assert sorted(rows) == sorted(documents(FORMAT_1 / name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"), [(FilterSpec, {"where": "id % 3 = 0 OR id > 70"}), (MixSpec, {"weights": (1, 4)})]
)
def test_a_step_resumes_and_writes_the_same_bytes_anywhere(pair, tmp_path, out, kind, options, monkeypatch):
    monkeypatch.setattr("tokenmill_worker.steps.mix.PART_TOKENS", 500)
    right = derive(kind, pair, tmp_path / "right", **options)
    spec = kind(sources=tuple(map(str, pair)), out=out, **options)
    late = Steps(spec).begin()
    late.shard(1)
    with pytest.raises(DatasetError, match="unfinished"):
        open_dataset(out)
    second = Steps(spec).begin()
    assert second.work.done == [1]
    assert second.complete() == right
    late.shard(0)
    assert late.finish() == right
    for suffix in (layout.TOKENS, layout.REMOVED):
        storage.remove(lost := f"{out}/{max(contents(out, suffix))}")
        assert [location for location, _ in find_faults(open_dataset(out))] == [lost]
        assert derive(kind, pair, out, **options) == right
    assert contents(out) | {layout.PLAN: b""} == contents(tmp_path / "right") | {layout.PLAN: b""}


def test_a_step_never_changes_an_input_or_another_steps_folder(pair, tmp_path):
    os.symlink(pair[0], tmp_path / "link")
    with pytest.raises(UsageError, match="is an input"):
        derive(FilterSpec, pair, tmp_path / "link", where="true", overwrite=True)
    derive(FilterSpec, pair, tmp_path / "out", where="true")
    for kind, sources, options, difference in (
        (MixSpec, pair, {}, "made by `filter`"),
        (FilterSpec, pair[:1], {"where": "true"}, "other datasets"),
        (FilterSpec, pair, {"where": "id > 1"}, "where was .*true"),
    ):
        with pytest.raises(DatasetError, match=difference):
            derive(kind, sources, tmp_path / "out", **options)
    derive(FilterSpec, pair, tmp_path / "out", where="id = 1", overwrite=True)
    assert (len(open_dataset(tmp_path / "out")), list(find_faults(open_dataset(pair)))) == (2, [])


def test_a_new_input_file_points_to_mix(tmp_path):
    saved(tmp_path / "in/a.txt", b"a")
    tokenize(f"{tmp_path}/in", tmp_path / "out")
    saved(tmp_path / "in/b.txt", b"b")
    with pytest.raises(DatasetError, match=r"b\.txt is a new input.*tokenmill mix"):
        tokenize(f"{tmp_path}/in", tmp_path / "out")
