"""Which characters of its text each token came from, as `tokenizers` reports them."""

from dataclasses import replace

import numpy as np

from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


def encode_with_offsets(
    engine: Engine, batch: TextBatch, vocabulary: Vocabulary, *, add_special: bool, parse_special: bool
) -> Documents:
    """The `spans` of the result count characters, not bytes."""
    tokens = engine.encode(batch, add_special=add_special, parse_special=parse_special, spans=True)
    assert tokens.spans is not None
    data = np.frombuffer(batch.data, np.uint8)
    starts, ends = (
        np.repeat(edges.view(np.int64), tokens.lengths) for edges in (batch.offsets[:-1], batch.offsets[1:])
    )
    begin, end = tokens.spans[:, 0] + starts, tokens.spans[:, 1] + starts
    if vocabulary.adds_space and (space := vocabulary.token_id(" ")) is not None:
        # A space that the model added is no character of the text, and shares the next one.
        end += (tokens.ids == space) & (begin == end) & (end < ends)
    characters = np.zeros(len(data) + 1, np.uint32)  # that start before each byte
    np.cumsum(data >> 6 != 2, out=characters[1:])
    # A token with only some of a character's bytes covers it all.
    first = np.where(begin < end, characters[np.minimum(begin + 1, end)] - 1, characters[begin])
    spans = np.stack([first, characters[end]], axis=1) - characters[starts][:, None]
    for back in range(len(vocabulary.suffix) if add_special else 0):
        spans[tokens.offsets[1:][tokens.lengths > 0] - back - 1] = 0
    return replace(tokens, spans=spans)
