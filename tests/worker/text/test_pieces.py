"""The shortcut from ids to words, held to splitting the decoded text."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tests.support.copies import stored
from tests.worker.text.test_words import ASCII, OTHERS, random_texts
from tokenmill import open_dataset
from tokenmill_worker.arrays import edges_of
from tokenmill_worker.steps.word_reader import WordReader
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.text.pieces import PieceSplitter
from tokenmill_worker.text.words import Words, split_words


def assert_same(words: Words, texts: list[str]) -> None:
    wanted = split_words(pa.array(texts, pa.string()))
    assert [words.offsets.tolist(), words.kinds.tolist()] == [wanted.offsets.tolist(), wanted.kinds.tolist()]
    assert words.hashes.tolist() == wanted.hashes.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_any_pieces_give_the_words_of_their_text(seed):
    chance = random.Random(seed)
    alphabet = [*ASCII, *OTHERS, *"abcdefg" * 30]
    pieces = ["".join(chance.choices(alphabet, k=chance.randint(1, 3))).encode() for _ in range(400)]
    pieces += [b"", b"\xe4\xb8", b"x" * 128, b"y" * 3000, "ﷺ".encode() * 42] * 3
    rows = [chance.choices(range(len(pieces)), k=chance.randrange(12)) for _ in range(500)]
    edges = edges_of(np.array(list(map(len, rows)))).view(np.uint64)
    ids = np.array([token for row in rows for token in row], np.uint32)
    chosen, words = PieceSplitter(pieces).split(ids, np.stack([edges[:-1], edges[1:]], axis=1))
    assert 150 < len(chosen) < len(rows)
    assert_same(words, [b"".join(pieces[token] for token in rows[row]).decode() for row in chosen])


@pytest.mark.parametrize("model", ["gpt-2", "llama-spm", "bert-bge"])
def test_a_reader_gives_each_document_once_by_either_way(tmp_path, model):
    texts = [*random_texts(1, 100), "plain words", "antidisestablishmentarianism" * 9, "The mill's 12,000 sacks."]
    dataset = open_dataset(stored(tmp_path / "in", texts, model))
    [part] = dataset.parts
    batches = list(WordReader(dataset).words(read_part(part)))
    assert len(batches) == 2 and sorted(np.concatenate([places for places, _ in batches])) == list(range(len(texts)))
    for places, words in batches:
        assert_same(words, [texts[place] for place in places])
