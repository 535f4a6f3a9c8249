"""Each output, read by its consumer's own code."""

import shlex

import pytest

from tests.support.chats import CHATML
from tests.support.datasets import chat_row, documents, export, jsonl, saved, sentences, tokenize
from tokenmill import open_dataset

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=["gpt-2", "llama-bpe"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    path = saved(folder / "a.jsonl", jsonl([*sentences(299), ""]))
    tokenize(path, folder / "out", request.param, shard_size=5000, keep=("id",))
    return folder / "out"


def ended(source):
    return [[*ids, open_dataset(source).manifest["vocabulary"]["eos"]] for ids in documents(source)]


@pytest.mark.parametrize("part_size", [None, 8000])
def test_megatron(source, tmp_path, part_size):
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    settings = export(source, tmp_path, "megatron", part_size=part_size)["settings"]
    prefixes, weights = get_blend_from_list(shlex.split(settings[0])[1:-2])
    parts = [IndexedDataset(prefix) for prefix in prefixes]
    assert [part[i].tolist() for part in parts for i in range(len(part))] == ended(source)
    assert weights == ([part.sequence_lengths.sum() for part in parts] if part_size else None)


def test_megatrons_own_builder_writes_the_same_bytes(source, tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder

    export(source, tmp_path, "megatron")
    dtype = DType.optimal_dtype(open_dataset(source).manifest["vocabulary"]["size"])
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype=dtype)
    for ids in ended(source):
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"train.{suffix}").read_bytes() == (tmp_path / f"theirs.{suffix}").read_bytes()


def test_datatrove(source, tmp_path):
    from datatrove.utils.dataset import DatatroveFolderDataset

    settings = export(source, tmp_path, "datatrove", split=0.5)["settings"]
    names = {"DatatroveFolderDataset": DatatroveFolderDataset, "seq_len": 31}
    exec("\n".join(settings).replace("seq_len,", "seq_len, return_positions=True,"), names)
    everything = ended(source)
    for split, expected in (("validation", everything[0::2]), ("train", everything[1::2])):
        flat = [token for ids in expected for token in ids]
        starts = [place == 0 for ids in expected for place in range(len(ids))]
        samples = [names[split][i] for i in range(len(names[split]))]
        assert len(samples) == len(flat) // 32
        for i, sample in enumerate(samples):
            assert sample["input_ids"].tolist() == flat[32 * i : 32 * i + 32]
            assert (sample["positions"] == 0).tolist()[1:] == starts[32 * i + 1 : 32 * i + 32]


def test_datasets(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    settings = export(source, tmp_path / "out", "parquet", split=0.1, part_size=10_000)["settings"]
    for loaded in (eval(settings[0]), datasets.load_dataset(str(tmp_path / "out"))):
        rows = sorted([*loaded["train"], *loaded["validation"]], key=lambda row: row["id"])
        assert [row["input_ids"] for row in rows] == documents(source)
        assert len(loaded["validation"]) == 30

    path = saved(tmp_path / "chats.jsonl", jsonl([chat_row("Hi", "Hello")] * 3))
    tokenize(path, tmp_path / "chats", "qwen2", chat=True, chat_template=CHATML)
    (row,) = eval(export(tmp_path / "chats", tmp_path / "packed", "parquet", pack=100)["settings"][0])["train"]
    assert row["labels"] == ([-100] * 9 + [9707, 151645, -100]) * 3
    assert row["seq_lengths"] == [12] * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataloader_with_workers(source, method):
    from torch.utils.data import DataLoader

    dataset = open_dataset(source)
    dataset[0]
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context=method)
    assert [ids.long().tolist() for ids in loader] == documents(source)
