"""What the manifest says of a `strip`: how much went, and the commonest lines among that."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tokenmill.layout import Json
from tokenmill_worker.arrays import Flags, Indices
from tokenmill_worker.steps.strip.lines import Lines

COMMONEST = 10
LINE_CHARACTERS = 100


class _Line(NamedTuple):
    hash: int
    # How many different documents hold it.
    documents: int
    # As it stood where it first went.
    text: str


class GoneLines:
    """Those of one part. `text_of` gives one of its documents."""

    def __init__(self, text_of: Callable[[int], str]) -> None:
        self._text_of = text_of
        self._count = 0
        self._commonest: list[_Line] = []

    def add(self, lines: Lines, goes: Flags, holders: Indices, first_document: int) -> None:
        """A block's lines, with whether each goes, and how many documents hold it."""
        left = np.flatnonzero(goes)
        self._count += len(left)
        documents = lines.documents
        found: list[_Line] = []
        while len(left) and len(found) < COMMONEST:
            line = left[holders[left].argmax()]
            number = int(lines.numbers[line])
            text = self._text_of(first_document + int(documents[line])).split("\n", number + 1)[number]
            found.append(_Line(int(lines.hashes[line]), int(holders[line]), text.strip()[:LINE_CHARACTERS]))
            left = left[lines.hashes[left] != lines.hashes[line]]
        self._commonest = _commonest([*self._commonest, *found])

    def to_json(self) -> Json:
        return {"lines": self._count, "commonest": list(map(list, self._commonest))}


def add_up(notes: Iterable[Json], lines: int, tokens: int) -> Json:
    """From the notes of all parts, and the input's lines and tokens."""
    totals: Counter[str] = Counter()
    commonest: list[_Line] = []
    for note in notes:
        totals.update({name: note[name] for name in ("changed", "lines", "tokens")})
        commonest = _commonest([*commonest, *map(_Line._make, note["commonest"])])
    return {
        "changed": totals["changed"],
        "stripped": {"lines": totals["lines"], "tokens": tokens - totals["tokens"]},
        "before": {"lines": lines, "tokens": tokens},
        "commonest": [{"text": line.text, "documents": line.documents} for line in commonest],
    }


def _commonest(lines: list[_Line]) -> list[_Line]:
    """Among lines that are equally common, the earlier wins. So the result does not depend on the blocks."""
    first: dict[int, _Line] = {}
    for line in lines:
        first.setdefault(line.hash, line)
    return sorted(first.values(), key=lambda line: -line.documents)[:COMMONEST]
