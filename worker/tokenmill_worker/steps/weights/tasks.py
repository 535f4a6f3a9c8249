"""Divides a dataset into tasks of like cost.

A part may take the weights hours, so it is shared among many tasks. A part of 1,000 tokens, at 300 tokens for a task,
has four tasks of about 250. Each task is some consecutive documents, and every worker works out the same ones.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset import Dataset
from tokenmill.dataset.sequences import locate

# A task's parameters times its tokens. One core does this in about a minute, and a GPU is taken to do 50 times more.
TASK_COST = 6 * 10**12
GPU_FACTOR = 50
# A small input still makes this many tasks, for as many workers. But none has under a twelfth of the usual cost, or
# under `LEAST_TOKENS` if that is less, since each leaves a batch half empty.
SPREAD = 256
LEAST_TOKENS = 16_384
# The most bytes of new columns in one task's result, and in one part.
COLUMN_SIZE = 64_000_000


def usual_tokens(parameters: int, *, on_gpu: bool) -> int:
    """The tokens of a task, for a large input."""
    cost = TASK_COST * GPU_FACTOR if on_gpu else TASK_COST
    return max(cost // parameters, 1)


def choose_tokens(usual: int, total: int) -> int:
    """The tokens of a task, for an input of `total`."""
    least = min(usual // 12, LEAST_TOKENS)
    return min(usual, max(total // SPREAD, least, 1))


class Tasks:
    """Tasks of about `tokens` each, numbered through all parts. `width` is the numbers in one document's result."""

    def __init__(self, dataset: Dataset, tokens: int, width: int) -> None:
        self.tokens = tokens
        # The documents whose results fill `COLUMN_SIZE`.
        self.most_documents = max(COLUMN_SIZE // (4 * width), 1)
        # Each document counts as this many more tokens, so that a task of tiny ones stays below that.
        self._document_cost = 1 + tokens // self.most_documents
        parts = dataset.parts
        costs = np.diff(parts.token_ends + parts.document_ends * self._document_cost, prepend=0)
        # For each part, the number of tasks up to its end.
        self._ends = np.cumsum((costs + tokens - 1) // tokens, dtype=np.int64)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def locate(self, task: int) -> tuple[int, int]:
        """Its part, and its place among that part's tasks."""
        return locate(self._ends, task)

    def of_part(self, part: int) -> range:
        return range(self._ends[part - 1] if part else 0, self._ends[part])

    def edges(self, part: int, offsets: NDArray[np.uint64]) -> list[int]:
        """The first document of each of a part's tasks, and the part's end. `offsets` are the part's."""
        cost_before = offsets.astype(np.int64) + np.arange(len(offsets)) * self._document_cost
        edges: list[int] = cost_before.searchsorted(
            np.linspace(0, cost_before[-1], len(self.of_part(part)) + 1)
        ).tolist()
        return edges
