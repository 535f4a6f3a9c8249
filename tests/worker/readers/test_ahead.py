from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

from tests.support.redis import eventually
from tokenmill_worker.readers.ahead import DEPTH, read_ahead
from tokenmill_worker.readers.records import BATCH_SIZE


def test_it_reads_ahead_but_not_past_a_huge_batch() -> None:
    sizes = [1, 1, DEPTH * BATCH_SIZE, DEPTH * BATCH_SIZE, *[1] * 20]
    used: list[int] = []
    used_when_read: list[int] = []

    def batches() -> Generator[Any, None, None]:
        for size in sizes:
            used_when_read.append(len(used))
            yield SimpleNamespace(size=size)

    for batch in read_ahead(batches()):
        eventually(lambda: len(used_when_read) >= 3)
        used.append(batch.size)
    assert used == sizes
    assert used_when_read[:4] == [0, 0, 0, 3] and used_when_read[4] == 4
