"""Division in which a share of nothing is 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float64]


def share(parts: NDArray[Any], wholes: NDArray[Any]) -> Shares:
    return np.asarray(np.divide(parts, wholes, out=np.zeros(len(wholes)), where=wholes > 0))
