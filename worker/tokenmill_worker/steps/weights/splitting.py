"""`embed --overlong split`: each chunk of a document becomes a document.

A chunk is a stretch of the document's exact text that fits one of the model's windows. Its ids must be in the dataset's
vocabulary. If the model's tokenizer gives the document's ids, it tokenizes the chunk too. Otherwise no tokenizer of
that vocabulary is at hand, and the chunk gets its share of the stored ids.
"""

import unicodedata
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset import Dataset
from tokenmill.errors import DatasetError, UsageError
from tokenmill.results import Chunk
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, offsets_of
from tokenmill_worker.steps.weights.passages import DatasetReader, Ids
from tokenmill_worker.steps.weights.windows import WindowMaker
from tokenmill_worker.store.reading import TextReader, keyless_cut, was_split, with_split_keys

COLUMNS = {"chunk": pa.uint32(), "chunk_start": pa.int64(), "chunk_end": pa.int64()}
_UNKNOWN_PIECES = (b"[UNK]", b"<unk>")


class Chunks(NamedTuple):
    """Plain arrays, so that a task can save them."""

    # For each chunk, the document that it is from, and where it lies in that document's text, in characters.
    owners: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    # As in `Documents`, with the dataset's BOS and EOS.
    ids: NDArray[Any]
    offsets: NDArray[np.uint64]


def check(dataset: Dataset) -> None:
    split = option("overlong", "split")
    if dataset.manifest["mask"]:
        raise UsageError(f"{split} is for plain text, since a chunk of a chat is no chat. Leave it out.")
    dataset.require_text()
    if keyless_cut(dataset):
        raise DatasetError(
            f"{dataset.name} holds chunks of an older release, which did not record what they were cut from. "
            f"Give its files to `tokenmill embed`, or leave out {split}."
        )


def replaceable_columns(dataset: Dataset) -> set[str]:
    """Those of `COLUMNS` that an earlier step's split wrote, and that are thus no user's own."""
    names = {"chunk_start", "chunk_end"} if was_split(dataset.steps) else set()
    embeds = [step for step in dataset.steps if step["step"] == "embed"]
    return names | {"chunk"} if was_split(embeds) else names


def cut(documents: Documents, reader: DatasetReader, maker: WindowMaker) -> Chunks:
    passages = reader.passages(documents)
    places: list[tuple[int, int, int]] = []
    bodies: list[Ids] = []
    rows = zip(reader.texts(documents), reader.bodies(documents), passages, maker.fits(passages), strict=True)
    for owner, (text, body, passage, fits) in enumerate(rows):
        if fits or not text:
            chunks = [Chunk(text, 0, len(text))]
            bodies.append(body)
        elif reader.is_own and passage.text is not None:
            chunks = maker.chunks(text)
            bodies += reader.encoder.encode([chunk.text for chunk in chunks])
        else:
            stored = _StoredIds(body, text, reader.dataset)
            chunks = maker.chunks(text, stored.cuts)
            bodies += map(stored.under, chunks)
        places += [(owner, chunk.start, chunk.end) for chunk in chunks]

    dtype = documents.ids.dtype
    before, after = (np.array(reader.dataset.manifest[name], dtype) for name in ("prefix", "suffix"))
    ids = np.concatenate([each for body in bodies for each in (before, body, after)], dtype=dtype)
    lengths = np.array([len(body) for body in bodies]) + len(before) + len(after)
    owners, starts, ends = np.array(places, np.int64).T
    return Chunks(owners, starts, ends, ids, offsets_of(lengths))


