"""Texts with planted copies, and the slow and obvious ways to compare them."""

import random
import textwrap
from functools import cache
from pathlib import Path

from tests.support.datasets import jsonl, saved, tokenize
from tests.support.reference import shipped_model
from tests.support.words import ngram_list, units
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


def rewritten(text: str) -> dict[str, str]:
    """The same words and signs in other layouts."""
    return {
        "wrapped": textwrap.fill(" ".join(text.split()), 37, break_long_words=False, break_on_hyphens=False),
        "indented": textwrap.indent(text.replace("    ", "\t").replace("\n", "\r\n"), "   "),
        "upper": text.upper(),
        "title": text.title(),
    }


def edited(text: list[str], chance: random.Random, edits: int) -> list[str]:
    text = list(text)
    for _ in range(edits):
        place = chance.randrange(len(text) + 1)
        text[place : place + chance.randrange(2)] = words(chance, chance.randrange(2))
    return text


def texts(folder) -> list[str]:
    dataset = open_dataset(folder)
    return [dataset.text(i) for i in range(len(dataset))]


def shingles(text: str) -> set[tuple[str, ...]]:
    """A text that has none stands for itself, so that it is like only one with the same words and signs."""
    found = units(text)
    return set(ngram_list(found, 5)) or {tuple(found)}


def jaccard(one: set, other: set) -> float:
    return len(one & other) / len(one | other)


def lines(out) -> list[int]:
    """The input line of each document, counted from 0."""
    dataset = open_dataset(out)
    return [dataset.source(i).line - 1 for i in range(len(dataset))]
