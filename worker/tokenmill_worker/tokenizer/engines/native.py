"""The engine over our own core."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct

from tokenmill.lazy import lazy
from tokenmill_worker import _core
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

UnsupportedError = _core.Unsupported


class Screen(Struct, frozen=True):
    """How a model's library differs from llama.cpp, and which documents the core must refuse for it to tokenize."""

    # From `probe_classes`, if the model splits text by a pattern.
    classes: bytes = b""
    # By code point, and spellings that are in doubt in any text, or where control tokens count. See screen.h.
    marks: bytes = bytes(0x80)
    orders: bytes = b""
    always: list[str] = []
    with_controls: list[str] = []
    # The form that the marks check. With `only_normalizes`, a text and its normal form have the same ids.
    normal_form: str = ""
    only_normalizes: bool = False
    # The added tokens that are found before a text is normalized.
    raw_tokens: list[str] = []
    # Unigram's scores as the library has them, in float64. Their last bits decide between equally good cuts.
    scores: bytes = b""


_UNSCREENED = Screen(marks=b"")


class NativeEngine:
    name = "native"

    def __init__(
        self,
        keys: TokenizerKeys,
        vocabulary: Vocabulary,
        screen: Screen = _UNSCREENED,
        *,
        instructions: str = "",
        general_splitter: bool = False,
    ) -> None:
        self.instructions = instructions or _core.instruction_sets()[0]
        self._vocabulary = vocabulary
        self._first = _core.Tokenizer(
            model=keys.kind,
            pre=keys.pre,
            tokens=keys.array("tokens"),
            merges=keys.array("merges"),
            scores=keys.scores(),
            attributes=np.array(vocabulary.attributes),
            charsmap=keys.array("precompiled_charsmap"),
            unknown=-1 if vocabulary.unknown is None else vocabulary.unknown,
            settings={
                name: str(value).lower() if isinstance(value, bool) else str(value)
                for name, value in keys.scalars.items()
                if name not in ("model", "pre")
            },
            prefix=vocabulary.prefix,
            suffix=vocabulary.suffix,
            exact_scores=np.frombuffer(screen.scores, np.float64),
            classes=screen.classes,
            marks=screen.marks,
            orders=screen.orders,
            always=screen.always,
            with_controls=screen.with_controls,
            instructions=self.instructions,
            general_splitter=general_splitter,
        )
        self._cores = [self._first]
        self._process = os.getpid()
        self._built = count(1)
        self.encode_text = self._first.encode_text
        self.to_lists = self._first.to_lists

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
        is_normal: bool = False,
    ) -> Documents:
        ids, offsets, token_spans, refused = self._free_core().encode(
            batch.data,
            batch.offsets,
            prefix=self._vocabulary.prefix if add_special else [],
            suffix=[*self._vocabulary.suffix, *append] if add_special else [*append],
            parse_special=parse_special,
            trusted=batch.trusted,
            literals=batch.literals,
            spans=spans,
            is_normal=is_normal,
        )
        return Documents(ids, offsets, spans=token_spans, refused=refused)

    def encode_texts(self, texts: list[Any], add_special: bool, parse_special: bool) -> Documents | None:
        """The same with no joined copy of the texts. None unless each is a `str` without surrogates."""
        found = self._free_core().encode_texts(texts, add_special, parse_special)
        return None if found is None else Documents(found[0], found[1], refused=found[3])

    def _free_core(self) -> _core.Tokenizer:
        """A core serves one thread at a time, so threads that meet get more of them, up to one for each processor."""
        for core in self._cores:
            if not core.users:
                return core
        if self._process != os.getpid():
            # The threads that held these at the fork are gone, and will never give them back.
            self._cores, self._process, self._built = [], os.getpid(), count()
        if next(self._built) < self._most_cores or not self._cores:
            self._cores.append(self._first.sibling())
        return min(self._cores, key=lambda core: core.users)

    @lazy
    def _most_cores(self) -> int:
        return usable_cores()
