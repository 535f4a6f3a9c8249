"""What the installed `tokenizers` knows of Unicode. Its version of it is its own, so it is asked."""

import json
import unicodedata
from functools import cache, partial
from typing import Any

from tokenmill_worker.tokenizer.engines.classes import probe_classes
from tokenmill_worker.tokenizer.huggingface.library import Library, installed_build
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.vocabulary import STAND_INS
from tokenmill_worker.tokenizer.model_cache import cached

# A character's mark and the order of a starter that the next character may join. See worker/core/screen.h.
DOUBTFUL, _CHANGES, _ORDERED, _JOINS = 1, 2, 4, 8
_TAKES_MARK = 0xFF
# No higher code point has a decomposition or a combining class.
NORMALIZED_POINTS = 0x30000
# No higher code point is a digit.
_DIGIT_POINTS = 0x20000
# Hangul composes by rule, not by table: a leading consonant or a syllable takes a vowel or a final.
_HANGUL_STARTS, _HANGUL_ENDINGS = range(0x1100, 0x1160), range(0x1160, 0x1200)


@cache
def library_classes() -> bytes:
    def matches(pattern: str, text: str) -> str:
        return _seen_by_model(text, None, _removing(pattern, invert=True))

    return cached(f"{installed_build()}.classes", bytes, partial(probe_classes, matches))


@cache
def disputed_digits() -> str:
    """The library's `Digits` step does not use its regex engine, and the two may know different digits."""
    # Doubled, so that only a digit is left as a piece of one character.
    text = "".join(2 * chr(point) for point in range(_DIGIT_POINTS) if not 0xD800 <= point < 0xE000)
    by_step = _seen_by_model(text, None, {"type": "Digits", "individual_digits": True}, _removing(r"[\s\S]{2,}"))
    by_pattern = _seen_by_model(text, None, _removing(r"\p{N}+", invert=True))
    return "".join(sorted(set(by_step) ^ set(by_pattern)))


@cache
def quick_check(form: Any) -> tuple[bytes, bytes]:
    """The marks and orders by which the core tells that a text is in this normal form."""
    marks, orders = bytearray(NORMALIZED_POINTS), bytearray(NORMALIZED_POINTS)
    pairs = [(start, _HANGUL_ENDINGS[0]) for start in _HANGUL_STARTS]
    pairs += [(_HANGUL_STARTS[0], ending) for ending in _HANGUL_ENDINGS]
    for point, letter in enumerate(map(chr, range(NORMALIZED_POINTS))):
        if order := unicodedata.combining(letter):
            marks[point], orders[point] = _ORDERED, order
        if not unicodedata.is_normalized(form, letter):
            marks[point] |= _CHANGES
        elif not unicodedata.is_normalized("NFD", letter):
            orders[point] = _TAKES_MARK
            if parts := unicodedata.decomposition(letter).split():
                pairs.append((int(parts[0], 16), int(parts[1], 16)))
    for first, second in pairs if form in ("NFC", "NFKC") else ():
        orders[first] = _TAKES_MARK
        marks[second] |= _JOINS
    return bytes(marks), bytes(orders)


@cache
def disputed(form: str) -> str:
    """The characters that the library and Python may normalize differently, since only one of them knows them."""
    decomposed = "NFKD" if "K" in form else "NFD"
    name = f"{installed_build()}.{unicodedata.unidata_version}.{decomposed}"
    return cached(name, str, partial(_probe_disputed, decomposed))


def _probe_disputed(form: Any) -> str:
    letters = [chr(point) for point in range(0x80, NORMALIZED_POINTS) if not 0xD800 <= point < 0xE000]
    # These two have the highest and the lowest combining class, so only a starter keeps them in their places.
    text = "\n".join(f"\u0345{letter}\u0334" for letter in letters)
    ours, theirs = unicodedata.normalize(form, text), _seen_by_model(text, {"type": form})
    found = set()
    for letter, *both in zip(letters, ours.split("\n"), theirs.split("\n"), strict=True):
        if both[0] != both[1]:
            found.add(letter)
            # One side can compose it, and the character that starts such a pair is as new as it is.
            found.update(each[1] for each in both if each[1] > "\uffff")
    return "".join(sorted(found))


def _removing(pattern: str, *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": invert}


def _seen_by_model(text: str, normalizer: Json | None, *splitters: Json) -> str:
    """What is left of a text after these steps. Version 1 runs a step only inside a tokenizer, so this makes one."""
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    form = {
        "version": "1.0",
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splitters, to_bytes]},
        "model": {"type": "BPE", "vocab": {letter: byte for byte, letter in STAND_INS.items()}, "merges": []},
    }
    return bytes(Library(json.dumps(form).encode()).encode(text).ids).decode()
