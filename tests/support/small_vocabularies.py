"""Small made-up vocabularies, in which a wrong split or a wrong character class shows in the ids."""

import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from tests.support.reference import Reference
from tokenmill import gguf
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines.native import NativeEngine

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5

_UNPRINTABLE = [*range(33), *range(127, 161), 173]
# How byte-level BPE spells each byte.
BYTE_SPELLINGS = [chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]

_TYPES = {
    "tokens": "array[string]",
    "merges": "array[string]",
    "scores": "array[float32]",
    "token_type": "array[int32]",
    "precompiled_charsmap": "array[uint8]",
}


def write(path: Path, keys: dict[str, Any]) -> Path:
    """`keys` are named without `tokenizer.ggml.`."""
    values, types = {"general.architecture": "llama"}, {"general.architecture": "string"}
    for name, value in keys.items():
        values[f"tokenizer.ggml.{name}"] = value
        types[f"tokenizer.ggml.{name}"] = _TYPES.get(name) or {bool: "bool", int: "uint32", str: "string"}[type(value)]
    gguf.write_gguf(path, values, types)
    return path


def pair_merges(lefts: Sequence[str], rights: Sequence[str]) -> dict[str, Any]:
    """A BPE vocabulary in which these neighbours merge, unless a word ends between them."""
    pairs = list(product(lefts, rights))
    random.Random(0).shuffle(pairs)
    singles = [*BYTE_SPELLINGS, *lefts, *rights, *(f"<0x{byte:02X}>" for byte in range(256))]
    return {
        "model": "gpt2",
        "tokens": list(dict.fromkeys([*singles, *map("".join, pairs)])),
        "merges": [" ".join(pair) for pair in pairs],
    }


def runs_of(atoms: Sequence[str | bytes], chance: random.Random, count: int) -> list[bytes]:
    """Texts that each draw on a few of the atoms, so that rare neighbours meet, and now and then repeat one."""
    encoded = [atom.encode() if isinstance(atom, str) else atom for atom in atoms]
    texts = []
    for _ in range(count):
        few = chance.choices(encoded, k=chance.randint(2, 9))
        repeats = chance.choices((1, 3, 70), (300, 20, 1), k=chance.choice((1, 4, 12, 60, 120)))
        texts.append(b"".join(chance.choice(few) * times for times in repeats))
    return texts


def native(path: Path, **options: Any) -> NativeEngine:
    """The core itself, where `ModelTokenizer.engine` would hide a difference by falling back."""
    model = ModelTokenizer(str(path))
    return NativeEngine(model.model.keys, model.vocabulary, **options)


def assert_exact(path: Path, texts: Sequence[bytes], *engines: NativeEngine) -> None:
    expected = Reference(path).many(texts)
    for engine in engines or [native(path)]:
        tokens = engine.encode(TextBatch.of(texts), add_special=False, parse_special=False)
        for index, ids in enumerate(expected):
            # An id of -1 cannot be stored, so such a document is refused.
            wanted = None if -1 in ids else ids
            if (None if index in tokens.refused else tokens.document(index).tolist()) != wanted:
                raise AssertionError(f"the ids differ from llama.cpp's for {texts[index][:400]!r}")
