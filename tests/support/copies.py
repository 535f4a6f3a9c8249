"""Texts with planted copies, and the slow and obvious ways to compare them."""

import random
from functools import cache
from pathlib import Path

from tests.support.datasets import jsonl, saved, tokenize
from tests.support.reference import shipped_model
from tokenmill import open_dataset


@cache
def _dictionary() -> list[str]:
    pieces = map(shipped_model("gpt-2").vocabulary.piece, range(300, 5000))
    return [piece.decode().strip() for piece in pieces if piece[:1] == b" " and piece[1:].isalpha()]


def words(chance: random.Random, count: int) -> list[str]:
    """After a space, each is one token of GPT-2."""
    return chance.choices(_dictionary(), k=count)


def stored(folder: Path, rows, model: str = "gpt-2", out=None, **options):
    """A dataset of texts, lists of words or chats."""
    rows = ["".join(f" {word}" for word in row) if isinstance(row, list) else row for row in rows]
    tokenize(saved(folder.with_suffix(".jsonl"), jsonl(rows)), out or folder, model, shard_size=20_000, **options)
    return out or folder


def edited(text: list[str], chance: random.Random, edits: int) -> list[str]:
    text = list(text)
    for _ in range(edits):
        place = chance.randrange(len(text) + 1)
        text[place : place + chance.randrange(2)] = words(chance, chance.randrange(2))
    return text


def ngrams(ids: list[int], n: int = 5) -> set[tuple[int, ...]]:
    return set(zip(*(ids[i:] for i in range(n)), strict=False)) or {tuple(ids)}


def jaccard(one: set, other: set) -> float:
    return len(one & other) / len(one | other)


def lines(out) -> list[int]:
    """The input line of each document, counted from 0."""
    dataset = open_dataset(out)
    return [dataset.source(i).line - 1 for i in range(len(dataset))]
