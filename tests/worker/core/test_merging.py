"""No short cut changes an id, whatever the merges: whole characters to start from, dropped rules, or columns."""

import random
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.small_vocabularies import BYTE_SPELLINGS, assert_exact, native, write
from tokenmill_worker import _core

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


@pytest.mark.parametrize("seed", range(24))
def test_vocabularies_that_list_every_cut_of_a_token(seed: int, tmp_path: Path) -> None:
    """As those made from tiktoken's do. Most of such merges never apply, and some tokens are never reached."""
    chance = random.Random(seed)
    letters = "abcdef"[: chance.choice((2, 3, 6))]
    made = list(letters)
    for _ in range(chance.choice((20, 300, 1500))):
        if len(token := chance.choice(made) + chance.choice(made[: 1 + len(made) // 4])) <= 20:
            made.append(token)
    tokens = dict.fromkeys([*BYTE_SPELLINGS, *(f"<0x{byte:02X}>" for byte in range(256)), *made])
    cuts = [(token[:at], token[at:]) for token in dict.fromkeys(made) for at in range(1, len(token))]
    merges = [f"{left} {right}" for left, right in cuts if left in tokens and right in tokens]
    if seed % 2:
        chance.shuffle(merges)
    # Bytes, bytes with each token taken whole, and characters.
    model, pre = [("gpt2", "gpt-2"), ("gpt2", "llama-bpe"), ("gemma4", "gemma4")][seed % 3]
    keys = {"model": model, "pre": pre, "tokens": list(tokens), "merges": merges, "bos_token_id": 0}
    path = write(tmp_path / "cuts.gguf", keys)
    words = ["".join(chance.choices(made, k=chance.choice((1, 1, 2, 3)))).encode() for _ in range(600)]
    assert_exact(path, words, *(native(path, instructions=name) for name in _core.instruction_sets()))
