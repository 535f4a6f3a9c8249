"""The shortcut that spares decoding finds the same texts as decoding all of them does."""

import random
from functools import cache

import pytest

from tests.support.real_tokenizers import real_tokenizer
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.unspelled import UnspelledTexts
from tools.llama_source import vocabulary

SHIPPED = ["llama-bpe", "llama-spm", "gpt-2", "falcon", "starcoder", "phi-3", "bert-bge"]
REAL = [
    pytest.param(name, marks=pytest.mark.extended) for name in ("qwen3", "gemma3", "modernbert", "flan_t5", "llama2")
]
BITS = [
    "a",
    "The",
    " ",
    "  ",
    "\n",
    "\t",
    "é",
    "e\u0301",
    "▁",
    "\x04",
    "\x00",
    "世",
    "🦙",
    "\U000e0041",
    "\U0004ffff",
    "ﬁ",
]


@cache
def opened(name: str) -> ModelTokenizer:
    return ModelTokenizer(vocabulary(name) if name in SHIPPED else real_tokenizer(name))


def spell(tokenizer: ModelTokenizer, ids: list[int]) -> bytes:
    data = b"".join(map(tokenizer.vocabulary.piece, ids))
    return data.removeprefix(b" ") if tokenizer.vocabulary.adds_space else data


@pytest.mark.slow
@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("name", [*SHIPPED, *REAL])
def test_just_the_texts_that_their_ids_do_not_spell_are_stored(name, parse_special):
    tokenizer, chance = opened(name), random.Random(0)
    bits = BITS + [spelling.decode() for spelling in list(tokenizer.vocabulary.specials)[:4]]
    texts = ["".join(chance.choices(bits, k=chance.randrange(5))) for _ in range(500)]
    batch = TextBatch.of([text.encode() for text in texts])
    documents = tokenizer.engine().encode(batch, add_special=False, parse_special=parse_special)

    found = UnspelledTexts(tokenizer, "auto", 0, 0, parse_special=parse_special).find(batch, documents)

    spelled = [spell(tokenizer, documents.document(index).tolist()) for index in range(len(texts))]
    expected = [None if data == text.encode() else text for text, data in zip(texts, spelled, strict=True)]
    assert ([None] * len(texts) if found is None else found.to_pylist()) == expected


def test_a_vocabulary_that_loses_nothing_decodes_nothing():
    tokenizer = opened("llama-bpe")
    finder = UnspelledTexts(tokenizer, "auto", 0, 0, parse_special=False)
    batch = TextBatch.of([bit.encode() for bit in BITS])
    documents = tokenizer.engine().encode(batch, add_special=False, parse_special=False)
    assert not len(finder._suspects(batch, documents))
