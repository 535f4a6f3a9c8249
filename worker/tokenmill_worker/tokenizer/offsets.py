"""Which characters of its text each token came from, as `tokenizers` reports them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine, RefusedError
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.spans import Aligner, Rules, Spans, may_join
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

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
        spans = _in_characters(batch, placed, model)
    else:
        spans = np.zeros((len(tokens.ids), 2), np.uint32)
        aligner = _probing_aligner(engine, vocabulary)
        for index in range(len(batch)):
            inside = slice(int(tokens.offsets[index]) + added[0], int(tokens.offsets[index + 1]) - added[1])
            text = batch.text(index).decode()
            try:
                found = _with_marks(text, aligner.align(text, tokens.ids[inside].tolist(), parse_special=parse_special))
            except RefusedError as error:
                return replace(tokens, refused={index: str(error)})
            spans[inside] = np.reshape(found, (-1, 2))
    if model.drops_spaces:
        _leave_out_spaces(batch, tokens, spans, vocabulary)
    for back in range(added[1]):
        spans[tokens.offsets[1:] - back - 1] = 0
    return replace(tokens, spans=spans)


def _in_characters(batch: TextBatch, tokens: Documents, model: Model) -> NDArray[np.uint32]:
    assert tokens.spans is not None
    vocabulary = model.vocabulary
    data, edges = np.frombuffer(batch.data, np.uint8), batch.offsets.view(np.int64)
    starts = np.repeat(edges[:-1], tokens.lengths)
    begin, end = tokens.spans[:, 0] + starts, tokens.spans[:, 1] + starts
    if vocabulary.adds_space and (space := vocabulary.token_id(" ")) is not None:
        # A space that the model added is no character of the text, and shares the next one.
        end = np.minimum(end + ((tokens.ids == space) & (begin == end)), np.repeat(edges[1:], tokens.lengths))
    if model.joins_line_ends and len(data):
        moves = (begin > starts) & (data.take(begin, mode="clip") == ord("\n")) & (data[begin - 1] == ord("\r"))
        begin, end = begin - moves, end - (moves & (end == begin + 1))
    before = np.zeros(len(data) + 1, np.uint32)  # how many characters start before each byte
    np.cumsum(data >> 6 != 2, dtype=np.uint32, out=before[1:])
    # A token with only some of a character's bytes covers it all.
    first = before[np.minimum(begin + 1, end)] - (begin < end)
    spans: NDArray[np.uint32] = np.stack([first, before[end]], axis=1) - before[starts][:, None]
    return spans


def _leave_out_spaces(batch: TextBatch, tokens: Documents, spans: NDArray[np.uint32], vocabulary: Vocabulary) -> None:
    """Start each word's first token at the word. A token that is only a space then shares the next character."""
    pieces = {token: vocabulary.piece(token) for token in np.unique(tokens.ids).tolist()}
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


def _probing_aligner(engine: Engine, vocabulary: Vocabulary) -> Aligner:
    """For an engine that does not say what it normalizes a text to: its tokens for each character alone show that."""

    def normalize(letter: str) -> str:
        ids = engine.encode(TextBatch.of([letter.encode()]), add_special=False, parse_special=False).ids.tolist()
        if letter.isspace() or vocabulary.unknown in ids:
            return letter
        return vocabulary.pieces.join(ids).strip(b" ").decode(errors="ignore")

    return Aligner(vocabulary, Rules(drops_spaces=True, unknown="run"), normalize)


def _with_marks(text: str, spans: Spans) -> Spans:
    """The core counts a mark that was joined to a token's last letter as part of that token."""
    widened = []
    for (start, end), (limit, _) in pairwise([*spans, (len(text), 0)]):
        while end < limit and may_join(text[end]):
            end += 1
        widened.append((start, end))
    return widened
