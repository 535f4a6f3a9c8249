"""Each output, read by its consumer's own code."""

import argparse
import shlex
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from tests.support.chats import CHATML, assistant, user
from tests.support.cli import tokenmill
from tests.support.datasets import chat_row, documents, export, jsonl, saved, sentences, tokenize
from tests.support.models import SMOLLM2, original, smollm2
from tests.support.trainers import import_axolotl, sft_trainer, tiny_llama
from tokenmill import Client, open_dataset

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=["gpt-2", "llama-bpe"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    path = saved(folder / "a.jsonl", jsonl([*sentences(299), ""]))
    tokenize(path, folder / "out", request.param, shard_size=5000, keep=("id",))
    return folder / "out"


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    return datasets


@pytest.fixture(scope="module", params=["chats", "texts"])
def smol(request, tmp_path_factory):
    """Some documents pass TRL's default length of 1,024, and one chat has nothing to learn before that."""
    folder, long = tmp_path_factory.mktemp("smol"), "one two three " * 370
    pairs = [(long, "Yes."), ("Count.", long), *((text, text[::-1]) for text in sentences(10, longest=8))]
    is_chat = request.param == "chats"
    rows = [{**chat_row(*pair), "text": " ".join(pair), "id": number} for number, pair in enumerate(pairs)]
    with Client(workers=1) as client:
        inputs = [saved(folder / "a.jsonl", jsonl(rows))]
        client.tokenize_dataset(inputs, model=smollm2(), out=folder / "out", chat=is_chat, keep=["id"]).result()
    return folder / "out"


@pytest.fixture(scope="module")
def smol_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(original(SMOLLM2))


@pytest.fixture
def one_rank(monkeypatch):
    from torch import distributed

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def labelled(source):
    """Each document's ids and labels."""
    dataset = open_dataset(source)
    for index, ids in enumerate(documents(source)):
        mask = dataset.mask(index) if dataset.manifest["mask"] else [1] * len(ids)
        yield ids, [token if learnt else -100 for token, learnt in zip(ids, mask, strict=True)]


def printed_yaml(settings):
    return yaml.safe_load("\n".join(line.removeprefix("#   ") for line in settings if line.startswith("#   ")))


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


@pytest.mark.parametrize(("remote", "split"), [(False, None), (True, None), (True, 0.3)])
def test_megatron_builds_its_samples_from_the_printed_flags(source, tmp_path, request, one_rank, remote, split):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

    out = f"{request.getfixturevalue('bucket')}/out" if remote else tmp_path / "out"
    record = export(source, out, "megatron", split=split, part_size=8000)
    # Megatron-LM's scripts, which turn flags into this config, are not in megatron-core.
    parser = argparse.ArgumentParser()
    for flag in ("--data-path", "--train-data-path", "--valid-data-path"):
        parser.add_argument(flag, nargs="*")
    for flag in ("--split", "--object-storage-cache-path", "--data-cache-path"):
        parser.add_argument(flag)
    parser.add_argument("--no-mmap-bin-files", action="store_false", dest="mmap")
    flags = parser.parse_args(shlex.split(record["settings"][0]))
    blends = [get_blend_from_list(paths) for paths in (flags.train_data_path, flags.valid_data_path, None)]
    size = open_dataset(source).manifest["vocabulary"]["size"]
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=32,
        blend=get_blend_from_list(flags.data_path),
        blend_per_split=blends if any(blends) else None,
        split=flags.split,
        path_to_cache=flags.data_cache_path,
        object_storage_cache_path=flags.object_storage_cache_path,
        mmap_bin_files=flags.mmap,
        tokenizer=SimpleNamespace(eod=record["delimiter"]["id"], vocab_size=size, unique_identifiers={}),
        **dict.fromkeys(("reset_position_ids", "reset_attention_mask", "eod_mask_loss"), False),
    )
    train, validation, _ = BlendedMegatronDatasetBuilder(GPTDataset, [20, 5, 0], lambda: True, config).build()
    assert (validation is not None) == bool(split)
    ends = {tuple(ids) for ids in ended(source)}
    for sample in [train[i] for i in range(20)] + [validation[i] for i in range(5 if split else 0)]:
        tokens = sample["tokens"].tolist()
        first = tuple(tokens[: tokens.index(config.tokenizer.eod) + 1] if config.tokenizer.eod in tokens else tokens)
        assert any(ids[start : start + len(first)] == first for ids in ends for start in range(len(ids)))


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

    settings = export(source, tmp_path / "out", "datatrove", split=0.5)["settings"]
    names = {"DatatroveFolderDataset": DatatroveFolderDataset, "seq_len": 31}
    exec("\n".join(settings).replace("seq_len,", "seq_len, return_positions=True,"), names)
    eos = open_dataset(source).manifest["vocabulary"]["eos"]
    export(source, tmp_path / "npy", "npy", split=0.5)
    for split in ("validation", "train"):
        tokens, offsets = (np.load(tmp_path / "npy" / f"{split}.{name}.npy") for name in ("tokens", "offsets"))
        expected = [[*ids.tolist(), eos] for ids in np.split(tokens, offsets[1:-1].tolist())]
        flat = [token for ids in expected for token in ids]
        starts = [place == 0 for ids in expected for place in range(len(ids))]
        samples = [names[split][i] for i in range(len(names[split]))]
        assert len(samples) == len(flat) // 32
        for i, sample in enumerate(samples):
            assert sample["input_ids"].tolist() == flat[32 * i : 32 * i + 32]
            assert (sample["positions"] == 0).tolist()[1:] == starts[32 * i + 1 : 32 * i + 32]


