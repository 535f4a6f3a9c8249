"""Finds the texts that their ids do not spell, so that a dataset can store those and no others.

Decoding every document to compare it would slow a job by a quarter. So a vocabulary is probed once for what it loses.
Llama 3's loses nothing, and no document is compared. Llama 2's turns "▁" into a space, so only documents with that
character are. BERT's loses case and spacing, so all are.

Probes can speak only for the native core, whose ways of changing a text are few. A model's own library may rewrite
anything, so whatever it tokenized is always compared, and so is whatever was normalized for the core.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill_worker import _core
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.offsets import encode_with_offsets
from tokenmill_worker.tokenizer.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.vocabulary import SPACE_MARK

if TYPE_CHECKING:
    import pyarrow

_PLANE, _CODE_POINTS = 0x10000, 0x110000
# A vocabulary that changes one of these may change any text.
_ORDINARY = ["", " ", "a", " a", "a ", "  a  b  ", "\n", "a\n\n b\t\r\n", "It's 10,000. Go ."]
_ORDINARY += [chr(code) for code in range(0x21, 0x7F)]
_CONTROLS = [chr(code) for code in (*range(0x20), 0x7F) if chr(code) not in "\t\n\r"]
# Every character of two bytes, and a sample of the others that has every first and second byte.
_OTHERS = [chr(code) for code in (*range(0x80, 0x800), *range(0x800, _PLANE, 61), *range(_PLANE, _CODE_POINTS, 4093))]
_OTHERS = [letter for letter in _OTHERS if not "\ud800" <= letter <= "\udfff"]


class Losses(Struct, frozen=True):
    """Which texts the native core's ids may fail to spell: any, or those with these characters or Unicode planes."""

    anywhere: bool
    characters: list[str] = []
    planes: list[int] = []


class UnspelledTexts:
    """For documents that have `before` and `after` added ids around the text's own."""

    def __init__(self, tokenizer: ModelTokenizer, engine: str, before: int, after: int, *, parse_special: bool) -> None:
        self._tokenizer, self._engine = tokenizer, tokenizer.engine(engine)
        self._added, self._parse_special = (before, after), parse_special
        vocabulary = tokenizer.vocabulary
        # It decodes as a dataset does, which knows nothing of the spaces after special tokens.
        pieces = vocabulary.pieces
        self._decoder = _core.Decoder(pieces.data, np.asarray(pieces.edges), vocabulary.adds_space, [])
        self._losses = Losses(anywhere=True)
        if self._engine is not tokenizer.reference:
            name = f"{tokenizer.fingerprint}.{'controls' if parse_special else 'text'}.losses"
            self._losses = cached(name, Losses, lambda: self._probe(self._engine))
        self._marks = _marks(self._losses)

    def find(self, batch: TextBatch, documents: Documents) -> "pyarrow.Array | None":
        """`Documents.texts` for the documents that `batch` was tokenized into."""
        unspelled = self._differing(batch, documents, self._suspects(batch, documents), *self._added)
        if not len(unspelled):
            return None
        import pyarrow as pa

        is_stored = np.zeros(len(batch), np.bool_)
        is_stored[unspelled] = True
        buffers = np.packbits(is_stored, bitorder="little"), np.ascontiguousarray(batch.offsets), batch.data
        return pa.Array.from_buffers(pa.large_string(), len(batch), list(map(pa.py_buffer, buffers)))

    def find_truncated(self, batch: TextBatch, whole: Documents, cut: Documents) -> "pyarrow.Array | None":
        """The same for `cut`, which is `whole` with some documents truncated. Such a text is what its ids cover."""
        texts = self.find(batch, whole)
        truncated = np.flatnonzero((cut.lengths < whole.lengths) & (cut.lengths > 0))
        if not len(truncated):
            return texts
        covered: list[str | None] = [None] * len(batch) if texts is None else texts.to_pylist()
        kept = (cut.lengths[truncated] - sum(self._added)).tolist()
        for index, count, spelled in zip(
            truncated.tolist(), kept, self._spell(cut, truncated, *self._added), strict=True
        ):
            text = covered[index]
            # The last id may end inside a character.
            text = spelled.decode(errors="ignore") if text is None else text[: self._end_of(text, count)]
            covered[index] = None if text.encode() == spelled else text
        if all(text is None for text in covered):
            return None
        import pyarrow as pa

        return pa.array(covered, pa.large_string())

    def _end_of(self, text: str, count: int) -> int:
        """The character at which a text's first `count` ids end."""
        tokenizer, batch = self._tokenizer, TextBatch.of([text.encode()])
        placed = encode_with_offsets(
            self._engine,
            tokenizer.engine(),
            batch,
            tokenizer.model,
            add_special=False,
            parse_special=self._parse_special,
        )
        if placed.spans is None or count >= len(placed.spans):
            return len(text)
        # A character that the next id shares is not covered yet.
        return int(min(placed.spans[:count, 1].max(initial=0), placed.spans[count, 0]))

    def _suspects(self, batch: TextBatch, documents: Documents) -> NDArray[np.intp]:
        if self._losses.anywhere:
            suspects = np.arange(len(batch))
        else:
            marked = [index for index, _ in _core.screen(batch.data, batch.offsets, self._marks)] if self._marks else []
            suspects = np.array(sorted({*marked, *documents.by_library, *documents.normalized}), np.intp)
        # A document that was refused or dropped has no ids, not even the added ones.
        return suspects[documents.lengths[suspects] >= sum(self._added)]

    def _differing(
        self, batch: TextBatch, documents: Documents, suspects: NDArray[np.intp], before: int, after: int
    ) -> list[int]:
        spelled = self._spell(documents, suspects, before, after)
        return [index for index, data in zip(suspects.tolist(), spelled, strict=True) if data != batch.text(index)]

    def _spell(self, documents: Documents, indices: NDArray[np.intp], before: int, after: int) -> list[bytes]:
        if not len(indices):
            return []
        ranges = documents.bodies(before, after)[indices]
        data, offsets = self._decoder.join_ranges(documents.ids.astype(np.uint32, copy=False), ranges)
        joined, edges = data.tobytes(), offsets.tolist()
        return [joined[start:stop] for start, stop in pairwise(edges)]

    def _probe(self, engine: Engine) -> Losses:
        def lost(texts: Iterable[str]) -> list[str]:
            texts = list(texts)
            batch = TextBatch.of([text.encode() for text in texts])
            documents = engine.encode(batch, add_special=False, parse_special=self._parse_special)
            by_core = np.setdiff1d(np.arange(len(texts)), [*documents.by_library, *documents.normalized])
            return [texts[index] for index in self._differing(batch, documents, by_core, 0, 0)]

        specials = [spelling.decode(errors="ignore") for spelling in self._tokenizer.vocabulary.specials]
        if lost(_ORDINARY) or lost(form.format(each) for each in specials for form in ("a {} b", "a{}b")):
            return Losses(anywhere=True)
        planes = {ord(letter) // _PLANE for letter in lost(_OTHERS)}
        return Losses(anywhere=False, characters=lost([*_CONTROLS, SPACE_MARK]), planes=sorted(planes))


def _marks(losses: Losses) -> bytes:
    """For `_core.screen`: a byte for each code point, or nothing if none is lost."""
    if not losses.characters and not losses.planes:
        return b""
    marks = np.zeros(_CODE_POINTS, np.uint8)
    for plane in losses.planes:
        marks[max(plane * _PLANE, 0x80) : (plane + 1) * _PLANE] = 1
    marks[list(map(ord, losses.characters))] = 1
    return marks.tobytes()
