"""`mix`: shares of tokens, epochs and interleaving."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cli import tokenmill
from tests.support.datasets import contents, derive, documents, jsonl, saved, sentences, tokenize
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, UsageError
from tokenmill.jobs import MixSpec
from tokenmill_worker.steps.mix.sampling import MOST_SKIPPED
from tokenmill_worker.store.order import random_keys


@pytest.fixture(scope="module")
def sources(tmp_path_factory) -> list[Path]:
    """Long documents, short ones with an empty one, and a small source."""
    folder = tmp_path_factory.mktemp("mix")
    texts = {"a": sentences(200, longest=60), "b": ["", *sentences(900, seed=1, longest=4)], "c": sentences(30, seed=2)}
    for name, own in texts.items():
        tokenize(saved(folder / f"{name}.jsonl", jsonl(own)), folder / name, keep=("id",), shard_size=15_000)
    return [folder / name for name in texts]


@pytest.fixture(scope="module", autouse=True)
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenmill_worker.steps.mix.PART_TOKENS", 2500)
        patch.setattr("tokenmill_worker.steps.mix.BUCKET_DOCUMENTS", 70)
        yield


def origins(out) -> list[tuple[int, int]]:
    dataset = open_dataset(out)
    return [("abc".index(Path(file).stem), line - 1) for file, line in map(dataset.source, range(len(dataset)))]


@pytest.mark.slow
@settings(max_examples=8)
@given(st.tuples(*[st.integers(0, 9)] * 3).filter(any), st.integers(500, 9000), st.integers(0, 99))
def test_each_source_gives_its_share_in_every_long_stretch(sources, weights, tokens, seed):
    with tempfile.TemporaryDirectory() as out:
        manifest = derive(MixSpec, sources, out, weights=weights, tokens=tokens, seed=seed, max_epochs=20)
        stored, mixed, drawn = list(map(documents, sources)), documents(out), origins(out)
        assert mixed == [stored[source][line] for source, line in drawn]
        assert open_dataset(out).column("id").tolist() == [line for _, line in drawn]
        gone = {
            ("abc".index(Path(each.source.file).stem), each.source.line - 1) for each in open_dataset(out).removed()
        }
    assert len(gone) + len(set(drawn)) == len(gone | set(drawn)) == sum(map(len, stored))
    lengths, times = np.array(list(map(len, mixed))), Counter(drawn)
    longest = [max(map(len, own)) for own in stored]
    for source, weight in enumerate(weights):
        own, share = lengths * [origin == source for origin, _ in drawn], weight / sum(weights)
        assert 0 <= share * tokens - own.sum() <= longest[source]
        assert manifest["steps"][-1]["sources"][source]["tokens"] == own.sum()
        assert np.ptp(own.cumsum() - share * lengths.cumsum()) < 3 * sum(longest)
        assert np.ptp([times[source, line] for line in range(len(stored[source]))]) <= 1


def test_without_tokens_the_smallest_source_is_used_whole(sources, tmp_path):
    size = open_dataset(sources[2]).manifest["tokens"]
    a, _, c = derive(MixSpec, sources, tmp_path, weights=(0.6, 0.3, 0.1))["steps"][-1]["sources"]
    assert (c["tokens"], c["epochs"], c["documents"]) == (size, 1, 30)
    assert 6 * size - 200 < a["tokens"] <= 6 * size


@pytest.mark.parametrize("seed", range(3))
def test_a_document_too_long_for_the_share_gives_way_to_others(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("tokenmill_worker.steps.mix.BUCKET_DOCUMENTS", 1000)
    tokenize(saved(tmp_path / "a.jsonl", jsonl(["word " * 9000, *["a b"] * 500])), tmp_path / "in")
    assert derive(MixSpec, [tmp_path / "in"], tmp_path / "out", tokens=900, seed=seed)["tokens"] == 900


def test_the_seed_chooses_documents_from_all_over_a_source(sources, tmp_path):
    for seed in (0, 1):
        derive(MixSpec, sources[1:2], tmp_path / f"{seed}", tokens=1000, seed=seed)
    first, second = ({line for _, line in origins(tmp_path / f"{seed}")} for seed in (0, 1))
    assert len(first & second) < len(first) / 2
    assert {line // 100 for line in first} >= set(range(9))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"weights": (1, 1, 2), "tokens": 4000},
            DatasetError,
            r"/c is short by 941 tokens: it has 1,059.*max_epochs",
        ),
        ({"weights": (1, 1)}, UsageError, "one number for each of the 3"),
        ({"weights": (0, 0, 0)}, UsageError, "one above 0"),
        ({"max_epochs": 2}, UsageError, "need weights"),
    ],
)
def test_a_mix_that_cannot_be_made_is_refused_at_once(sources, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        derive(MixSpec, sources, tmp_path, **options)
    assert not contents(tmp_path)


def test_a_drawn_mix_is_what_the_slow_way_gives(sources, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill_worker.steps.mix.BUCKET_DOCUMENTS", 10_000)
    stored, quotas, first, placed = list(map(documents, sources)), (1500, 1500, 3000), 0, []
    manifest = derive(MixSpec, sources, tmp_path, weights=(1, 1, 2), tokens=6000, max_epochs=3, seed=5)
    for source, (own, quota) in enumerate(zip(stored, quotas, strict=True)):
        epochs, room = divmod(quota, sum(map(len, own)))
        sample, skipped = [], 0
        for line in random_keys(np.arange(first, first + len(own)), 5).argsort().tolist():
            if len(own[line]) <= room:
                sample.append(line)
                room -= len(own[line])
            elif (skipped := skipped + 1) == MOST_SKIPPED:
                break
        stream = [*range(len(own))] * epochs + sorted(sample)
        slots = [max(len(own[line]), 1) for line in stream]
        parts, total, start = len(manifest["parts"]), sum(slots), 0
        for line, size in zip(stream, slots, strict=True):
            part = max(each for each in range(parts) if total * each // parts <= start)
            placed.append((part, (start + size / 2) / total, source, line))
            start += size
        first += len(own)
    assert origins(tmp_path) == [(source, line) for _, _, source, line in sorted(placed)]


def test_a_damaged_source_is_not_mixed(sources, tmp_path):
    copy = shutil.copytree(sources[0], tmp_path / "in")
    damaged = max(copy.glob("shards/*.tokens.npy"))
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\xff")
    with pytest.raises(DatasetError, match="wrong checksum"):
        derive(MixSpec, [copy], tmp_path / "out", weights=(1,))


def test_the_command_prints_shares_and_epochs(sources, tmp_path):
    options = ("--weights", "0.5,0.5", "--tokens", "2.5k", "--max-epochs", 2, "--out", tmp_path)
    lines = [line for line in tokenmill("mix", *sources[1:], *options).stdout.splitlines() if "of the mix" in line]
    epochs = 1250 / open_dataset(sources[2]).manifest["tokens"]
    assert [float(line.split(": ")[1].split("%")[0]) for line in lines] == pytest.approx([50, 50], abs=1)
    assert float(lines[1].split(", ")[1].split()[0]) == pytest.approx(epochs, abs=0.05)
