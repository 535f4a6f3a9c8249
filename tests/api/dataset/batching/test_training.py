"""Batches under PyTorch and transformers, and the manual's script on two ranks."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests import ROOT
from tests.support import tiny_models
from tests.support.datasets import chat_row, jsonl, saved, sentences, tokenize
from tests.support.programs import free_port
from tokenmill import open_dataset
from tokenmill.errors import UsageError
from tokenmill_worker.tokenizer import ModelTokenizer

pytestmark = pytest.mark.extended

(SCRIPT,) = re.findall(r"(?ms)^```py\n(.*?)^```$", (ROOT / "docs/training.md").read_text())
TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</s>{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return ModelTokenizer(tiny_models.decoder(tmp_path_factory.mktemp("model") / "model.gguf"))


def train(folder, dataset, steps):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(SCRIPT)
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "train.py", dataset, str(steps)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return re.findall(r"step \d+: loss \S+", done.stdout)


def test_a_stop_changes_no_loss(tokenizer, out, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    tokenize(saved(tmp_path / "a.jsonl", jsonl(sentences(200))), out, tokenizer, append_eos=True)
    straight = train(tmp_path / "straight", out, 24)
    assert len(straight) == 2
    assert train(tmp_path / "stopped", out, 12) + train(tmp_path / "stopped", out, 24) == straight


@pytest.mark.parametrize("is_chat", [False, True])
def test_a_packed_batch_has_the_loss_of_its_documents_alone(tokenizer, tmp_path, is_chat):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    texts = sentences(12, longest=8)
    rows = [chat_row(text, text[::-1]) for text in texts] if is_chat else texts
    options = {"chat": True, "chat_template": TEMPLATE} if is_chat else {}
    tokenize(saved(tmp_path / "a.jsonl", jsonl(rows)), tmp_path / "out", tokenizer, **options)
    dataset = open_dataset(tmp_path / "out")
    length = 256 if is_chat else dataset.manifest["tokens"]
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(dataset.vocabulary), initializer_range=0.5, **shape)).eval()

    (batch,) = dataset.batches(length, batch_size=len(dataset.batches(length)))
    packed = model(**{name: torch.from_numpy(array) for name, array in batch.items()}, use_cache=False).loss.item()

    losses, counts = [], []
    for index, stored in enumerate(dataset):
        ids = stored.astype(np.int64)
        labels = np.where(dataset.mask(index), ids, -100) if is_chat else ids
        losses.append(model(input_ids=torch.from_numpy(ids)[None], labels=torch.from_numpy(labels)[None]).loss.item())
        counts.append((labels[1:] != -100).sum())
    assert packed == pytest.approx(np.average(losses, weights=counts), abs=1e-4)


@pytest.mark.parametrize("is_iterable", [False, True])
def test_a_loader_with_workers_gives_each_batch_once(tokenizer, tmp_path, is_iterable):
    from torch.utils.data import DataLoader, IterableDataset

    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(batches)

    tokenize(saved(tmp_path / "a.jsonl", jsonl(sentences(200))), tmp_path / "out", tokenizer)
    batches = open_dataset(tmp_path / "out").batches(64, batch_size=3, rank=1, world_size=2)
    expected = [batch["labels"].tolist() for batch in batches]

    loader = DataLoader(Wrapped() if is_iterable else batches, batch_size=None, num_workers=2)

    assert [batch["labels"].tolist() for batch in loader] == expected
    with pytest.raises(UsageError, match="Resume from"):
        _ = batches.position
