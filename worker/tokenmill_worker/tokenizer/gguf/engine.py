"""The engine that defines what is right."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tokenmill.lazy import lazy
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.llama import Llama, on_large_stack
from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.engines.segments import excerpt
from tokenmill_worker.tokenizer.gguf.hazards import Hazards
from tokenmill_worker.tokenizer.gguf.specials import cut_specials
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.spans import Rules, Spans, lay_pieces
from tokenmill_worker.tokenizer.vocabulary import BYTE, SPACE_MARK, Vocabulary

# llama.cpp's time grows with the square of a text's special tokens, so past this many we cut them out for it.
_FEW_SPECIAL_TOKENS = 4096


class LlamaEngine:
    name = "llama.cpp"

    def __init__(
        self,
        keys: TokenizerKeys,
        vocabulary: Vocabulary,
        load: Callable[[], Llama],
        trimmed: Callable[[bytes], Llama | None],
    ) -> None:
        """`load` gives the loaded model. It is not called until it is needed. `trimmed` may give one for a text."""
        self._load = load
        self._trimmed = trimmed
        self._keys = keys
        self._vocabulary = vocabulary
        self._hazards = Hazards(keys, vocabulary)

    def load(self) -> Llama:
        return self._load()

    def trimmed_for(self, document: TextBatch) -> "LlamaEngine | None":
        if (llama := self._trimmed(document.text(0))) is None:
            return None
        engine = copy(self)
        engine._load = lambda: llama
        return engine

    def run(self, work: Callable[[], None]) -> None:
        on_large_stack(work)

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        dtype = self._vocabulary.dtype
        documents = [np.empty(0, dtype)]
        all_spans: Spans = []
        refused = {}

        def run() -> None:
            for index in range(len(batch)):
                try:
                    size = int(batch.offsets[index + 1] - batch.offsets[index])
                    self._hazards.check_size(size)
                    ids, found = self._encode(excerpt(batch, index), add_special, parse_special, spans)
                    documents.append(np.concatenate([ids, append], dtype=dtype, casting="unsafe"))
                    all_spans.extend(found + [(size, size)] * len(append))
                except RefusedError as error:
                    documents.append(documents[0])
                    refused[index] = str(error)

        on_large_stack(run)
        return Documents(
            np.concatenate(documents),
            np.fromiter(accumulate(map(len, documents)), np.uint64),
            spans=np.array(all_spans, np.uint32).reshape(-1, 2) if spans else None,
            refused=refused,
        )

    def _encode(
        self, document: TextBatch, add_special: bool, parse_special: bool, spans: bool
    ) -> tuple[NDArray[np.int32], Spans]:
        text, vocabulary = document.text(0), self._vocabulary
        self._hazards.check_runs(text)
        plain = document.trusted is None and document.literals is None and not spans
        if plain and not self._hazards.missing_bytes and self._has_few_specials(text, parse_special):
            return self._tokenize(text, add_special=add_special, parse_special=parse_special), []
        if spans and self._keys.kind in ("bert", "t5"):
            raise RefusedError("this vocabulary normalises text, so the llama.cpp engine cannot place a mask on it")

        ids = [*vocabulary.prefix] if add_special else []
        found = [(0, 0)] * len(ids)
        fragments = cut_specials(document, vocabulary, self.load(), parse_special=parse_special)
        for index, (begin, end, token) in enumerate(fragments):
            if token is not None:
                ids.append(token)
                found.append((begin, end))
                continue
            if index and self._keys.marks_first_stretch:
                raise RefusedError(
                    "llama.cpp cannot tokenize a text in stretches with this vocabulary's metaspace rule"
                )
            stretch = self._tokenize(text[begin:end]).tolist()
            ids += stretch
            if spans:
                found += ((begin + first, begin + last) for first, last in self._place(text[begin:end], stretch))
        if add_special:
            ids += vocabulary.suffix
            found += [(len(text), len(text))] * len(vocabulary.suffix)
        return np.array(ids, np.int32), found

    def _place(self, text: bytes, ids: list[int]) -> Iterator[tuple[int, int]]:
        """The bytes of one stretch that each of its tokens came from."""
        vocabulary, mark = self._vocabulary, SPACE_MARK.encode()
        normal: bytes = text
        origins: Sequence[int] = range(len(text) + 1)
        if mark in text and mark not in vocabulary.pieces.join(ids):
            # SentencePiece took its own mark for a space.
            normal = text.replace(mark, b" ")
            origins = [at for at in origins if mark not in text[max(0, at - 2) : at + 2]]
        rules = Rules(prepends=vocabulary.adds_space_after_special, drops_bytes=True)
        for token, (start, end) in zip(ids, lay_pieces(normal, ids, vocabulary, rules, vocabulary.piece), strict=True):
            span = origins[start], origins[end]
            yield _whole_character(text, *span) if vocabulary.attribute(token) & BYTE else span

    def _tokenize(self, text: bytes, *, add_special: bool = False, parse_special: bool = False) -> NDArray[np.int32]:
        self._hazards.check_characters(text)
        ids = self.load().tokenize(text, add_special=add_special, parse_special=parse_special)
        if self._vocabulary.unknown is None and (ids < 0).any():
            raise RefusedError("the vocabulary has no token for one of its characters, and no unknown token")
        return ids

    def _has_few_specials(self, text: bytes, parse_special: bool) -> bool:
        if len(text) <= _FEW_SPECIAL_TOKENS:
            return True
        spellings = self._vocabulary.specials if parse_special else self._user_defined
        return sum(map(text.count, spellings)) <= _FEW_SPECIAL_TOKENS

    @lazy
    def _user_defined(self) -> list[bytes]:
        return [text for text, token in self._vocabulary.specials.items() if not self._vocabulary.is_control(token)]


def _whole_character(text: bytes, begin: int, end: int) -> tuple[int, int]:
    """Byte tokens stand for a character together, so each of them covers it all."""
    while 0 < begin < end and text[begin] >> 6 == 2 and end - begin < 4:
        begin -= 1
    while end < len(text) and text[end] >> 6 == 2 and end - begin < 4:
        end += 1
    return begin, end