def test_datasets(source, tmp_path, datasets):
    settings = export(source, tmp_path / "out", "parquet", split=0.1, part_size=10_000)["settings"]
    for loaded in (eval(settings[0]), datasets.load_dataset(str(tmp_path / "out"))):
        rows = sorted([*loaded["train"], *loaded["validation"]], key=lambda row: row["id"])
        assert [row["input_ids"] for row in rows] == documents(source)
        assert 15 < len(loaded["validation"]) < 45

    path = saved(tmp_path / "chats.jsonl", jsonl([chat_row("Hi", "Hello")] * 3))
    tokenize(path, tmp_path / "chats", "qwen2", chat=True, chat_template=CHATML)
    (row,) = eval(export(tmp_path / "chats", tmp_path / "packed", "parquet", pack=100)["settings"][0])["train"]
    assert row["labels"] == ([-100] * 9 + [9707, 151645, -100]) * 3
    assert row["seq_lengths"] == [12] * 3


def test_nanotrons_settings(source, tmp_path):
    """No release of nanotron reads `.ds` files, so this checks what its source asks of them."""
    config = printed_yaml(export(source, tmp_path / "out", "datatrove", split=0.5)["settings"])
    manifest = open_dataset(source).manifest
    assert config == {
        "dataset_folder": [str(tmp_path / "out" / "train")],
        "tokenizer_name": "NAME",
        "token_size_in_bytes": {"uint16": 2, "uint32": 4}[manifest["dtype"]],
        "vocab_size": manifest["vocabulary"]["size"],
    }


def test_datatroves_merger_keeps_the_ids(source, tmp_path):
    from datatrove.pipeline.tokens import DocumentTokenizerMerger

    dtype = export(source, tmp_path / "out", "datatrove", part_size=8000)["dtype"]
    DocumentTokenizerMerger(str(tmp_path / "out"), str(tmp_path / "merged"), "all", seed=0, progress=False).run()
    ends = np.fromfile(tmp_path / "merged/000_all.ds.index", "<u8").tolist()
    merged = np.split(np.fromfile(tmp_path / "merged/000_all.ds", dtype), ends[:-1])
    assert sorted(ids.tolist() for ids in merged) == sorted(ended(source))


