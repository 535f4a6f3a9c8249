"""Starting a word with whole characters changes no id, whatever the order of the merges."""

import random
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.small_vocabularies import BYTE_SPELLINGS, assert_exact, native, write

# They share first bytes and last bytes, so that merges can take part of one.
LETTERS = " aпрѿकखा्ᤕ😀"


def random_merges(words: list[str], chance: random.Random) -> list[tuple[str, str]]:
    """Merges that occur in the words. Some then change places, so that a token may be used before it is made."""
    rows = [[BYTE_SPELLINGS[byte] for byte in word.encode()] for word in words]
    # Most vocabularies learn characters first.
    rows = [[BYTE_SPELLINGS[byte] for byte in letter.encode()] for letter in LETTERS * 8] + rows
    merges = {}
    for _ in range(400):
        row = chance.choice(rows)
        if len(row) > 1:
            at, pair = chance.choice(list(enumerate(pairwise(row))))
            merges[pair] = None
            row[at : at + 2] = ["".join(pair)]
    ordered = list(merges)
    for _ in range(chance.choice((0, 5, 50))):
        ordered.insert(chance.randrange(len(ordered)), ordered.pop(chance.randrange(len(ordered))))
    return ordered


@pytest.mark.parametrize("seed", range(30))
def test_random_vocabularies_give_the_ids_of_llama_cpp(seed: int, tmp_path: Path) -> None:
    chance = random.Random(seed)
    words = ["".join(chance.choices(LETTERS, k=chance.choice((1, 2, 3, 5, 9, 20, 90)))) for _ in range(300)]
    merges = random_merges(words[: chance.choice((5, 20, 100))], chance)
    tokens = list(dict.fromkeys([*BYTE_SPELLINGS, *map("".join, merges)]))
    # This pattern cuts only at spaces.
    keys = {"model": "gpt2", "pre": "bloom", "tokens": tokens, "merges": list(map(" ".join, merges))}
    path = write(tmp_path / "random.gguf", keys)
    assert_exact(path, [word.encode() for word in words], native(path), native(path, general_splitter=True))
