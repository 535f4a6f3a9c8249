"""Sends to the library each document on which the core could differ from it, and the others to the core."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill_worker import _core
from tokenmill_worker.documents import Documents, TextBatch, offsets_of
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.engines.native import NativeEngine
from tokenmill_worker.tokenizer.engines.segments import excerpt
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.translation import NORMAL_FORMS, Keys
from tokenmill_worker.tokenizer.huggingface.vocabulary import steps
from tokenmill_worker.tokenizer.vocabulary import SPACE_MARK, Vocabulary

# A character's mark: its document goes to the library, or does so unless it is in normal form.
_DOUBTFUL, _UNLESS_NORMAL = 1, 2
# Higher code points are left to the library. Only byte-level BPE, which needs no probes, takes the rare ideographs.
_CODE_POINTS, _PROBED_CODE_POINTS = 0x32000, 0x20000
_USUAL = [*"\t\n\r", *map(chr, range(0x20, 0x7F))]
_PROBED_AT_ONCE = 32


class Screen(Struct, frozen=True):
    marks: bytes
    normal_form: str
    # Patterns of spellings, in any text and in text where control tokens count.
    always: bytes
    with_controls: bytes
    # Whether the core's spans are the library's. With Unigram, they take in the space before a word.
    places_tokens: bool


class ScreenedEngine:
    name = "native"

    def __init__(self, core: NativeEngine, reference: Engine, screen: Screen, vocabulary: Vocabulary) -> None:
        self._core = core
        self._reference = reference
        self._screen = screen
        self._vocabulary = vocabulary
        self._trusts_ascii = not any(screen.marks[:0x80])
        self._spellings = [pattern and re.compile(pattern) for pattern in (screen.always, screen.with_controls)]

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        options: Any = {"add_special": add_special, "parse_special": parse_special, "spans": spans, "append": append}
        doubtful = self.doubtful(batch, parse_special)
        if len(doubtful) == len(batch) or (spans and not self._screen.places_tokens):
            return replace(self._reference.encode(batch, **options), by_library=range(len(batch)))
        documents = self._core.encode(batch, **options)
        if documents.spans is not None and self._vocabulary.adds_space:
            self._widen_spaces(documents.spans, documents.ids)
        if not doubtful and not documents.refused:
            return documents
        others = sorted(doubtful | documents.refused.keys())
        return _splice(documents, {index: self._reference.encode(excerpt(batch, index), **options) for index in others})

    def encode_text(self, text: object, add_special: bool, parse_special: bool, count: bool) -> list[int] | int | None:
        """The core's short way for one text, which declines a doubtful one too."""
        if not isinstance(text, str):
            return None
        if not (text.isascii() and self._trusts_ascii and not self._spellings[parse_special]):
            data = text.encode(errors="surrogatepass")
            if self.doubtful(TextBatch(data, np.array((0, len(data)), np.uint64)), parse_special):
                return None
        result: list[int] | int | None = self._core.encode_text(text, add_special, parse_special, count)
        return result

    def _widen_spaces(self, spans: NDArray[np.uint32], ids: NDArray[Any]) -> None:
        """The library gives a space that it added the next character."""
        spans[:, 1] += (ids == self._vocabulary.token_id(" ")) & (spans[:, 0] == spans[:, 1])

    def doubtful(self, batch: TextBatch, parse_special: bool) -> set[int]:
        form: Any = self._screen.normal_form
        found = {
            index
            for index, marks in _core.screen(batch.data, batch.offsets, self._screen.marks)
            if marks & _DOUBTFUL or not unicodedata.is_normalized(form, batch.text(index).decode())
        }
        if spellings := self._spellings[parse_special or batch.trusted is not None]:
            at, end = int(batch.offsets[0]), int(batch.offsets[-1])
            while match := spellings.search(cast(bytes, batch.data), at, end):
                found.add(index := int(batch.offsets.searchsorted(np.uint64(match.start()), "right")) - 1)
                at = int(batch.offsets[index + 1])
        if batch.literals is not None and self._screen.with_controls:
            found.update(batch.literals[:, 0].tolist())
        return found


