"""The engine over our own core."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np

from tokenmill.lazy import lazy
from tokenmill_worker import _core
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

UnsupportedError = _core.Unsupported


class NativeEngine:
    name = "native"

    def __init__(
        self, keys: TokenizerKeys, vocabulary: Vocabulary, *, instructions: str = "", general_splitter: bool = False
    ) -> None:
        self.instructions = instructions or _core.instruction_sets()[0]
        self._vocabulary = vocabulary
        self._build = partial(
            _core.Tokenizer,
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
            instructions=self.instructions,
            general_splitter=general_splitter,
        )
        self._cores = [self._build()]
        self._process = os.getpid()
        self._built = count(1)
        self.encode_text = self._cores[0].encode_text

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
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
        )
        return Documents(ids, offsets, spans=token_spans, refused=refused)

    def _free_core(self) -> _core.Tokenizer:
        """A core serves one thread at a time, so threads that meet get more of them, up to one for each processor."""
        for core in self._cores:
            if not core.users:
                return core
        if self._process != os.getpid():
            # The threads that held these at the fork are gone, and will never give them back.
            self._cores, self._process, self._built = [], os.getpid(), count()
        if next(self._built) < self._most_cores or not self._cores:
            self._cores.append(self._build())
        return min(self._cores, key=lambda core: core.users)

    @lazy
    def _most_cores(self) -> int:
        return usable_cores()
