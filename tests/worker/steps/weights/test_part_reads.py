"""A job's many tasks read a part only a few times in all, and still notice damage."""

from collections import Counter

import numpy as np
import pytest

from tests.support.datasets import Steps, chat_row, jsonl, saved, sentences, tokenize
from tokenmill import layout, open_dataset, storage
from tokenmill.errors import DatasetError
from tokenmill.jobs import EmbedDatasetSpec, ScoreDatasetSpec
from tokenmill_worker.steps.weights import tasks
from tokenmill_worker.store import stretches
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.tokenizer import ModelTokenizer

# The encoder's ids spell only the first kind, so the part stores the texts of some documents.
TEXTS = [text for pair in zip(["the mill"] * 99, sentences(99, longest=9), strict=True) for text in pair] + [""]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "LEAST_TOKENS", 100)


@pytest.fixture
def make(decoder, encoder, tmp_path):
    def make(kind: str, folder: str):
        if kind == "chats":
            rows = [chat_row(text, "the mill") for text in TEXTS[:60]]
            tokenize(saved(tmp_path / "in.jsonl", jsonl(rows)), folder, decoder, chat=True)
        else:
            file = saved(tmp_path / "in.jsonl", jsonl(TEXTS))
            tokenize(file, folder, encoder, keep=("id",), max_length=30, overlong="truncate")
        (part,) = open_dataset(folder).parts
        return part

    return make


def count_bytes(monkeypatch) -> Counter:
    """From now on, the bytes that are read of each file or object. One that is mapped counts whole."""
    from tokenmill.storage import local, s3

    sizes, fetch, read_into = Counter(), s3.fetch, local.PinnedFile.readinto
    for module, name in [(local, "map_file"), (local, "read"), (s3, "read")]:

        def counted(location, real=getattr(module, name), **options):  # noqa: B008
            sizes[location] += len(data := real(location, **options))
            return data

        monkeypatch.setattr(module, name, counted)

    def counted_fetch(entry, start, stop):
        sizes[entry.location] += stop - start
        return fetch(entry, start, stop)

    def counted_read_into(file, buffer):
        sizes[file.name] += (count := read_into(file, buffer))
        return count

    monkeypatch.setattr(s3, "fetch", counted_fetch)
    monkeypatch.setattr(local.PinnedFile, "readinto", counted_read_into)
    return sizes


def begin_scoring(model: ModelTokenizer, source: str, out) -> Steps:
    return Steps(ScoreDatasetSpec(model=model.location, inputs=(source,), out=str(out)), model).begin()


def divided(steps: Steps) -> Steps:
    steps.shard(0)
    steps.advance()
    return steps


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chats", "texts"])
def test_all_tasks_together_read_a_part_at_most_three_times(kind, make, decoder, out, tmp_path, monkeypatch):
    """From S3 to a disk, the third time is the copy."""
    part = make(kind, out)
    sizes = {part.location(suffix): file["size"] for suffix, file in part.marker.files.items()}
    read = count_bytes(monkeypatch)
    steps = divided(begin_scoring(decoder, out, tmp_path / "scored"))
    assert steps.work.name == "score" and steps.work.tasks > 10
    steps.complete()
    ids = part.location(layout.TOKENS)
    assert sizes[ids] < read[ids] <= 3 * sizes[ids]
    assert sum(read[location] for location in sizes) <= 3 * sum(sizes.values())


@pytest.mark.parametrize("kind", ["chats", "texts"])
def test_stretches_are_slices_of_the_whole(kind, make, tmp_path):
    part = make(kind, str(tmp_path / "in"))
    whole = read_part(part)
    edges = [0, 0, 1, 2, *sorted(np.random.default_rng(0).integers(2, len(whole), 20).tolist()), *[len(whole)] * 2]

    def shown(documents):
        texts = [None] * len(documents) if documents.texts is None else documents.texts.to_pylist()
        mask = None if documents.mask is None else documents.mask.tolist()
        return documents.ids.tolist(), documents.ids.dtype, documents.offsets.tolist(), mask, texts

    assert kind == "chats" or 0 < whole.texts.null_count < len(whole)
    for place, row in enumerate(stretches.divide(part, edges)):
        assert shown(stretches.read_stretch(part, row)) == shown(whole.slice(*edges[place : place + 2]))


def flip_last_bit(location: str) -> None:
    data = bytearray(storage.read(location))
    data[-1] ^= 1
    storage.write(location, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "suffixes"),
    [("chats", [layout.TOKENS, layout.OFFSETS, layout.MASK]), ("texts", [layout.TEXTS, layout.TEXT_ENDS])],
)
def test_damage_is_found_before_any_work_or_by_the_task_that_meets_it(kind, suffixes, make, decoder, out, tmp_path):
    part = make(kind, out)
    early, late = (
        begin_scoring(decoder, out, tmp_path / "early"),
        divided(begin_scoring(decoder, out, tmp_path / "late")),
    )
    for suffix in suffixes:
        flip_last_bit(part.location(suffix))
        with pytest.raises(DatasetError, match=f"{suffix} has a wrong checksum"):
            early.shard(0)
        with pytest.raises(DatasetError, match=f"{suffix} has a wrong checksum"):
            late.complete()
        flip_last_bit(part.location(suffix))
    # No result of the damaged bytes was kept.
    for steps in (early, late):
        steps.complete()
    np.testing.assert_array_equal(*(open_dataset(tmp_path / name).column("loss") for name in ("early", "late")))


@pytest.mark.parametrize("suffix", [layout.SPLIT_KEYS, layout.KEPT])
def test_damage_to_what_no_task_reads_is_not_passed_on(suffix, make, encoder, tmp_path):
    flip_last_bit(make("texts", source := str(tmp_path / "in")).location(suffix))
    with pytest.raises(DatasetError, match=f"{suffix} has a wrong checksum"):
        spec = EmbedDatasetSpec(model=encoder.location, inputs=(source,), out=str(tmp_path / "out"))
        Steps(spec, encoder).begin().complete()
