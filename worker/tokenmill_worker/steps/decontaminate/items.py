"""The n-grams of test items: of their own text alone, and as it is tokenized with and without a space in front."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset.pieces import Pieces
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents, offsets_of
from tokenmill_worker.steps.ngrams import Hashes, Indices, ngram_hashes, ranges

# A space in front changes this many tokens at most, even in a script that has no spaces between words.
WORD_TOKENS = 6
# An n-gram lies after a text's first word, or starts in that word as it is stored, or in its other spelling.
LATER, STORED, RESPELT = range(3)
_BYTES = [bytes([byte]) for byte in range(256)]


class Ngrams(NamedTuple):
    hashes: Hashes
    # An item's place in its block, times 4, plus the kind of n-gram.
    owners: NDArray[np.int32]


class ItemReader:
    def __init__(self, vocabulary: Pieces, n: int) -> None:
        self._n = n
        self._pieces = pieces = list(vocabulary)
        self._ids = {piece: token for token, piece in enumerate(pieces)}
        # What each id counts as, on both sides. An item's last "?" may be "?\n" in a document, which is one token.
        self.plain = np.arange(len(pieces), dtype=np.uint32)
        for token in (token for token, piece in enumerate(pieces) if piece.endswith(b"\n") and piece.strip()):
            self.plain[token] = self._ids.get(pieces[token].rstrip(b"\r\n"), token)
        self._is_blank = np.array([not piece.strip() for piece in pieces])
        self._continues_word = np.array([piece[:1].isalnum() or piece >= b"\x80" for piece in pieces])
        # SentencePiece merges whole characters, and so has no piece for the start of a dash.
        self._merges_bytes = b"\xe2\x80" in self._ids
        self._respelt: dict[tuple[int, ...], Sequence[int]] = {}

    def read(self, batches: Iterable[tuple[Json, Documents]]) -> Ngrams:
        found, first = [], 0
        for manifest, items in batches:
            starts, stops = self._texts(manifest, items)
            owners = (items.offsets.searchsorted(starts.view(np.uint64), side="right") + (first - 1)).astype(
                np.int32
            ) * 4
            found += self._ngrams(items.ids, starts, stops, owners)
            first += len(items)
        return Ngrams(*map(np.concatenate, zip(*found, strict=True)))

    def _texts(self, manifest: Json, items: Documents) -> tuple[Indices, Indices]:
        """Each stretch of an item's own tokens, without blank ones at its ends. A chat has one for each message."""
        vocabulary, is_own = manifest["vocabulary"], np.ones(len(items.ids), np.bool_)
        for token in {vocabulary["bos"], vocabulary["eos"]} - {None}:
            is_own &= items.ids != token
        if manifest["mask"]:
            is_own[self._template_tokens(items.ids, vocabulary["template_lines"])] = False
        foreign, edges = np.flatnonzero(~is_own), items.offsets.view(np.int64)
        starts, stops = np.sort(np.append(edges[:-1], foreign + 1)), np.sort(np.append(edges[1:], foreign))
        filled = np.flatnonzero(~self._is_blank[items.ids])
        first, after = filled.searchsorted([starts, stops])
        return filled[first[first < after]], filled[after[first < after] - 1] + 1

    def _template_tokens(self, ids: Indices, lines: list[str]) -> Indices:
        _, edges, data = pa.array(self._pieces, pa.large_binary()).take(ids).buffers()
        pattern = b"|".join(re.escape(line.encode()) for line in sorted(lines, key=len, reverse=True))
        # SentencePiece puts a space after a control token.
        pattern = re.sub(rb"([>\]])(?=[^|])", rb"\1 ?", pattern)
        spans = np.array([found.span() for found in re.finditer(pattern, data)], np.int64).reshape(-1, 2)
        places = np.frombuffer(edges, np.int64, len(ids) + 1)
        starts = places.searchsorted(spans[:, 0], side="right") - 1
        return ranges(starts, places.searchsorted(spans[:, 1]) - starts)

    def _ngrams(self, ids: Indices, starts: Indices, stops: Indices, owners: NDArray[np.int32]) -> list[Ngrams]:
        n, long = self._n, stops - starts >= self._n
        starts, stops, owners = starts[long], stops[long], owners[long]
        ahead = starts[:, None] + np.arange(WORD_TOKENS)
        openings = ids.take(ahead, mode="clip")
        in_word = self._continues_word[openings] & (ahead < stops[:, None])
        in_word[:, 0] = True
        in_word = np.logical_and.accumulate(in_word, axis=1)
        word = in_word.sum(axis=1)

        counts = stops - starts - n + 1
        stored = Ngrams(ngram_hashes(self.plain[ids], n)[ranges(starts, counts)], np.repeat(owners + LATER, counts))
        stored.owners[ranges(counts.cumsum() - counts, np.minimum(word, counts))] += STORED

        # Each first word in its other spelling, and then as many tokens as the n-grams that start in it need.
        words = [tuple(row[:size]) for row, size in zip(openings.tolist(), word.tolist(), strict=True)]
        self._respelt |= {each: self._respell(each) for each in set(words).difference(self._respelt)}
        respelt = list(map(self._respelt.__getitem__, words))
        sizes = np.array(list(map(len, respelt)), np.int64)
        pool = np.append(ids, np.fromiter(chain.from_iterable(respelt), ids.dtype))
        sources = np.stack([len(ids) + sizes.cumsum() - sizes, starts + word], axis=1)
        lengths = np.stack([sizes, np.minimum(stops - starts - word, n - 1)], axis=1)
        hashes = ngram_hashes(self.plain[pool[ranges(sources.ravel(), lengths.ravel())]], n)
        counts = np.maximum((totals := lengths.sum(axis=1)) - n + 1, 0)
        places = ranges(offsets_of(totals)[:-1].view(np.int64), counts)
        return [stored, Ngrams(hashes[places], np.repeat(owners + RESPELT, counts))]

    def _respell(self, tokens: tuple[int, ...]) -> Sequence[int]:
        """A word with a space in front if it has none, and without if it has.

        There is no model to ask, but BPE and SentencePiece number their pieces in the order in which they merge.
        """
        ids, word = self._ids, b"".join([self._pieces[token] for token in tokens])
        word = word[1:] if word.startswith(b" ") else b" " + word
        if word in ids:
            return [ids[word]]
        parts = list(map(_BYTES.__getitem__, word))
        if not (self._merges_bytes or word.isascii()):
            letters = re.findall(rb"(?s).[\x80-\xbf]*", word)
            parts = [part for each in letters for part in ([each] if each in ids else map(_BYTES.__getitem__, each))]
        none = len(self._pieces)
        ranks = [ids.get(left + right, none) for left, right in pairwise(parts)]
        while ranks and (best := min(ranks)) < none:
            at = ranks.index(best)
            parts[at] += parts.pop(at + 1)
            del ranks[at]
            if at:
                ranks[at - 1] = ids.get(parts[at - 1] + parts[at], none)
            if at < len(ranks):
                ranks[at] = ids.get(parts[at] + parts[at + 1], none)
        return [ids[part] for part in parts] if all(part in ids for part in parts) else tokens
