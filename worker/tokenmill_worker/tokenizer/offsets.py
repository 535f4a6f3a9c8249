"""Which characters of its text each token came from, as `tokenizers` reports them."""

import unicodedata
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

# In place of a character that has no token.
_UNKNOWN = b"\0"
# SentencePiece's normalizer treats these as whitespace.
_BECOME_SPACES = list("\u200b\u200c\u200d\u200e\u200f\u2581\ufeff\ufffd")


def encode_with_offsets(
    engine: Engine, other: Engine, batch: TextBatch, model: Model, *, add_special: bool, parse_special: bool
) -> Documents:
    """The `spans` of the result count characters, not bytes. `other` may place the tokens if `engine` cannot."""
    vocabulary = model.vocabulary
    added = (len(vocabulary.prefix), len(vocabulary.suffix)) if add_special else (0, 0)
    tokens = placed = engine.encode(batch, add_special=add_special, parse_special=parse_special, spans=True)
    if placed.refused:
        tokens = engine.encode(batch, add_special=add_special, parse_special=parse_special)
        placed = other.encode(batch, add_special=add_special, parse_special=parse_special, spans=True)
    if tokens.refused:
        return tokens
    if placed is tokens or (np.array_equal(placed.ids, tokens.ids) and np.array_equal(placed.offsets, tokens.offsets)):
        spans = _in_characters(batch, placed, vocabulary)
    else:
        spans = np.zeros((len(tokens.ids), 2), np.uint32)
        for index in range(len(batch)):
            inside = slice(int(tokens.offsets[index]) + added[0], int(tokens.offsets[index + 1]) - added[1])
            found = _lay_pieces(batch.text(index).decode(), tokens.ids[inside].tolist(), engine, vocabulary)
            if found is None:
                return replace(tokens, refused={index: "its tokens' pieces cannot be found in its text"})
            spans[inside] = np.reshape(found, (-1, 2))
    if model.drops_spaces:
        _leave_out_spaces(batch, tokens, spans, vocabulary)
    for back in range(added[1]):
        spans[tokens.offsets[1:] - back - 1] = 0
    return replace(tokens, spans=spans)


def _in_characters(batch: TextBatch, tokens: Documents, vocabulary: Vocabulary) -> NDArray[np.uint32]:
    assert tokens.spans is not None
    data, edges = np.frombuffer(batch.data, np.uint8), batch.offsets.view(np.int64)
    starts = np.repeat(edges[:-1], tokens.lengths)
    begin, end = tokens.spans[:, 0] + starts, tokens.spans[:, 1] + starts
    if vocabulary.adds_space and (space := vocabulary.token_id(" ")) is not None:
        # A space that the model added is no character of the text, and shares the next one.
        end = np.minimum(end + ((tokens.ids == space) & (begin == end)), np.repeat(edges[1:], tokens.lengths))
    before = np.zeros(len(data) + 1, np.uint32)  # how many characters start before each byte
    np.cumsum(data >> 6 != 2, dtype=np.uint32, out=before[1:])
    # A token with only some of a character's bytes covers it all.
    first = before[np.minimum(begin + 1, end)] - (begin < end)
    spans: NDArray[np.uint32] = np.stack([first, before[end]], axis=1) - before[starts][:, None]
    return spans


def _leave_out_spaces(batch: TextBatch, tokens: Documents, spans: NDArray[np.uint32], vocabulary: Vocabulary) -> None:
    """Start each word's first token at the word. A token that is only a space then shares the next character."""
    pieces = vocabulary.pieces(np.unique(tokens.ids).tolist())
    opens_word = np.isin(tokens.ids, [token for token, piece in pieces.items() if piece.startswith(b" ")])
    has_text = np.isin(tokens.ids, [token for token, piece in pieces.items() if piece != b" "])
    for index in range(len(batch)):
        letters = np.frombuffer(batch.text(index).decode().encode("utf-32-le"), "<U1")
        visible = np.append(
            np.flatnonzero(~np.strings.isspace(letters) & ~np.isin(letters, _BECOME_SPACES)), len(letters)
        )
        inside = slice(*tokens.offsets[index : index + 2].tolist())
        rows = spans[inside]
        start = np.minimum(visible[np.searchsorted(visible, rows[:, 0])], rows[:, 1] - has_text[inside])
        # Never past the next token, which may stand for a kind of space that the vocabulary keeps.
        start[:-1] = np.minimum(start[:-1], np.where(opens_word[inside], start, rows[:, 0])[1:].clip(rows[:-1, 0]))
        moves = opens_word[inside] & (rows[:, 0] < rows[:, 1]) & (start < len(letters))
        rows[moves] = np.stack([start, np.maximum(rows[:, 1], start + 1)], axis=1)[moves]


def _lay_pieces(text: str, ids: list[int], engine: Engine, vocabulary: Vocabulary) -> list[tuple[int, int]] | None:
    """For an engine that does not say what it normalizes a text to: ask it about each character alone."""
    letters: list[str] = []  # with a character that composes joined to the one before, and leaving an empty place
    base = 0
    for letter in text:
        if letters and len(unicodedata.normalize("NFC", letters[base] + letter)) == 1:
            letters[base] += letter
            letters.append("")
        else:
            base = len(letters)
            letters.append(letter)
    distinct = list(set(letters))
    alone = engine.encode(TextBatch.of([each.encode() for each in distinct]), add_special=False, parse_special=False)

    def spell(tokens: list[int]) -> bytes:
        return _UNKNOWN if vocabulary.unknown in tokens else b"".join(map(vocabulary.piece, tokens)).strip(b" ").lower()

    spellings = {
        each: b" " if each.isspace() else spell(alone.document(at).tolist()) for at, each in enumerate(distinct)
    }
    normal = b"".join(map(spellings.__getitem__, letters))
    origins = [at for at, letter in enumerate(letters) for _ in spellings[letter]] + [len(text)]
    spans, at = [], 0
    for token in ids:
        piece = spell([token])
        if (start := normal.find(piece, at)) < 0:
            return None
        at = start + len(piece)
        while piece == _UNKNOWN and normal.startswith(_UNKNOWN, at):
            at += 1
        last = origins[max(start, at - 1)]
        spans.append((origins[start], last + len("".join(letters[last : last + 1]))))
    return spans