def as_documents(chunks: Chunks, documents: Documents, dataset: Dataset) -> Documents:
    """Each chunk with its own text and place, and with the source, columns and split key of its document."""
    reader = TextReader(dataset)
    whole = reader.texts(documents).to_pylist()
    places = zip(chunks.owners.tolist(), chunks.starts.tolist(), chunks.ends.tolist(), strict=True)
    texts = [whole[owner][start:end] for owner, start, end in places]
    spelled = reader.texts(Documents(chunks.ids, chunks.offsets)).to_pylist()
    unspelled = [None if text == other else text for text, other in zip(texts, spelled, strict=True)]

    # Without its ids and text, `take` does not copy a long document once for each of its chunks.
    hollow = replace(with_split_keys(documents, dataset), offsets=np.zeros_like(documents.offsets), texts=None)
    rows = hollow.take(chunks.owners)
    # A document that is a chunk already starts somewhere in its record.
    shift = 0
    if rows.columns is not None and "chunk_start" in rows.columns.column_names:
        shift = rows.columns["chunk_start"].fill_null(0).to_numpy()
    values = {
        "chunk": np.arange(len(chunks.owners)) - chunks.owners.searchsorted(chunks.owners),
        "chunk_start": chunks.starts + shift,
        "chunk_end": chunks.ends + shift,
    }
    rows = replace(rows, ids=chunks.ids, offsets=chunks.offsets, texts=pa.array(unspelled, pa.large_string()))
    return rows.with_columns({name: pa.array(values[name], kind) for name, kind in COLUMNS.items()})


class _StoredIds:
    """Finds the ids under a stretch of a document's text, from their pieces alone.

    Where the pieces spell the text, that is exact, and `cuts` are the characters between two tokens. Where they have
    lost its case, accents or spacing, places are matched by how many letters and signs come before them:

        text      "Crème  Brûlée"      a cut at character 7 comes after 5 letters
        pieces    " creme" " brule" "e"     and so does the second token
    """

    def __init__(self, ids: Ids, text: str, dataset: Dataset) -> None:
        self._ids, self._length = ids, len(text)
        pieces = [dataset.vocabulary[token] for token in ids.tolist()]
        if dataset.adds_space and pieces:
            pieces[0] = pieces[0].removeprefix(b" ")
        self.cuts: list[int] | None = None
        if b"".join(pieces) == text.encode():
            self._token_places, is_between = _character_starts(pieces)
            self._text_places = np.arange(len(text) + 1)
            self.cuts = [*self._token_places[is_between].tolist(), len(text)]
        else:
            # An unknown token most often stands for one character.
            pieces = [b"?" if piece.strip() in _UNKNOWN_PIECES else piece for piece in pieces]
            spelled = _letters_before(b"".join(pieces).decode(errors="replace"))
            self._token_places = spelled.take(_character_starts(pieces)[0], mode="clip")
            letters = _letters_before(text)
            self._text_places = letters * spelled[-1] // max(letters[-1], 1)

    def under(self, chunk: Chunk) -> Ids:
        start, stop = self._token_places.searchsorted(self._text_places[[chunk.start, chunk.end]])
        return self._ids[start : len(self._ids) if chunk.end == self._length else stop]


def _character_starts(pieces: list[bytes]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each piece, the character that it starts in, and whether it starts with that character's first byte."""
    # The space stands for the end, where an empty piece may start.
    is_first = np.frombuffer(b"".join(pieces) + b" ", np.uint8) >> 6 != 0b10
    starts = offsets_of(np.array([len(piece) for piece in pieces], np.int64))[:-1]
    return np.cumsum(is_first)[starts] - 1, is_first[starts]


def _letters_before(text: str) -> NDArray[np.int64]:
    """For each place in the text, its end included."""
    return offsets_of(np.fromiter(map(_letters_in, text), np.int64, len(text))).view(np.int64)


@cache
def _letters_in(character: str) -> int:
    """How many letters, digits and signs it is, in a way that no change of case or normal form alters."""
    if character == "\u2581":  # SentencePiece reads it as a space.
        return 0
    plain = unicodedata.normalize("NFKD", character).casefold()
    return sum(unicodedata.category(each)[0] in "LNPS" for each in plain)
