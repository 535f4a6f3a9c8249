"""Give the reference engine a sample of what the native engine tokenizes."""

import random
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import AuditError
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine, Reference
from tokenmill_worker.tokenizer.engines.segments import excerpt

SHORT = 1024  # bytes: llama.cpp needs about half a millisecond for these
TIME_SHARE = 0.015  # of the engine's time, which is itself only part of a worker's
_CANDIDATES = 6


class MismatchError(AuditError):
    def __init__(self, index: int, difference: str, reference: str) -> None:
        super().__init__(f"The audit failed: {difference}. Use {option('engine', reference)}, and please report this.")
        self.index = index  # of the document in its batch
        self.difference = difference


def describe_difference(native: NDArray[Any], reference: NDArray[Any], name: str) -> str | None:
    if np.array_equal(native, reference):
        return None
    shared = min(len(native), len(reference))
    place = int(np.append(np.flatnonzero(native[:shared] != reference[:shared]), shared)[0])
    ours, theirs = native[place : place + 4].tolist(), reference[place : place + 4].tolist()
    return f"from token {place} the native core gives {ours} and {name} gives {theirs}"


class Audited:
    """An engine that checks its own results. Make one for each shard.

    With a `fraction` it checks that share of the documents. Without one it checks a short document at once, and
    another whenever the engine has run long enough to pay for it, which spreads them over the shard.
    """

    def __init__(self, reference: Reference, engine: Engine, fraction: float | None) -> None:
        self.name = engine.name
        self.checked = 0
        self.skipped = 0  # chosen, but the reference cannot answer
        self.by_library = 0  # handed to the reference by the engine itself
        self._engine = engine
        self._reference = reference
        self._fraction = 0 if engine is reference else fraction
        self._documents = 0
        self._credit = 0.0  # seconds
        self._checked_whole = False
        self._seen: set[int] = set()  # pairs of bytes
        self._random = random.Random(0)

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        options: dict[str, Any] = {"add_special": add_special, "parse_special": parse_special, "append": append}
        started = perf_counter()
        tokens = self._engine.encode(batch, spans=spans, **options)
        self._credit += (perf_counter() - started) * TIME_SHARE
        self.by_library += len(tokens.by_library)
        if self._fraction:
            self._reference.run(lambda: self._check_share(batch, tokens, options))
        elif self._fraction is None and len(batch) and (self._credit >= 0 or not self._checked_whole):
            self._check_sample(batch, tokens, options)
        return tokens

    def _check_share(self, batch: TextBatch, tokens: Documents, options: dict[str, Any]) -> None:
        due = np.ceil(np.arange(self._documents, self._documents + len(batch) + 1) * (self._fraction or 0))
        self._documents += len(batch)
        for index in np.flatnonzero(np.diff(due)).tolist():
            self._check(excerpt(batch, index), tokens.document(index), index, options)

    def _check_sample(self, batch: TextBatch, tokens: Documents, options: dict[str, Any]) -> None:
        sizes = batch.offsets[1:] - batch.offsets[:-1]
        short = np.flatnonzero(sizes <= SHORT)
        if self._credit < 0 and not len(short):
            return
        started = perf_counter()
        # After the first, long documents take part too, or a corpus of books would be judged by its title pages.
        pool = short if len(short) and not self._checked_whole else range(len(batch))
        index = self._most_novel(batch, [int(pool[self._random.randrange(len(pool))]) for _ in range(_CANDIDATES)])
        document = excerpt(batch, index, SHORT)
        whole = sizes[index] <= SHORT
        ids = tokens.document(index) if whole else self._engine.encode(document, **options).ids
        trimmed = self._reference.trimmed_for(document)
        if trimmed and len(ids) and np.array_equal(trimmed.encode(document, **options).ids, ids):
            self.checked += 1
        else:
            self._reference.load()
            started = perf_counter()  # loading is part of starting, so it is not charged to the sample
            self._check(document, ids, index, options)
        self._checked_whole |= bool(whole)
        self._credit -= perf_counter() - started

    def _most_novel(self, batch: TextBatch, candidates: list[int]) -> int:
        """The document whose start has the most pairs of bytes that the audit has not seen yet."""

        def new_pairs(index: int) -> set[int]:
            begin, end = batch.offsets[index : index + 2].tolist()
            pairs = np.frombuffer(batch.data, np.uint16, min(end - begin, SHORT) // 2, begin)
            return set(pairs.tolist()) - self._seen

        found = {index: new_pairs(index) for index in candidates}
        best = max(found, key=lambda index: len(found[index]))
        self._seen |= found[best]
        return best

    def _check(self, document: TextBatch, ids: NDArray[Any], index: int, options: dict[str, Any]) -> None:
        expected = self._reference.encode(document, **options)
        if expected.refused:
            self.skipped += 1
        elif difference := describe_difference(ids, expected.ids, self._reference.name):
            raise MismatchError(index, difference, self._reference.name)
        else:
            self.checked += 1
