"""The core knows each code point as llama.cpp does: its class, its lowercase and its base letter."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from tests.support.small_vocabularies import BYTE_SPELLINGS, assert_exact, native, pair_merges, write
from tools import unicode_tables

# After each of these, a character stays in the word or starts a new one, depending on its class.
LEADS = "a1!"
# The names whose patterns list characters.
WITH_RANGES = ("afmoe", "bloom", "deepseek-coder", "deepseek-llm", "deepseek-v3", "k2-horizon", "kimi-k2", "youtu")
EVERY_BLOCK = range(0, 0x110000, 256)
# Planes 4 to 13 have no character, and 15 and 16 only private ones, so no pattern has an edge inside them.
BLOCKS_WITH_EDGES = [start for start in EVERY_BLOCK if start >> 16 in (0, 1, 2, 3, 14) or start >> 8 & 255 in (0, 255)]


def every_code_point(layout: str, starts: Iterable[int] = EVERY_BLOCK) -> list[bytes]:
    texts = ("".join(layout.replace("?", chr(point)) for point in range(start, start + 256)) for start in starts)
    return [text.encode(errors="surrogatepass") for text in texts]


def leads_merge(path: Path, name: str) -> Path:
    return write(path, pair_merges(LEADS, BYTE_SPELLINGS) | {"pre": name})


@pytest.mark.slow
def test_the_committed_tables_are_what_the_generator_writes() -> None:
    assert unicode_tables.TARGET.read_text() == unicode_tables.source()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layout"), [("gpt-2", "a?1?!?"), ("deepseek-v3", "!?a")])
def test_classes_in_bpe(name: str, layout: str, tmp_path: Path) -> None:
    path = leads_merge(tmp_path / "leads.gguf", name)
    assert_exact(path, every_code_point(layout), native(path), native(path, general_splitter=True))


@pytest.mark.extended
@pytest.mark.parametrize("name", [*WITH_RANGES, "llama3", "qwen35", "gpt-4o", "falcon", "superbpe"])
def test_every_pattern_with_ranges(name: str, tmp_path: Path) -> None:
    keys = pair_merges([*LEADS, *BYTE_SPELLINGS[0x80:0xC0]], BYTE_SPELLINGS[0xC2:0xF5])
    path = write(tmp_path / "leads.gguf", keys | {"pre": name})
    texts = every_code_point("a?1?!?一?가?", BLOCKS_WITH_EDGES)
    assert_exact(path, texts, native(path), native(path, general_splitter=True))


@pytest.mark.slow
@pytest.mark.parametrize("strip_accents", [True, False])
def test_lowercase_and_accents_in_wordpiece(strip_accents: bool, tmp_path: Path) -> None:
    tokens = [b"[UNK]", *(bytes([byte]) for byte in range(1, 256))]
    keys = {"model": "bert", "tokens": tokens, "unknown_token_id": 0, "normalizer.strip_accents": strip_accents}
    assert_exact(write(tmp_path / "bytes.gguf", keys), every_code_point("a?b "))
