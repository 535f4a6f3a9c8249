"""A numeric column's histogram, with round edges that mean in SQL what they say.

Values from 0.37 to 4.2 get the edges 0, 0.5, 1 and so on to 4.5. Numbers are held as decimal text, since JSON's
readers round large integers, and a float32 has other digits as a float64.
"""

import math
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

# About the most bins that a range is cut into.
BINS = 12


class Bin(NamedTuple):
    label: str
    documents: int
    # The SQL condition that finds them.
    where: str


class Histogram(Struct):
    low: Decimal | None = None
    high: Decimal | None = None
    is_whole: bool = False
    counts: list[int] = []
    # Nulls, NaNs and infinities.
    missing: int = 0

    def widen(self, column: pa.Array) -> None:
        """The first pass."""
        values = _finite(column)
        self.missing += len(column) - len(values)
        self.is_whole = values.dtype.kind != "f"
        if len(values):
            ends = [Decimal(str(values.min())), Decimal(str(values.max()))]
            ends += [] if self.low is None or self.high is None else [self.low, self.high]
            self.low, self.high = min(ends), max(ends)

    def count(self, column: pa.Array) -> None:
        """The second pass."""
        values, edges = _finite(column), self._edges()
        if edges:
            # In the column's own type, as SQL compares them.
            inner = np.array(list(map(int if self.is_whole else float, edges[1:-1])), values.dtype)
            counts = np.bincount(inner.searchsorted(values, side="right"), minlength=len(edges) - 1)
            self.counts = (counts + (self.counts or 0)).tolist()

    def bins(self, name: str) -> list[Bin]:
        column = '"' + name.replace('"', '""') + '"'
        return [
            Bin(self._label(start, stop), count, f"{column} >= {_text(start)} AND {column} < {_text(stop)}")
            for (start, stop), count in zip(pairwise(self._edges()), self.counts, strict=False)
        ]

    def _label(self, start: Decimal, stop: Decimal) -> str:
        last = stop - 1 if self.is_whole else stop
        return _text(start, ",") + (f" to {_text(last, ',')}" if last > start else "")

    def _edges(self) -> list[Decimal]:
        if self.low is None or self.high is None:
            return []
        least = max((self.high - self.low or abs(self.high) or Decimal(1)) / BINS, Decimal(self.is_whole))
        if self.is_whole and self.low == self.high:
            least = Decimal(1)
        unit = Decimal(1).scaleb(least.adjusted())
        width = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        return [width * step for step in range(math.floor(self.low / width), math.floor(self.high / width) + 2)]


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _finite(column: pa.Array) -> NDArray[Any]:
    values = np.asarray((column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).drop_null())
    return values[np.isfinite(values)]


def _text(number: Decimal, separator: str = "") -> str:
    number = number.normalize()
    return format(number, f"{separator}f" if -7 < number.adjusted() < 21 else "e")
