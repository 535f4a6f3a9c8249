"""`embed --overlong split`: each chunk is a whole row, with its own text, place, ids and embedding."""

import random
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from tests.support import tiny_models as tiny
from tests.support.datasets import Steps, export, jsonl, saved, tokenize
from tests.support.reference import shipped_model
from tokenmill import open_dataset
from tokenmill.dataset import Dataset
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError
from tokenmill.jobs import EmbedDatasetSpec
from tokenmill_worker.store.reading import read_part, with_split_keys
from tokenmill_worker.tokenizer import ModelTokenizer

CONTEXT, PREFIX = 24, "query: "
_WORDS = [*tiny.WORDS, "Mill", "RIVER", "Crème", "世界", "stone.", "night.\n\n", " at", "🦙"]
_CHANCE = random.Random(0)
TEXTS = ["", "The mill", *(" ".join(_CHANCE.choices(_WORDS, k=words)) for words in (30, 70, 5))]


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> ModelTokenizer:
    return ModelTokenizer(tiny.encoder(tmp_path_factory.mktemp("models") / "encoder.gguf"))


@pytest.fixture
def file(tmp_path) -> str:
    return saved(tmp_path / "texts.jsonl", jsonl(TEXTS))


def split(model: ModelTokenizer, source, out, context: int = CONTEXT, **options) -> Dataset:
    spec = EmbedDatasetSpec(
        [str(source)], model=model.location, out=str(out), overlong="split", context=context, prefix=PREFIX, **options
    )
    Steps(spec, model).begin().complete()
    dataset = open_dataset(out)
    assert not list(find_faults(dataset))
    return dataset


def keys(dataset: Dataset) -> list[int]:
    return [key for part in dataset.parts for key in with_split_keys(read_part(part), dataset).split_keys.tolist()]


def places(dataset: Dataset) -> list[tuple[int, int, int]]:
    """Each chunk's record, start and end. Its text must be that stretch of the record."""
    found = list(zip(*(dataset.column(name).tolist() for name in ("id", "chunk_start", "chunk_end")), strict=True))
    assert [dataset.text(row) for row in range(len(dataset))] == [TEXTS[id][start:end] for id, start, end in found]
    assert [dataset.source(row).line for row in range(len(dataset))] == [id + 1 for id, _, _ in found]
    return found


def body(dataset: Dataset, row: int) -> list[int]:
    ids = dataset[row].tolist()
    return ids[len(dataset.manifest["prefix"]) : len(ids) - len(dataset.manifest["suffix"])]


@pytest.mark.parametrize("overlap", [0, 5])
@pytest.mark.parametrize("stored_as", [None, "llama-spm", "llama-bpe", "bert-bge"])
def test_chunks_cover_their_records(model, stored_as, overlap, file, tmp_path):
    vocabulary = shipped_model(stored_as) if stored_as else model
    tokenize(file, tmp_path / "in", vocabulary, keep=("id",))
    whole, chunks = open_dataset(tmp_path / "in"), split(model, tmp_path / "in", tmp_path / "out", overlap=overlap)
    found = places(chunks)

    assert keys(chunks) == [keys(whole)[id] for id, _, _ in found]
    repeated = []
    for id, text in enumerate(TEXTS):
        rows = [row for row, place in enumerate(found) if place[0] == id]
        _, starts, ends = zip(*(found[row] for row in rows), strict=True)
        assert (starts[0], ends[-1], chunks.column("chunk")[rows].tolist()) == (0, len(text), list(range(len(rows))))
        for start, end in zip(starts[1:], ends, strict=False):
            assert start <= end
            repeated.append(model.count(text[start:end], add_special=False))
        if not overlap:
            assert [token for row in rows for token in body(chunks, row)] == body(whole, id)
    assert max(repeated) == overlap

    for row, embedding in enumerate(chunks.column("embedding")):
        text, ids = chunks.text(row), model.encode(PREFIX + chunks.text(row))
        assert len(ids) <= CONTEXT
        np.testing.assert_allclose(embedding, tiny.embedding(model.location, ids), atol=2e-3)
        if stored_as in ("llama-spm", "llama-bpe"):
            assert b"".join(map(vocabulary.vocabulary.piece, body(chunks, row))).decode() in (text, f" {text}")
        else:
            assert body(chunks, row) == vocabulary.encode(text, add_special=False)


def test_a_chunk_that_is_cut_again_has_its_place_in_the_record(model, file, tmp_path):
    tokenize(file, tmp_path / "whole", "llama-bpe", keep=("id",))
    tokenize(file, tmp_path / "first", "llama-bpe", keep=("id",), max_length=60, overlong="split", overlap=4)
    second = split(model, tmp_path / "first", tmp_path / "second")
    third = split(model, tmp_path / "second", tmp_path / "third", context=12, column="small")

    assert len(TEXTS) < len(open_dataset(tmp_path / "first")) < len(places(second)) < len(places(third))
    assert keys(third) == [keys(open_dataset(tmp_path / "whole"))[id] for id, _, _ in places(third)]


def test_all_chunks_of_a_record_go_to_the_side_of_the_whole(model, tmp_path):
    file = saved(tmp_path / "many.jsonl", jsonl(tiny.sentences(30, longest=60)))
    tokenize(file, tmp_path / "whole", model, keep=("id",))
    assert len(split(model, file, tmp_path / "chunks", keep=("id",))) > 45
    sides = []
    for name in ("whole", "chunks"):
        export(tmp_path / name, out := tmp_path / f"{name}-split", "parquet", split=0.5)
        files = [next(out.rglob(f"{side}*.parquet")) for side in ("train", "validation")]
        sides.append([set(pyarrow.parquet.read_table(file)["id"].to_pylist()) for file in files])
    assert sides[0] == sides[1] and all(sides[0])


def test_places_are_written_also_where_nothing_is_cut(model, file, tmp_path):
    chunks = split(model, file, tmp_path / "out", context=512, keep=("id",))
    assert places(chunks) == [(id, 0, len(text)) for id, text in enumerate(TEXTS)]


def test_chunks_of_an_older_release_are_not_cut_again(model, tmp_path):
    with pytest.raises(DatasetError, match="holds chunks of an older release"):
        split(model, Path(__file__).parents[3] / "data/release-0.2.0/chunks", tmp_path / "out")
