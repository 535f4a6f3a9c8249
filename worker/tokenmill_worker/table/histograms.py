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
    # The decimal digits that its floats can be trusted for. None for integers.
    digits: int | None = None
    counts: list[int] = []
    # Nulls, NaNs and infinities.
    missing: int = 0

    def widen(self, column: pa.Array) -> None:
        """The first pass."""
        values = _finite(column)
        self.missing += len(column) - len(values)
        self.digits = np.finfo(values.dtype).precision - 1 if values.dtype.kind == "f" else None
        if len(values):
            ends = [Decimal(str(values.min())), Decimal(str(values.max()))]
            ends += [] if self.low is None or self.high is None else [self.low, self.high]
            self.low, self.high = min(ends), max(ends)

    def count(self, column: pa.Array) -> None:
        """The second pass."""
        values, edges = _finite(column), self._edges()
        if edges:
            # In the column's own type, as SQL compares them.
            inner = np.array(list(map(float if self.digits else int, edges[1:-1])), values.dtype)
            counts = np.bincount(inner.searchsorted(values, side="right"), minlength=len(edges) - 1)
            self.counts = (counts + (self.counts or 0)).tolist()

    def bins(self, name: str) -> list[Bin]:
        column = '"' + name.replace('"', '""') + '"'
        return [
            Bin(self._label(start, stop), count, f"{column} >= {_sql(start)} AND {column} < {_sql(stop)}")
            for (start, stop), count in zip(pairwise(self._edges()), self.counts, strict=False)
        ]

    def _label(self, start: Decimal, stop: Decimal) -> str:
        last = stop if self.digits else stop - 1
        return readable(start) + (f" to {readable(last)}" if last > start else "")

    def _edges(self) -> list[Decimal]:
        if self.low is None or self.high is None:
            return []
        # Narrower bins would have edges that the column's type cannot tell apart.
        narrowest = (max(-self.low, self.high) or Decimal(1)).scaleb(-self.digits) if self.digits else Decimal(1)
        least = max((self.high - self.low) / BINS, narrowest)
        unit = Decimal(1).scaleb(least.adjusted())
        width = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least).normalize()
        return [width * step for step in range(math.floor(self.low / width), math.floor(self.high / width) + 2)]


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _finite(column: pa.Array) -> NDArray[Any]:
    if pa.types.is_decimal(column.type):
        # A direct cast does not give the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    values: NDArray[Any] = np.asarray(column.drop_null())
    return values.compress(np.isfinite(values))


def readable(number: Decimal) -> str:
    return format(number, ",f" if -7 < number.adjusted() < 21 else "g")


def _sql(number: Decimal) -> str:
    return readable(number).replace(",", "")
