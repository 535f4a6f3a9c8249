"""Every `tokenizer.ggml.pre` name splits text as llama.cpp does."""

import random
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support.small_vocabularies import BYTE_SPELLINGS, assert_exact, native, pair_merges, runs_of, write
from tokenmill import gguf
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tools.llama_source import llama_source, vocabulary

NAMES = sorted(set(re.findall(r'tokenizer_pre == "([^"]+)"', (llama_source() / "src/llama-vocab.cpp").read_text())))
TUNED = ("llama3", "qwen2", "qwen35", "gpt-2", "starcoder", "gpt-4o", "tekken", "deepseek-v3")
ON_CHARACTERS = ("gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small", "mmbert", "soprano", "whitespace")

ATOMS = (
    *"   \n\n\r\t\v\x01\x1cabAZIsStdm''12./_$~`|(-[<",
    *("re", "LL", "ve", "'s", "345", "<sentinel:", "7>", "IMGIMG", " the"),
    *"éÉſİ\u0301\u0378\u200c\u200d\u0085\u00a0\u2028\u3000▁一龦あ・゙가ก。，…٣½〇😀\ufaff\U0002a6df",
)


def sensitive(name: str) -> dict[str, Any]:
    text = "".join(ATOMS)
    if name in ON_CHARACTERS:
        units = sorted(set(text) - set(" \n😀"))
    else:
        units = [BYTE_SPELLINGS[byte] for byte in sorted(set(text.encode()))]
    keys = pair_merges(units, units)
    # No merge leads to these, so they tell whether whole words are looked up.
    keys["tokens"] += ["Ġthe", "345", "\n", "\n\n"]
    return keys | {"pre": name, "unknown_token_id": 0}


@cache
def texts(count: int) -> list[bytes]:
    return runs_of([*ATOMS, b"\xff", b"\xe2\x82", b"\xed\xa0\x80"], random.Random(0), count)


def survivable(name: str, samples: list[bytes]) -> list[bytes]:
    """llama.cpp aborts on a word with a space in it, and one name makes those."""
    return [text.replace(b" ", b"\t") for text in samples] if name == "whitespace" else samples


def test_the_names_are_all_found() -> None:
    assert len(NAMES) == 101


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", *NAMES])
def test_a_name_gives_the_ids_of_llama_cpp(name: str, tmp_path: Path) -> None:
    path = write(tmp_path / "small.gguf", sensitive(name))
    assert_exact(path, survivable(name, texts(400)), native(path), native(path, general_splitter=True))


@pytest.mark.extended
@pytest.mark.parametrize("name", NAMES)
def test_a_name_set_on_a_shipped_vocabulary(name: str, tmp_path: Path) -> None:
    shipped = vocabulary("gemma-4" if name in ON_CHARACTERS else "gpt-2")
    changes = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": name}
    gguf.write_vocabulary(gguf.read_metadata(str(shipped)), tmp_path / "renamed.gguf", changes=changes)
    samples = Path(f"{shipped}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")
    assert_exact(tmp_path / "renamed.gguf", survivable(name, samples + texts(400)))


@pytest.mark.slow
@pytest.mark.parametrize("name", TUNED)
def test_a_tuned_scanner_agrees_with_the_general_matcher(name: str, tmp_path: Path) -> None:
    path = write(tmp_path / "small.gguf", sensitive(name))
    batch = TextBatch.of(texts(8000))
    expected = native(path, general_splitter=True).encode(batch, add_special=False, parse_special=False)
    for instructions in _core.instruction_sets():
        found = native(path, instructions=instructions).encode(batch, add_special=False, parse_special=False)
        assert np.array_equal(found.offsets, expected.offsets)
        assert np.array_equal(found.ids, expected.ids)


# A matcher that is quadratic in a run, or recurses on it, would never get through these.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "deepseek-llm", "jais-2", "tekken-num3", "afmoe", "superbpe", *TUNED[-3:]])
def test_long_runs_lose_nothing(name: str, tmp_path: Path) -> None:
    path = write(tmp_path / "bytes.gguf", pair_merges(["x"], ["y"]) | {"pre": name})
    runs = [(run * (2**20 // len(run)) + "!").encode() for run in ("a", "A", "7", " ", "-", " \n", "Aあ", "'s")]
    tokens = native(path).encode(TextBatch.of(runs), add_special=False, parse_special=False)
    assert tokens.ids.astype(np.uint8).tobytes() == b"".join(runs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jais-2", "tekken-num3", "tiny_aya", "superbpe", *TUNED[-3:]])
def test_runs_that_are_counted_from_their_end(name: str, tmp_path: Path) -> None:
    path = write(tmp_path / "small.gguf", sensitive(name))
    lengths = [*range(60, 70), *range(510, 516), 1025]
    runs = [run * length for run in " 1٣Aあ" for length in lengths]
    assert_exact(path, [f"あ{run}{after}".encode() for run in runs for after in ("", "a", "\n", " ")])
