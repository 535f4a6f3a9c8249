"""From a row of logits to the loss of the token that really came next.

That loss is `log(sum(exp(logits - logits[target])))`: logits of 1, 3 and 2 and a target of 2 give log(0.37 + 2.72 + 1).
The usual way subtracts each row's largest logit, which takes one more pass to find. Here that is done only for the rare
row that overflows, where the target is over 88 nats less likely than another token.
"""

from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

# This many logits go through all passes before the next do, so that they stay in the processor's cache.
_BLOCK = 2**17
# A thread takes this many at a time, which is some milliseconds of work.
_SHARE = 2**22


def token_losses(logits: NDArray[np.float32], targets: NDArray[np.int32], threads: Executor) -> NDArray[np.float64]:
    """In nats, for each row. NumPy releases the GIL in every pass, so the threads run at once."""
    rows = max(1, _SHARE // logits.shape[1])
    shares = [slice(start, start + rows) for start in range(0, len(logits), rows)]
    return np.concatenate(list(threads.map(lambda share: _losses(logits[share], targets[share]), shares)))


def _losses(logits: NDArray[np.float32], targets: NDArray[np.int32]) -> NDArray[np.float64]:
    chosen = logits[np.arange(len(targets)), targets]
    with np.errstate(all="ignore"):
        losses = _log_sum_exp(logits, chosen)
        if len(overflowed := np.flatnonzero(np.isinf(losses))):
            rows = logits[overflowed]
            largest = rows.max(axis=1)
            losses[overflowed] = _log_sum_exp(rows, largest) + largest - chosen[overflowed]
    return losses


def _log_sum_exp(logits: NDArray[np.float32], shifts: NDArray[np.float32]) -> NDArray[np.float64]:
    """Of each row less its shift."""
    step = max(1, _BLOCK // logits.shape[1])
    scratch, sums = np.empty_like(logits[:step]), np.empty(len(logits), np.float64)
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        block = np.subtract(logits[rows], shifts[rows, None], out=scratch[: len(logits) - start])
        sums[rows] = np.exp(block, out=block).sum(axis=1)
    return np.log(sums)
