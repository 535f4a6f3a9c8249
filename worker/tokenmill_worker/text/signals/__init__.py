"""Signals: numbers that tell good text from bad, one of each for a text. docs/filtering.md defines them all.

A share or a mean of nothing is 0, so that no signal is ever null.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.arrays import batches
from tokenmill_worker.text import language
from tokenmill_worker.text.signals import lines, repeats, words
from tokenmill_worker.text.signals.terms import Terms, Units
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import BATCH_BYTES

_COUNTS = ("_words", "_stop_words", "_lines")
TYPES = {
    "_language": pa.large_string(),
    "_language_score": pa.float64(),
    **{name: pa.int64() if name in _COUNTS else pa.float64() for name in (*words.NAMES, *lines.NAMES, *repeats.NAMES)},
}


def measure(texts: pa.Array, names: Collection[str]) -> dict[str, pa.Array]:
    """These signals of one or more texts, and any others that the same work gives."""
    wanted = set(names)
    found: dict[str, Any] = {}
    if wanted & {"_language", "_language_score"}:
        found["_language"], found["_language_score"] = language.identify(texts)
    if wanted & {*lines.NAMES}:
        found |= lines.measure(texts)
    if wanted & {*words.NAMES, *repeats.NAMES}:
        sizes = np.diff(Utf8.of(texts).offsets)
        each = [_of_words(texts[start:stop], wanted) for start, stop in batches(sizes, BATCH_BYTES)]
        found |= {name: np.concatenate([batch[name] for batch in each]) for name in each[0]}
    return {name: pa.array(values, TYPES[name]) for name, values in found.items()}


def _of_words(texts: pa.Array, wanted: set[str]) -> dict[str, NDArray[Any]]:
    units = Units(Utf8.of(texts))
    terms = Terms(units)
    found = words.measure(units, terms)
    if wanted & {*repeats.NAMES}:
        found |= repeats.measure(terms, np.asarray(pc.utf8_length(texts)))
    return found
