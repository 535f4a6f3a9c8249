"""The door to the weights, against one document at a time on tiny models."""

import os
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.support import tiny_models as tiny
from tokenmill.errors import LimitError, ModelError, TransientError, UsageError
from tokenmill_worker.llama import can_offload, contexts, gpu_memory
from tokenmill_worker.llama import weights as door
from tokenmill_worker.llama.inference import embeddings, losses
from tokenmill_worker.llama.weights import Weights
from tokenmill_worker.llama.weights_file import WeightsFile
from tools.llama_source import vocabulary

# Keys and values are kept at half precision.
CLOSE = 2e-3


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("models") / "decoder.gguf")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("models") / "encoder.gguf")


def mapped(path, **options) -> Weights:
    return Weights(WeightsFile(str(path)), **options)


def documents(*lengths: int) -> list[np.ndarray]:
    chance = np.random.default_rng(0)
    return [chance.integers(5, 60, length).astype(np.uint16) for length in lengths]


def test_losses_do_not_depend_on_the_batch(decoder):
    batch = documents(0, 1, 2, 700, 513, 514, 1500, 300, *range(3, 40), *[2] * 70)
    values, counts = losses(mapped(decoder), batch, context=2048)
    np.testing.assert_allclose(values, [tiny.loss(decoder, ids) for ids in batch], atol=CLOSE)
    assert counts.tolist() == [max(len(ids) - 1, 0) for ids in batch]
    assert np.nanstd(values) > 50 * CLOSE


def test_only_masked_tokens_are_scored(decoder):
    batch = documents(30, 30, 30, 1200)
    masks = [np.arange(30) % 3 == 0, np.zeros(30), np.arange(30) == 0, np.arange(1200) > 1100]
    values, counts = losses(mapped(decoder), batch, masks, context=2048)
    expected = [tiny.loss(decoder, ids, mask) for ids, mask in zip(batch, masks, strict=True)]
    np.testing.assert_allclose(values, expected, atol=CLOSE)
    assert counts.tolist() == [9, 0, 0, 99]


