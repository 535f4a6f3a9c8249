"""`Dataset.batches`, held to rows that are made from Python's lists."""

import multiprocessing
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.chats import templates
from tests.support.datasets import chat_row, jsonl, saved, sentences, tokenize
from tokenmill import layout, open_dataset, storage
from tokenmill.dataset.batching import feed, order, rows
from tokenmill.errors import DatasetError, TransientError, UsageError


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Two datasets of several parts. GPT-2 adds no BOS, so some documents are empty."""
    folder = tmp_path_factory.mktemp("text")
    for seed, name in enumerate("ab"):
        texts = [each * (index % 7 > 0) for index, each in enumerate(sentences(300, seed=seed, longest=40))]
        tokenize(saved(folder / f"{name}.jsonl", jsonl(texts)), folder / name, shard_size=9000)
    return open_dataset(folder / "a", folder / "b")


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    template = next(source for name, source in templates().items() if "Qwen2.5-7B" in name)
    lines = jsonl(chat_row(*pair) for pair in zip(sentences(600), sentences(600, seed=1), strict=True))
    tokenize(
        saved(folder / "a.jsonl", lines), folder / "out", "qwen2", chat=True, chat_template=template, shard_size=90_000
    )
    return open_dataset(folder / "out")


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order, "BLOCK_TOKENS", 100)
        patch.setattr(rows, "_SPARE_OFFSETS", 2)
        yield


def as_rows(batches):
    """Each row as a tuple of its fields."""
    return [
        row for batch in batches for row in zip(*(map(tuple, array.tolist()) for array in batch.values()), strict=True)
    ]


def plain_rows(dataset, length):
    tokens = [(token, place) for ids in dataset for place, token in enumerate(ids.tolist())]
    for start in range(0, len(tokens) - length + 1, length):
        row = tokens[start : start + length]
        yield (
            tuple(token for token, _ in row),
            tuple(token if place else -100 for token, place in row),
            tuple(min(place, column) for column, (_, place) in enumerate(row)),
        )


def steps_of(dataset, length, world_size, **options):
    """The rows of each step, of all ranks together."""
    ranks = [dataset.batches(length, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    steps = [sorted(as_rows(batches)) for batches in zip(*ranks, strict=True)]
    assert {len(batches) for batches in ranks} == {len(steps)}
    return steps, ranks[0].position


@pytest.mark.slow
@pytest.mark.parametrize("length", [7, 32, 3000])
def test_text_rows_are_the_windows(text, length):
    expected = list(plain_rows(text, length))
    assert as_rows(text.batches(length, seed=None)) == expected
    shuffled = as_rows(text.batches(length, epochs=2))
    assert sorted(shuffled[: len(expected)]) == sorted(shuffled[len(expected) :]) == sorted(expected)
    assert shuffled[: len(expected)] != expected
    assert [row[0] for row in expected] == [tuple(window) for window in text.windows(length)]


def test_fields_can_be_left_out(text):
    whole = next(iter(text.batches(32, batch_size=3)))
    assert [(name, array.dtype, array.shape) for name, array in whole.items()] == [
        (name, np.int64, (3, 32)) for name in ("input_ids", "labels", "position_ids")
    ]
    for name in whole:
        (only,) = text.batches(32, batch_size=3, fields=[name])[0].items()
        assert only[0] == name and np.array_equal(only[1], whole[name])


@pytest.mark.slow
def test_chats_are_packed_whole(chats):
    found, eos = Counter(), chats.manifest["vocabulary"]["eos"]
    packed = as_rows(chats.batches(512))
    for ids, labels, positions in packed:
        starts = [column for column, position in enumerate(positions) if position == 0]
        for start, stop in zip(starts, [*starts[1:], 512], strict=True):
            assert positions[start:stop] == tuple(range(stop - start))
            if ids[start] == eos:
                assert (stop, set(ids[start:]), set(labels[start:])) == (512, {eos}, {-100})
            else:
                found[ids[start:stop], labels[start:stop]] += 1
    masked = ((ids, np.where(chats.mask(index), ids.astype(np.int64), -100)) for index, ids in enumerate(chats))
    assert found == Counter((tuple(ids), tuple(labels)) for ids, labels in masked)
    assert chats.manifest["tokens"] / (512 * len(packed)) > 0.9


@pytest.mark.slow
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(data=st.data(), is_chat=st.booleans(), seed=st.none() | st.integers(0, 9))
def test_a_run_resumes_on_other_ranks_without_repeating_or_skipping(text, chats, monkeypatch, data, is_chat, seed):
    dataset, length = (chats, 512) if is_chat else (text, 16)
    monkeypatch.setattr(order, "BLOCK_TOKENS", 6 * length)
    everything = as_rows(dataset.batches(length, seed=seed, epochs=2))
    start = data.draw(st.integers(0, len(everything)))
    batch_size, world_size = data.draw(st.integers(1, 5)), data.draw(st.integers(1, 5))

    steps, position = steps_of(dataset, length, world_size, batch_size=batch_size, seed=seed, epochs=2, start=start)

    size = batch_size * world_size
    assert steps == [sorted(everything[at : at + size]) for at in range(start, len(everything) - size + 1, size)]
    assert position == start + size * len(steps)


def test_position_counts_the_batch_in_hand(text):
    batches = text.batches(32, batch_size=3, rank=1, world_size=2, start=10)
    assert [batches.position for _ in islice(batches, 3)] == [16, 22, 28]


def test_steps_may_be_asked_for_in_any_order(text):
    batches = text.batches(32, batch_size=3)
    in_order, steps = [as_rows([batch]) for batch in batches], random.Random(0).choices(range(len(batches)), k=100)
    assert [as_rows([batches[step]]) for step in steps] == [in_order[step] for step in steps]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_position_is_unknown_once_a_child_reads(text, method):
    batches, context = text.batches(32), multiprocessing.get_context(method)
    batches[0]
    for target, is_known in ((int, True), (batches.__getitem__, False)):
        child = context.Process(target=target, args=(1,))
        child.start()
        child.join()
        assert child.exitcode == 0
        if is_known:
            assert batches.position == 1
    with pytest.raises(UsageError, match=r"start \+ steps \* batch_size \* world_size"):
        _ = batches.position


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length must be"),
        ({"length": 32.0}, "length must be"),
        ({"length": 10**9}, "There are 0 rows"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"seed": -1}, "seed must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"start": 10**9}, "Raise epochs"),
        ({"world_size": 2}, "Give rank"),
        ({"rank": 2, "world_size": 2}, "must be below world_size"),
        ({"fields": "labels"}, "fields must be a list"),
        ({"fields": ["attention_mask"]}, "fields must be a list"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(text, options, message):
    with pytest.raises(UsageError, match=message):
        text.batches(**{"length": 32} | options)


def test_a_launched_rank_must_say_which_it_is(text, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for options in ({}, {"rank": 0}, {"world_size": 2}):
        with pytest.raises(UsageError, match="WORLD_SIZE is 2"):
            text.batches(32, **options)
    assert len(text.batches(32, rank=0, world_size=1)) == len(text.windows(32))


def test_a_chat_longer_than_a_row_is_refused_at_once(chats):
    with pytest.raises(UsageError, match=f"longest chat has {chats.manifest['lengths']['max']} tokens"):
        chats.batches(64)


@pytest.mark.parametrize("way", ["read_stretch", "map_stretch"])
def test_a_transient_error_is_waited_out(text, monkeypatch, way):
    expected, read, failures = as_rows(text.batches(32)), getattr(storage, way), iter(range(40))

    def failing(*arguments):
        if next(failures, None) is not None:
            raise TransientError("The disk is away.")
        return read(*arguments)

    monkeypatch.setattr(storage, way, failing)
    monkeypatch.setattr(feed, "_PAUSE", 0)
    assert as_rows(text.batches(32)) == expected
    assert next(failures, None) is None


def test_a_file_that_is_cut_short_is_named(tmp_path):
    tokenize(saved(tmp_path / "a.jsonl", jsonl(sentences(50))), tmp_path / "out")
    (path,) = tmp_path.glob(f"out/shards/*{layout.TOKENS}")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DatasetError, match=f"{path.name} is cut short"):
        list(open_dataset(tmp_path / "out").batches(32))
