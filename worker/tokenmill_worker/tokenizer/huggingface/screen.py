"""Works out on which documents the core could differ from `tokenizers`, so that it refuses those."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.engines.native import Screen
from tokenmill_worker.tokenizer.huggingface import characters
from tokenmill_worker.tokenizer.huggingface.characters import DOUBTFUL
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.translation import NORMAL_FORMS, Keys
from tokenmill_worker.tokenizer.huggingface.vocabulary import is_byte_level, steps
from tokenmill_worker.tokenizer.vocabulary import SPACE_MARK, Vocabulary

# For WordPiece and Unigram. Higher code points are left to the library.
_PROBED_POINTS = 0x20000
_USUAL = [*"\t\n\r", *map(chr, range(0x20, 0x7F))]
_PROBED_AT_ONCE = 32


def build_screen(form: Json, keys: Keys, vocabulary: Vocabulary, core: Engine, reference: Engine) -> Screen:
    """`core` has no screen."""
    kinds = {step["type"] for step in steps(form.get("normalizer"))}
    # SentencePiece's rules are those of NFKC, with a few more that the probes find.
    normal_form: Any = "NFKC" if "Precompiled" in kinds else next((kind for kind in NORMAL_FORMS if kind in kinds), "")
    quick, orders = characters.quick_check(normal_form) if normal_form else (bytes(characters.NORMALIZED_POINTS), b"")
    marks = bytearray(quick)
    if keys["model"] != "gpt2":
        del marks[_PROBED_POINTS:]
        _doubt(marks, _unusual(keys))
        probed = _USUAL + [chr(point) for point in range(0x80, len(marks)) if marks[point] != DOUBTFUL]
        _doubt(marks, _differing(probed, core, reference))
    elif is_byte_level(form):
        _doubt(marks, _with_missing_bytes(vocabulary))
        _doubt(marks, characters.disputed(normal_form) if normal_form else "")
        if any(step["type"] == "Digits" for step in steps(form.get("pre_tokenizer"))):
            _doubt(marks, characters.disputed_digits())
    always, with_controls = _doubted_spellings(form, keys, vocabulary)
    # The core's screen passes the usual characters by, so those are looked for as spellings.
    always |= {letter for letter in _USUAL if marks[ord(letter)]}
    added = [token for token in form.get("added_tokens") or () if token["content"] and normal_form]
    late = {token["content"] for token in added if token.get("normalized")}
    # The library looks for such a token's normal form, and the core for the token as it stands.
    always |= {unicodedata.normalize(normal_form, text) for text in late} - late
    return Screen(
        classes=characters.library_classes() if is_byte_level(form) else b"",
        # The last mark stands for all that follow.
        marks=bytes(marks.rstrip(marks[-1:]) + marks[-1:]).ljust(0x80, b"\0"),
        orders=orders.rstrip(b"\0"),
        always=sorted(always),
        with_controls=sorted(with_controls - always),
        normal_form=normal_form,
        only_normalizes=normal_form in kinds,
        raw_tokens=[token["content"] for token in added if not token.get("normalized")],
    )


def _doubt(marks: bytearray, letters: Iterable[str]) -> None:
    for letter in letters:
        marks[ord(letter)] = DOUBTFUL


def _unusual(keys: Keys) -> Iterator[str]:
    """Characters that WordPiece or Unigram may treat differently in ways that no probe shows."""
    yield SPACE_MARK
    for letter in map(chr, range(_PROBED_POINTS)):
        category = unicodedata.category(letter)
        # BERT may put the marks that it keeps in another order.
        is_moved = keys["model"] == "bert" and category == "Mc" and unicodedata.combining(letter)
        if is_moved or (category in ("Cn", "Cs", "Cc", "Co") and letter not in _USUAL):
            yield letter


def _with_missing_bytes(vocabulary: Vocabulary) -> Iterator[str]:
    """The library drops a byte that has no token before it merges, and the core afterwards."""
    missing = {byte for byte in (*range(0xC0), *range(0xC2, 0xF5)) if vocabulary.token_id(bytes([byte])) is None}
    stop = 0x80 if max(missing, default=0) < 0x80 else characters.NORMALIZED_POINTS
    yield from (letter for letter in map(chr, range(stop)) if not missing.isdisjoint(letter.encode(errors="ignore")))
    if stop > 0x80:
        # The last mark stands for the higher planes too.
        yield chr(stop - 1)


def _differing(letters: list[str], core: Engine, reference: Engine) -> list[str]:
    """The characters that the core normalizes or splits at in another way than the library."""

    def differing(groups: list[list[str]]) -> list[list[str]]:
        # SentencePiece's rules, as the library applies them, can swallow a mark after a character that they change.
        texts = ("".join(f"a{letter}a {letter} \n{letter}\u0316 " for letter in group) for group in groups)
        batch = TextBatch.of([text.encode() for text in texts])
        ours, theirs = (engine.encode(batch, add_special=False, parse_special=False) for engine in (core, reference))
        return [group for at, group in enumerate(groups) if not np.array_equal(ours.document(at), theirs.document(at))]

    groups = differing([letters[at : at + _PROBED_AT_ONCE] for at in range(0, len(letters), _PROBED_AT_ONCE)])
    return [letter for [letter] in differing([[letter] for group in groups for letter in group])]


def _doubted_spellings(form: Json, keys: Keys, vocabulary: Vocabulary) -> tuple[set[str], set[str]]:
    """The added tokens that the two may find differently: in any text, and where control tokens count.

    The library takes the leftmost match, first among those in the raw text, and the core takes the longest.
    """
    added = {each["content"]: each for each in form.get("added_tokens") or () if each["content"]}
    controls = {text for text in added if vocabulary.is_control(vocabulary.specials[text.encode()])}
    by_start = defaultdict(set)
    by_kind: dict[tuple[bool, bool], str] = defaultdict(str)
    for text, token in added.items():
        by_kind[text in controls, bool(token.get("normalized"))] += f"\0{text}"
        for size in range(1, len(text)):
            by_start[text[:size]].add(text)

    doubted, always, doubted_starts = set(), set(), set()
    for text, token in added.items():
        overlapping = {other for at in range(1, len(text)) for other in by_start.get(text[at:], ())} - {text}
        # Runs of one character, such as indentation, are cut alike by both.
        if any(len({*text, *other}) > 1 for other in overlapping):
            always.add(text)
        kind = text in controls, bool(token.get("normalized"))
        if any(text in others for other, others in by_kind.items() if other != kind):
            always |= {other for other in added if text in other and other != text}
        if token.get("lstrip") or token.get("rstrip") or token.get("single_word"):
            doubted.add(text)
        if token.get("normalized") and keys["model"] == "bert":
            # BERT's normalizer makes `<unk>` of `<UNK>` and of much else, but only of what starts with that sign.
            doubted_starts.add(text[0])
    # The model itself can spell a control token: Unigram always, and the others if it is a single word.
    merged = {pair.replace(" ", "") for pair in keys.get("merges", ())}
    for text in controls:
        if keys["model"] == "t5" or text in merged or text[-1].isalnum() or not any(map(str.isalnum, text)):
            always.add(text)
    if keys["model"] == "t5" and vocabulary.unknown is not None:
        always.add(keys["tokens"][vocabulary.unknown])
    starts = {letter for letter in map(chr, range(0x3000)) if unicodedata.normalize("NFD", letter)[0] in doubted_starts}
    return always | (doubted - controls), doubted | starts