@pytest.mark.parametrize(("length", "context", "bos"), [(17, 16, False), (64, 16, True), (50, 7, False), (9, 2, False)])
def test_windows_score_each_token_once(decoder, length, context, bos):
    ids = documents(length)[0].tolist()
    expected = {}
    for begin in range(0, length - 1, context // 2):
        window = [ids[0] if bos else ids[begin], *ids[begin + 1 : begin + context]]
        expected = dict(enumerate(tiny.token_losses(decoder, window), begin + 1)) | expected
    values, counts = losses(mapped(decoder), [np.array(ids)], context=context, start=ids[:1] if bos else [0])
    assert counts[0] == len(expected) == length - 1
    assert values[0] == pytest.approx(np.mean([*expected.values()]), abs=CLOSE)


def test_logits_stay_within_their_bound(decoder, monkeypatch):
    monkeypatch.setattr(gpu_memory, "LOGITS_SIZE", 3 * 4 * mapped(decoder).vocabulary_size)
    weights, batch, asked = mapped(decoder), documents(100, 3, 4, 5, 6, 7, 600), []
    values, _ = losses(weights, batch, context=2048, tick=asked.append)
    assert max(asked) == 3
    np.testing.assert_allclose(values, [tiny.loss(decoder, ids) for ids in batch], atol=CLOSE)


@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
@pytest.mark.parametrize("model", ["encoder", "decoder"])
def test_embeddings_do_not_depend_on_the_batch(request, model, pooling):
    path = request.getfixturevalue(model)
    batch = documents(1, 512, 257, 256, 200, 90, 30, 17, 4, 3, *([900] if model == "decoder" else []))
    rows = embeddings(mapped(path), [*batch, *documents(*[2] * 70, 0)], pooling=pooling)
    np.testing.assert_allclose(rows[: len(batch)], [tiny.embedding(path, ids, pooling) for ids in batch], atol=CLOSE)
    assert not rows[-1].any()


def test_short_documents_share_calls(encoder):
    calls = []
    embeddings(mapped(encoder), documents(*[10, 22, 200, 24] * 10), pooling="mean", tick=calls.append)
    assert sum(calls) == 2560 and len(calls) <= 11


def test_work_that_cuts_in_leaves_a_long_document_alone(decoder):
    weights, (long, short) = mapped(decoder), documents(1500, 900)

    def cut_in(_):
        losses(weights, [long[::-1], short], context=2048)
        embeddings(weights, [short], pooling="last")

    assert losses(weights, [long], context=2048, tick=cut_in)[0] == losses(weights, [long], context=2048)[0]


def test_a_slow_call_shows_progress(decoder, monkeypatch):
    monkeypatch.setattr(contexts, "_SLOW_CALL", 0)
    signs = []
    weights = mapped(decoder, progress=signs.append)
    signs.clear()
    losses(weights, documents(9), context=64)
    assert signs.count(0) > 10 and sum(signs) == 8


def test_loading_shows_progress(decoder):
    signs = []
    weights = mapped(decoder, progress=signs.append)
    assert signs.count(0) >= len(weights.file.metadata.tensors)


def test_identity_tells_fine_tunes_apart_and_ignores_the_name(decoder, tmp_path):
    copy, tuned = shutil.copy(decoder, tmp_path / "copy.gguf"), tiny.decoder(tmp_path / "tuned.gguf", seed=1)
    assert WeightsFile(str(decoder)).identity == WeightsFile(str(copy)).identity != WeightsFile(str(tuned)).identity


def test_a_split_model(decoder, tmp_path):
    first = tiny.decoder(tmp_path / "split.gguf", split_max_tensors=8)
    last = tmp_path / "split-00003-of-00003.gguf"
    assert losses(mapped(last), documents(9), context=64)[0] == losses(mapped(decoder), documents(9), context=64)[0]
    last.unlink()
    with pytest.raises(ModelError, match=r"Part 3 of .* is missing"):
        mapped(first)


@pytest.mark.parametrize("change", ["overwritten", "renamed over", "cut short", "removed"])
def test_a_file_that_changes_while_mapped_gives_no_number(tmp_path, change):
    path, tuned = tiny.decoder(tmp_path / "model.gguf"), tiny.decoder(tmp_path / "tuned.gguf", seed=1)
    weights, before = mapped(path), path.stat()

    def overwrite():
        with path.open("r+b") as file:
            file.write(tuned.read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = {"overwritten": overwrite, "renamed over": lambda: tuned.rename(path), "removed": path.unlink}
    act = changes.get(change, lambda: os.truncate(path, 100))
    with pytest.raises(TransientError, match="changed while its weights were in use"):
        losses(weights, documents(9), context=64, tick=lambda _: act())
    with pytest.raises(TransientError):
        embeddings(weights, documents(9), pooling="last")


@pytest.mark.parametrize(("lost", "message"), [(20_000, "is cut short"), (64, "not within the file bounds")])
def test_a_file_that_is_cut_short(tmp_path, lost, message):
    path = tiny.decoder(tmp_path / "model.gguf")
    os.truncate(path, path.stat().st_size - lost)
    with pytest.raises(ModelError, match=message):
        mapped(path)


def test_damaged_weights_give_no_number(tmp_path):
    path = tiny.decoder(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[:-64] + b"\xff" * 64)
    with pytest.raises(ModelError, match="gave NaN or infinity"):
        losses(mapped(path), documents(9), context=64)


def header(path, architecture: str, pooling: gguf.PoolingType, shapes: dict) -> WeightsFile:
    """A file with these tensors, which llama.cpp is never asked to load."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(1)
    writer.add_pooling_type(pooling)
    for name, shape in {"token_embd.weight": (8, 8), **shapes}.items():
        writer.add_tensor(name, np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return WeightsFile(str(path))


@pytest.mark.parametrize(
    ("pooling", "shapes"),
    [("RANK", {}), ("NONE", {"cls.output.weight": (8,)}), ("MEAN", {"cls.weight": (1, 8)})],
)
def test_a_reranker_is_refused(pooling, shapes, tmp_path):
    with pytest.raises(ModelError, match="is a reranker"):
        header(tmp_path / "model.gguf", "bert", gguf.PoolingType[pooling], shapes).refuse_reranker()
    # The head of a masked language model has such a name too.
    header(tmp_path / "base.gguf", "bert", gguf.PoolingType.MEAN, {"cls.weight": (8, 8)}).refuse_reranker()


def test_embeddinggemma_needs_its_dense_layers(tmp_path):
    dense = {"dense_2.weight": (16, 8), "dense_3.weight": (8, 16)}
    assert header(tmp_path / "whole.gguf", "gemma-embedding", gguf.PoolingType.MEAN, dense).pooling(None) == "mean"
    with pytest.raises(ModelError, match="--sentence-transformers-dense-modules"):
        header(tmp_path / "bare.gguf", "gemma-embedding", gguf.PoolingType.MEAN, {}).pooling("mean")


def test_what_cannot_be_asked_of_a_model(decoder, encoder):
    with pytest.raises(ModelError, match="holds a vocabulary and no weights"):
        WeightsFile(str(vocabulary("llama-spm")))
    with pytest.raises(ModelError, match="only a URL's header is fetched"):
        WeightsFile("http://127.0.0.1:1/model.gguf")
    for location in ("hf://owner/name", "tiktoken://o200k_base"):
        with pytest.raises(ModelError, match="is no GGUF"):
            WeightsFile(location)
    with pytest.raises(ModelError, match="is an encoder"):
        losses(mapped(encoder), documents(9), context=64)
    with pytest.raises(ModelError, match="Choose one with pooling"):
        WeightsFile(str(decoder)).pooling(None)
    with pytest.raises(UsageError, match="reads at most 512 tokens"):
        WeightsFile(str(encoder)).context(513)
    if not can_offload():
        with pytest.raises(ModelError, match="finds no GPU"):
            mapped(decoder, gpu_layers=1)


def test_too_little_memory_is_refused_before_it_is_taken(decoder, monkeypatch):
    weights = mapped(decoder)
    monkeypatch.setattr(door, "usable_memory", lambda: weights.file.size + 1_000_000)
    with pytest.raises(LimitError, match="Lower context, or use a smaller model"):
        losses(weights, documents(2000), context=2048)
    monkeypatch.setattr(door, "usable_memory", lambda: weights.file.size - 1)
    with pytest.raises(LimitError, match="Use a smaller model"):
        mapped(decoder)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces this limit.")
def test_memory_that_the_system_refuses_is_an_error_and_no_abort(tmp_path):
    program = """
import resource, sys, numpy, psutil
from tokenmill_worker.llama import inference, weights, weights_file
model = weights.Weights(weights_file.WeightsFile(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27, -1))
inference.embeddings(model, [numpy.zeros(16384, int)], pooling="mean")
"""
    path = tiny.encoder(tmp_path / "model.gguf", context=16384)
    ended = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert ended.returncode == 1 and "LimitError" in ended.stderr and "Lower context" in ended.stderr
