"""WordPiece, Unigram and RWKV, on made-up vocabularies that reach the corners which real ones rarely do."""

import random
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import models
from tests.support.small_vocabularies import (
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    assert_exact,
    native,
    runs_of,
    write,
)
from tokenmill import gguf
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

ATOMS = (
    *"   \n\t\0\x01aabbcAB1.,<éÉİ\u0301\u0338\u00a0\u200b\u3000▁—ﬁ㍿≠一語あ가😀\ufffd",
    b"\xff",
    b"\xe2\x96",
    b"\xe5",
)


def spellings(chance: random.Random, characters: str, count: int) -> list[str]:
    return list(dict.fromkeys("".join(chance.choices(characters, k=chance.randint(1, 4))) for _ in range(count)))


@cache
def charsmap() -> list[int]:
    return list(gguf.read_metadata(str(vocabulary("nomic-bert-moe")))["tokenizer.ggml.precompiled_charsmap"])


def wordpiece(chance: random.Random) -> dict[str, Any]:
    pieces = spellings(chance, "aaabbcAB1.eéiİ\u0301=一あ", 400)
    return {
        "model": "bert",
        "tokens": [*(f"[{index}]" for index in range(104)), *pieces, *(f"▁{piece}" for piece in pieces[::2])],
        "normalizer.lowercase": chance.random() < 0.5,
    } | chance.choice([{}, {"normalizer.strip_accents": True}, {"normalizer.strip_accents": False}])


def unigram(chance: random.Random) -> dict[str, Any]:
    inner = spellings(chance, chance.choice(["aaabbcA1.éfi一", "▁▁aab.é"]), 200)
    pieces = sorted({*inner, *(f"▁{piece}" for piece in inner[::2]), *chance.choice(["▁", "▁", "▁", ""])})
    # Small whole numbers give ties, and the extremes give sums that a double must round.
    scores = chance.choice([(-1, -2, -3), (-1.1, -2.7, -3.8, -9.3), (-1, -2, -3, -1e17), (-1e-12, -0.1, -0.2, -3e4)])
    added = chance.choice([[], [], ["<x>"], ["▁▁▁", "é—"]])
    pieces = [piece for piece in pieces if piece not in added]
    return {
        "model": "t5",
        "tokens": ["<pad>", "</s>", "<unk>", *pieces, *added],
        "token_type": [CONTROL, CONTROL, UNKNOWN]
        + chance.choices((NORMAL, UNUSED, CONTROL), (30, 1, 1), k=len(pieces))
        + [USER_DEFINED] * len(added),
        "scores": chance.choices(scores, k=3 + len(pieces) + len(added)),
        "add_space_prefix": chance.random() < 0.5,
        "remove_extra_whitespaces": chance.random() < 0.5,
    } | chance.choice([{}, {"precompiled_charsmap": charsmap()}])


def rwkv(chance: random.Random) -> dict[str, Any]:
    words = [word.encode()[: chance.randint(2, 9)] for word in spellings(chance, "  \n\t\\aabbc1.é一語😀", 400)]
    singles = [bytes([byte]) for byte in range(chance.choice((255, 256)))]
    tokens = ["<s>", *(repr(piece)[2:-1] for piece in dict.fromkeys([*singles, *words]))]
    return {"model": "rwkv", "tokens": tokens} | chance.choice([{}, {"unknown_token_id": 0}])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", [wordpiece, unigram, rwkv])
def test_ids_equal_those_of_llama_cpp(kind: Any, seed: int, tmp_path: Path) -> None:
    chance = random.Random(seed)
    path = write(tmp_path / "small.gguf", kind(chance))
    texts = runs_of(ATOMS, chance, 300)
    engine = native(path)
    assert_exact(path, texts, engine, engine)  # the second time from the cache

    batch = TextBatch.of(texts)
    plain = engine.encode(batch, add_special=False, parse_special=False)
    placed = engine.encode(batch, add_special=False, parse_special=False, spans=True)
    assert np.array_equal(placed.ids, plain.ids)
    for index, text in enumerate(texts):
        spans = placed.spans[placed.offsets[index] : placed.offsets[index + 1]].astype(int)
        assert (spans[:, 0] <= spans[:, 1]).all() and (spans <= len(text)).all()
        assert (np.diff(spans, axis=0) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "covered"),
    [
        ("bert-bge", "  Héllo,\x01 unaffable 🦙!", ["Héllo", ",", "una", "ffa", "ble", "🦙", "!"]),
        ("nomic-bert-moe", "Hello   ﬁne\n\nworld ", ["Hello", " ﬁne", "\nworld"]),
    ],
)
def test_spans_point_into_the_text_as_it_was_given(name: str, text: str, covered: list[str]) -> None:
    batch = TextBatch.of([text.encode()])
    spans = native(vocabulary(name)).encode(batch, add_special=False, parse_special=False, spans=True).spans
    assert [text.encode()[begin:end].decode() for begin, end in spans] == covered


@pytest.mark.parametrize("kind", [wordpiece, unigram, rwkv])
def test_long_runs(kind: Any, tmp_path: Path) -> None:
    path = write(tmp_path / "small.gguf", kind(random.Random(0)))
    assert_exact(path, [(run * 100_000).encode() for run in ("a", " ", "a ", ".", "一", "\u0301", "😀")])


def test_unigram_with_nfc_falls_back(tmp_path: Path) -> None:
    model = ModelTokenizer(str(write(tmp_path / "nfc.gguf", unigram(random.Random(0)) | {"normalizer.nfc": True})))
    assert model.engine().name == "llama.cpp"
    assert "NFC" in str(model.fallback_reason)


@pytest.mark.extended
def test_t5() -> None:
    sources = [path.read_bytes() for path in Path(random.__file__).parent.glob("*.py")]
    assert_exact(models.t5(), [*sources, b"".join(sources), *runs_of(ATOMS, random.Random(0), 5000)])