@pytest.mark.parametrize("pack", [None, 1200])
def test_trl_trains_on_every_learnable_token(smol, smol_tokenizer, tmp_path, datasets, pack):
    import torch
    from trl import SFTConfig

    out = tmp_path / "out [1]"
    settings = export(smol, out, "parquet", pack=pack, part_size=8000)["settings"]
    (out / "train-old.parquet").write_text("A user's own file.")
    loaded, config = (eval(line, {"datasets": datasets, "SFTConfig": SFTConfig}) for line in settings[:2])
    # Two steps are one epoch.
    config.max_steps, config.per_device_train_batch_size = 2, 1
    config.gradient_accumulation_steps = -(-len(loaded["train"]) // 2)
    trainer = sft_trainer(config, loaded["train"], smol_tokenizer)
    batches = []
    trainer.model.register_forward_pre_hook(lambda _, args, kwargs: batches.append(kwargs), with_kwargs=True)
    seen, compute_loss = Counter(), trainer.compute_loss

    def counting(model, inputs, *args, **kwargs):
        seen.update(inputs["labels"][:, 1:].flatten().tolist())
        return compute_loss(model, inputs, *args, **kwargs)

    trainer.compute_loss = counting
    result = trainer.train()
    assert result.global_step == 2 and 0 < result.training_loss < 20
    expected = Counter(label for _, labels in labelled(smol) for label in labels[1:])
    if pack and not open_dataset(smol).manifest["mask"]:
        expected[smol_tokenizer.eos_token_id] += len(open_dataset(smol))
    del seen[-100], expected[-100]
    assert seen == expected

    if pack:
        # The last document of a row is computed as if it stood alone.
        row = max(loaded["train"], key=lambda row: len(row["seq_lengths"]))
        batch, length = trainer.data_collator([row]), row["seq_lengths"][-1]
        assert len(row["seq_lengths"]) > 1 and not batches[0].get("use_cache") and "attention_mask" not in batch
        body = trainer.model.eval().model
        packed = body(batch["input_ids"], position_ids=batch["position_ids"], use_cache=False)[0]
        alone = body(torch.tensor([row["input_ids"][-length:]]))[0]
        assert torch.allclose(packed[:, : len(row["input_ids"])][:, -length:], alone, atol=1e-4)


def test_axolotl_loads_every_row_as_it_is(smol, smol_tokenizer, tmp_path, monkeypatch):
    loader = import_axolotl(monkeypatch)
    from axolotl.utils.schemas.datasets import SFTDataset

    if open_dataset(smol).manifest["mask"]:
        assert "without --pack" in export(smol, tmp_path / "packed", "parquet", pack=1200)["settings"][-1]
    else:
        assert "with --labels" in export(smol, tmp_path / "bare", "parquet")["settings"][-1]
    printed = printed_yaml(
        export(smol, tmp_path / "out", "parquet", labels=True, split=0.3, part_size=6000)["settings"]
    )
    config = loader.DictDefault(printed, seed=0, dataset_num_proc=1, dataset_prepared_path=str(tmp_path / "prepared"))
    rows = []
    for split, key in (("train", "datasets"), ("test", "test_datasets")):
        entries = [loader.DictDefault(SFTDataset(**entry).model_dump()) for entry in printed[key]]
        dataset, _ = loader._load_raw_datasets(config, entries, smol_tokenizer, split)
        rows += [(row["input_ids"], row["labels"]) for row in dataset]
    assert sorted(rows) == sorted(labelled(smol))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataloader_with_workers(source, method):
    from torch.utils.data import DataLoader

    dataset = open_dataset(source)
    dataset[0]
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context=method)
    assert [ids.long().tolist() for ids in loader] == documents(source)


def test_nanotron_gets_the_name_of_a_hub_tokenizer(tmp_path):
    inputs = [saved(tmp_path / "a.jsonl", jsonl(sentences(3)))]
    with Client(workers=1) as client:
        client.tokenize_dataset(inputs, model=f"hf://{SMOLLM2}", out=tmp_path / "tokens").result()
    settings = export(tmp_path / "tokens", tmp_path / "out", "datatrove")["settings"]
    assert printed_yaml(settings)["tokenizer_name"] == SMOLLM2
    assert (tmp_path / "out/train.ds.metadata").read_text().startswith(f"{SMOLLM2}|2\n")