def _splice(documents: Documents, others: dict[int, Documents]) -> Documents:
    spans: list[Any] = []
    ids, lengths, begin = [], documents.lengths.copy(), 0
    for index, other in [*others.items(), (len(documents), None)]:
        kept = slice(begin, documents.offsets[index])
        ids.append(documents.ids[kept])
        spans.append(None if documents.spans is None else documents.spans[kept])
        if other is not None:
            ids.append(other.ids)
            spans.append(other.spans)
            lengths[index], begin = len(other.ids), documents.offsets[index + 1]
    return replace(
        documents,
        ids=np.concatenate(ids),
        offsets=offsets_of(lengths),
        spans=None if documents.spans is None else np.concatenate(spans),
        refused={index: other.refused[0] for index, other in others.items() if other.refused},
        by_library=list(others),
    )


def build_screen(form: Json, keys: Keys, vocabulary: Vocabulary, core: Engine, reference: Engine) -> Screen:
    kinds = {step["type"] for step in steps(form.get("normalizer"))}
    # SentencePiece's rules are those of NFKC, with a few more that the probes find.
    normal_form = "NFKC" if "Precompiled" in kinds else next((kind for kind in NORMAL_FORMS if kind in kinds), "")
    marks = bytearray(_CODE_POINTS if keys["model"] == "gpt2" else _PROBED_CODE_POINTS)
    letters = "".join(map(chr, range(len(marks))))
    if normal_form:
        for letter in _unstable(letters, normal_form):
            marks[ord(letter)] = _UNLESS_NORMAL
    for letter in _doubted(letters, keys, vocabulary):
        marks[ord(letter)] = _DOUBTFUL
    if keys["model"] != "gpt2":
        probed = _USUAL + [letter for letter in letters[0x80:] if marks[ord(letter)] != _DOUBTFUL]
        for letter in _differing(probed, core, reference):
            marks[ord(letter)] = _DOUBTFUL
    always, with_controls = _doubted_spellings(form, keys, vocabulary)
    # The core's screen passes the usual characters by, so those are looked for as spellings.
    always |= {letter for letter in _USUAL if marks[ord(letter)]}
    places_tokens = keys["model"] != "t5"
    return Screen(bytes(marks), normal_form, _any_of(always), _any_of(always | with_controls), places_tokens)


def _any_of(spellings: set[str]) -> bytes:
    return b"|".join(re.escape(text.encode()) for text in sorted(spellings))


def _unstable(letters: str, form: Any) -> Iterator[str]:
    """The characters without which any text is in this normal form."""
    yield from map(chr, range(0x1160, 0x1200))  # Hangul's vowels and finals compose by rule.
    for letter in letters:
        if unicodedata.combining(letter) or not unicodedata.is_normalized(form, letter):
            yield letter
        if (parts := unicodedata.decomposition(letter).split()) and parts[0][0] != "<":
            yield from (chr(int(part, 16)) for part in parts[1:])


def _doubted(letters: str, keys: Keys, vocabulary: Vocabulary) -> Iterator[str]:
    """Characters that the two class differently, or may."""
    categories = {"Cn", "Cs"}
    if keys["model"] != "gpt2":
        categories |= {"Cc", "Co"}
        yield SPACE_MARK
    if keys.get("pre") in ("gpt-4o", "tekken"):
        # The core knows case only in ASCII.
        categories |= {"Lu", "Lt", "Ll"}
    yield from (letter for letter in letters if unicodedata.category(letter) in categories and letter not in _USUAL)
    if keys["model"] == "bert":
        # Marks that stay may be put in another order.
        yield from (
            letter for letter in letters if unicodedata.combining(letter) and unicodedata.category(letter) == "Mc"
        )
    elif keys["model"] == "gpt2" and keys["pre"] != "sarvam-moe":
        yield "\u017f"  # The long s ends a contraction for the library.
        # The library drops a byte that has no token before it merges, and the core afterwards.
        if missing := {byte for byte in range(256) if vocabulary.token_id(bytes([byte])) is None}:
            yield from (letter for letter in letters if not missing.isdisjoint(letter.encode(errors="ignore")))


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

    doubted, always = set(), set()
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
    # The model itself can spell a control token: Unigram always, and the others if it is a single word.
    merged = {pair.replace(" ", "") for pair in keys.get("merges", ())}
    for text in controls:
        if keys["model"] == "t5" or text in merged or text[-1].isalnum() or not any(map(str.isalnum, text)):
            always.add(text)
    if keys["model"] == "t5" and vocabulary.unknown is not None:
        always.add(keys["tokens"][vocabulary.unknown])
    return always | (doubted - controls), doubted
