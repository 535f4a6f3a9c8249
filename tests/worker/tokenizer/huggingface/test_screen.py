import random
import unicodedata
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.small_vocabularies import native, pair_merges, write
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.engines.native import Screen
from tokenmill_worker.tokenizer.huggingface.characters import quick_check

MARKED = {"\x04": 1, "\x7f": 2, "é": 4, "語": 8, "🦙": 16}
MARKS = bytes(MARKED.get(chr(point), 0) for point in range(0x1FFFF)) + b"\x20"
PIECES = [text.encode() for text in (*MARKED, "a" * 63, "~ \t\r\n", "ü" * 31, "€" * 21, "\u0378", "𠀀")] + [b"\xe8\xaa"]


def marks_of(data: bytes, first: str) -> int:
    text = data.decode(errors="replace")
    if "\ufffd" in text:
        return 0xFF
    return sum(MARKS[min(ord(letter), len(MARKS) - 1)] for letter in set(text) if letter >= first)


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join)), st.sampled_from("\0\x80"))
def test_each_document_gets_the_marks_of_its_characters(texts: list[bytes], first: str) -> None:
    """No character before `first` has a mark."""
    batch = TextBatch.of(texts)
    expected = [(index, marks) for index, text in enumerate(texts) if (marks := marks_of(text, first))]
    assert _core.screen(batch.data, batch.offsets, bytes(ord(first)) + MARKS[ord(first) :]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFD"])
def test_the_quick_check_passes_only_normal_text(form: Any, tmp_path: Path) -> None:
    marks, orders = quick_check(form)
    core = native(write(tmp_path / "bytes.gguf", pair_merges(["x"], ["y"])), screen=Screen(marks=marks, orders=orders))
    chance = random.Random(0)
    decomposed = [unicodedata.normalize("NFD", chr(point)) for point in range(0x12000)]
    clusters = [parts for point, parts in enumerate(decomposed) if len(parts) > 1 and not 0xAC40 < point < 0xD7A4]
    texts = [unicodedata.normalize("NFC", parts[:-1]) + parts[-1] for parts in clusters]
    for parts in clusters * 4:
        mark = chance.choice(clusters)[-1]
        texts += [parts[0] + mark + parts[1:], unicodedata.normalize("NFC", parts) + mark]
    usual = ["नमस्ते ड़", "বাংলায়া", "ที่นี่", "தமிழ் பாடம்", "مَرْحَبًا"]
    texts = [*usual, *(" " * chance.randrange(70) + text for text in texts)]
    refused = core.encode_texts(texts, False, False).refused
    assert all(unicodedata.is_normalized(form, text) for at, text in enumerate(texts) if at not in refused)
    assert min(refused) >= len(usual)
