"""What an embedding model reads of each passage.

A window is BOS, the prefix, some text and EOS, and fits the model's context. A passage that is too long for one gets
several, and its embedding is their mean. With the prefix "query: " and a context of 7:

    "the mill grinds wheat slowly"  ->  [CLS] query : the mill grinds [SEP]   and   [CLS] query : wheat slowly [SEP]
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill.gguf.overrides import Overrides
from tokenmill.results import Chunk
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.weights.passages import Ids, Passage, TextEncoder
from tokenmill_worker.tokenizer.chunks import Cutter, NoRoomError
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


def pooled_token(vocabulary: Vocabulary, pooling: str, overrides: Overrides) -> int | None:
    """The token to add after each text, for a model that pools its last token and whose GGUF adds none.

    Such models were trained to sum a text up at its EOS. A user who sets `add_eos_token` has the last word.
    """
    if pooling != "last" or vocabulary.suffix or "tokenizer.ggml.add_eos_token" in overrides:
        return None
    # Qwen's embedding models end a text with this, though their settings may name the end of a turn as EOS.
    end_of_text = vocabulary.specials.get(b"<|endoftext|>")
    return vocabulary.eos if end_of_text is None else end_of_text


class Windows(NamedTuple):
    ids: list[Ids]
    # For each window, the passage that it is from, and how many of that passage's tokens it holds.
    owners: NDArray[np.int64]
    lengths: NDArray[np.int64]

    def means(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """From a row for each window, one for each passage, to which a longer window adds more."""
        from tokenmill_worker.llama.inference import normalised

        _, firsts = np.unique(self.owners, return_index=True)
        if len(firsts) == len(rows):
            return rows
        shares = np.maximum(self.lengths, 1).astype(np.float32)
        return normalised(np.add.reduceat(rows * shares[:, None], firsts))


class WindowMaker:
    """`end` is the `pooled_token`. It raises at once if the prefix and the overlap leave no room for text."""

    def __init__(self, encoder: TextEncoder, *, context: int, prefix: str, end: int | None, overlap: int = 0) -> None:
        self._encoder, self._context, self._prefix = encoder, context, prefix
        self._before = np.array(encoder.vocabulary.prefix, np.int32)
        self._after = np.array(encoder.vocabulary.suffix if end is None else [end], np.int32)
        (self._prefix_ids,) = encoder.encode([prefix])
        # For the prefix and the text together, and for the text alone.
        self._room = context - len(self._before) - len(self._after)
        self._text_room = self._room - len(self._prefix_ids)
        if self._text_room <= 0:
            raise self._no_room()
        self._cutter = Cutter(encoder.count, self._room, overlap, prefix=prefix)

    def windows(self, passages: Sequence[Passage]) -> Windows:
        # A chat's template may have written BOS or EOS.
        passages = [Passage(self.body(ids) if text is None else ids, text) for ids, text in passages]
        windows, owners, lengths = [], [], []
        for owner, (passage, whole) in enumerate(zip(passages, self._with_prefix(passages), strict=True)):
            for ids in [whole] if len(whole) <= self._room else self._with_prefix(self._cut(passage)):
                windows.append(np.concatenate([self._before, ids, self._after], dtype=np.int32, casting="unsafe"))
                owners.append(owner)
                lengths.append(len(ids) - len(self._prefix_ids))
        return Windows(windows, np.array(owners, np.int64), np.array(lengths, np.int64))

    def fits(self, passages: Sequence[Passage]) -> list[bool]:
        """Whether each needs only one window."""
        return [len(ids) <= self._room for ids in self._with_prefix(passages)]

    def chunks(self, text: str, cuts: Sequence[int] | None = None) -> list[Chunk]:
        """Stretches of a text that each fit one window."""
        try:
            return list(self._cutter.chunks(text, cuts))
        except NoRoomError:
            raise self._no_room() from None

    def body(self, ids: Ids) -> Ids:
        """Ids that have BOS and EOS already must not get them twice."""
        if np.array_equal(ids[: len(self._before)], self._before):
            ids = ids[len(self._before) :]
        stop = len(ids) - len(self._after)
        return ids[:stop] if stop >= 0 and np.array_equal(ids[stop:], self._after) else ids

    def estimate(self, documents: Documents) -> int:
        """About how many tokens all windows of these will have. It is quick, however many that is."""
        windows = len(documents) + int((documents.lengths // self._text_room).sum())
        return len(documents.ids) + windows * (self._context - self._text_room)

    def _cut(self, passage: Passage) -> list[Passage]:
        if passage.text is None:
            starts = range(0, len(passage.ids), self._text_room)
            return [Passage(passage.ids[start : start + self._text_room], None) for start in starts]
        texts = [chunk.text for chunk in self.chunks(passage.text)]
        return list(map(Passage, self._encoder.encode(texts), texts))

    def _with_prefix(self, passages: Sequence[Passage]) -> list[Ids]:
        """A text is tokenized together with the prefix, since its first word may then get other ids."""
        if not self._prefix:
            return [passage.ids for passage in passages]
        joined = iter(self._encoder.encode([self._prefix + text for _, text in passages if text is not None]))
        return [np.concatenate([self._prefix_ids, ids]) if text is None else next(joined) for ids, text in passages]

    def _no_room(self) -> UsageError:
        return UsageError(
            f"A context of {self._context:,} tokens leaves no room for the text. "
            f"Raise {option('context')}, or shorten {option('prefix')}."
        )
