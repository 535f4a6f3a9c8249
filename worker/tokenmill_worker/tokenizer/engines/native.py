"""The engine over our own core."""

from collections.abc import Sequence

import numpy as np

from tokenmill_worker import _core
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
        self._tokenizer = _core.Tokenizer(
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
            instructions=self.instructions,
            general_splitter=general_splitter,
        )

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        ids, offsets, token_spans, refused = self._tokenizer.encode(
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