def test_from_a_name_on_the_hub_and_chats_to_two_steps_of_trl(smol_tokenizer, tmp_path, datasets):
    from trl import SFTConfig

    rows = [chat_row(f"What is {number} + 1?", f"It is {number + 1}.") for number in range(4)]
    saved(tmp_path / "chats.jsonl", jsonl(rows))
    run = tokenmill(
        "tokenize", "chats.jsonl", "--chat", "--model", SMOLLM2, "--out=data", "--format=parquet", cwd=tmp_path
    )
    printed = [line.strip() for line in (run.stdout + run.stderr).splitlines()]
    lines = (next(line for line in printed if line.startswith(start)) for start in ("datasets.", "SFTConfig("))
    loaded, config = (eval(line, {"datasets": datasets, "SFTConfig": SFTConfig}) for line in lines)
    for row, stored in zip(rows, loaded["train"], strict=True):
        assert stored["input_ids"] == smol_tokenizer.apply_chat_template(row["messages"], return_dict=False)
        learnt = [label for label in stored["labels"] if label != -100]
        assert smol_tokenizer.decode(learnt) == row["messages"][-1]["content"] + "<|im_end|>"
    config.max_steps, config.per_device_train_batch_size = 2, 2
    result = sft_trainer(config, loaded["train"], smol_tokenizer).train()
    assert result.global_step == 2 and 0 < result.training_loss < 20


def test_preference_rows_are_curated_and_then_train_with_dpo(smol_tokenizer, tmp_path, datasets):
    from trl import DPOConfig, DPOTrainer

    rows = [
        {"prompt": [user(f"{it} + 1?")], "chosen": [assistant(f"{it + 1}.")], "rejected": [assistant("No.")], "n": it}
        for it in range(6)
    ]
    inputs, model = [saved(tmp_path / "a.jsonl", jsonl([*rows, rows[2]]))], original(SMOLLM2)
    with Client(workers=1) as client:
        client.tokenize_dataset(inputs, model=model, out="all", chat=True, answer="chosen", keep=["*"]).result()
        client.dedup("all", out="unique", exact=True).result()
        client.filter("unique", out="chosen", where="n >= 2").result()
        settings = client.export("chosen", out="out", format="jsonl").result()["settings"]
    loaded = eval(settings[0], {"datasets": datasets})["train"]
    assert loaded.to_list() == rows[2:]
    config = DPOConfig(max_steps=2, per_device_train_batch_size=2, bf16=False)
    models = tiny_llama(smol_tokenizer), tiny_llama(smol_tokenizer)
    result = DPOTrainer(*models, args=config, train_dataset=loaded, processing_class=smol_tokenizer).train()
    # Both models start alike, so neither answer is preferred yet.
    assert result.global_step == 2 and result.training_loss == pytest.approx(np.log(2), abs=0.01)


def test_trl_takes_the_template_that_the_chats_were_rendered_with(tmp_path, datasets):
    from transformers import AutoTokenizer
    from trl import SFTConfig

    row, model = chat_row("Hi", "Hello"), original(SMOLLM2)
    options = {"model": model, "out": "data", "chat": True, "chat_template": CHATML, "format": "parquet"}
    with Client(workers=1) as client:
        done = client.tokenize_dataset([saved(tmp_path / "a.jsonl", jsonl([row]))], **options).result()
    names = {"datasets": datasets, "SFTConfig": SFTConfig}
    loaded, config = (eval(line, names) for line in done["export"]["settings"][:2])
    tokenizer = sft_trainer(config, loaded["train"], AutoTokenizer.from_pretrained(model)).processing_class
    assert tokenizer.apply_chat_template(row["messages"], return_dict=False) == loaded["train"][0]["input_ids"]
