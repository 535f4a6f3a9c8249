"""From texts' bare ids to the rows that `tokenizers` gives: truncated, between special tokens, and padded.

A post-processor puts the same ids around every text, so one probe shows its whole layout. BERT's, for a pair:

    ids       [101]  FIRST  [102]  SECOND  [102]
    type ids    0      0      0      1       1
"""

from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import tokenizers

Rows = list[list[int]]
Json = dict[str, Any]

# The ids of the probe's two texts, which no vocabulary has.
_FIRST = 2**32 - 3


class Layout(NamedTuple):
    """One place for each special token and each text."""

    ids: list[int]
    type_ids: list[int]
    special_tokens_mask: list[int]
    n_sequences: int
    # How many ids truncation leaves room for.
    added: int
    # A copy, which later changes to the tokenizer's own do not reach.
    post_processor: Any

    def ids_around(self, sides: list[Rows]) -> Rows:
        """`sides` has the rows of the first texts, and for pairs those of the second."""
        if self.ids == [_FIRST]:
            return sides[0]
        if len(sides) == 1 and self.ids.count(_FIRST) == 1:
            at = self.ids.index(_FIRST)
            before, after = self.ids[:at], self.ids[at + 1 :]
            for row in sides[0]:
                row[:0] = before
                row += after
            return sides[0]
        return [
            list(chain.from_iterable(texts[token - _FIRST] if token >= _FIRST else (token,) for token in self.ids))
            for texts in zip(*sides, strict=True)
        ]

    def repeated(self, values: list[int], sides: list[Rows]) -> Rows:
        """Rows with each place's value for each of its tokens."""
        rows: Rows = [[] for _ in sides[0]]
        for token, value in zip(self.ids, values, strict=True):
            lengths = map(len, sides[token - _FIRST]) if token >= _FIRST else [1] * len(rows)
            for row, length in zip(rows, lengths, strict=True):
                row += [value] * length
        return rows


def layout_of(post_processor: Any, *, is_pair: bool, add_special: bool) -> Layout:
    return _probe(post_processor and post_processor.__getstate__(), is_pair, add_special)


@lru_cache(32)
def _probe(post_processor: bytes | None, is_pair: bool, add_special: bool) -> Layout:
    model = b'{"type": "WordLevel", "vocab": {"a": %d, "b": %d}, "unk_token": "a"}' % (_FIRST, _FIRST + 1)
    form = b'{"model": %s, "post_processor": %s}' % (model, post_processor or b"null")
    probe: Any = tokenizers.Tokenizer.from_str(form.decode())
    found = probe.encode("a", "b" if is_pair else None, add_special_tokens=add_special)
    added = probe.num_special_tokens_to_add(is_pair) if add_special else 0
    return Layout(found.ids, found.type_ids, found.special_tokens_mask, found.n_sequences, added, probe.post_processor)


def truncate(sides: list[Rows], truncation: Json, added: int) -> bool:
    """Cut the rows in place. False if the library would refuse, or has a special case."""
    room, strategy = truncation["max_length"] - added, truncation["strategy"]
    if room < 2:
        return False
    for texts in zip(*sides, strict=True):
        lengths = list(map(len, texts))
        if sum(lengths) > room:
            if (kept := _kept(lengths, room, strategy)) is None:
                return False
            for row, length in zip(texts, kept, strict=True):
                del row[slice(length, None) if truncation["direction"] == "right" else slice(max(len(row) - length, 0))]
    return True


def _kept(lengths: list[int], room: int, strategy: str) -> list[int] | None:
    if len(lengths) == 1:
        return None if strategy == "only_second" else [room]
    first, second = lengths
    if strategy == "longest_first":
        # The shorter text keeps at most half of the room, and the longer one gets the rest.
        short = min(first, second, room // 2)
        return [room - short, short] if first > second else [short, room - short]
    kept = [room - second, second] if strategy == "only_first" else [first, room - first]
    return kept if kept[strategy == "only_second"] > 0 else None


def pad(columns: dict[str, Rows], padding: Json) -> None:
    """Fill each column's rows in place."""
    length = padding["length"]
    if length is None:
        length = max(map(len, columns["input_ids"]))
    if multiple := padding["pad_to_multiple_of"]:
        length += -length % multiple
    fillers = {
        "input_ids": padding["pad_id"],
        "token_type_ids": padding["pad_type_id"],
        "attention_mask": 0,
        "special_tokens_mask": 1,
    }
    for name, rows in columns.items():
        filler = [fillers[name]]
        for row in rows:
            at = len(row) if padding["direction"] == "right" else 0
            row[at:at] = filler * (length - len(row))
