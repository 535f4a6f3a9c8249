"""Words and n-grams in bulk, held to their twins in `tests/support/words.py`."""

import random
import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from tests.support.words import is_letter, is_sign, ngram_list, units, words_of
from tokenmill_worker.text import words as module
from tokenmill_worker.text.ngrams import hash_ngrams
from tokenmill_worker.text.words import LETTER, SIGN, WORD, split_words

ASCII = [*map(chr, range(128)), " ", " ", "\n", " " * 30, "the", "The", "mill", "a" * 8, "abcdefgh" * 5]
OTHERS = [
    *"éÉßẞİıſΣςǅΐﬁ½²₂™ª…‐–—−’“«「，Ａ１ｶﾞか東京가각ㄱㅏ≠=ก่ำาလ်ကကេДяकि़्ொா🙂🙁㎡¨ŉ\U00020000\U0001d400",
    *"\u0301\u0323\u0338\u0345\u3099\u1100\u1161\u11a8\u0bc6\u00ad\u200b\u200d\ufe0f\u00a0\u3000\u2028\u0085\u0378",
]


def rows(texts: list[str]) -> list[list[int]]:
    words = split_words(pa.array(texts))
    return [words.hashes[start:stop].tolist() for start, stop in pairwise(words.offsets)]


def random_texts(seed: int, count: int = 300) -> list[str]:
    chance = random.Random(seed)
    alphabets = [ASCII, OTHERS, ASCII + OTHERS, [*chance.sample(OTHERS, 6), "e", "A", " "]][: 4 if seed else 1]
    return ["".join(chance.choices(chance.choice(alphabets), k=chance.randrange(30))) for _ in range(count)]


def assert_one_to_one(hashes: list, values: list) -> None:
    assert len(set(zip(hashes, values, strict=True))) == len(set(hashes)) == len(set(values))


def check(texts: list[str]) -> None:
    words, wanted = split_words(pa.array(texts)), list(map(units, texts))
    assert words.lengths.tolist() == list(map(len, wanted))
    flat = [unit for row in wanted for unit in row]
    assert_one_to_one(words.hashes.tolist(), flat)
    assert words.kinds.tolist() == [SIGN if is_sign(each) else LETTER if is_letter(each) else WORD for each in flat]
    assert_one_to_one(words.row_hashes().tolist(), list(map(tuple, wanted)))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Don’t  STOP: 東京", 'don " t stop : 東 京'),
        ("snake_case x=-1.5", "snake _ case x = - 1 . 5"),
        ("GRÖSSE Größe Gro\u0308ße", "grösse grösse grösse"),
        ("ﬁne Ａ１ ｶﾞ…", "fine a1 ガ . . ."),
        ("10² H₂O 102", "10² h₂o 102"),
        ("hy\u00adphen zero\u200bwidth ❤\ufe0f", "hyphen zerowidth ❤"),
        ("'a' «b» „c“ 「d」", '" a " " b " " c " " d "'),
        ("a-b–c—d−e", "a - b - c - d - e"),
        ("한국어 हिन्दी\u00a0Русский", "한국어 हिन्दी русский"),
        ("ひらがなabcไทย🙂🙁", "ひ ら が な abc ไ ท ย 🙂 🙁"),
    ],
)
def test_the_definition(text, wanted):
    assert units(text) == wanted.split()
    assert rows([text]) == [[unit for [unit] in rows(wanted.split())]]


@pytest.mark.parametrize("seed", range(12))
def test_random_texts_split_as_the_twin_does(seed, monkeypatch):
    monkeypatch.setattr(module, "BATCH_BYTES", 2000)
    check(random_texts(seed))


@pytest.mark.slow
def test_every_character_and_every_merge_of_two():
    known = [chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]
    # Of the large scripts whose characters are all alike, a sample.
    known = [each for each in known if unicodedata.category(each) != "Lo" or ord(each) < 0x3400 or ord(each) % 9 == 0]
    merged = [each for each in known if unicodedata.decomposition(each)]
    check([f"A{each}b" for each in known])
    check(merged + [unicodedata.normalize("NFD", each) for each in merged])


def test_long_words_differ_by_any_byte_and_by_the_order_of_their_parts():
    texts = ["a" * at + letter + "a" * (size - at) for size in range(50) for at in range(size + 1) for letter in "bq"]
    check([*texts, *(text + " " * 20 for text in texts)])


def test_a_long_text_has_the_words_of_its_parts():
    [line], [word] = rows(["The mill, at 12. "]), rows(["x" * 1_100_000])
    assert rows(["The mill, at 12. " * 70_000 + "X" * 1_100_000]) == [line * 70_000 + word]


def test_a_pile_of_accents_is_one_word():
    assert [len(row) for row in rows(["a" + "\u0301\u0323" * 200_000])] == [1]


def test_any_arrow_array_of_strings_will_do():
    texts = pa.array(["skipped", "Ünï code", None, "", "x"], pa.large_string())
    assert split_words(texts[1:]).lengths.tolist() == [2, 0, 0, 1]
    assert split_words(texts[:2][1:]).hashes.tolist() == rows(["ünï CODE"])[0]
    assert len(split_words(texts[:0])) == 0 and split_words(texts[3:4]).row_hashes().tolist() == [0]


@pytest.mark.parametrize(("seed", "n"), [(0, 1), (0, 5), (0, 8), (0, 13), (0, 100), (1, 1), (2, 2), (3, 5)])
def test_ngrams_are_the_twins(seed, n):
    texts = random_texts(seed, 100) * 2
    everything = split_words(pa.array(texts))
    for words, split in ((everything, units), (everything.without_signs(), words_of)):
        ngrams = hash_ngrams(words, n)
        starts = np.flatnonzero(ngrams.is_whole())
        assert_one_to_one(
            ngrams.hashes[starts].tolist(), [each for text in texts for each in ngram_list(split(text), n)]
        )
        # So an n-gram has one hash, whether or not its batch has letters.
        stops = starts + np.broadcast_to(ngrams.sizes, len(ngrams.hashes))[starts]
        assert (ngrams.hashes[starts] == words.span_hashes(starts, stops)).all()
