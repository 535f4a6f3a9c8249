"""What engines over `tokenizers` and tiktoken share. Such a library takes one text at a time, and nothing but text."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from tokenmill.lazy import lazy
from tokenmill_worker.documents import Documents, TextBatch, offsets_of
from tokenmill_worker.tokenizer.engines.base import Engine, RefusedError
from tokenmill_worker.tokenizer.engines.segments import excerpt
from tokenmill_worker.tokenizer.spans import Spans
from tokenmill_worker.tokenizer.vocabulary import LSTRIP, RSTRIP, WHITESPACE, Vocabulary

# Where a token stands in a document's bytes, and its id.
_Placed = tuple[int, int, int]


class LibraryEngine(ABC):
    def __init__(self, vocabulary: Vocabulary, ends: frozenset[int] = frozenset()) -> None:
        """`ends` are the tokens that the library may make of text which does not spell them, and must not."""
        self._vocabulary = vocabulary
        self._ends = ends

    def trimmed_for(self, document: TextBatch) -> Engine | None:
        """None is needed: the library loads quickly, or `encode` trims for itself."""
        return None

    def run(self, work: Callable[[], None]) -> None:
        work()

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        vocabulary = self._vocabulary
        prefix, suffix = (vocabulary.prefix, [*vocabulary.suffix, *append]) if add_special else ([], [*append])
        plain = batch.trusted is None and batch.literals is None
        ids: list[int] = []
        all_spans: Spans = []
        lengths, refused = np.zeros(len(batch), np.uint64), {}
        for index in range(len(batch)):
            text = batch.text(index)
            try:
                if plain:
                    found, places = self._stretch(text, parse_special, spans)
                else:
                    found, places = self._mixed(excerpt(batch, index), parse_special, spans)
            except RefusedError as error:
                refused[index] = str(error)
                continue
            ids += prefix
            ids += found
            ids += suffix
            lengths[index] = len(prefix) + len(found) + len(suffix)
            if spans:
                all_spans += [(0, 0)] * len(prefix) + places + [(len(text), len(text))] * len(suffix)
        return Documents(
            np.array(ids, vocabulary.dtype),
            offsets_of(lengths),
            spans=np.array(all_spans, np.uint32).reshape(-1, 2) if spans else None,
            refused=refused,
        )

    @abstractmethod
    def _stretch(
        self, data: bytes, parse_special: bool, spans: bool, *, follows_token: bool = False
    ) -> tuple[list[int], Spans]:
        """The library's ids for one text, and with `spans` their bytes."""

    def _mixed(self, document: TextBatch, parse_special: bool, spans: bool) -> tuple[list[int], Spans]:
        """A document with trusted parts or ids, of which the library knows nothing."""
        text = document.text(0)
        tokens = [] if document.literals is None else [(at, at, token) for _, at, token in document.literals.tolist()]
        if not parse_special:
            spelled = list(self._spelled(text, tokens))
            trusted = _inside(spelled, [] if document.trusted is None else document.trusted.tolist())
            if not tokens and trusted == spelled:
                ids, places = self._stretch(text, True, spans)
                # A normalizer can make BOS or EOS out of text that does not spell it.
                if sum(map(self._ends.__contains__, ids)) <= sum(token in self._ends for _, _, token in trusted):
                    return ids, places
            tokens = sorted(tokens + trusted, key=lambda token: token[:2])

        ids, places, begin, before = [], [], 0, 0
        for number, (end, after, token) in enumerate([*tokens, (len(text), 0, -1)]):
            attributes = self._vocabulary.attribute(token) if token >= 0 else 0
            if before & RSTRIP:
                begin = end - len(_strip(text[begin:end], str.lstrip))
            stretch = _strip(text[begin:end], str.rstrip) if attributes & LSTRIP else text[begin:end]
            found, within = self._stretch(stretch, parse_special, spans, follows_token=number > 0)
            ids += found
            places += ((begin + first, begin + last) for first, last in within)
            if token >= 0:
                ids.append(token)
                places.append((end, after))
            begin, before = after, attributes
        return ids, places

    def _spelled(self, text: bytes, literals: list[_Placed]) -> Iterator[_Placed]:
        edges = [0, *(at for at, _, _ in literals), len(text)]
        for begin, end in pairwise(edges):
            for match in self._specials.finditer(text, begin, end):
                if self._vocabulary.is_control(token := self._vocabulary.specials[match[0]]):
                    yield *match.span(), token

    @lazy
    def _specials(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self._vocabulary.specials)) or b"(?!)")


@contextmanager
def refusing(library: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # The libraries have no error class, and a panic in their Rust is no Exception.
        if isinstance(error, MemoryError) or not (isinstance(error, Exception) or "Panic" in type(error).__name__):
            raise
        raise RefusedError(f"{library} refuses it ({error})") from None


def _inside(tokens: list[_Placed], ranges: list[list[int]]) -> list[_Placed]:
    starts = [begin for begin, _ in ranges]
    return [token for token in tokens if (row := bisect_right(starts, token[0])) and token[1] <= ranges[row - 1][1]]


def _strip(data: bytes, strip: Callable[[str, str], str]) -> bytes:
    return strip(data.decode(errors="surrogateescape"), WHITESPACE).encode(errors="surrogateescape")
